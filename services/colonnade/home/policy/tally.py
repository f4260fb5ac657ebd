"""A counter for each of very many people, who are known by 64-bit keyed hashes.

A row for each person would take seconds a million. A row here holds the sorted hashes and counts of
one bucket, so a large job is a few merges and a small one touches few rows.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colonnade_core.linalg.arrays import Flags, Ints, Words, spans

_BUCKET_SHIFT = np.uint64(64 - 12)
_AT_ONCE = 1 << 20  # People, which bounds the memory.


@dataclass(frozen=True)
class Tally:
    """Hashes are given in ascending order."""

    connection: sqlite3.Connection
    scope: str

    def read(self, people: Words) -> Ints:
        found = np.zeros(len(people), np.int64)
        for span in spans(len(people), _AT_ONCE):
            hashes, counts = self._load(people[span])
            places, known = _locate(hashes, people[span])
            found[span][known] = counts[places[known]]
        return found

    def add(self, people: Words, amount: int | Ints) -> None:
        amounts = np.broadcast_to(amount, len(people))
        for span in spans(len(people), _AT_ONCE):
            hashes, counts = self._load(people[span])
            places, known = _locate(hashes, people[span])
            counts[places[known]] += amounts[span][known]
            if not known.all():
                hashes = np.insert(hashes, places[~known], people[span][~known])
                counts = np.insert(counts, places[~known], amounts[span][~known])
            self._store(hashes, counts)

    def buckets(self) -> Iterator[tuple[Words, Ints]]:
        query = "SELECT hashes, counts FROM tallies WHERE scope = ?"
        for hashes, counts in self.connection.execute(query, (self.scope,)):
            yield np.frombuffer(hashes, "<u8"), np.frombuffer(counts, "<u4").astype(np.int64)

    def move_to(self, other: "Tally") -> None:
        for hashes, counts in self.buckets():
            other.add(hashes, counts)
        self.connection.execute("DELETE FROM tallies WHERE scope = ?", (self.scope,))

    def _load(self, people: Words) -> tuple[Words, Ints]:
        """Return all the entries of these people's buckets."""
        query = "SELECT hashes, counts FROM tallies WHERE scope = ? AND bucket = ?"
        rows = [
            row
            for bucket in _buckets(people)[0]
            for row in self.connection.execute(query, (self.scope, bucket))
        ]
        hashes = np.frombuffer(b"".join(row[0] for row in rows), "<u8")
        return hashes, np.frombuffer(b"".join(row[1] for row in rows), "<u4").astype(np.int64)

    def _store(self, hashes: Words, counts: Ints) -> None:
        buckets, starts = _buckets(hashes)
        narrow = counts.clip(0, 2**32 - 1).astype("<u4")
        self.connection.executemany(
            # Unlike REPLACE, this writes a row of unchanged size in place.
            "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (scope, bucket) DO UPDATE SET hashes = ?3, counts = ?4",
            (
                (self.scope, bucket, hashes[start:end].tobytes(), narrow[start:end].tobytes())
                for bucket, start, end in zip(buckets, starts, [*starts[1:], None], strict=True)
            ),
        )


def _buckets(hashes: Words) -> tuple[list[int], list[int]]:
    """Return the buckets that sorted hashes fall in, and where each starts."""
    buckets = hashes >> _BUCKET_SHIFT
    starts = np.flatnonzero(np.concatenate([[True], buckets[1:] != buckets[:-1]]))
    return buckets[starts].tolist(), starts.tolist()


def _locate(hashes: Words, people: Words) -> tuple[Ints, Flags]:
    if np.array_equal(hashes, people):  # As in a later job on the same people.
        return np.arange(len(people)), np.ones(len(people), np.bool_)
    places = np.searchsorted(hashes, people)
    if not len(hashes):
        return places, np.zeros(len(people), np.bool_)
    return places, hashes.take(places, mode="clip") == people
