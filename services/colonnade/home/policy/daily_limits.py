"""What each partner has spent today, by UTC."""

import operator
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


class Budgets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def spent(self, dataset: str, partner: str, day: int | None = None) -> Spent:
        key = "day = ? AND dataset = ? AND partner = ?"
        query = f"SELECT jobs, dry_runs, queries FROM spent WHERE {key}"
        return Spent(*self._database.row(query, day or today(), dataset, partner))

    def spend(
        self, dataset: str, partner: str, grant: Grant, wanted: Spent, *, check_only: bool = False
    ) -> str | None:
        """Charge all of it, or charge nothing and return the limit that it would pass."""
        with self._database.transaction() as connection:
            day = today()
            after = Spent(*map(operator.add, self.spent(dataset, partner, day), wanted))
            for limit, more, total in zip(_LIMITED_BY, wanted, after, strict=True):
                if more and total > getattr(grant, limit):
                    return limit
            if not check_only:
                connection.execute("DELETE FROM spent WHERE day < ?", (day,))
                row = day, dataset, partner, *after
                connection.execute("REPLACE INTO spent VALUES (?, ?, ?, ?, ?, ?)", row)
        return None


def today() -> int:
    return int(time.time()) // DAY
