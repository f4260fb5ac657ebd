"""A table in parts, as Spark, Hive and Dask write it. A cluster's workers read large ones."""

import glob
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from colonnade.tables.cells import RowOrigins, damage_errors, memory_size
from colonnade.tables.files import changed_error
from colonnade.tables.limits import check_disk, check_shape
from colonnade.tables.sources.source import Source, clean_names
from colonnade.tables.storage.shards import keep
from colonnade.tables.storage.tiles import Tile, Tiles, Types, tile_spans, types_of
from colonnade.tables.wording import counted, listed, quoted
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
# Any other file counts as a part, so that no rows are left out for an unusual name.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|changelog)(\.txt|\.rst)?|(schema|metadata)\.json|thumbs\.db|desktop\.ini"
    r"|.*\.(md|pdf|docx|html|ya?ml|crc|md5|sha256)",
    re.IGNORECASE,
)
_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/[v0-9]*.metadata.json*": "an Iceberg table",
}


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

        shards: list[Sequence[Tile]] = []
        parts, rows, size = [], 0, 0
        for held, part in pool.hold(read, files):
            rows, size = rows + sum(part.heights), size + part.size
            check_disk(self._table, size)
            check_shape(self._table, rows, part.width)
            shards += (held[at : at + len(groups)] for at in range(0, len(held), len(groups)))
            parts.append(part)
        texts = [part for part in parts if part.separator and sum(part.heights)]
        _check_decimal_marks(self._table, texts)
        # A column that is text in one file keeps its spelling in all, as if they were one file.
        if mixed := {n for n in wanted if len({p.types[n] for p in texts}) > 1} - {*as_text}:
            del shards, held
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


class Folder(Parts):
    def __init__(self, path: Path, open_file: Opener, pool: Pool) -> None:
        self._versions, others = _list_files(path)
        if not self._versions:
            raise InputError(f"{path} is a folder with no Parquet or CSV files in it.")
        self._first = next(iter(self._versions))
        with open_file(path / self._first) as source:
            names = [*source.names, *partition_values(self._first, source.names)]
        super().__init__(path, [path / name for name in self._versions], names, open_file, pool)
        self.notes = [f"Read {counted(len(self._versions), 'file')}."]
        if others:
            self.notes.append(f"Left out what is not a table: {listed(others)}.")

    def _check_header(self, path: Path, names: list[str]) -> None:
        if differing := {*self.names, ""} ^ {*names, ""}:  # Unnamed columns are not read.
            raise InputError(
                f"{self._table}: {path.relative_to(self._table)} and {self._first} differ in the "
                f"columns {listed(sorted(differing))}. Every file needs the same header."
            )

    def _finish(self, parts: Sequence[Part], origins: RowOrigins) -> RowOrigins:
        if _list_files(self._table)[0] != self._versions:
            raise changed_error(self._table)
        listing = b"".join(map(_checksum_line, parts))
        self.fingerprint = f"sha256:{hashlib.sha256(listing).hexdigest()}"
        return replace(origins, parts=tuple((part.name, sum(part.heights)) for part in parts))


def _list_files(table: Path) -> tuple[dict[str, tuple[int, int, int]], list[str]]:
    """Return the parts, each with what shows a change in it, and the other visible files."""
    parts, others, folders = {}, [], [table]
    while folders:
        _check_finished(folder := folders.pop())
        for path in folder.iterdir():
            if path.name.startswith(".") or (path.name[0] == "_" and "=" not in path.name):
                continue
            name = str(path.relative_to(table))
            if path.is_dir():
                if path.is_symlink():  # Following links could go round for ever.
                    raise InputError(f"{path} is a link to a folder. Move its files instead.")
                folders.append(path)
            elif _NOT_DATA.fullmatch(path.name):
                others.append(name)
            elif (status := path.stat()).st_size:
                parts[name] = status.st_ino, status.st_size, status.st_mtime_ns
    check_committed(table / name for name in parts)
    return dict(sorted(parts.items())), sorted(others)


def _check_finished(folder: Path) -> None:
    """Spark stages new parts at the table's top, above any folders such as `year=2024`."""
    if (folder / "_temporary").exists():
        raise InputError(f"{folder} is still being written. Try again when its job has finished.")
    if "=" in (folder := folder.resolve()).name:
        _check_finished(folder.parent)


def _checksum_line(part: Part) -> bytes:
    """Escape the name as `sha256sum` does, or it could pose as another part's line."""
    escaped = part.name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    line = f"{part.fingerprint.removeprefix('sha256:')}  {escaped}\n"
    return os.fsencode(line if escaped == part.name else "\\" + line)


def check_committed(files: Iterable[Path]) -> None:
    """Look for a log in every folder above each file, and above the file that it links to."""
    below = defaultdict(set)
    for file in files:
        for path in {Path(os.path.abspath(file)), Path(os.path.realpath(file))}:
            for folder in path.parents:
                below[folder].add(path)
    for folder, paths in below.items():
        for log, kind in _LOGS.items():
            if glob.glob(log, root_dir=folder):
                raise InputError(
                    f"{folder} is {kind}, whose files include deleted rows. "
                    "Export it as Parquet to another folder."
                )
        with damage_errors(str(folder), "a table from Spark", ValueError, LookupError, TypeError):
            stale = _uncommitted_by_spark(folder, paths) | _uncommitted_by_databricks(folder, paths)
        if stale:
            raise InputError(
                f"{min(stale)} is a part that Spark has not committed, or has since removed. "
                "Wait for its job to finish, or export the table to another folder."
            )


def _uncommitted_by_spark(folder: Path, paths: set[Path]) -> set[Path]:
    """A batch job writes in a staging folder. A streaming job lists its finished files in a log."""
    if folder.name == "_temporary" or folder.name.startswith(".spark-staging-"):
        return paths
    if not os.path.isdir(log := folder / "_spark_metadata"):
        return set()
    lines = (line for batch in log.glob("[0-9]*") for line in batch.read_bytes().splitlines()[1:])
    added = {Path(json.loads(line)["path"]).name for line in lines}
    return {path for path in paths if path.name not in added}


def _uncommitted_by_databricks(folder: Path, paths: set[Path]) -> set[Path]:
    """A part's name holds its transaction, whose markers lie beside it until they are vacuumed."""
    transactions = {
        path: found[1]
        for path in paths
        if path.parent == folder and (found := re.search(r"-tid-(\d+)-", path.name))
    }
    if not transactions:
        return set()
    commits = [json.loads(marker.read_bytes()) for marker in folder.glob("_committed_*")]
    added, removed = ({n for each in commits for n in each[key]} for key in ("added", "removed"))
    marked = {m.name.split("_")[-1] for s in ("_started_*", "_committed_*") for m in folder.glob(s)}
    return {
        path
        for path, transaction in transactions.items()
        if path.name in removed or (transaction in marked and path.name not in added)
    }
