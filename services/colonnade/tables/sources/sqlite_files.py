"""Reads a SQLite database without creating or changing any file beside it.

In WAL mode even a read-only connection creates the -wal and -shm files. That fails on a read-only
mount, and elsewhere leaves files that the owner's application may not write to.
"""

import fcntl
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from colonnade.tables.limits import check_disk
from colonnade_core.errors import InputError

T = TypeVar("T")

_SHARED_LOCK = 510, 0x40000002  # The length and start of the bytes that SQLite's readers lock.
_LOCK_SECONDS = 5


def read_only(path: Path, read: Callable[[sqlite3.Connection], T]) -> T:
    """Call `read` on the committed rows. `path` must be resolved.

    Use a process of its own, as closing a file drops all of a process's locks on it.
    """
    wal, shm = Path(f"{path}-wal"), Path(f"{path}-shm")
    with path.open("rb") as file, ExitStack() as stack:

        def connect(database: Path, parameter: str = "") -> sqlite3.Connection:
            uri = f"{database.as_uri()}?mode=ro&{parameter}"
            return stack.enter_context(closing(sqlite3.connect(uri, _LOCK_SECONDS, uri=True)))

        if file.read(20)[19:] != b"\2":  # Not in WAL mode.
            return read(connect(path))
        _lock(file)
        # Unless both files exist, no application has the database open. One that opens it during
        # the read creates them, and cannot remove them under our lock. Then we read again.
        while not all(found := (wal.exists(), shm.exists())):
            try:
                if wal.exists():  # SQLite needs a -shm file to read it, so it gets a copy.
                    folder = stack.enter_context(tempfile.TemporaryDirectory())
                    result = read(connect(_copy(file, wal, Path(folder))))
                else:
                    result = read(connect(path, "immutable=1"))
            except (sqlite3.Error, InputError):
                if found == (wal.exists(), shm.exists()):
                    raise
            if found == (wal.exists(), shm.exists()):
                return result
        return read(connect(path, "readonly_shm=1"))


def _lock(file: BinaryIO) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *_SHARED_LOCK)
            return
        time.sleep(0.01)
    raise sqlite3.OperationalError("database is locked")


def _copy(file: BinaryIO, wal: Path, folder: Path) -> Path:
    check_disk(file.name, file.seek(0, 2) + wal.stat().st_size)
    file.seek(0)
    with (folder / "copy").open("wb") as copy:
        shutil.copyfileobj(file, copy)
    shutil.copyfile(wal, folder / "copy-wal")
    return folder / "copy"
