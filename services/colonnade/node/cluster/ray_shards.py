"""Runs one job's shards on shares as Ray tasks, each of which meets the other parties' itself."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from colonnade.node.cluster.ray_cluster import cause_of, check_release
from colonnade.node.cluster.ray_pool import Parcel, RayPool, pack, unpack
from colonnade.node.cluster.shard import Reception, Shard, ShardOutcome
from colonnade.node.cluster.workers import Announce, Place
from colonnade.node.transport import network
from colonnade.node.transport.stopping import StopSignal
from colonnade.node.transport.version import own_version
from colonnade_core import spill
from colonnade_core.errors import NodeError
from colonnade_core.link import ShardTask

WORKER_PORTS = range(7410, 7474)
HOST_VARIABLE = "COLONNADE_WORKER_HOST"


class RayShards:
    """The node keeps a copy of every result, as a shard cannot be done again by one party."""

    def __init__(self, pool: RayPool) -> None:
        self.pool = pool
        self._stored: dict[int, Any] = {}  # By the `id` of the node's copy: the cluster's.
        self._copies: list[Any] = []  # While they live, no other object has their `id`.

    def size(self) -> int:
        return self.pool.cluster.size()

    def for_pass(self, task: ShardTask, *, reused: bool) -> Place:
        return partial(self._run, self.pool.put(task), spill.Collection(), reused)

    def _run(
        self,
        task: Any,
        collection: spill.Collection,
        reused: bool,
        shard: Shard,
        blocks: Sequence[Any],
        announce: Announce,
        signal: StopSignal,
    ) -> ShardOutcome:
        ray = self.pool.cluster.connect()
        parcel, objects = pack(ray, list(blocks), self._stored)
        # Ray must not repeat a task by itself, as that would use its masks again.
        steps = self.pool.cluster.remote(_work, max_retries=0)(
            own_version(), shard, task, parcel, *objects
        )
        try:
            with signal.stopping(lambda _: ray.cancel(steps, force=True)):
                self.pool.wait(steps)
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
        outcome = shard.run(transport, task, unpack(parcel, objects))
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
