"""Finding people among stored IDs, when neither side need be in the standard spelling."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from colonnade.tables.ids.kinds import canonical_keys
from colonnade.tables.ids.phones import COUNTRY_CODE
from colonnade.tables.schema import ReadOptions
from colonnade.tables.storage.shards import map_shards

# Kinds that are safe to respell unasked, each with a pattern that finds IDs which may be of it.
_UNMISTAKABLE = {
    "hash": r"[0-9a-fA-F]{32}",
    "uuid": r"^.{32}",
    "email": "@",
    "phone": r"(^|\|)[(\s]*\+",
}


class People:
    """The people to look for, and what all the searches so far have found.

    007 and 7 are one person only where IDs are numbers, and a phone number with no country code
    could be in any country. Such spellings match only by a kind of ID that is known. Otherwise
    they are noted as `similar`.
    """

    def __init__(self, ids: pl.Series, stated: ReadOptions | None = None) -> None:
        self._given, self._keys = ids, standard_keys(ids)
        self._stated = stated or ReadOptions()
        self._found = pl.repeat(False, len(ids), eager=True)
        self.similar: dict[str, str] = {}  # By given ID, a stored one that may be the same person.

    @property
    def not_found(self) -> list[str]:
        return self._given.filter(~self._found).to_list()

    def among(self, stored: pl.Series, reading: ReadOptions | None = None) -> pl.Series:
        """Mark these people's IDs. `reading` is that of the IDs' data set, if it is registered."""
        keys = map_shards(standard_keys, stored.alias(""))
        marks, here = _is_in(keys, self._keys), _is_in(self._keys, keys)
        if not here.all():
            for kind in (each for each in (reading, self._stated) if each and each.id_kind):
                theirs = map_shards(partial(canonical_keys, options=kind), keys)
                ours = canonical_keys(self._keys.set(here, None), kind)
                marks, here = marks | _is_in(theirs, ours), here | _is_in(ours, theirs)
        self._found |= here
        if not here.all():
            self._note_similar(self._keys.set(here, None), keys.set(marks, None), stored)
        return marks

    def begin_with(self, start: str) -> bool:
        """Return whether an ID that a message has cut short may be one of these people's."""
        spellings = pl.concat([self._given, self._keys]).str.to_lowercase()
        return spellings.str.starts_with(start.lower()).any()

    def _note_similar(self, ours: pl.Series, theirs: pl.Series, stored: pl.Series) -> None:
        for digits in _digits(theirs):
            for wanted in _digits(ours):
                alike = _is_in(digits, wanted)
                spelt = dict(zip(digits.filter(alike), stored.filter(alike), strict=True))
                pairs = zip(self._given, wanted, strict=True) if spelt else ()
                self.similar |= {given: spelt[key] for given, key in pairs if key in spelt}


def standard_keys(ids: pl.Series) -> pl.Series:
    """Return the standard spellings that hold whatever the kind of ID. A blank has none."""
    keys = canonical_keys(ids, ReadOptions())
    for kind, sign in _UNMISTAKABLE.items():
        if (possible := keys.str.contains(sign).fill_null(False)).any():
            standard = canonical_keys(keys.set(~possible, None), ReadOptions(id_kind=kind))
            keys = standard.fill_null(keys)
    return keys.replace("", None)


def _digits(keys: pl.Series) -> Iterator[pl.Series]:
    """Yield the digits after any leading zeros: with a country code, and then without."""
    yield _significant(keys)
    if keys.str.starts_with("+").any():
        yield _significant(keys.str.replace(COUNTRY_CODE, ""))
    if (joined := keys.str.contains("|", literal=True)).any():
        parts = keys.set(~joined.fill_null(False), None).str.to_lowercase()
        yield parts.str.replace_all(r"(^|\|)0+", "${1}")


def _significant(keys: pl.Series) -> pl.Series:
    numbers = keys.str.extract(r"^\+?([0-9]+|[0-9\s().\-/]{9,})$")
    return numbers.str.replace_all("[^0-9]", "").str.extract("^0*([0-9]+)$")


def _is_in(ids: pl.Series, others: pl.Series) -> pl.Series:
    return ids.is_in(others.drop_nulls().implode()).fill_null(False)
