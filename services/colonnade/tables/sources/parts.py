"""Reads a table's files: each by a worker, if they are large and the node has a cluster."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from colonnade.tables.cells import RowOrigins, memory_size
from colonnade.tables.files import changed_error
from colonnade.tables.limits import check_disk, check_shape
from colonnade.tables.sources.header import clean_names
from colonnade.tables.sources.source import Source
from colonnade.tables.storage.shards import keep
from colonnade.tables.storage.tiles import Tile, Tiles, Types, tile_spans, types_of
from colonnade.tables.wording import quoted
from colonnade_core import spill
from colonnade_core.errors import InputError, NodeError
from colonnade_core.linalg.arrays import slices, spans
from colonnade_core.pool import IN_PROCESS, Pool

LEAST_BYTES = 16 << 20  # A node reads a smaller table before its workers would have started.
NOT_SHARED = (
    "The Ray workers do not see the files that the node sees, so the node read them. Mount them "
    "on every worker, at the same path."
)
_NUMBERS = ""  # Names the column of line numbers. Every other column that is read has a name.
_MOST_GROUPS = 64  # Of columns. More would make tiles too small to be worth sending.
_TEXT = (pl.String, pl.Categorical, pl.Enum)

Opener = Callable[[Path], AbstractContextManager[Source]]
_Version = tuple[int, int, int]


@dataclass(frozen=True, repr=False)
class Part:
    """What reading one file has shown."""

    name: str
    width: int
    notes: Sequence[str]
    decimal: str | None
    fingerprint: str
    unit: str
    separator: str | None  # Of a text file's cells.
    has_fractions: bool  # Among the columns read as numbers, which have a decimal point.
    types: Types
    filled: set[str]  # The columns that have a value.
    heights: list[int]
    size: int


class _NotSharedError(NodeError):
    pass


class Parts(Source):
    """Files with the same columns, whose rows make one table. A large file is a single part."""

    def __init__(
        self, table: Path, files: Sequence[Path], names: list[str], open_file: Opener, pool: Pool
    ) -> None:
        self._table, self._files, self._open_file, self._pool = table, files, open_file, pool
        self.names = names

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Tiles, RowOrigins]:
        files = {path: _version(path) for path in self._files}
        if is_for_workers(sum(size for size, *_ in files.values()), self._pool):
            with suppress(_NotSharedError):
                return self._read_in(self._pool, files, wanted, as_text)
            self.notes = [*self.notes, NOT_SHARED]
        tiles, origins = self._read_in(IN_PROCESS, files, wanted, as_text)
        return Tiles.of(tiles.whole()), origins

    def _check_header(self, path: Path, names: list[str]) -> None:
        if names != self.names:
            raise changed_error(path)

    def _finish(self, parts: Sequence[Part], origins: RowOrigins) -> RowOrigins:
        """Record what the parts have shown of the whole table."""
        [part] = parts
        self.fingerprint, self.notes = part.fingerprint, [*self.notes, *part.notes]
        return origins

    def _read_in(
        self,
        pool: Pool,
        files: Mapping[Path, _Version],
        wanted: Sequence[str],
        as_text: Collection[str],
    ) -> tuple[Tiles, RowOrigins]:
        columns, on_workers, collection = [_NUMBERS, *wanted], pool.is_remote, spill.Collection()
        width = -(-len(columns) // _MOST_GROUPS) if on_workers else len(columns)
        groups = [columns[span] for span in spans(len(columns), width)]

        def read(path: Path) -> tuple[Iterator[pl.DataFrame], Part]:
            if on_workers:
                _check_shared(path, files[path])
            frame, part = self._read_file(path, wanted, as_text)
            tiles = (
                keep(pl.DataFrame({name: frame[name][span] for name in group}), collection)
                for span in slices(part.heights)
                for group in groups
            )
            return tiles, part

        shards, parts = _gathered(self._table, len(groups), pool.hold(read, files))
        texts = [part for part in parts if part.separator and sum(part.heights)]
        _check_decimal_marks(self._table, texts)
        # A column that is text in one file keeps its spelling in all, as if they were one file.
        if mixed := {n for n in wanted if len({p.types[n] for p in texts}) > 1} - {*as_text}:
            del shards
            return self._read_in(pool, files, wanted, {*as_text, *mixed})
        schema = {name: _common_type(self._table, name, parts, name in as_text) for name in columns}
        group_of = {name: number // width for number, name in enumerate(columns)}
        heights = [height for part in parts for height in part.heights]
        tiles = Tiles(pool, schema, group_of, shards, heights, str(self._table))
        marks = {part.decimal for part in parts} - {None}
        self.decimal = marks.pop() if len(marks) == 1 else None
        origins = RowOrigins(tiles.source, parts[-1].unit, tiles.pop(_NUMBERS))
        return tiles, self._finish(parts, origins)

    def _read_file(
        self, path: Path, wanted: Sequence[str], as_text: Collection[str]
    ) -> tuple[pl.DataFrame, Part]:
        name = os.path.relpath(path, self._table)
        with self._open_file(path) as source:
            values = partition_values(name, source.names)
            self._check_header(path, names := [*source.names, *values])
            tiles, origins = source.read([n for n in wanted if n not in values], as_text)
        cells = {_NUMBERS: origins.numbers} | tiles.whole().to_dict()
        for key, value in values.items():
            cells[key] = pl.repeat(value, len(origins.numbers), dtype=pl.String, eager=True)
        frame = pl.DataFrame({key: cells[key] for key in (_NUMBERS, *wanted)})
        return frame, Part(
            name,
            len(names),
            source.notes,
            source.decimal,
            source.fingerprint,
            origins.unit,
            source.separator,
            any((c % 1).fill_nan(0).sum() > 0 for c in frame if c.dtype == pl.Float64),
            types_of(frame),
            {c.name for c in frame if c.count() or c.dtype.is_nested()},
            [span.stop - span.start for span in tile_spans(frame.height, frame.width)],
            memory_size(frame),
        )


def is_for_workers(size: int, pool: Pool) -> bool:
    return pool.is_remote and size >= LEAST_BYTES


def partition_values(part: str, names: Sequence[str]) -> dict[str, str | None]:
    """Return the columns that folders such as `year=2024` add to those of a file."""
    pairs = (folder.split("=", 1) for folder in Path(part).parent.parts if "=" in folder)
    return {
        name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
        if (name := clean_names([unquote(key)])[0]) not in names
    }


def _gathered(
    table: Path, groups: int, read: Iterator[tuple[list[Tile], Part]]
) -> tuple[list[Sequence[Tile]], list[Part]]:
    shards: list[Sequence[Tile]] = []
    parts, rows, size = [], 0, 0
    for tiles, part in read:
        rows, size = rows + sum(part.heights), size + part.size
        check_disk(table, size)
        check_shape(table, rows, part.width)
        shards += (tiles[at : at + groups] for at in range(0, len(tiles), groups))
        parts.append(part)
    return shards, parts


def _check_decimal_marks(table: Path, parts: Sequence[Part]) -> None:
    """One file's decimal mark holds for another only if they have the same separator."""
    dialects = {(p.separator, "." if p.has_fractions else p.decimal): p for p in parts}
    for ((_, mark), one), ((_, other_mark), other) in combinations(dialects.items(), 2):
        marks = {mark, other_mark}
        if marks == {".", ","} or (one.separator != other.separator and None in marks):
            raise InputError(
                f"{table}: {one.name} and {other.name} differ in their separator or decimal mark, "
                "so 1.234 may not mean the same in both. Save them alike, or if they have the "
                "same decimal mark, name it with --decimal."
            )


