"""Large arrays on disk, so that a job's memory does not grow with its rows.

A spilled array is an ordinary array over a mapped file. The file has no name, so no other user can
open it, and it goes with the last array in it or with the process, however that ends.

Work on all rows goes shard by shard, so that its temporary arrays stay small too. Each job has a
space of its own (`job_space`), which it passes on to its threads (`thread_pool`).
"""

import math
import mmap
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from colonnade_core.errors import NodeError
from colonnade_core.linalg.arrays import Shape

# Each party may choose its own: no result and no message depends on these two.
SHARD_ROWS = 1 << 20
IN_MEMORY_BYTES = 96 << 20  # Of one array, or of one collection.

_FILE_BYTES = 256 << 20  # Small arrays share a file, as each mapping takes a descriptor.
_ALIGNMENT = 64
_EVICT_SECONDS = 0.01

_Array = TypeVar("_Array", bound=NDArray[Any])
_Scalar = TypeVar("_Scalar", bound=np.generic)


class _Space:
    """Where one job spills, and what it has mapped."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._evicting = False

    @property
    def room(self) -> int:
        """Once a job has had to spill, it has many large arrays, so each gets less memory."""
        return IN_MEMORY_BYTES // 6 if self._mappings else IN_MEMORY_BYTES

    def private_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(prefix=".colonnade-", dir=self.folder)

    def map(self, file: IO[bytes], size: int) -> mmap.mmap:
        os.ftruncate(file.fileno(), size)
        mapping = mmap.mmap(file.fileno(), size)
        with self._lock:
            self._mappings.add(mapping)
            if not self._evicting:
                self._evicting = True
                threading.Thread(target=self._keep_evicting, name="spill", daemon=True).start()
        return mapping

    def evict(self) -> None:
        with self._lock:
            mappings = list(self._mappings)
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)

    def _keep_evicting(self) -> None:
        # A node's threads run as batch work. This one must wake on time, or memory would grow.
        with suppress(OSError, AttributeError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        while True:
            time.sleep(_EVICT_SECONDS)
            self.evict()
            with self._lock:
                self._evicting = bool(self._mappings)
                if not self._evicting:
                    return


_OUTSIDE_JOBS = _Space(None)  # For commands and for a cluster's workers.
_space = ContextVar("spill space", default=_OUTSIDE_JOBS)


@contextmanager
def job_space(folder: str | None = None) -> Iterator[None]:
    """Give this thread's job a new space, on this folder's disk or on that of temporary files."""
    token = _space.set(_Space(folder))
    try:
        yield
    finally:
        _space.reset(token)


def thread_pool(threads: int, name: str = "") -> ThreadPoolExecutor:
    """Return threads that spill to the space of the calling thread's job."""
    return ThreadPoolExecutor(threads, name, _space.set, (_space.get(),))


def evict() -> None:
    """Hand the job's mapped pages back to the system's cache. They return when touched."""
    _space.get().evict()


def folder() -> str:
    return _space.get().folder or tempfile.gettempdir()


def free_bytes() -> int:
    return shutil.disk_usage(folder()).free


def shards(rows: int, length: int = 0) -> Iterator[slice]:
    """Yield consecutive ranges of rows, and at least one. Each is a shard, or of this length."""
    length = length or SHARD_ROWS
    for start in range(0, max(rows, 1), length):
        if start and start % SHARD_ROWS < length:
            evict()
        yield slice(start, min(start + length, rows))


def empty(shape: Shape, dtype: type[_Scalar]) -> NDArray[_Scalar]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _space.get().room:
        return np.empty(shape, dtype)
    with disk_errors(), private_file() as file:
        if hasattr(os, "posix_fallocate"):  # Else a full disk would kill the process later.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(_space.get().map(file, size), dtype).reshape(shape)


def joined(
    parts: Iterable[NDArray[_Scalar]], shape: Shape, dtype: type[_Scalar]
) -> NDArray[_Scalar]:
    """Lay the parts end to end along the last axis, without holding them all in memory."""
    whole, end = empty(shape, dtype), 0
    for part in parts:
        start, end = end, end + part.shape[-1]
        whole[..., start:end] = part
        if start // SHARD_ROWS < end // SHARD_ROWS:
            evict()
    return whole


class Collection:
    """Arrays that are made one by one and used together. The first of them stay in memory."""

    def __init__(self, room: float | None = None) -> None:
        self._space = _space.get()
        self._room = self._space.room if room is None else room
        self._lock = threading.Lock()
        self._file: _SharedFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in a worker sees one shard, which fits in memory."""
        return Collection, (math.inf,)

    def keep(self, array: _Array) -> _Array:
        if 0 in array.strides or self.has_room(array.nbytes):  # A broadcast takes no memory.
            return array
        stored = self.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return cast(_Array, np.frombuffer(stored, array.dtype).reshape(array.shape))

    def has_room(self, size: int) -> bool:
        """Return whether so many more bytes may stay in memory, and count them if so."""
        with self._lock:
            fits = size <= self._room
            if fits:
                self._room -= size
        return fits

    def write(self, data: memoryview) -> memoryview:
        with self._lock, disk_errors():
            if self._file is None or not self._file.has_room(len(data)):
                self._file = _SharedFile(self._space, max(len(data), _FILE_BYTES))
            return self._file.append(data)


class _SharedFile:
    def __init__(self, space: _Space, size: int) -> None:
        self._file = space.private_file()
        weakref.finalize(self, self._file.close)
        self._view, self._used = memoryview(space.map(self._file, size)), 0

    def has_room(self, size: int) -> bool:
        return self._used + size <= len(self._view)

    def append(self, data: memoryview) -> memoryview:
        start, written = self._used, 0
        # The system maps all of one write at a touch, so one column would bring in the others.
        step = max(len(data) // 32, 1 << 16)
        while written < len(data):  # Through the mapping, a full disk would be a fatal signal.
            written += os.pwrite(self._file.fileno(), data[written:][:step], start + written)
        self._used += written + -written % _ALIGNMENT
        return self._view[start : start + written]


def private_file() -> IO[bytes]:
    return _space.get().private_file()


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NodeError(
            f"Cannot spill a large table to the disk of {folder()}: {error.strerror or error}.",
            public="It could not spill a large table to its disk.",
        ) from None
