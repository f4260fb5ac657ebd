"""Parquet files, sized from their footer before any page is decoded."""

import json
import os
from collections.abc import Collection, Sequence
from functools import partial

import polars as pl

from colonnade.tables.cells import RowOrigins, damage_errors, memory_size, nested_column
from colonnade.tables.files import InputFile
from colonnade.tables.header import clean_names
from colonnade.tables.id_kinds import hyphenated
from colonnade.tables.isolation import run_isolated
from colonnade.tables.limits import check_expansion, check_shape, expansion_limit
from colonnade.tables.parquet_footer import StoredColumn, read_footer
from colonnade.tables.wording import quoted
from colonnade_core.errors import InputError

# Else polars panics at a zone such as +05:30. Instants are stored in UTC whatever their zone.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

# A pandas period is a count of these since 1970.
_PERIODS = {"Y-DEC": "y", "A-DEC": "y", "Q-DEC": "q", "M": "mo", "D": "d"}


class ParquetFile:
    decimal: str | None = None

    def __init__(self, file: InputFile) -> None:
        self._file, self._data = file.name, file.read_all()
        self.notes: list[str] = []
        self.fingerprint = file.fingerprint
        with damage_errors(self._file, "a Parquet file", ValueError):
            self._rows, self._stored = read_footer(self._data)
            check_shape(self._file, self._rows, len(self._stored))
            self._schema = pl.scan_parquet(self._data).collect_schema()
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
        size = sum(
            max(column.decompressed_bytes, self._rows * max(8, column.fixed_length))
            for column in stored.values()
        )
        check_expansion(self._file, len(self._data), max(size, 8 * self._rows))
        decode = partial(self._decode, flat)
        if any(column.shares_prefixes for column in stored.values()):
            too_large = f"{self._file} expands past the memory allowed for a file of its size."
            frame = run_isolated(decode, expansion_limit(len(self._data)), too_large)
        else:
            frame = decode()
        columns = [
            self._plain(frame[name], stored[name])
            if name in stored
            else nested_column(name, self._rows)
            for name in wanted
        ]
        return pl.DataFrame(columns), RowOrigins.counting(self._file, self._rows)

    def _decode(self, names: list[str]) -> pl.DataFrame:
        columns = [pl.nth(self.names.index(name)).alias(name) for name in names]
        with damage_errors(self._file, "a Parquet file"):
            frame = pl.scan_parquet(self._data, schema=self._schema).select(columns).collect()
        # Repeats of one long text share their bytes here, but not in later steps.
        check_expansion(self._file, len(self._data), memory_size(frame))
        return frame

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
