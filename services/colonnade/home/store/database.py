"""The SQLite file that holds jobs, budgets and the ledger."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from colonnade.home.store.files import PRIVATE_FILE, check_format
from colonnade_core.errors import NodeError

FORMAT = 2
_LOCK_WAIT_SECONDS = 30

# This also upgrades format 1, which had no ledger and kept the day's predictions by unkeyed hash.
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL,
    state INTEGER NOT NULL, job BLOB NOT NULL, summary BLOB);
CREATE TABLE IF NOT EXISTS spent (
    day INTEGER, dataset TEXT, partner TEXT,
    jobs INTEGER NOT NULL, dry_runs INTEGER NOT NULL, queries INTEGER NOT NULL,
    PRIMARY KEY (day, dataset, partner));
CREATE TABLE IF NOT EXISTS look_ups (
    day INTEGER, dataset TEXT, partner TEXT, missed INTEGER NOT NULL, found INTEGER NOT NULL,
    PRIMARY KEY (day, dataset, partner));
DROP TABLE IF EXISTS predicted;
CREATE TABLE IF NOT EXISTS ledger_key (only INTEGER PRIMARY KEY, key BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS accounts (
    partner TEXT PRIMARY KEY, summary_bits REAL NOT NULL, rho REAL NOT NULL, renewed REAL NOT NULL);
CREATE TABLE IF NOT EXISTS tallies (
    scope TEXT, bucket INTEGER, hashes BLOB NOT NULL, counts BLOB NOT NULL,
    PRIMARY KEY (scope, bucket));
CREATE TABLE IF NOT EXISTS charges (
    number INTEGER PRIMARY KEY, job TEXT NOT NULL, partner TEXT NOT NULL,
    summary_bits REAL NOT NULL, rho REAL NOT NULL, people INTEGER NOT NULL,
    bits_per_person REAL NOT NULL, fingerprint TEXT, withheld BLOB, noise BLOB);
CREATE INDEX IF NOT EXISTS receipts ON charges (partner, fingerprint);
CREATE TABLE IF NOT EXISTS approvals (job TEXT PRIMARY KEY, approved INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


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
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            check_format(found, FORMAT, self._path)
            connection.execute("PRAGMA secure_delete = ON")  # Jobs and summaries hold IDs.
            # A commit deletes the journal. Unless the folder is synced too, a power loss can bring
            # the journal back, and with it undo a charge whose answer has left.
            connection.execute("PRAGMA synchronous = EXTRA")
            if found < FORMAT:
                connection.executescript(_TABLES)
        except BaseException:
            connection.close()
            raise
        return connection
