"""xlsx workbooks. A sheet is decoded into a dense grid of any size, so a child process does it."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from xml.etree import ElementTree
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
from colonnade.tables.sources.isolation import run_isolated
from colonnade.tables.sources.source import SAMPLE_ROWS, Source, clean_names, find_header
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import counted, listed, match_name, quoted
from colonnade_core.errors import InputError

_DAMAGE = (fastexcel.FastExcelError, BadZipFile, zlib.error, ParseError, KeyError, ValueError)
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)["']""")


@dataclass
class _Layout:
    """Merged cells and leading zeros, by column from the first with a value. Rows count from 0."""

    merges: dict[int, list[range]] = field(default_factory=lambda: defaultdict(list))
    padding: dict[int, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))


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


def _load(data: bytes, file: str, options: ReadOptions) -> tuple[str, _Cells, _Layout]:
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
        return name, _Cells(load("string"), load("float"), is_number), _read_layout(data, name)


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


def _read_layout(data: bytes, sheet: str) -> _Layout:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        cells = archive.read(_sheet_member(archive, sheet))
        widths = _padded_styles(archive)
    merges = [m.groups() for m in _MERGE.finditer(cells) if m[2] != m[3]]
    layout = _Layout()
    if not (merges or widths):
        return layout
    padded, used = [], set()
    for _, element in ElementTree.iterparse(io.BytesIO(cells)):
        if element.tag.endswith("}row"):
            element.clear()
        elif element.tag.endswith("}c") and len(element) and (name := element.get("r")):
            used.add(letters := name.rstrip("0123456789"))
            if width := widths.get(element.get("s", "0")):
                padded.append((letters, int(name[len(letters) :]) - 1, width))
    first = min(map(_column_number, used), default=0)
    for letters, row, width in padded:
        layout.padding[_column_number(letters) - first][row] = width
    for column, top, bottom in merges:
        rows = range(int(top) - 1, int(bottom))
        layout.merges[_column_number(column.decode()) - first].append(rows)
    return layout


def _sheet_member(archive: zipfile.ZipFile, name: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = {each.get("name"): each for each in sheets}[name]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
    target = {each.get("Id"): each.get("Target", "") for each in links}[link]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _padded_styles(archive: zipfile.ZipFile) -> dict[str, int]:
    """Return the number of digits in each style with a format such as 000000."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {f.get("numFmtId"): f.get("formatCode", "") for f in styles.iterfind("{*}numFmts/*")}
    formats = (codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(n): len(code) for n, code in enumerate(formats) if re.fullmatch("00+", code)}


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1]))
