"""Settings of a node's whole process, for work that makes and drops large buffers all the time."""

import ctypes
import gc
import os
import platform
import sys
from contextlib import suppress

# glibc's names for the parameters of mallopt.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_process() -> None:
    """Call it before other threads start, as they inherit the scheduling."""
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        # A woken thread then waits its turn, rather than displace the one that holds the GIL.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    gc.set_threshold(50_000)  # Messages make many short-lived objects, and next to no cycles.
    # Keep freed buffers for reuse: faulting in fresh pages costs as much as TLS does.
    if _glibc is not None:
        _glibc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        _glibc.mallopt(_M_TOP_PAD, 16 << 20)
        _glibc.mallopt(_M_ARENA_MAX, 1)  # Buffers pass between threads, so all share one pool.


def release_memory() -> None:
    """Return freed memory to the operating system."""
    gc.collect()
    if _glibc is not None:
        _glibc.malloc_trim(0)
