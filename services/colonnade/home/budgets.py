"""What each partner has spent today, by UTC."""

from __future__ import annotations

import operator
import sqlite3
import time
from typing import TYPE_CHECKING, NamedTuple

from colonnade.home.database import Database
from colonnade.home.identity import DAY
from colonnade.home.policy import Grant

if TYPE_CHECKING:
    import polars as pl

_BUCKET_BITS = 8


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
            return _read_spent(connection, _today(), dataset, partner)

    def spend(
        self,
        dataset: str,
        partner: str,
        grant: Grant,
        wanted: Spent,
        model_id: str | None = None,
        ids: pl.Series | None = None,
        *,
        check_only: bool = False,
    ) -> None:
        """Charge all of it, or raise OverBudgetError. A check alone raises alike, but is free."""
        with self._database.transaction() as connection:
            day = _today()
            before = _read_spent(connection, day, dataset, partner)
            after = Spent(*map(operator.add, before, wanted))
            for limit, more, total in zip(_LIMITED_BY, wanted, after, strict=True):
                if more and total > getattr(grant, limit):
                    raise OverBudgetError(limit)
            connection.execute("DELETE FROM spent WHERE day < ?", (day,))
            connection.execute("DELETE FROM predicted WHERE day < ?", (day,))
            connection.execute(
                "REPLACE INTO spent VALUES (?, ?, ?, ?, ?, ?)", (day, dataset, partner, *after)
            )
            if model_id is not None and ids is not None:
                _count_predictions(connection, day, model_id, ids, grant.predictions_per_id)
            if check_only:
                connection.rollback()


def _today() -> int:
    return int(time.time()) // DAY


def _read_spent(connection: sqlite3.Connection, day: int, dataset: str, partner: str) -> Spent:
    row = connection.execute(
        "SELECT jobs, dry_runs, queries FROM spent WHERE day = ? AND dataset = ? AND partner = ?",
        (day, dataset, partner),
    ).fetchone()
    return Spent(*row) if row else Spent()


def _count_predictions(
    connection: sqlite3.Connection, day: int, model_id: str, ids: pl.Series, most: int
) -> None:
    """Add one prediction for each ID.

    A row for each ID would take seconds a million. A row here is a sorted array of 64-bit hashes,
    one for each prediction, so a large job is a few merges and a small one touches few buckets.
    """
    import numpy as np

    hashes = np.sort(ids.hash(seed=0).to_numpy())
    buckets, starts = np.unique(hashes >> np.uint64(64 - _BUCKET_BITS), return_index=True)
    for bucket, new in zip(buckets.tolist(), np.split(hashes, starts)[1:], strict=True):
        key = (day, model_id, bucket)
        row = connection.execute(
            "SELECT hashes FROM predicted WHERE day = ? AND model = ? AND bucket = ?", key
        ).fetchone()
        merged = np.sort(np.concatenate([np.frombuffer(row[0] if row else b"", "<u8"), new]))
        if (merged.searchsorted(new, "right") - merged.searchsorted(new, "left")).max() > most:
            raise OverBudgetError("predictions_per_id")
        connection.execute(
            "REPLACE INTO predicted VALUES (?, ?, ?, ?)", (*key, merged.astype("<u8").tobytes())
        )
