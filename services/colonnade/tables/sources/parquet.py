"""Parquet files, sized from their footer before any page is decoded."""

import io
import json
import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import IO

import polars as pl

from colonnade.tables import limits
from colonnade.tables.cells import (
    RowOrigins,
    damage_errors,
    decode_if_text,
    memory_size,
    nested_column,
)
from colonnade.tables.files import InputFile
from colonnade.tables.ids.kinds import hyphenated
from colonnade.tables.sources.isolation import run_isolated
from colonnade.tables.sources.source import Source, clean_names
from colonnade.tables.storage.shards import collect, map_shards, shards_of
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import quoted
from colonnade_core.errors import InputError

# Else polars panics at a zone such as +05:30. Instants are stored in UTC whatever their zone.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

# A pandas period is a count of these since 1970.
_PERIODS = {"Y-DEC": "y", "A-DEC": "y", "Q-DEC": "q", "M": "mo", "D": "d"}
_DECODED_AT_ONCE = 48 << 20  # Bytes, unless one row group has more.
_FOOTER_ERRORS = (ValueError, OSError, LookupError, NotImplementedError)  # As pyarrow raises them.


class ParquetFile(Source):
    def __init__(self, file: InputFile) -> None:
        from pyarrow import parquet  # Not at the top, as it is slow to load.

        self._input, self._file, self._size = file, file.name, file.size
        with damage_errors(self._file, "a Parquet file", *_FOOTER_ERRORS):
            if not (end := file.ending(8)).endswith(b"PAR1"):
                raise ValueError("its end is missing")
            self._footer = file.ending(int.from_bytes(end[:4], "little") + 8)
            # Hide the writer's Arrow types, as pyarrow refuses some, such as polars' Int128.
            stored = self._footer.replace(b"ARROW:schema", b"ARROW:hidden")
            metadata = parquet.read_metadata(io.BytesIO(b"PAR1" + stored))
            self._groups = [*map(metadata.row_group, range(metadata.num_row_groups))]
            self._rows = sum(group.num_rows for group in self._groups)
            limits.check_shape(self._file, self._rows, metadata.num_columns)
            self._leaves = list(metadata.schema)
            # A nested field's path is longer than its name.
            self._places = {c.name: n for n, c in enumerate(self._leaves) if c.path == c.name}
            self._schema = _scan(io.BytesIO(b"PAR1" + self._footer)).collect_schema()
            for name, dtype in self._schema.items():
                if (
                    dtype == pl.Datetime
                    and self._leaves[self._places[name]].physical_type == "INT96"
                ):
                    self._schema[name] = pl.Datetime("us")  # Nanoseconds end in the year 2262.
        self.names = clean_names(self._schema.names())

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Tiles, RowOrigins]:
        fields = dict(zip(self.names, self._schema, strict=True))
        flat = [name for name in wanted if not self._schema[fields[name]].is_nested()]
        with damage_errors(self._file, "a Parquet file", KeyError):
            places = {name: self._places[fields[name]] for name in flat}
        frame = collect(pl.DataFrame([*map(self._plain, part)]) for part in self._decode(places))
        columns = [
            self._from_bytes(frame[name], places[name])
            if name in places
            else nested_column(name, self._rows)
            for name in wanted
        ]
        return Tiles.of(pl.DataFrame(columns)), RowOrigins.counting(self._file, self._rows)

    def _decode(self, places: dict[str, int]) -> Iterator[pl.DataFrame]:
        """Yield the columns a few row groups at a time."""
        columns = [pl.nth(self.names.index(name)).alias(name) for name in places]
        widths = {place: max(8, self._leaves[place].length) for place in places.values()}
        sizes, shares_prefixes = [], False
        with damage_errors(self._file, "a Parquet file", *_FOOTER_ERRORS):
            for group in self._groups:
                sizes.append(0)
                for place, width in widths.items():
                    chunk = group.column(place)
                    sizes[-1] += max(chunk.total_uncompressed_size, group.num_rows * width)
                    shares_prefixes |= "DELTA_BYTE_ARRAY" in chunk.encodings
        self._check_size(max(sum(sizes), 8 * self._rows), max(sizes, default=0))
        copy, self.fingerprint = self._input.private_copy(), self._input.fingerprint
        copy.seek(max(copy.seek(0, io.SEEK_END) - len(self._footer), 0))
        self._input.check_unchanged(copy.read() == self._footer)
        if shares_prefixes:  # Nothing in the footer bounds the size of such text once decoded.
            limits.check_memory(self._file, self._size)
            copy.seek(0)
            data, limit = io.BytesIO(copy.read()), limits.expansion_limit(self._size)
            decode = partial(_read_rows, self._file, data, self._schema, columns, 0, None, limit)
            too_large = f"{self._file} expands past the memory allowed for a file of its size."
            yield from shards_of(run_isolated(decode, limit, too_large))
            return
        start = total = 0
        for rows in _join_groups([group.num_rows for group in self._groups], sizes):
            part = _read_rows(self._file, copy, self._schema, columns, start, rows)
            # Repeats of one long text share their bytes here, but not in later steps.
            size = memory_size(part)
            start, total = start + rows, total + size
            self._check_size(total, size)
            yield part

    def _check_size(self, total: int, at_once: int) -> None:
        limits.check_expansion(self._file, self._size, total)
        limits.check_memory(self._file, at_once)
        limits.check_disk(self._file, total)

    def _plain(self, cells: pl.Series) -> pl.Series:
        """Return periods as their first days, and instants in UTC."""
        if isinstance(dtype := cells.dtype, pl.BaseExtension):
            cells = cells.ext.storage()
            if dtype.ext_name() == "pandas.period":
                return self._first_days(cells, json.loads(dtype.ext_metadata() or "{}").get("freq"))
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return cells.to_physical().cast(pl.Datetime(dtype.time_unit))
        return cells

    def _from_bytes(self, cells: pl.Series, place: int) -> pl.Series:
        """Return bytes as text if all are text, as Impala stores it, or if they are UUIDs."""
        if cells.dtype != pl.Binary:
            return cells
        if (leaf := self._leaves[place]).logical_type.type != "UUID":
            cells = decode_if_text(cells)
        if cells.dtype == pl.Binary and leaf.length == 16:
            return map_shards(lambda shard: hyphenated(shard.bin.encode("hex")), cells)
        return cells

    def _first_days(self, periods: pl.Series, frequency: str) -> pl.Series:
        if frequency not in _PERIODS:
            raise InputError(
                f"{self._file}: column {quoted(periods.name)} holds pandas periods of frequency "
                f"{quoted(frequency)}. Convert them with .dt.to_timestamp(), or use --drop."
            )
        offsets = pl.lit(periods).cast(pl.String) + _PERIODS[frequency]
        return pl.select(pl.date(1970, 1, 1).dt.offset_by(offsets).alias(periods.name)).to_series()


def _scan(data: IO[bytes], schema: pl.Schema | None = None) -> pl.LazyFrame:
    data.seek(0)
    return pl.scan_parquet(data, schema=schema)


def _read_rows(
    file: str,
    data: IO[bytes],
    schema: pl.Schema,
    columns: list[pl.Expr],
    start: int,
    rows: int | None,
    most_bytes: int | None = None,
) -> pl.DataFrame:
    with damage_errors(file, "a Parquet file"):
        frame = _scan(data, schema).slice(start, rows).select(columns).collect()
    if most_bytes is not None:
        limits.check_limit(file, memory_size(frame), most_bytes, "bytes in memory")
    return frame


def _join_groups(groups: list[int], sizes: list[int]) -> Iterator[int]:
    """Yield the rows of each run of row groups that is decoded at once."""
    joined = total = 0
    for rows, size in zip(groups, sizes, strict=True):
        if joined and total + size > _DECODED_AT_ONCE:
            yield joined
            joined = total = 0
        joined, total = joined + rows, total + size
    yield joined
