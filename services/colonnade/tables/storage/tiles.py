"""A table's cells, which may lie in a cluster, and passes over their columns or their rows.

In a cluster they are cut into tiles: a few columns of a range of rows. A worker takes all the tiles
of some columns, or of some rows, and does to them what the node does to a table of its own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.tables.cells import damage_errors, to_text
from colonnade.tables.storage.shards import keep, marked, shards_of
from colonnade_core import spill
from colonnade_core.linalg import rows as held_rows
from colonnade_core.linalg.arrays import Flags, slices, spans
from colonnade_core.linalg.rows import HeldRows, Rows
from colonnade_core.pool import Held, Pool, Result

_MOST_GROUPS = 64  # Of columns. More would make tiles too small to be worth sending.
_BLOCK_CELLS = 1 << 19  # Columns are written into rows a block at a time, to stay in the cache.

Tile: TypeAlias = Held[pl.DataFrame]
Fill = Callable[[pl.DataFrame, NDArray[Any]], None]  # Writes some rows' cells into a matrix.


@dataclass(repr=False)
class Tiles:
    """Its methods do what a polars frame's do, and bring here whatever they return."""

    file: str
    pool: Pool
    schema: pl.Schema
    group_of: dict[str, int]
    shards: list[Sequence[Tile]]  # For each range of rows, a tile of each group.
    heights: list[int]

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    @property
    def height(self) -> int:
        return sum(self.heights)

    def __getitem__(self, name: str) -> pl.Series:
        return self.fetch([name]).to_series()

    def __iter__(self) -> Iterator[pl.Series]:
        return map(self.__getitem__, self.columns)

    def drop_in_place(self, name: str) -> pl.Series:
        cells = self[name]
        del self.schema[name]
        return cells

    def tail(self, rows: int) -> pl.DataFrame:
        last = [shard for shard, height in zip(self.shards, self.heights, strict=True) if height]
        return replace(self, shards=last[-rows:]).fetch(self.columns).tail(rows)

    def fetch(self, names: Sequence[str]) -> pl.DataFrame:
        collection = spill.Collection(None if self.pool.is_remote else math.inf)

        def rows_of(shard: Sequence[Tile]) -> pl.DataFrame:
            frames = {group: shard[group].get() for group in {self.group_of[n] for n in names}}
            columns = {name: self._typed(frames[self.group_of[name]][name]) for name in names}
            return keep(pl.DataFrame(columns), collection)

        return pl.concat(map(rows_of, self.shards))

    def _typed(self, cells: pl.Series) -> pl.Series:
        """Give one part's cells the type that their column has in the whole table."""
        if cells.dtype == (dtype := self.schema[cells.name]):
            return cells
        if cells.null_count() == len(cells):
            return pl.Series(dtype=dtype).clear(len(cells))
        if cells.dtype == pl.Float32:  # Widened as it is, 0.1 would not be another part's 0.1.
            cells = to_text(cells, self.file)
        with damage_errors(self.file, "one table"):
            return cells.cast(dtype)

    def whole(self) -> pl.DataFrame:
        return self.fetch(self.columns)

    def by_rows(self) -> list[Tiles]:
        return [
            replace(self, shards=[shard], heights=[height])
            for shard, height in zip(self.shards, self.heights, strict=True)
        ]

    def by_columns(self, names: Sequence[str]) -> list[Tiles]:
        groups = defaultdict(list)
        for name in names:
            groups[self.group_of[name]].append(name)
        return [
            replace(
                self,
                schema=pl.Schema({name: self.schema[name] for name in own}),
                group_of=dict.fromkeys(own, 0),
                shards=[[shard[group]] for shard in self.shards],
            )
            for group, own in groups.items()
        ]


Cells: TypeAlias = pl.DataFrame | Tiles


