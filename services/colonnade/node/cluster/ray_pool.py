"""Runs one job's work on this party's own rows as Ray tasks, whose output stays in the cluster.

Ray repeats a task whose worker, or whose output, is lost. It passes pickles, but only between this
node and its own cluster.
"""

from __future__ import annotations

import io
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from colonnade.node.cluster.ray_cluster import UNUSABLE, RayCluster, cause_of, check_release
from colonnade.node.transport.version import own_version
from colonnade_core.errors import ColonnadeError, NodeError
from colonnade_core.pool import Held, Item, Pool, Result, Value

_POLL_SECONDS = 1
_TASKS_A_CORE = 2  # Submitted ahead. Each has a copy of its item in the cluster's memory.

Parcel = tuple[bytes, list[Any]]  # A pickle, and its arrays, which Ray passes with no copy.


class RayPool(Pool):
    is_remote = True

    def __init__(self, cluster: RayCluster, raise_if_ended: Callable[[], None]) -> None:
        self.cluster, self._raise_if_ended = cluster, raise_if_ended

    def hold(
        self, function: Callable[[Item], tuple[Iterable[Value], Result]], items: Iterable[Item]
    ) -> Iterator[tuple[list[Held[Value]], Result]]:
        ray, running, shared = self.cluster.connect(), deque[Any](), None
        start, most = self.cluster.remote(_hold), _TASKS_A_CORE * self.cluster.size()

        def finish_first() -> tuple[list[Held[Value]], Result]:
            self.get(running[0].completed())
            *values, result = running.popleft()
            return [_Object(self, value) for value in values], self.get(result)

        try:
            for item in items:
                shared = shared or self.put(function)
                parcel, objects = pack(ray, item, {})
                with self._naming_failures():
                    running.append(start(own_version(), shared, parcel, *objects))
                if len(running) >= most:
                    yield finish_first()
            while running:
                yield finish_first()
        finally:
            for task in running:
                ray.cancel(task, force=True)

    def put(self, value: object) -> Any:
        with self._naming_failures() as ray:
            return ray.put(value)

    def get(self, reference: Any) -> Any:
        """Return an object, or raise what its task did."""
        with self._naming_failures() as ray:
            self.wait(reference)
            return ray.get(reference)

    def wait(self, reference: Any) -> None:
        while not self.cluster.connect().wait([reference], timeout=_POLL_SECONDS)[0]:
            self._raise_if_ended()
            self.cluster.size()  # Ray would wait for ever for lost hosts to return.

    @contextmanager
    def _naming_failures(self) -> Iterator[Any]:
        ray = self.cluster.connect()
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


def pack(ray: Any, value: object, stored: Mapping[int, Any]) -> tuple[Parcel, list[Any]]:
    """Pickle a value, but for its parts that are held or, by their `id`, `stored` in the cluster.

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


def unpack(parcel: Parcel, objects: tuple[Any, ...]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: tuple[int, bool]) -> Any:
            return Held(objects[place[0]]) if place[1] else objects[place[0]]

    return Unpacker(io.BytesIO(parcel[0]), buffers=parcel[1]).load()


def _hold(version: str, function: Any, parcel: Parcel, *objects: Any) -> Iterator[Any]:
    check_release(version)
    values, result = function(unpack(parcel, objects))
    yield from (value for value in values)  # Ray calls `send`, which a plain iterator lacks.
    yield result
