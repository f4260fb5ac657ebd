"""xlsx workbooks. A sheet is decoded into a dense grid of any size, so a child process does it."""

import zlib
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import fastexcel
import numpy as np
import polars as pl

from colonnade.tables.cells import RowOrigins, damage_errors, filled_rows, null_markers
from colonnade.tables.files import InputFile
from colonnade.tables.ids.keys import id_columns_among
from colonnade.tables.limits import check_shape, expansion_limit
from colonnade.tables.schema import ReadOptions
from colonnade.tables.sources.header import SAMPLE_ROWS, clean_names, find_header
from colonnade.tables.sources.isolation import run_isolated
from colonnade.tables.sources.sheet_layout import Layout, read_layout
from colonnade.tables.sources.source import Source
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import counted, listed, match_name, quoted
from colonnade_core.errors import InputError

_DAMAGE = (fastexcel.FastExcelError, BadZipFile, zlib.error, ParseError, KeyError, ValueError)


class _Cells(NamedTuple):
    text: pl.DataFrame
    numbers: pl.DataFrame
    is_number: pl.DataFrame


class Workbook(Source):
    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self._file, self._options = file.name, options
        data = file.read_all()
        self.fingerprint = file.fingerprint
        sheet, self._cells, self._layout = run_isolated(
            partial(_load, data, file.name, options),
            expansion_limit(len(data)),
            f"{file.name} expands past the memory allowed for a workbook of its size. A stray "
            "cell far from the table does that: Ctrl+End finds it. Or save the table as CSV.",
        )
        rows = filled_rows(self._cells.text).arg_true()
        sample = self._cells.text[rows.head(SAMPLE_ROWS)].fill_null("").rows()
        position = find_header(sample, options, file.name)
        self.names = clean_names(sample[position])
        self.notes = [f"Read the sheet {quoted(sheet)}."]
        if position:
            self.notes.append(f"Skipped {counted(position, 'row')} above the header.")
        self._first_row, self._rows = rows[position] + 1, rows[position + 1 :]

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Tiles, RowOrigins]:
        origins = RowOrigins(self._file, "row", self._rows + 1)
        id_columns = id_columns_among(self._options, self.names)
        columns = []
        for name in wanted:
            position = self.names.index(name)
            rows = self._value_rows(position)
            text, exact, is_number = (cells.to_series(position)[rows] for cells in self._cells)
            if padding := self._layout.padding.get(position):
                widths = rows.replace_strict(padding, default=0, return_dtype=pl.UInt64)
                text = text.str.zfill(widths).zip_with(is_number & (exact % 1 == 0), text)
            if name in id_columns and (long := is_number & (exact.abs() >= 1e15)).any():
                raise origins.error(
                    text.alias(name),
                    long,
                    "is stored as a number, of which a spreadsheet keeps only 15 digits",
                    "Export the IDs again from their source, into cells formatted as text.",
                )
            present = null_markers(text, self._options.markers(name))
            plain = is_number & text.cast(pl.Float64, strict=False).is_not_null()
            if name not in as_text and not padding and (plain | present.is_null()).all():
                columns.append(exact.set(~plain, None).alias(name))
                continue
            # As text, a number comes rounded to nine places.
            rounded = (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
            text = exact.cast(pl.String).zip_with(rounded & plain, text)
            if name not in as_text and self._options.decimal == ",":  # To match the text cells.
                text = text.str.replace(".", ",", literal=True).zip_with(plain, text)
            columns.append(text.alias(name))
        return Tiles.of(pl.DataFrame(columns)), origins

    def _value_rows(self, column: int) -> pl.Series:
        """Return the row that holds each cell's value, which for merged cells is their first."""
        rows = np.arange(self._cells.text.height)
        for merged in self._layout.merges.get(column, ()):
            if merged.start >= self._first_row:
                rows[merged.start : merged.stop] = merged.start
        return pl.Series(rows).gather(self._rows)


def _load(data: bytes, file: str, options: ReadOptions) -> tuple[str, _Cells, Layout]:
    """Return the name and the cells of the sheet that holds the table."""
    with damage_errors(file, "an xlsx workbook", *_DAMAGE):
        book = fastexcel.read_excel(data)
        name = _choose_sheet(book, file, options)

        def load(kind: "fastexcel.DType") -> pl.DataFrame:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)
            check_shape(file, sheet.height, sheet.width)
            return sheet.to_polars()

        # Only a cell that is stored as a number converts to a truth value.
        is_number = load("boolean").select(pl.all().is_not_null())
        return name, _Cells(load("string"), load("float"), is_number), read_layout(data, name)


def _choose_sheet(book: fastexcel.ExcelReader, file: str, options: ReadOptions) -> str:
    names = book.sheet_names
    if options.sheet is not None:
        for name in names:
            if match_name(options.sheet, clean_names([name])):
                return name
        raise InputError(f"{file} has no sheet {quoted(options.sheet)}, only {listed(names)}.")
    if len(names) > 1:
        ranks = {name: _rank(book, name, options) for name in names}
        names = [name for name in names if ranks[name] == max(ranks.values())]
    if len(names) != 1:
        raise InputError(f"{file} has data in {listed(names)}. Choose one with --sheet.")
    return names[0]


def _rank(book: fastexcel.ExcelReader, name: str, options: ReadOptions) -> tuple[bool, bool, bool]:
    """Prefer a visible sheet with the ID and several columns, which a cover or notes lack."""
    sheet = book.load_sheet(name, header_row=None, n_rows=SAMPLE_ROWS, dtypes="string")
    cells = [cell for column in sheet.to_polars() for cell in column.drop_nulls()]
    has_id = bool(id_columns_among(options, clean_names(cells)))
    return sheet.visible == "visible" and bool(cells), has_id, sheet.width > 1
