"""Runs a native decoder in a child process, which it may abort without harm to the node."""

import os
import pickle
import resource
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import TypeVar

from colonnade.tables.cancellation import wait_for
from colonnade_core import spill
from colonnade_core.errors import InputError

T = TypeVar("T")

_INTERPRETER_BYTES = 384 << 20  # What Python and polars reserve before any work.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def run_isolated(task: Callable[[], T], memory: int, too_large: str) -> T:
    """Return the result of a picklable task, or raise `too_large` if it needs more `memory`."""
    with spill.disk_errors():  # Removed here, as the child may be killed.
        scratch = TemporaryDirectory(prefix=".colonnade-", dir=spill.folder())
    settings = {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    settings |= {"TMPDIR": scratch.name, "SQLITE_TMPDIR": scratch.name}
    command, pipe = [sys.executable, "-c", _PROGRAM, *sys.path], subprocess.PIPE
    with (
        scratch,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | settings
        ) as child,
    ):
        try:
            reply, log = wait_for(
                partial(child.communicate, pickle.dumps((task, memory))), child.kill
            )
        finally:
            child.kill()
    if child.returncode > 0:
        raise RuntimeError(f"The reading process failed:\n{log.decode(errors='replace')}")
    if child.returncode < 0:  # A native allocator aborts, and the kernel kills.
        raise InputError(too_large)
    fault, result = pickle.loads(reply)  # From our own child, never from a peer.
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
