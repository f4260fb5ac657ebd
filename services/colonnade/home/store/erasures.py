"""Lets a running job find out that people were erased after it read its rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from colonnade.home.names import new_id
from colonnade.home.store.files import PRIVATE_FILE, locked
from colonnade.tables import atomic_file
from colonnade_core.errors import CancelledError


class Erasures:
    """Each erasure leaves a new random mark. A job notes the mark before it reads anything."""

    def __init__(self, folder: Path, owner: str) -> None:
        self._file, self._lock, self._owner = folder / "erasure", folder / "erasure.lock", owner

    def mark(self) -> bytes:
        return self._file.read_bytes() if self._file.exists() else b""

    def begin(self) -> None:
        """Call this before erasing. A running job has then stored its rows, or never will."""
        with locked(self._lock), atomic_file(self._file, mode=PRIVATE_FILE) as file:
            file.write(new_id().encode())

    def raise_if_any_since(self, mark: bytes) -> None:
        if self.mark() != mark:
            message = (
                f"{self._owner} erased people while this job ran, and the job may hold their "
                "rows. Submit it again."
            )
            raise CancelledError(message, public=message)

    @contextmanager
    def none_since(self, mark: bytes) -> Iterator[None]:
        """Keep erasures waiting while a job stores people, or refuse if it is too late."""
        with locked(self._lock):
            self.raise_if_any_since(mark)
            yield
