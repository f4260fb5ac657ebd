"""The people whom this node leaves out of every job, under keyed hashes of their IDs.

A hash cannot be respelt, so a person has one for each kind of ID that spells them differently.
It counts where a data set has that kind or, if the owner stated the kind, in every data set.
"""

import hmac
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import polars as pl

from colonnade.home.policy.approvals import Erasures
from colonnade.home.policy.ledger import Ledger
from colonnade.home.store.database import Database
from colonnade.tables.ids.kinds import canonical_keys
from colonnade.tables.ids.packing import packed
from colonnade.tables.ids.spellings import standard_keys
from colonnade.tables.schema import ID_KINDS, ReadOptions
from colonnade_core import spill
from colonnade_core.alignment.ids import tag_ids
from colonnade_core.linalg.arrays import Flags, Ints, signed

_ROW = pl.Schema(
    {
        "person": pl.Int64,
        "kind": pl.String,
        "region": pl.String,
        "stated": pl.Int8,
        "hash": pl.Int64,
    }
)


class ErasedPeople:
    def __init__(self, database: Database, ledger: Ledger, erasures: Erasures) -> None:
        self._database, self._ledger, self._erasures = database, ledger, erasures
        self._loaded = b"", pl.DataFrame(schema=_ROW)  # The list, as of an erasure's mark.

    def add(self, ids: pl.Series, stated: ReadOptions, registered: Sequence[ReadOptions]) -> None:
        """List these people under every kind of ID, as a data set may be registered later."""
        keys = standard_keys(ids).drop_nulls()
        people = self._hashes(keys)
        regions = {each.region for each in (stated, *registered)}
        kinds = {_kind(each) for each in registered}
        kinds |= {_kind(ReadOptions(id_kind=k, region=r)) for k in ID_KINDS for r in regions}
        rows = [*zip(people.tolist(), repeat(""), repeat(""), repeat(False), people.tolist())]
        for kind, region in {*kinds, _kind(stated)} - {("", "")}:
            spelt = _respelt(keys, kind, region)
            is_stated = (kind, region) == _kind(stated)
            needed = ((spelt != keys) | is_stated).to_numpy()
            pairs = people[needed].tolist(), self._hashes(spelt.filter(needed)).tolist()
            rows += ((p, kind, region, is_stated, h) for p, h in zip(*pairs, strict=True))
        with self._database.transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO erased VALUES (?, ?, ?, ?, ?)", rows)
        self._erasures.begin()

    def remove(self, ids: pl.Series, readings: Sequence[ReadOptions]) -> Flags:
        """Take these people off the list, and return who was on it.

        A reading counts only for IDs that no earlier one found, as 7 need not be 007.
        """
        found, people = np.zeros(len(ids), np.bool_), set[int]()
        for reading in readings:
            places = np.flatnonzero(~found)
            for hashes, listed in self._look_ups(ids.gather(places), reading):
                found[places] |= np.isin(hashes, listed["hash"].to_numpy())
                people.update(listed.filter(np.isin(listed["hash"].to_numpy(), hashes))["person"])
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM erased WHERE person = ?", zip(people))
        self._erasures.begin()
        return found

    def among(self, ids: pl.Series, reading: ReadOptions) -> Flags:
        """Mark the erased people among the IDs of a data set that is read in this way."""
        marks = np.zeros(len(ids), np.bool_)
        for span in () if self._list().is_empty() else spill.shards(len(ids)):
            for hashes, listed in self._look_ups(ids[span], reading):
                marks[span] |= pl.Series(hashes).is_in(listed["hash"].implode()).to_numpy()
        return marks

    def _look_ups(
        self, ids: pl.Series, reading: ReadOptions
    ) -> Iterator[tuple[Ints, pl.DataFrame]]:
        """Yield the IDs' hashes in each spelling that counts, with the entries to find them in."""
        keys, listed = standard_keys(ids).fill_null(""), self._list()
        plain = self._hashes(keys)
        stated = listed.filter(stated=1).select("kind", "region").unique().rows()
        for kind, region in {("", ""), _kind(reading), *stated}:
            wanted = (pl.col("kind") == kind) & (pl.col("region") == region)
            if (kind, region) == _kind(reading):  # A spelling that a kind keeps is listed once.
                wanted |= pl.col("kind") == ""
            elif kind:
                wanted &= pl.col("stated") == 1
            spelt = _respelt(keys, kind, region) if kind else keys
            yield plain if spelt.equals(keys) else self._hashes(spelt), listed.filter(wanted)

    def _list(self) -> pl.DataFrame:
        """A change is stored before its mark, so the list is never older than the mark."""
        loaded = self._loaded
        if (mark := self._erasures.mark()) != loaded[0]:
            rows = self._database.execute("SELECT * FROM erased")
            loaded = self._loaded = mark, pl.DataFrame(rows, _ROW, orient="row")
        return loaded[1]

    def _hashes(self, keys: pl.Series) -> Ints:
        return signed(tag_ids(hmac.digest(self._ledger.key, b"erased", "sha256"), packed(keys))[0])


def _kind(reading: ReadOptions) -> tuple[str, str]:
    kind = reading.id_kind or ""
    return kind, (reading.region or "") if "phone" in kind else ""


def _respelt(keys: pl.Series, kind: str, region: str) -> pl.Series:
    return canonical_keys(keys, ReadOptions(id_kind=kind, region=region or None))
