"""The SQLite file that holds jobs, budgets and the ledger."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from colonnade.home.store.files import PRIVATE_FILE
from colonnade.home.store.migrations import DATABASE
from colonnade_core.errors import NodeError

_LOCK_WAIT_SECONDS = 30


class Database:
    """One connection that threads take in turn, opened at first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit at the end, or undo everything on an exception. An inner one joins the outer."""
        with self._lock:
            if self._connection and self._connection.in_transaction:
                yield self._connection
                return
            try:
                self._connection = self._connection or self._open()
                with self._connection as connection:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
            except sqlite3.DatabaseError as error:
                raise NodeError(f"{self._path} cannot be used: {error}.") from error

    def execute(self, statement: str, *values: object) -> list[Any]:
        """Run one statement and return its rows. It joins this thread's transaction, if any."""
        with self.transaction() as connection:
            return connection.execute(statement, values).fetchall()

    def row(self, query: str, *values: object) -> tuple[Any, ...]:
        """Return a query's first row, or an empty one."""
        with self.transaction() as connection:
            return connection.execute(query, values).fetchone() or ()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.touch(PRIVATE_FILE)  # SQLite gives its journal this file's mode.
        connection = sqlite3.connect(
            self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA secure_delete = ON")  # Jobs and summaries hold IDs.
            # A commit deletes the journal. Unless the folder is synced too, a power loss can bring
            # the journal back, and with it undo a charge whose answer has left.
            connection.execute("PRAGMA synchronous = EXTRA")
            if _version(connection) != DATABASE.version:
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    # Read it again, as another process may have upgraded the file meanwhile.
                    DATABASE.upgrade(_version(connection), self._path, connection)
                    connection.execute(f"PRAGMA user_version = {DATABASE.version}")
        except BaseException:
            connection.close()
            raise
        return connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
