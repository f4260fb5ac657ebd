"""How an owner steps into single jobs: by approving or cancelling them, or by erasing people."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from colonnade.home.names import check_name, new_id
from colonnade.home.store.database import Database
from colonnade.home.store.files import PRIVATE_FILE, locked
from colonnade.tables import atomic_file
from colonnade_core.errors import CancelledError, InputError


class Approvals:
    def __init__(self, database: Database, folder: Path, owner: str) -> None:
        self._database, self._folder, self._owner = database, folder, owner
        self.pending: set[str] = set()  # In this process. Reading it never waits for the database.

    @contextmanager
    def requested(self, job_id: str) -> Iterator[Callable[[], bool | None]]:
        """List a job as waiting, and give a function that returns the decision so far."""

        def decision() -> bool | None:
            row = self._database.row("SELECT approved FROM approvals WHERE job = ?", job_id)
            return None if row == (None,) else row == (1,)

        self._database.execute("REPLACE INTO approvals VALUES (?, NULL)", job_id)
        self.pending.add(job_id)
        try:
            yield decision
        finally:
            self.pending.discard(job_id)
            self._database.execute("DELETE FROM approvals WHERE job = ?", job_id)

    def waiting(self) -> list[str]:
        rows = self._database.execute("SELECT job FROM approvals WHERE approved IS NULL")
        return [job_id for (job_id,) in rows]

    def decide(self, job_id: str, *, approved: bool) -> None:
        with self._database.transaction() as connection:
            update = "UPDATE approvals SET approved = ? WHERE job = ? AND approved IS NULL"
            if not connection.execute(update, (approved, job_id)).rowcount:
                raise InputError(f"Job {job_id} is not waiting for approval.")

    def cancel(self, job_id: str) -> None:
        self._cancellation(job_id).touch(PRIVATE_FILE)

    def raise_if_cancelled(self, job_id: str) -> None:
        if self._cancellation(job_id).exists():
            message = f"The owner of {self._owner} cancelled the job."
            raise CancelledError(message, public=message)

    def clear(self) -> None:
        self._database.execute("DELETE FROM approvals")
        for cancellation in self._folder.glob("*.cancelled"):
            cancellation.unlink()

    def _cancellation(self, job_id: str) -> Path:
        """A file, so that looking for it never waits for the database."""
        return self._folder / f"{check_name(job_id, 'job')}.cancelled"


class Erasures:
    """Lets a running job find out that people were erased after it read its rows.

    Each erasure leaves a new random mark. A job notes the mark before it reads anything.
    """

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
