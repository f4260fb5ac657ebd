"""Reads a table's files: each by a worker, if they are large and the node has a cluster."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from colonnade.tables.cells import RowOrigins, Source, memory_size
from colonnade.tables.files import changed_error
from colonnade.tables.limits import check_disk, check_shape
from colonnade.tables.shards import keep
from colonnade.tables.tiles import (
    Cells,
    Tile,
    Tiles,
    column_groups,
    common_table,
    numbered_groups,
    tile_spans,
)
from colonnade_core import spill
from colonnade_core.errors import NodeError
from colonnade_core.pool import IN_PROCESS, Pool

LEAST_BYTES = 16 << 20  # A node reads less in the time that its workers take to start.
NOT_SHARED = (
    "The Ray workers do not see the files that the node sees, so the node read them. Mount them "
    "on every worker, at the same path."
)
_NUMBERS = ""  # The column of each row's place in its file. No column that is read lacks a name.

Opener = Callable[[Path], AbstractContextManager[Source]]
_Version = tuple[int, int, int]


@dataclass(frozen=True, repr=False)
class Part:
    """What reading one file has shown."""

    names: list[str]
    notes: list[str]
    decimal: str | None
    fingerprint: str
    unit: str
    columns: pl.DataFrame  # With no rows.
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
            facts = source.names, source.notes, source.decimal, source.fingerprint, origins.unit
            heights = [span.stop - span.start for span in cuts]
            tiles = (
                keep(pl.DataFrame({name: frame[name][span] for name in group}), collection)
                for span in cuts
                for group in groups
            )
            return tiles, Part(*facts, frame.clear(), heights, memory_size(frame))

        tiles, parts = _joined(self.table, pool, groups, pool.hold(read, files))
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


def _joined(
    table: Path,
    pool: Pool,
    groups: list[Sequence[str]],
    read: Iterator[tuple[list[Tile], Part]],
) -> tuple[Tiles, list[Part]]:
    shards: list[Sequence[Tile]] = []
    parts, heights, rows, size = [], [], 0, 0
    for tiles, part in read:
        rows, size = rows + sum(part.heights), size + part.size
        check_disk(table, size)
        check_shape(table, rows, len(part.names))
        shards += (tiles[at : at + len(groups)] for at in range(0, len(tiles), len(groups)))
        heights += part.heights
        parts.append(part)
    schema = common_table(str(table), [part.columns for part in parts]).schema
    return Tiles(str(table), pool, schema, numbered_groups(groups), shards, heights), parts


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