def column_groups(names: Sequence[str], pool: Pool) -> list[Sequence[str]]:
    size = -(-len(names) // _MOST_GROUPS) if pool.is_remote else len(names)
    return [names[span] for span in spans(len(names), size)]


def numbered_groups(groups: Sequence[Sequence[str]]) -> dict[str, int]:
    return {name: number for number, group in enumerate(groups) for name in group}


def tile_spans(rows: int, width: int) -> list[slice]:
    length = min(max(held_rows.PIECE_CELLS // max(width, 1), 1), spill.SHARD_ROWS)
    return [*spill.shards(rows, length)]


def map_columns(
    function: Callable[[pl.Series], Result], cells: Cells, names: Sequence[str] | None = None
) -> list[Result]:
    """Return a result for each whole column, or for those named, which must be in their order."""
    names = cells.columns if names is None else names
    if isinstance(cells, pl.DataFrame):
        return [function(cells[name]) for name in names]
    done = cells.pool.map(lambda part: map_columns(function, part.whole()), cells.by_columns(names))
    return [result for results in done for result in results]


def convert_columns(
    function: Callable[[pl.Series], tuple[pl.Series, Result]], cells: Cells
) -> tuple[Cells, list[Result]]:
    """Return a new column and a result for each whole column, and use up the `cells`."""
    if not cells.columns:
        return pl.DataFrame(), []
    if isinstance(cells, pl.DataFrame):  # Each is freed in its turn, so none is held twice.
        pairs = [function(cells.drop_in_place(name)) for name in cells.columns]
        return pl.DataFrame([column for column, _ in pairs]), [result for _, result in pairs]

    def convert(part: Tiles) -> tuple[Iterator[pl.DataFrame], tuple[pl.Schema, list[Result]]]:
        frame, results = convert_columns(function, part.whole())
        assert isinstance(frame, pl.DataFrame)
        return (frame[span, :] for span in cuts), (frame.schema, results)

    cuts = tile_spans(cells.height, len(cells.columns))
    tiles, found = zip(*cells.pool.hold(convert, cells.by_columns(cells.columns)), strict=True)
    converted = Tiles(
        cells.file,
        cells.pool,
        pl.Schema([column for schema, _ in found for column in schema.items()]),
        numbered_groups([schema.names() for schema, _ in found]),
        list(zip(*tiles, strict=True)),
        [span.stop - span.start for span in cuts],
    )
    cells.shards.clear()
    return converted, [result for _, results in found for result in results]


def evaluate(expression: pl.Expr, cells: Cells) -> pl.Series:
    """Return a value for each row, on which no other row may bear. With no column, it is one."""
    if not cells.columns:
        return pl.select(expression).to_series()
    if isinstance(cells, pl.DataFrame):  # `select` would give a constant once for each chunk.
        return pl.concat(
            part.with_columns(result=expression)["result"] for part in shards_of(cells)
        )
    parts = cells.pool.map(lambda part: evaluate(expression, part.whole()), cells.by_rows())
    return pl.concat(parts)


def marked_rows(cells: Cells, marks: Flags, collection: spill.Collection) -> Cells:
    if isinstance(cells, pl.DataFrame):
        return pl.DataFrame([marked(column, marks, collection) for column in cells])

    def keep_marked(given: tuple[Sequence[Tile], Flags]) -> tuple[list[pl.DataFrame], int]:
        return [tile.get().filter(given[1]) for tile in given[0]], int(given[1].sum())

    items = zip(cells.shards, map(marks.__getitem__, slices(cells.heights)), strict=True)
    done = list(cells.pool.hold(keep_marked, (item for item in items if item[1].any())))
    if not done:
        return pl.DataFrame(schema=cells.schema)
    return replace(cells, shards=[tiles for tiles, _ in done], heights=[rows for _, rows in done])


def rows_at(cells: Cells, places: pl.Series) -> pl.DataFrame:
    """Bring here the rows at these places."""
    if isinstance(cells, Tiles):
        marks = np.zeros(cells.height, np.bool_)
        marks[places.to_numpy()] = True
        cells, places = marked_rows(cells, marks, spill.Collection()), places.rank("dense") - 1
    frame = cells.whole() if isinstance(cells, Tiles) else cells
    return pl.DataFrame([column.gather(places) for column in frame])


def to_matrix(fill: Fill, cells: Cells, shape: tuple[int, int], dtype: type[np.generic]) -> Rows:
    """Return a matrix with a row for each of the cells', which lies where they do."""
    rows, width = shape
    if not width:
        return np.empty(shape, dtype)
    if isinstance(cells, pl.DataFrame):
        matrix = spill.empty(shape, dtype)
        for span in spill.shards(rows, max(_BLOCK_CELLS // width, 4096)):
            fill(cells[span, :], block := np.empty_like(matrix[span]))
            matrix[span] = block
        return matrix

    def piece(frame: pl.DataFrame, span: slice) -> NDArray[Any]:
        return np.asarray(to_matrix(fill, frame[span, :], (span.stop - span.start, width), dtype))

    def pieces(part: Tiles) -> tuple[Iterator[NDArray[Any]], list[int]]:
        cuts = tile_spans(part.height, width)
        return map(partial(piece, part.whole()), cuts), [span.stop - span.start for span in cuts]

    done = list(cells.pool.hold(pieces, cells.by_rows()))
    starts = accumulate((length for _, lengths in done for length in lengths), initial=0)
    held = [each for some, _ in done for each in some]
    return HeldRows(cells.pool, held, [*starts][:-1], shape, dtype)
