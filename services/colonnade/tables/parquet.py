"""Parquet files, sized from their footer before any page is decoded."""

import io
import json
import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import IO

import polars as pl

from colonnade.tables.cells import RowOrigins, damage_errors, memory_size, nested_column
from colonnade.tables.files import InputFile
from colonnade.tables.header import clean_names
from colonnade.tables.id_kinds import hyphenated
from colonnade.tables.isolation import run_isolated
from colonnade.tables.limits import (
    check_disk,
    check_expansion,
    check_limit,
    check_memory,
    check_shape,
    expansion_limit,
)
from colonnade.tables.parquet_footer import StoredColumn, footer_size, read_footer
from colonnade.tables.shards import collect, shards_of
from colonnade.tables.wording import quoted
from colonnade_core.errors import InputError

# Else polars panics at a zone such as +05:30. Instants are stored in UTC whatever their zone.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

# A pandas period is a count of these since 1970.
_PERIODS = {"Y-DEC": "y", "A-DEC": "y", "Q-DEC": "q", "M": "mo", "D": "d"}
_DECODED_AT_ONCE = 48 << 20  # Bytes, unless one row group has more.


class ParquetFile:
    decimal: str | None = None
    fingerprint = ""

    def __init__(self, file: InputFile) -> None:
        self._input, self._file, self._size = file, file.name, file.size
        self.notes: list[str] = []
        with damage_errors(self._file, "a Parquet file", ValueError):
            self._footer = file.ending(footer_size(file.ending(8)))
            self._groups, self._stored = read_footer(self._footer)
            self._rows = sum(self._groups)
            check_shape(self._file, self._rows, len(self._stored))
            self._schema = _scan(io.BytesIO(b"PAR1" + self._footer)).collect_schema()
        for name in self._schema:
            if self._stored[name].is_int96:  # As nanoseconds, they would end in the year 2262.
                self._schema[name] = pl.Datetime("us")
        self.names = clean_names(self._schema.names())

    def read(
        self, wanted: Sequence[str], as_text: Collection[str]
    ) -> tuple[pl.DataFrame, RowOrigins]:
        fields = dict(zip(self.names, self._schema, strict=True))
        flat = [name for name in wanted if not self._schema[fields[name]].is_nested()]
        stored = {name: self._stored[fields[name]] for name in flat}
        frame = collect(
            pl.DataFrame([self._plain(cells, stored[cells.name]) for cells in part])
            for part in self._decode(stored)
        )
        columns = [
            frame[name] if name in stored else nested_column(name, self._rows) for name in wanted
        ]
        return pl.DataFrame(columns), RowOrigins.counting(self._file, self._rows)

    def _decode(self, stored: dict[str, StoredColumn]) -> Iterator[pl.DataFrame]:
        """Yield the columns a few row groups at a time."""
        columns = [pl.nth(self.names.index(name)).alias(name) for name in stored]
        with damage_errors(self._file, "a Parquet file", IndexError):
            sizes = [
                sum(
                    max(column.decompressed_bytes[number], rows * max(8, column.fixed_length))
                    for column in stored.values()
                )
                for number, rows in enumerate(self._groups)
            ]
        self._check_size(max(sum(sizes), 8 * self._rows), max(sizes, default=0))
        copy, self.fingerprint = self._input.private_copy(), self._input.fingerprint
        copy.seek(max(copy.seek(0, io.SEEK_END) - len(self._footer), 0))
        self._input.check_unchanged(copy.read() == self._footer)
        if any(column.shares_prefixes for column in stored.values()):
            check_memory(self._file, self._size)
            copy.seek(0)
            data, limit = io.BytesIO(copy.read()), expansion_limit(self._size)
            decode = partial(_read_rows, self._file, data, self._schema, columns, 0, None, limit)
            too_large = f"{self._file} expands past the memory allowed for a file of its size."
            yield from shards_of(run_isolated(decode, limit, too_large))
            return
        start = total = 0
        for rows in _join_groups(self._groups, sizes):
            part = _read_rows(self._file, copy, self._schema, columns, start, rows)
            # Repeats of one long text share their bytes here, but not in later steps.
            size = memory_size(part)
            start, total = start + rows, total + size
            self._check_size(total, size)
            yield part

    def _check_size(self, total: int, at_once: int) -> None:
        check_expansion(self._file, self._size, total)
        check_memory(self._file, at_once)
        check_disk(self._file, total)

    def _plain(self, cells: pl.Series, stored: StoredColumn) -> pl.Series:
        """Return UUIDs as text, periods as their first days, and instants in UTC."""
        if isinstance(dtype := cells.dtype, pl.BaseExtension):
            cells = cells.ext.storage()
            if dtype.ext_name() == "pandas.period":
                return self._first_days(cells, json.loads(dtype.ext_metadata() or "{}").get("freq"))
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return cells.to_physical().cast(pl.Datetime(dtype.time_unit))
        if cells.dtype == pl.Binary and stored.fixed_length == 16:
            return hyphenated(cells.bin.encode("hex"))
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
        check_limit(file, memory_size(frame), most_bytes, "bytes in memory")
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
