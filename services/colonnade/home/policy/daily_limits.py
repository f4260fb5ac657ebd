"""What each partner has spent today, by UTC."""

import operator
import sqlite3
import time
from typing import NamedTuple

from colonnade.home.identity.keys import DAY
from colonnade.home.policy.grants import Grant
from colonnade.home.store.database import Database


class Spent(NamedTuple):
    jobs: int = 0
    dry_runs: int = 0  # Each learns the size of an overlap, so they are limited as jobs are.
    queries: int = 0


_LIMITED_BY = ("jobs_per_day", "jobs_per_day", "queries_per_day")


class OverBudgetError(Exception):
    def __init__(self, limit: str) -> None:
        super().__init__(limit)
        self.limit = limit


class Budgets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def spent(self, dataset: str, partner: str) -> Spent:
        with self._database.transaction() as connection:
            return _read_spent(connection, today(), dataset, partner)

    def spend(
        self,
        dataset: str,
        partner: str,
        grant: Grant,
        wanted: Spent,
        *,
        check_only: bool = False,
    ) -> None:
        """Charge all of it, or raise OverBudgetError. A check alone raises alike, but is free."""
        with self._database.transaction() as connection:
            day = today()
            before = _read_spent(connection, day, dataset, partner)
            after = Spent(*map(operator.add, before, wanted))
            for limit, more, total in zip(_LIMITED_BY, wanted, after, strict=True):
                if more and total > getattr(grant, limit):
                    raise OverBudgetError(limit)
            if check_only:
                return
            connection.execute("DELETE FROM spent WHERE day < ?", (day,))
            connection.execute(
                "REPLACE INTO spent VALUES (?, ?, ?, ?, ?, ?)", (day, dataset, partner, *after)
            )


def today() -> int:
    return int(time.time()) // DAY


def _read_spent(connection: sqlite3.Connection, day: int, dataset: str, partner: str) -> Spent:
    row = connection.execute(
        "SELECT jobs, dry_runs, queries FROM spent WHERE day = ? AND dataset = ? AND partner = ?",
        (day, dataset, partner),
    ).fetchone()
    return Spent(*row) if row else Spent()
