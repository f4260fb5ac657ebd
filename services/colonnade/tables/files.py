"""Files as bytes: reading one version of them, and writing them whole or not at all."""

import hashlib
import io
import os
import secrets
import shutil
import stat
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

from colonnade.tables.limits import check_disk, check_memory
from colonnade_core.errors import InputError

OUTPUT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


@contextmanager
def file_errors(action: str, path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {action} {path}: {error.strerror or error}.") from None


class InputFile:
    """One version of a file: however often it is read, the bytes are the same or reading fails.

    It stays open, so that renaming another file into its place changes nothing.
    """

    def __init__(self, name: str, file: io.FileIO) -> None:
        self.name, self._file = name, file
        self._version = self._current_version()
        self.size = self._version[0]
        self.start = file.read(16)
        self.fingerprint = ""  # As `sha256sum` gives it. Known once the file was read to its end.

    def stream(self) -> io.BufferedReader:
        """Return the file from its start. Any earlier stream is then out of use."""
        self._file.seek(0)
        return io.BufferedReader(_HashingReader(self._file, self._reached_end), 1 << 18)

    def read_all(self) -> bytes:
        check_memory(self.name, self.size)
        self._file.seek(0)
        data = self._file.readall()
        self._reached_end(hashlib.sha256(data).hexdigest())
        return data

    def ending(self, size: int) -> bytes:
        """Return the last bytes. They are read apart from those that the fingerprint covers."""
        check_memory(self.name, size := min(size, self.size))
        return os.pread(self._file.fileno(), size, self.size - size)

    def private_copy(self) -> IO[bytes]:
        """Return the bytes in a file that nobody else can change, and so is safe to map."""
        from colonnade_core import spill  # Not at the top, as it loads numpy.

        if self.size <= spill.IN_MEMORY_BYTES:
            return io.BytesIO(self.read_all())
        check_disk(self.name, self.size)
        with spill.disk_errors():
            copy = spill.private_file()
            weakref.finalize(self, copy.close)
            shutil.copyfileobj(self.stream(), copy, 1 << 20)
            copy.flush()
        return copy

    def check_unchanged(self, same_bytes: bool = True) -> None:
        if not same_bytes or self._current_version() != self._version:
            raise changed_error(self.name) from None

    def _reached_end(self, digest: str) -> None:
        self.fingerprint = self.fingerprint or f"sha256:{digest}"
        self.check_unchanged(self.fingerprint == f"sha256:{digest}")

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


class _HashingReader(io.RawIOBase):
    def __init__(self, file: io.FileIO, at_end: Callable[[str], None]) -> None:
        self._file, self._at_end, self._hash = file, at_end, hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer) or 0
        self._hash.update(memoryview(buffer)[:count])
        if not count:
            self._at_end(self._hash.hexdigest())
        return count


@contextmanager
def open_input(path: Path) -> Iterator[InputFile]:
    with file_errors("read", path):
        if _is_stream(path):
            raise InputError(f"{path} is a pipe or a device. Save the table to a file first.")
        with io.FileIO(path) as raw:
            file = InputFile(str(path), raw)
            try:
                yield file
            except InputError:
                file.check_unchanged()  # If it has changed, that is the real cause.
                raise


def changed_error(name: object) -> InputError:
    return InputError(
        f"{name} changed while it was being read. Try again, and to replace a table safely, "
        "write a new one and rename it."
    )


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
    """Return whether it is a device or a pipe, which is written to and never replaced."""
    return path.is_char_device() or path.is_fifo()