def _common_type(table: Path, column: str, parts: Sequence[Part], exact: bool) -> pl.DataType:
    """Return a type in which every part's values keep their meaning. Empty parts are ignored."""
    types = {part.types[column]: part.name for part in parts if column in part.filled}
    if len(types) < 2:
        return next(iter(types), parts[0].types[column])
    for one, other in combinations(types, 2):
        # A wider type would hide that an ID has lost digits in 32 bits.
        if not _can_join(one, other) or (exact and pl.Float32 in (one, other)):
            raise InputError(
                f"{table}: column {quoted(column)} is {one.base_type()} in {types[one]} and "
                f"{other.base_type()} in {types[other]}. Save it as one type in every file."
            )
    if all(dtype in (pl.Categorical, pl.Enum) for dtype in types):
        return pl.Categorical()
    if any(dtype in _TEXT for dtype in types):
        return pl.String()
    if any(dtype == pl.Datetime for dtype in types):
        return pl.Datetime("us")  # Nanoseconds end in the year 2262.
    if any(dtype.is_float() for dtype in types):
        return pl.Float64()
    empty = [pl.DataFrame(schema={column: dtype}) for dtype in types]
    return pl.concat(empty, how="vertical_relaxed").dtypes[0]


def _can_join(*types: pl.DataType) -> bool:
    if any(dtype in _TEXT for dtype in types):  # As text, the number 1.234 would have two readings.
        return all(t.is_integer() or t in (*_TEXT, pl.Date, pl.Datetime, pl.Boolean) for t in types)
    return (
        all(dtype.is_numeric() for dtype in types)
        or all(dtype in (pl.Date, pl.Datetime) for dtype in types)
        or all(dtype == pl.Duration for dtype in types)
    )


def _version(path: Path) -> _Version:
    """Return a version that is the same on every host. The change time cannot be set back."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_shared(path: Path, version: _Version) -> None:
    """A worker may have an old copy, or read lost tiles again from a file that has changed."""
    with suppress(OSError):
        if _version(path) == version and os.access(path, os.R_OK):
            return
    raise _NotSharedError(f"A worker does not see {path} as its node did.")
