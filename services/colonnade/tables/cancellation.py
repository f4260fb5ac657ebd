"""Lets a job that has ended stop a read that is waiting for a database or a child process."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

CHECK_SECONDS = 0.1
_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)


@contextmanager
def cancellable(check: Callable[[], None]) -> Iterator[None]:
    """Have this thread's reads call `check` while they wait. It raises to stop them."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def wait_for(call: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """Return the result of a blocking call. If the read is cancelled, `interrupt` must end it."""
    check = _check.get()
    check()
    with ThreadPoolExecutor(1, "reader") as thread:
        result = thread.submit(call)
        try:
            while not wait([result], CHECK_SECONDS).done:
                check()
        except BaseException:
            interrupt()
            raise
    return result.result()
