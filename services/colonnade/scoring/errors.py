"""Keeps the IDs and cells of live calls out of the nodes' logs."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from colonnade_core.errors import ColonnadeError, InputError


def without_cells(error: Exception) -> Exception:
    """Return what a node may log of an error that arose while it held a call's rows."""
    if isinstance(error, InputError):
        reason = error.public or "A row of a live call cannot be scored. No log says which."
        return InputError(reason, public=error.public)
    if isinstance(error, ColonnadeError | OSError | sqlite3.OperationalError):
        return error
    # A library's message may quote any value. The traceback quotes only code.
    return RuntimeError(type(error).__name__).with_traceback(error.__traceback__)


@contextmanager
def hiding_cells() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise without_cells(error) from None
