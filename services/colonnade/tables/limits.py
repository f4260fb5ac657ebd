"""The largest table that a node reads."""

import os
from contextlib import suppress
from pathlib import Path

from colonnade_core.errors import InputError

MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000  # In the file, and again once encoded.
MAX_CELLS = 2_000_000_000  # Likewise.
MAX_CATEGORIES = 1_000  # In one column.
MAX_LINE = 1 << 20  # Characters.
MAX_BYTES = 32 << 30  # Of text, once decompressed.

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_limit(file: object, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{file} is past the limit of {limit:,} {what}. Use a smaller table.")


def check_shape(file: object, rows: int, columns: int) -> None:
    check_limit(file, rows, MAX_ROWS, "rows")
    check_limit(file, columns, MAX_COLUMNS, "columns")
    check_limit(file, rows * columns, MAX_CELLS, "cells")


def memory_limit() -> int:
    """Return the bytes that may be held at once, leaving room to work on them."""
    import resource  # Not at the top: Windows lacks it, and must get as far as a clear error.

    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    sizes += (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(size for size in sizes if size > 0) // 4


def check_memory(file: object, size: int) -> None:
    what = "bytes in memory, a quarter of what this process may use"
    check_limit(file, size, memory_limit(), what)


def check_disk(file: object, size: int) -> None:
    """Refuse a table that is too large to spill, with the copies that a job makes of it."""
    from colonnade_core import spill  # Not at the top, as it loads numpy.

    if size > spill.IN_MEMORY_BYTES:
        what = "bytes once read, a quarter of the free disk"
        check_limit(file, size, spill.free_bytes() // 4, what)


def expansion_limit(file_size: int) -> int:
    """Return the memory that a file of this size may take, if it is decoded at once."""
    return min(memory_limit(), _most_expanded(file_size))


def check_expansion(file: object, file_size: int, size: int) -> None:
    what = f"bytes in memory for a file of {file_size:,} bytes"
    check_limit(file, size, _most_expanded(file_size), what)


def _most_expanded(file_size: int) -> int:
    return (256 << 20) + 1_000 * file_size
