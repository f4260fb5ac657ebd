"""Runs a native decoder in a child process, which it may abort without harm to the node."""

import os
import pickle
import resource
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from colonnade_core.errors import InputError

T = TypeVar("T")

_INTERPRETER_BYTES = 384 << 20  # What Python and polars reserve before any work.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def run_isolated(task: Callable[[], T], memory: int, too_large: str) -> T:
    """Return the result of a picklable task, or raise `too_large` if it needs more `memory`."""
    child = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *sys.path],
        input=pickle.dumps((task, memory)),
        capture_output=True,
        env=os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    if child.returncode > 0:
        raise RuntimeError(f"The reading process failed:\n{child.stderr.decode(errors='replace')}")
    if child.returncode < 0:  # A native allocator aborts, and the kernel kills.
        raise InputError(too_large)
    fault, result = pickle.loads(child.stdout)  # From our own child, never from a peer.
    if fault:
        raise InputError(fault)
    return result  # type: ignore[no-any-return]


def _serve() -> None:
    task, memory = pickle.load(sys.stdin.buffer)
    for kind, limit in [
        (resource.RLIMIT_DATA, _INTERPRETER_BYTES + memory),
        (resource.RLIMIT_CPU, 10 + (memory >> 24)),  # Seconds.
        (resource.RLIMIT_CORE, 0),
    ]:
        with suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(kind, (limit, limit))
    try:
        reply = pickle.dumps((None, task()))
    except InputError as error:
        reply = pickle.dumps((str(error), None))
    except MemoryError:
        os.abort()
    sys.stdout.buffer.write(reply)
