"""What every stored file shares: a format version, private modes and atomic writes."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from colonnade.tables import atomic_file
from colonnade_core.errors import ColonnadeError, InputError

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
PUBLIC_FILE = 0o644

Document = dict[str, Any]


def check_format(found: int, known: int, path: Path) -> None:
    if found > known:
        raise InputError(
            f"{path} has format {found}, and this release reads up to {known}. "
            "Upgrade Colonnade to open it."
        )


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a damaged file makes its parser raise into an error that names the file."""
    try:
        yield
    except ColonnadeError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not {what}.") from error


def read_document(path: Path, known_format: int) -> Document:
    """Read a versioned JSON file. Call it inside `parsing`."""
    document: Document = json.loads(path.read_bytes())
    check_format(document["format"], known_format, path)
    return document


def write_document(path: Path, document: Mapping[str, Any], mode: int = PRIVATE_FILE) -> None:
    with atomic_file(path, mode=mode) as file:
        file.write(json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n")


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a file or folder against other threads and processes."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def show_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M} UTC"
