"""What every stored file shares: private modes, locks and atomic writes."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timezone
from pathlib import Path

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


@contextmanager
def opened_document(path: Path, stored_format: Format, what: str) -> Iterator[Document]:
    """Give a JSON file in today's format. A failure to convert it counts as damage too."""
    with parsing(path, what):
        document = json.loads(path.read_bytes())
        stored_format.upgrade(document.pop("format"), path, document)
        yield document


def write_document(
    path: Path, stored_format: Format, document: Document, mode: int = PRIVATE_FILE
) -> None:
    with atomic_file(path, mode=mode) as file:
        file.write(document_bytes(stored_format, document))


def document_bytes(stored_format: Format, document: Document) -> bytes:
    versioned = {"format": stored_format.version, **document}
    return json.dumps(versioned, indent=2, ensure_ascii=False).encode() + b"\n"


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
