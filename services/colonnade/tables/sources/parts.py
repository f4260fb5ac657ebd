"""Reads a table's files: each by a worker, if they are large and the node has a cluster."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import polars as pl

from colonnade.tables.cells import RowOrigins, Source, memory_size
from colonnade.tables.files import changed_error
from colonnade.tables.limits import check_disk, check_shape
from colonnade.tables.storage.shards import keep
from colonnade.tables.storage.tiles import (
    Cells,
    Tile,
    Tiles,
    column_groups,
    numbered_groups,
    tile_spans,
)
from colonnade.tables.wording import quoted
from colonnade_core import spill
from colonnade_core.errors import InputError, NodeError
from colonnade_core.pool import IN_PROCESS, Pool

LEAST_BYTES = 16 << 20  # A node reads less in the time that its workers take to start.
NOT_SHARED = (
    "The Ray workers do not see the files that the node sees, so the node read them. Mount them "
    "on every worker, at the same path."
)
_NUMBERS = ""  # The column of each row's place in its file. No column that is read lacks a name.
_TEXT = (pl.String, pl.Categorical, pl.Enum)

Opener = Callable[[Path], AbstractContextManager[Source]]
_Version = tuple[int, int, int]


@dataclass(frozen=True, repr=False)
class Part:
    """What reading one file has shown."""

    name: str
    names: list[str]
    notes: list[str]
    decimal: str | None
    fingerprint: str
    unit: str
    separator: str | None  # Of a text file's cells.
    has_fractions: bool  # Among the columns read as numbers, which have a decimal point.
    types: pl.Schema
    filled: set[str]  # The columns that have a value.
    heights: list[int]
    size: int


class _NotSharedError(NodeError):
    pass


@dataclass(frozen=True, repr=False)
class Parts:
    """Files with the same columns, whose rows make one table."""

    table: Path
    files: Sequence[Path]
    open_file: Opener

    def read(
        self, wanted: Sequence[str], as_text: Collection[str], pool: Pool, notes: list[str]
    ) -> tuple[Cells, RowOrigins, list[Part]]:
        files = {path: _version(path) for path in self.files}
        if is_for_workers(sum(size for size, *_ in files.values()), pool):
            with suppress(_NotSharedError):
                return self._read_in(pool, files, wanted, as_text)
            notes.append(NOT_SHARED)
        tiles, origins, parts = self._read_in(IN_PROCESS, files, wanted, as_text)
        return tiles.whole(), origins, parts

    def _read_in(
        self,
        pool: Pool,
        files: Mapping[Path, _Version],
        wanted: Sequence[str],
        as_text: Collection[str],
    ) -> tuple[Tiles, RowOrigins, list[Part]]:
        groups, collection = column_groups([_NUMBERS, *wanted], pool), spill.Collection()
        on_workers = pool.is_remote

        def read(path: Path) -> tuple[Iterator[pl.DataFrame], Part]:
            if on_workers:
                _check_shared(path, files[path])
            with self.open_file(path) as source:
                frame, origins = source.read(wanted, as_text)
            frame = pl.DataFrame({_NUMBERS: origins.numbers} | {n: frame[n] for n in wanted})
            cuts = tile_spans(frame.height, frame.width)
            heights = [span.stop - span.start for span in cuts]
            tiles = (
                keep(pl.DataFrame({name: frame[name][span] for name in group}), collection)
                for span in cuts
                for group in groups
            )
            return tiles, Part(
                os.path.relpath(path, self.table),
                source.names,
                source.notes,
                source.decimal,
                source.fingerprint,
                origins.unit,
                getattr(source, "separator", None),
                any((c % 1).fill_nan(0).sum() > 0 for c in frame if c.dtype == pl.Float64),
                frame.schema,
                {c.name for c in frame if c.count() or c.dtype.is_nested()},
                heights,
                memory_size(frame),
            )

        shards, parts = _gathered(self.table, len(groups), pool.hold(read, files))
        texts = [part for part in parts if part.separator and sum(part.heights)]
        _check_decimal_marks(self.table, texts)
        # What is text in one file keeps its spelling in all, as if they were one file.
        if mixed := {n for n in wanted if len({p.types[n] for p in texts}) > 1} - {*as_text}:
            del shards
            return self._read_in(pool, files, wanted, {*as_text, *mixed})
        schema = pl.Schema(
            {
                name: _common_type(self.table, name, parts, name in as_text)
                for name in parts[0].types
            }
        )
        heights = [height for part in parts for height in part.heights]
        tiles = Tiles(str(self.table), pool, schema, numbered_groups(groups), shards, heights)
        numbers = tiles.drop_in_place(_NUMBERS)
        return tiles, RowOrigins(str(self.table), parts[-1].unit, numbers), parts


class SharedFile:
    """A single large file, of which the node reads the header and a worker the rows."""

    decimal: str | None = None
    fingerprint = ""

    def __init__(self, path: Path, names: list[str], open_file: Opener, pool: Pool) -> None:
        self._path, self._open_file, self._pool = path, open_file, pool
        self.names, self.notes = names, list[str]()

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Cells, RowOrigins]:
        parts = Parts(self._path, [self._path], self._open)
        cells, origins, [part] = parts.read(wanted, as_text, self._pool, self.notes)
        self.decimal, self.fingerprint = part.decimal, part.fingerprint
        self.notes += part.notes
        return cells, origins

    @contextmanager
    def _open(self, path: Path) -> Iterator[Source]:
        with self._open_file(path) as source:
            if source.names != self.names:
                raise changed_error(path)
            yield source


def is_for_workers(size: int, pool: Pool) -> bool:
    return pool.is_remote and size >= LEAST_BYTES


def _gathered(
    table: Path, groups: int, read: Iterator[tuple[list[Tile], Part]]
) -> tuple[list[Sequence[Tile]], list[Part]]:
    shards: list[Sequence[Tile]] = []
    parts, rows, size = [], 0, 0
    for tiles, part in read:
        rows, size = rows + sum(part.heights), size + part.size
        check_disk(table, size)
        check_shape(table, rows, len(part.names))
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
    """Return a type in which each part's values keep their meaning. Empty parts have no say."""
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
    """Return what is alike on every host that mounts the file. Nobody can set the last back."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_shared(path: Path, version: _Version) -> None:
    """A worker may have an old copy, or read lost tiles again from a file that has changed."""
    with suppress(OSError):
        if _version(path) == version and os.access(path, os.R_OK):
            return
    raise _NotSharedError(f"A worker does not see {path} as its node did.")
