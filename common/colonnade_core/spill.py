"""Large arrays on disk, so that a job's memory does not grow with its rows.

A spilled array is an ordinary array over a mapped file. The file has no name, so no other user can
open it, and it goes with the last array in it or with the process, however that ends.

Work on all rows goes shard by shard, so that its temporary arrays stay small too.
"""

import math
import mmap
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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

_folder: str | None = None
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_mappings_lock = threading.Lock()
_evicting = False


def use_folder(folder: str | None) -> None:
    """Spill to this folder's disk, or else to that of temporary files."""
    global _folder
    _folder = folder


def folder() -> str:
    return _folder or tempfile.gettempdir()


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
    if size <= _room():
        return np.empty(shape, dtype)
    with disk_errors(), private_file() as file:
        if hasattr(os, "posix_fallocate"):  # Else a full disk would kill the process later.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(_map(file, size), dtype).reshape(shape)


class Collection:
    """Arrays that are made one by one and used together. The first of them stay in memory."""

    def __init__(self, room: float | None = None) -> None:
        self._room = _room() if room is None else room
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
            self._room -= size * fits
        return fits

    def write(self, data: memoryview) -> memoryview:
        with self._lock, disk_errors():
            if self._file is None or not self._file.has_room(len(data)):
                self._file = _SharedFile(max(len(data), _FILE_BYTES))
            return self._file.append(data)


class _SharedFile:
    def __init__(self, size: int) -> None:
        self._file = private_file()
        weakref.finalize(self, self._file.close)
        self._view, self._used = memoryview(_map(self._file, size)), 0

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
    return tempfile.TemporaryFile(prefix=".colonnade-", dir=_folder)


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NodeError(
            f"Cannot spill a large table to the disk of {folder()}: {error.strerror or error}.",
            public="It could not spill a large table to its disk.",
        ) from None


def _room() -> int:
    """Once a job has had to spill, it has many such arrays, so each gets less."""
    return IN_MEMORY_BYTES // 6 if _mappings else IN_MEMORY_BYTES


def _map(file: IO[bytes], size: int) -> mmap.mmap:
    global _evicting
    os.ftruncate(file.fileno(), size)
    mapping = mmap.mmap(file.fileno(), size)
    with _mappings_lock:
        _mappings.add(mapping)
        if not _evicting:
            _evicting = True
            threading.Thread(target=_keep_evicting, name="spill", daemon=True).start()
    return mapping


def evict() -> None:
    """Hand the mapped pages back to the system's cache, from which they return when touched."""
    with _mappings_lock:
        mappings = list(_mappings)
    for mapping in mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


def _keep_evicting() -> None:
    global _evicting
    with suppress(OSError, AttributeError):  # A node's threads wait their turn, but this must not.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    while True:
        time.sleep(_EVICT_SECONDS)
        evict()
        with _mappings_lock:
            if not (_evicting := bool(_mappings)):
                return
