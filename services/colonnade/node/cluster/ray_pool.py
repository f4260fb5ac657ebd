"""Runs one job's work as Ray tasks: that on the party's own rows, and its shards on shares.

Ray repeats a task on own rows if its worker or its output is lost. A shard meets the other parties'
workers itself, and only `JobWorkers` repeats it. Pickles pass only between a node and its cluster.
"""

from __future__ import annotations

import io
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from colonnade.node.cluster.ray_cluster import UNUSABLE, RayCluster, cause_of, check_release
from colonnade.node.cluster.shard import Announce, NodePool, Place, Reception, Shard, ShardOutcome
from colonnade.node.transport import network
from colonnade.node.transport.job import StopSignal
from colonnade.node.transport.version import own_version
from colonnade_core import spill
from colonnade_core.errors import ColonnadeError, NodeError
from colonnade_core.link import ShardTask
from colonnade_core.pool import Held, Item, Result, Value

WORKER_PORTS = range(7410, 7474)
HOST_VARIABLE = "COLONNADE_WORKER_HOST"
_POLL_SECONDS = 1
_TASKS_A_CORE = 2  # Submitted ahead. Each has a copy of its item in the cluster's memory.

Parcel = tuple[bytes, list[Any]]  # A pickle, and its arrays, which Ray passes with no copy.


class RayPool(NodePool):
    is_remote = True

    def __init__(self, cluster: RayCluster, raise_if_ended: Callable[[], None]) -> None:
        self._cluster, self._raise_if_ended = cluster, raise_if_ended
        self._stored: dict[int, Any] = {}  # Shards' results, by the `id` of the node's copy.
        self._copies: list[Any] = []  # While they live, no other object has their `id`.

    def hold(
        self, function: Callable[[Item], tuple[Iterable[Value], Result]], items: Iterable[Item]
    ) -> Iterator[tuple[list[Held[Value]], Result]]:
        ray, running, shared = self._cluster.connect(), deque[Any](), None
        start, most = self._cluster.remote(_hold), _TASKS_A_CORE * self._cluster.size()

        def finish_first() -> tuple[list[Held[Value]], Result]:
            self.get(running[0].completed())
            *values, result = running.popleft()
            return [_Object(self, value) for value in values], self.get(result)

        try:
            for item in items:
                shared = shared or self.put(function)
                parcel, objects = _pack(ray, item, {})
                with self._naming_failures():
                    running.append(start(own_version(), shared, parcel, *objects))
                if len(running) >= most:
                    yield finish_first()
            while running:
                yield finish_first()
        finally:
            for task in running:
                ray.cancel(task, force=True)

    def size(self) -> int:
        return self._cluster.size()

    def for_pass(self, task: ShardTask, reception: Reception, *, reused: bool) -> Place:
        return partial(self._run_shard, self.put(task), spill.Collection(), reused)

    def _run_shard(
        self,
        task: Any,
        collection: spill.Collection,
        reused: bool,
        shard: Shard,
        blocks: Sequence[Any],
        announce: Announce,
        signal: StopSignal,
    ) -> ShardOutcome:
        """The node copies every result, as one party alone cannot do a shard again."""
        ray = self._cluster.connect()
        parcel, objects = _pack(ray, list(blocks), self._stored)
        # Ray must not repeat a task by itself, as that would use its masks again.
        steps = self._cluster.remote(_work, max_retries=0)(
            own_version(), shard, task, parcel, *objects
        )
        try:
            with signal.stopping(lambda _: ray.cancel(steps, force=True)):
                self.wait(steps)
                announce(ray.get(next(steps)))
                outcome: ShardOutcome = ray.get(next(steps))
                results = list(steps)
                copies = [_moved(ray, ray.get(result), collection) for result in results]
        except (ray.exceptions.RayError, NodeError) as error:
            ray.cancel(steps, force=True)
            for key, reference in list(self._stored.items()):
                if reference in objects:  # It may have been lost with the worker.
                    self._stored.pop(key, None)
            raise NodeError(f"Its worker failed: {cause_of(error)}") from None
        except BaseException:
            ray.cancel(steps, force=True)  # Or it would wait for its callers for ever.
            raise
        if reused:
            self._copies += copies
            self._stored.update(zip(map(id, copies), results, strict=True))
        return replace(outcome, results=copies)

    def put(self, value: object) -> Any:
        with self._naming_failures() as ray:
            return ray.put(value)

    def get(self, reference: Any) -> Any:
        """Return an object, or raise what its task did."""
        with self._naming_failures() as ray:
            self.wait(reference)
            return ray.get(reference)

    def wait(self, reference: Any) -> None:
        while not self._cluster.connect().wait([reference], timeout=_POLL_SECONDS)[0]:
            self._raise_if_ended()
            self._cluster.size()  # Ray would wait for ever for lost hosts to return.

    @contextmanager
    def _naming_failures(self) -> Iterator[Any]:
        ray = self._cluster.connect()
        try:
            yield ray
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), ColonnadeError):
                raise cause from None
            raise NodeError(f"A Ray worker failed: {cause_of(error)}", public=UNUSABLE) from None


