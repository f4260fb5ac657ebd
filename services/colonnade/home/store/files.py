"""What every stored file shares: private modes, locks and atomic writes."""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from colonnade.home.store.migrations import Document, Format
from colonnade.tables import atomic_file
from colonnade_core.errors import ColonnadeError, InputError

try:
    import fcntl
except ModuleNotFoundError:
    raise ColonnadeError("Colonnade does not run on Windows itself. Install it in WSL.") from None

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
PUBLIC_FILE = 0o644


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a damaged file makes its parser raise into an error that names the file."""
    try:
        yield
    except ColonnadeError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not {what}.") from error


def read_document(path: Path, stored_format: Format) -> Document:
    """Read a JSON file, and bring it up to today's format. Call it inside `parsing`."""
    document: Document = json.loads(path.read_bytes())
    stored_format.upgrade(document.pop("format"), path, document)
    return document


def write_document(path: Path, document: Mapping[str, Any], mode: int = PRIVATE_FILE) -> None:
    with atomic_file(path, mode=mode) as file:
        file.write(document_bytes(document))


def document_bytes(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n"


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock file, or a folder inside a home, against other threads and processes."""
    # NFS locks only what is open for writing, which a folder cannot be.
    file = path.with_suffix(".lock") if path.is_dir() else path
    with ExitStack() as stack:
        try:
            descriptor = os.open(file, os.O_RDWR | os.O_CREAT, PRIVATE_FILE)
        except OSError as error:
            if error.errno != errno.EROFS:  # A backup that is mounted read-only needs no lock.
                raise
        else:
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def show_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M} UTC"
