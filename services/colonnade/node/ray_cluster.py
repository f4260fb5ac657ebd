"""Runs shards as tasks on the organisation's own Ray cluster, which schedules them.

Ray passes pickles, but only between this node and its own cluster.
"""

from __future__ import annotations

import os
import pickle
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import grpc

from colonnade.node import network
from colonnade.node.shard import Reception, Shard, ShardOutcome
from colonnade.node.stopping import StopSignal
from colonnade.node.version import own_version
from colonnade.node.workers import Announce
from colonnade_core import spill
from colonnade_core.errors import ColonnadeError, NodeError
from colonnade_core.link import ShardTask

WORKER_PORTS = range(7410, 7474)
HOST_VARIABLE = "COLONNADE_WORKER_HOST"
_PROBE_SECONDS = 10
_ANY_CALL = "/ray.rpc.NodeInfoGcsService/GetAllNodeInfo"


class RayCluster:
    def __init__(self, address: str) -> None:
        self._address, self._lock = address, threading.Lock()
        self._ray: Any = None
        # Blocks that the cluster has made and still holds, by the first of each shard.
        self.held: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def size(self) -> int:
        """Return how many shards it can run at once."""
        if not (cores := int(self.connect().cluster_resources().get("CPU", 0))):
            raise self._error("has no worker")
        return cores

    def check(self) -> str:
        """Run a task, and say what was found."""
        ray, cores = self.connect(), self.size()
        try:
            version = ray.get(ray.remote(_release).remote(), timeout=6 * _PROBE_SECONDS)
        except ray.exceptions.RayError as error:
            raise self._error(f"cannot run Colonnade ({_cause(error)})") from None
        if version != own_version():
            raise self._error(f"has Colonnade {version}, and this node {own_version()}")
        return f"{self._address} asks for authentication, and has {cores} cores with this release"

    def for_pass(self, task: ShardTask, *, reused: bool) -> _Pass:
        return _Pass(self, task, reused)

    def connect(self) -> Any:
        with self._lock:
            if self._ray is None:
                self._check_authentication()
                os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
                try:
                    import ray
                except ImportError:
                    raise self._error("needs the extra colonnade[ray] on this node") from None
                try:
                    ray.init(self._address, log_to_driver=False, logging_level="ERROR")
                except (ray.exceptions.RayError, ConnectionError, RuntimeError) as error:
                    raise self._error(f"cannot be joined ({error})") from None
                self._ray = ray
            return self._ray

    def _check_authentication(self) -> None:
        """Call it as a stranger would, and expect to be turned away."""
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"dns:///{self._address}", options) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_ANY_CALL)
            try:
                call(b"", timeout=_PROBE_SECONDS)
            except grpc.RpcError as error:
                wants_tls = os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")
                if error.code() == grpc.StatusCode.UNAUTHENTICATED or (
                    wants_tls and error.code() == grpc.StatusCode.UNAVAILABLE
                ):
                    return
                raise self._error(f"does not answer ({error.details()})") from None
        raise self._error(
            "has no authentication, so whoever reaches it could read the data. Start it, and "
            "this node, with RAY_AUTH_MODE=token"
        )

    def _error(self, fault: str) -> NodeError:
        public = "Its Ray cluster cannot be used. Its own log gives the cause."
        return NodeError(f"The Ray cluster at {self._address} {fault}.", public=public)


class _Pass:
    def __init__(self, cluster: RayCluster, task: ShardTask, reused: bool) -> None:
        self._cluster, self._reused = cluster, reused
        self._ray, self._held = cluster.connect(), cluster.held
        self._task, self._collection = self._ray.put(task), spill.Collection()
        # Ray must not repeat a task by itself, as that would use its masks again.
        self._work = self._ray.remote(max_retries=0)(_work)

    def run(
        self, shard: Shard, blocks: Sequence[Any], announce: Announce, signal: StopSignal
    ) -> ShardOutcome:
        ray, given = self._ray, list(blocks)
        with suppress(TypeError):  # Not a kind of block that is ever held.
            given = self._held.get(blocks[0], given)
        steps = self._work.remote(shard, self._task, given, own_version())
        try:
            with signal.stopping(lambda _: ray.cancel(steps, force=True)):
                while not ray.wait([steps], timeout=_PROBE_SECONDS)[0]:
                    self._cluster.size()  # Ray would wait for ever for lost hosts to return.
                announce(ray.get(next(steps)))
                outcome: ShardOutcome = ray.get(next(steps))
                results = next(steps)
                kept = self._keep(ray.get(results))
        except (ray.exceptions.RayError, NodeError) as error:
            ray.cancel(steps, force=True)
            with suppress(TypeError):  # The blocks may have been lost with the worker.
                self._held.pop(blocks[0], None)
            raise NodeError(f"Its worker failed: {_cause(error)}") from None
        except BaseException:
            ray.cancel(steps, force=True)  # Or it would wait for its callers for ever.
            raise
        if self._reused:
            self._held[kept[0]] = results
        return replace(outcome, results=kept)

    def _keep(self, results: list[Any]) -> list[Any]:
        """Move the results' arrays out of Ray's store, and to disk if there are many."""
        buffers: list[pickle.PickleBuffer] = []
        data = self._ray.cloudpickle.dumps(results, protocol=5, buffer_callback=buffers.append)
        keeper = self._collection
        moved = (
            bytes(view) if keeper.has_room(len(view)) or not view else keeper.write(view)
            for view in map(pickle.PickleBuffer.raw, buffers)
        )
        return list(pickle.loads(data, buffers=moved))


def _release() -> str:
    return own_version()  # Ray takes only a plain function, and that one is cached.


def _cause(error: Exception) -> str:
    """Return the last line of an error, which from a worker is a whole traceback."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _work(shard: Shard, task: ShardTask, blocks: Sequence[Any], version: str) -> Iterator[Any]:
    """In a worker, yield where it listens, then the outcome, and then its results."""
    import ray

    if version != own_version():
        raise ColonnadeError(f"It has Colonnade {own_version()}, and its node {version}.")
    host, start, transport = ray.util.get_node_ip_address(), time.process_time(), shard.open()
    with ExitStack() as stack:
        address = ""
        if shard.callers:
            reception = Reception()
            stack.enter_context(reception.awaiting(shard, transport))
            port = _listen(stack, shard, host, reception)
            address = f"{os.environ.get(HOST_VARIABLE, host)}:{port}"
        yield address
        outcome = shard.run(transport, task, blocks)
    seconds = time.process_time() - start
    yield replace(outcome, results=[], worker=f"{host}/{os.getpid()}", cpu_seconds=seconds)
    yield outcome.results


def _listen(stack: ExitStack, shard: Shard, host: str, reception: Reception) -> int:
    server = network.new_server(shard.timeouts)
    credentials = network.fixed_credentials(shard.key, reception.roots())
    reception.serve_on(server)
    for port in WORKER_PORTS:
        with suppress(RuntimeError):
            server.add_secure_port(f"{host}:{port}", credentials)
            server.start()
            stack.callback(lambda: server.stop(grace=1).wait())
            return port
    raise NodeError(f"No port from {WORKER_PORTS[0]} to {WORKER_PORTS[-1]} is free at {host}.")