class _Object(Held[Value]):
    def __init__(self, pool: RayPool, reference: Any) -> None:
        self._pool, self.reference = pool, reference

    def get(self) -> Value:
        value: Value = self._pool.get(self.reference)
        return value


def _pack(ray: Any, value: object, stored: Mapping[int, Any]) -> tuple[Parcel, list[Any]]:
    """Pickle a value without the parts that the cluster has: those held, and those `stored`.

    Those become the task's own arguments, so Ray starts it near them and once they are there.
    """
    places: dict[Any, int] = {}
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()

    class Packer(ray.cloudpickle.CloudPickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> tuple[int, bool] | None:
            reference = part.reference if isinstance(part, _Object) else stored.get(id(part))
            if reference is None:
                return None
            return places.setdefault(reference, len(places)), isinstance(part, _Object)

    Packer(file, protocol=5, buffer_callback=buffers.append).dump(value)
    return (file.getvalue(), [np.frombuffer(each.raw(), np.uint8) for each in buffers]), [*places]


def _unpack(parcel: Parcel, objects: tuple[Any, ...]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: tuple[int, bool]) -> Any:
            return Held(objects[place[0]]) if place[1] else objects[place[0]]

    return Unpacker(io.BytesIO(parcel[0]), buffers=parcel[1]).load()


def _hold(version: str, function: Any, parcel: Parcel, *objects: Any) -> Iterator[Any]:
    check_release(version)
    values, result = function(_unpack(parcel, objects))
    yield from (value for value in values)  # Ray calls `send`, which a plain iterator lacks.
    yield result


def _moved(ray: Any, result: Any, collection: spill.Collection) -> Any:
    """Move a result's arrays out of Ray's store, and to disk if there are many."""
    buffers: list[pickle.PickleBuffer] = []
    data = ray.cloudpickle.dumps(result, protocol=5, buffer_callback=buffers.append)
    moved = (
        bytes(view) if collection.has_room(len(view)) or not view else collection.write(view)
        for view in map(pickle.PickleBuffer.raw, buffers)
    )
    return pickle.loads(data, buffers=moved)


def _work(
    version: str, shard: Shard, task: ShardTask, parcel: Parcel, *objects: Any
) -> Iterator[Any]:
    """In a worker, yield where it listens, then the outcome, and then each block's result."""
    import ray

    check_release(version)
    host, start, transport = ray.util.get_node_ip_address(), time.process_time(), shard.open()
    with ExitStack() as stack:
        address = ""
        if shard.callers:
            reception = Reception()
            stack.enter_context(reception.awaiting(shard, transport))
            port = _listen(stack, shard, host, reception)
            address = f"{os.environ.get(HOST_VARIABLE, host)}:{port}"
        yield address
        outcome = shard.run(transport, task, _unpack(parcel, objects))
    seconds = time.process_time() - start
    yield replace(outcome, results=[], worker=f"{host}/{os.getpid()}", cpu_seconds=seconds)
    yield from (each for each in outcome.results)  # Ray calls `send`, which a list lacks.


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
