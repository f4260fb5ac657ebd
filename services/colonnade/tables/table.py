"""A table as a job sees it, and as `colonnade inspect` prints it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.tables.ids.keys import NAME_SEPARATOR
from colonnade.tables.ids.kinds import canonical_ids, canonical_keys, few_matches_cause
from colonnade.tables.schema import Column, ReadOptions, Schema
from colonnade.tables.storage.shards import marked
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import counted, find_name, listed, quoted
from colonnade_core import spill


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """One holder's rows in the order of their IDs, so that the file's order changes nothing."""

    file: str
    ids: pl.Series
    numbered: bool  # The file has no ID column, and `ids` are its row numbers.
    tiles: Tiles  # Float64, Datetime and String columns; a null is a missing value.
    labels: pl.Series | None
    schema: Schema
    notes: tuple[str, ...]  # What was decided about the file. For its owner alone.
    fingerprint: str  # Of the very bytes that were read.
    options: ReadOptions
    unreadable: frozenset[str] = frozenset()  # After a lenient reading, IDs that have a bad cell.

    @classmethod
    def empty(cls, schema: Schema, options: ReadOptions) -> Table:
        ids, tiles = pl.Series(dtype=pl.String), Tiles.of(pl.DataFrame())
        return cls("", ids, False, tiles, None, schema, (), "", options)

    @property
    def frame(self) -> pl.DataFrame:
        """All the cells, brought to this process. Work on a large table goes through `tiles`."""
        return self.tiles.whole()

    @property
    def id_column(self) -> str:
        return self.ids.name

    @property
    def rows(self) -> int:
        return len(self.ids)

    def __len__(self) -> int:
        return self.rows

    def take(self, rows: NDArray[Any]) -> Table:
        """Return the rows that a mask marks, or those at the given positions."""
        if rows.dtype == np.bool_ and rows.all():
            return self
        collection = spill.Collection()
        if rows.dtype == np.bool_:
            return replace(
                self,
                ids=marked(self.ids, rows, collection),
                tiles=self.tiles.filter(rows, collection),
                labels=None if self.labels is None else marked(self.labels, rows, collection),
            )
        places = pl.Series(rows, dtype=pl.UInt32)
        return replace(
            self,
            ids=self.ids[places],
            tiles=Tiles.of(self.tiles.gather(rows)),
            labels=None if self.labels is None else self.labels[places],
        )

    def respell(self, ids: pl.Series) -> pl.Series:
        """Return IDs as this table would spell them."""
        canonical = canonical_keys if NAME_SEPARATOR in self.id_column else canonical_ids
        return canonical(ids, self.options)

    def positions(self, ids: Sequence[str]) -> list[int | None]:
        """Return the row of each ID, in any of its spellings, or None for one that is absent."""
        wanted = self.respell(pl.Series(ids, dtype=pl.String))
        rows = self.ids.is_in(wanted.implode()).arg_true()
        found = dict(zip(self.ids.gather(rows), rows, strict=True))
        return [found.get(value) for value in wanted]

    def few_matches_cause(self, matched: NDArray[Any] | None = None) -> str | None:
        """Name a likely cause, given the rows that matched, or None if alignment failed."""
        return few_matches_cause(self.ids, self.options, matched)

    def count_unseen(self) -> dict[str, int]:
        """Count the cells that fit none of the schema's categories, in each column that has any."""
        known = {c.name: c.categories for c in self.schema.columns if c.kind == "category"}

        def count(cells: pl.Series) -> int:
            return len(cells) - int(cells.is_in(known[cells.name], nulls_equal=True).sum())

        counts = self.tiles.map_columns(count, [*known])
        return {name: cells for name, cells in zip(known, counts, strict=True) if cells}

    def find(self, name: str) -> str:
        """Return a column's name as this table spells it."""
        return name if name in self.tiles.schema else find_name(name, self.tiles.columns, self.file)


def describe(table: Table) -> str:
    rows = [("Column", "Read as", "Missing", "Values")]
    if not table.numbered:
        span = f"{quoted(table.ids[0])} to {quoted(table.ids[-1])}"
        key = table.ids.alias(table.id_column.replace(NAME_SEPARATOR, ","))
        rows.append(_row(key, "ID", span))
    if table.labels is not None:
        rows.append(_row(table.labels, "label", _texts(table.labels)))
    for column in table.schema.columns:
        values = table.tiles[column.name]
        rows.append(_row(values, _kind(column), _values(values)))
    names, kinds, missing = (max(len(row[cell]) for row in rows) for cell in range(3))
    encoded = counted(table.schema.width, "column")
    return "\n".join(
        [
            f"{table.file}: {counted(table.rows, 'row')}, {encoded} once encoded",
            "",
            *(f"{a:<{names}}  {b:<{kinds}}  {c:>{missing}}  {d}".rstrip() for a, b, c, d in rows),
            *(["", *table.notes] if table.notes else []),
        ]
    )


def _row(values: pl.Series, kind: str, summary: str) -> tuple[str, str, str, str]:
    name = values.name if values.name.isprintable() else quoted(values.name)
    return name, kind, f"{values.null_count():,}", summary


def _kind(column: Column) -> str:
    if column.transform:
        return f"{column.kind}, {column.transform}"
    return f"{len(column.categories)} categories" if column.kind == "category" else column.kind


def _values(values: pl.Series) -> str:
    if not values.count():
        return ""
    if values.dtype == pl.String:
        return _texts(values)
    if values.dtype == pl.Float64:
        low, high, mean = (cast(float, x) for x in (values.min(), values.max(), values.mean()))
        if abs(mean) < 1e-13 * min(-low, high):  # The values cancel, and only rounding is left.
            mean = 0.0
        return f"{low:.15g} to {high:.15g}, mean {mean:.6g}"
    return f"{values.min()!s} to {values.max()!s}".replace(" 00:00:00", "")


def _texts(values: pl.Series) -> str:
    return listed(values.drop_nulls().unique().sort(), 4)
