"""Files as bytes: their fingerprints, and writing them whole or not at all."""

import hashlib
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from colonnade_core.errors import InputError

OUTPUT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


@contextmanager
def file_errors(action: str, path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {action} {path}: {error.strerror or error}.") from None


def fingerprint(path: Path | str) -> str:
    """Return a digest of the file's bytes, as `sha256sum` gives it."""
    with file_errors("read", path), open(path, "rb") as file:
        digest = hashlib.sha256()
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        return "sha256:" + digest.hexdigest()


def check_output(path: Path | str) -> None:
    """Refuse a place that `write_table` could not write to, before any work is spent."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not _is_stream(path) and not path.name.lower().endswith(OUTPUT_ENDINGS):
        raise InputError(f"Cannot write {path}: end its name with {', '.join(OUTPUT_ENDINGS)}.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")


@contextmanager
def atomic_file(path: Path | str, *, mode: int | None = None) -> Iterator[BinaryIO]:
    """Give a file that replaces `path` only once it is complete.

    Without a `mode`, it keeps the permissions of the file that it replaces.
    """
    with file_errors("write", path):
        if _is_stream(Path(path)):
            with open(path, "wb") as file:
                yield file
            return
        target = Path(path).resolve()
        draft = target.with_name(f".colonnade-{secrets.token_hex(8)}.tmp")
        if mode is None and target.exists():
            mode = stat.S_IMODE(target.stat().st_mode)
        opener = partial(os.open, mode=0o666 if mode is None else mode)
        try:
            with open(draft, "xb", opener=opener) as file:
                if mode is not None:
                    draft.chmod(mode)  # Whatever the umask.
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _is_stream(path: Path) -> bool:
    """Tell a device or a pipe, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()
