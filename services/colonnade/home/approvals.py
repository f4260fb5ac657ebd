"""The jobs that wait for this node's owner to approve them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from colonnade.home.database import Database
from colonnade_core.errors import InputError


class Approvals:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def requested(self, job_id: str) -> Iterator[Callable[[], bool | None]]:
        """List a job as waiting, and give a function that returns the decision so far."""

        def decision() -> bool | None:
            rows = self._execute("SELECT approved FROM approvals WHERE job = ?", job_id)
            return None if rows == [None] else rows == [1]

        self._execute("REPLACE INTO approvals VALUES (?, NULL)", job_id)
        try:
            yield decision
        finally:
            self._execute("DELETE FROM approvals WHERE job = ?", job_id)

    def waiting(self) -> list[object]:
        return self._execute("SELECT job FROM approvals WHERE approved IS NULL")

    def decide(self, job_id: str, *, approved: bool) -> None:
        with self._database.transaction() as connection:
            update = "UPDATE approvals SET approved = ? WHERE job = ? AND approved IS NULL"
            if not connection.execute(update, (approved, job_id)).rowcount:
                raise InputError(f"Job {job_id} is not waiting for approval.")

    def clear(self) -> None:
        self._execute("DELETE FROM approvals")

    def _execute(self, statement: str, *values: str) -> list[object]:
        with self._database.transaction() as connection:
            return [row[0] for row in connection.execute(statement, values)]
