"""A table's cells as tiles in a pool, and passes over their columns or their rows.

A tile is a few columns of a range of rows. A cluster holds many, and each of its tasks takes all
the tiles of some columns or of some rows. The in-process pool holds the whole table as one tile.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.tables.cells import damage_errors, to_text
from colonnade.tables.storage.shards import collect, collect_column, marked, shards_of
from colonnade_core import spill
from colonnade_core.linalg import rows as held_rows
from colonnade_core.linalg.arrays import Flags, slices
from colonnade_core.linalg.rows import HeldRows, Rows
from colonnade_core.pool import IN_PROCESS, Held, Pool, Result

_BLOCK_CELLS = 1 << 19  # Columns are written into rows a block at a time, to stay in the cache.

Tile: TypeAlias = Held[pl.DataFrame]
Types: TypeAlias = dict[str, pl.DataType]
Fill = Callable[[pl.DataFrame, NDArray[Any]], None]  # Writes some rows' cells into a matrix.


@dataclass(repr=False)
class Tiles:
    """A method that returns a polars frame or column brings those cells to this process."""

    pool: Pool
    schema: Types
    group_of: dict[str, int]  # For each column, the position of its tile in a shard.
    shards: list[Sequence[Tile]]  # For each range of rows, a tile of each group of columns.
    heights: list[int]
    source: str = ""  # The file or folder, until the tiles have the types of `schema`.

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Tiles:
        """Hold a frame as the in-process pool's one tile."""
        schema = types_of(frame)
        return cls(IN_PROCESS, schema, dict.fromkeys(schema, 0), [[Held(frame)]], [frame.height])

    @property
    def columns(self) -> list[str]:
        return [*self.schema]

    @property
    def height(self) -> int:
        return sum(self.heights)

    def __getitem__(self, name: str) -> pl.Series:
        tiles = (shard[self.group_of[name]].get() for shard in self.shards)
        parts = (self._typed(tile.get_column(name)) for tile in tiles)
        return collect_column(parts) if self.pool.is_remote else pl.concat(parts)

    def __iter__(self) -> Iterator[pl.Series]:
        return map(self.__getitem__, self.columns)

    def pop(self, name: str) -> pl.Series:
        cells = self[name]
        del self.schema[name]
        return cells

    def last_row(self) -> pl.DataFrame:
        filled = [part for part in self._by_rows() if part.height]
        return filled[-1].whole().tail(1) if filled else pl.DataFrame()

    def whole(self) -> pl.DataFrame:
        frames = map(self._join, self.shards)
        return collect(frames) if self.pool.is_remote else pl.concat(frames)

    def map_columns(
        self, function: Callable[[pl.Series], Result], names: Sequence[str] | None = None
    ) -> list[Result]:
        """Return a result for each whole column, or for those named in the table's order."""
        parts = self._by_columns(self.columns if names is None else names)
        return [*chain(*self.pool.map(lambda part: [*map(function, part)], parts))]

    def convert_columns(
        self, function: Callable[[pl.Series], tuple[pl.Series, Result]]
    ) -> tuple[Tiles, list[Result]]:
        """Return a new column and a result for each whole column. These tiles are used up."""
        if not self.schema:
            return Tiles.of(pl.DataFrame()), []
        cuts, parts = self._cuts(len(self.schema)), self._by_columns(self.columns)
        self.shards.clear()

        def convert(part: Tiles) -> tuple[Iterator[pl.DataFrame], tuple[Types, list[Result]]]:
            old = part.whole()
            part.shards.clear()  # So that each column is freed once it is converted.
            pairs = [function(old.drop_in_place(name)) for name in part.columns]
            new = pl.DataFrame([column for column, _ in pairs])
            return (new[span, :] for span in cuts), (types_of(new), [found for _, found in pairs])

        tiles, found = zip(*self.pool.hold(convert, parts), strict=True)
        converted = replace(
            self,
            schema={name: dtype for types, _ in found for name, dtype in types.items()},
            group_of={name: group for group, (types, _) in enumerate(found) for name in types},
            shards=list(zip(*tiles, strict=True)),
            heights=[span.stop - span.start for span in cuts],
            source="",
        )
        return converted, [result for _, results in found for result in results]

    def evaluate(self, expression: pl.Expr) -> pl.Series:
        """Evaluate an expression in which no row depends on another.

        A table with no columns gives a single value.
        """
        if not self.schema:
            return pl.select(expression).to_series()

        def in_rows(part: Tiles) -> pl.Series:  # `select` would give a constant once a chunk.
            shards = shards_of(part.whole())
            return pl.concat(shard.with_columns(result=expression)["result"] for shard in shards)

        return pl.concat(self.pool.map(in_rows, self._by_rows()))

    def filter(self, marks: Flags, collection: spill.Collection) -> Tiles:
        """Return the marked rows, which stay in the pool."""
        own = [marks[span] for span in slices(self.heights)]
        counts = [int(np.count_nonzero(each)) for each in own]
        return self._select(partial(marked, collection=collection), own, counts)

    def gather(self, places: NDArray[Any]) -> pl.DataFrame:
        """Return the rows at these positions, in that order."""
        ranges = [*slices(self.heights)]
        at = [np.flatnonzero((span.start <= places) & (places < span.stop)) for span in ranges]
        own = [
            pl.Series((places[some] - span.start).astype(np.uint32))
            for some, span in zip(at, ranges, strict=True)
        ]
        chosen = self._select(pl.Series.__getitem__, own, [*map(len, own)])
        frame = chosen.whole()
        return frame[np.concatenate(at).argsort()] if len(chosen.shards) > 1 else frame

    def to_matrix(self, fill: Fill, shape: tuple[int, int], dtype: type[np.generic]) -> Rows:
        """Return a matrix with a row for each of the table's. It stays in the pool."""
        if not (width := shape[1]):
            return np.empty(shape, dtype)

        def piece(frame: pl.DataFrame) -> NDArray[Any]:
            matrix = spill.empty((frame.height, width), dtype)
            for span in spill.shards(frame.height, max(_BLOCK_CELLS // width, 4096)):
                block = np.empty_like(matrix[span])
                fill(frame.slice(span.start, len(block)), block)
                matrix[span] = block
            return matrix

        def pieces(item: tuple[Tiles, list[slice]]) -> tuple[Iterator[NDArray[Any]], None]:
            frame, cuts = item[0].whole(), item[1]
            return (piece(frame.slice(cut.start, cut.stop - cut.start)) for cut in cuts), None

        items = [(part, part._cuts(width)) for part in self._by_rows()]
        held = [each for some, _ in self.pool.hold(pieces, items) for each in some]
        if not self.pool.is_remote:
            [matrix] = held
            return matrix.get()
        starts = accumulate((cut.stop - cut.start for _, cuts in items for cut in cuts), initial=0)
        return HeldRows(self.pool, held, [*starts][:-1], shape, dtype)

    def _cuts(self, width: int) -> list[slice]:
        """Return the ranges of rows in which the pool is to hold a result of this width."""
        return tile_spans(self.height, width) if self.pool.is_remote else [slice(0, self.height)]

    def _by_rows(self) -> list[Tiles]:
        return [
            replace(self, shards=[shard], heights=[height])
            for shard, height in zip(self.shards, self.heights, strict=True)
        ]

    def _by_columns(self, names: Sequence[str]) -> list[Tiles]:
        groups = defaultdict(list)
        for name in names:
            groups[self.group_of[name]].append(name)
        return [
            Tiles(
                self.pool,
                {name: self.schema[name] for name in own},
                dict.fromkeys(own, 0),
                [[shard[group]] for shard in self.shards],
                self.heights,
                self.source,
            )
            for group, own in groups.items()
        ]

    def _select(
        self, pick: Callable[[pl.Series, Any], pl.Series], rows: Sequence[Any], counts: list[int]
    ) -> Tiles:
        """Apply `pick` to each column of each shard, with that shard's choice of `rows`."""

        def in_shard(item: tuple[Sequence[Tile], Any]) -> tuple[list[pl.DataFrame], None]:
            tiles, own = item
            return [pl.DataFrame([pick(cells, own) for cells in t.get()]) for t in tiles], None

        if not (used := [number for number, count in enumerate(counts) if count]):
            return Tiles.of(pl.DataFrame(schema=self.schema))
        done = self.pool.hold(in_shard, ((self.shards[n], rows[n]) for n in used))
        return replace(self, shards=[tiles for tiles, _ in done], heights=[counts[n] for n in used])

    def _join(self, shard: Sequence[Tile]) -> pl.DataFrame:
        """Return one range of rows, with the columns and types of the whole table."""
        tiles = {group: shard[group].get() for group in {self.group_of[n] for n in self.schema}}
        for tile in tiles.values():  # Nothing need be built if one tile is just what is wanted.
            if not self.source and tile.columns == self.columns:
                return tile
        return pl.DataFrame({n: self._typed(tiles[self.group_of[n]][n]) for n in self.schema})

    def _typed(self, cells: pl.Series) -> pl.Series:
        """Give one file's cells the type that their column has in the whole table."""
        if cells.dtype == (dtype := self.schema[cells.name]):
            return cells
        if cells.null_count() == len(cells):
            return pl.Series(cells.name, dtype=dtype).clear(len(cells))
        if cells.dtype == pl.Float32:  # A plain cast would make 0.1 differ from another file's.
            cells = to_text(cells, self.source)
        with damage_errors(self.source, "one table"):
            return cells.cast(dtype)


def types_of(frame: pl.DataFrame) -> Types:
    return dict(zip(frame.columns, frame.dtypes, strict=True))


def tile_spans(rows: int, width: int) -> list[slice]:
    length = min(max(held_rows.PIECE_CELLS // max(width, 1), 1), spill.SHARD_ROWS)
    return [*spill.shards(rows, length)]
