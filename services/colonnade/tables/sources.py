"""Opens a file by what it holds. Parquet and workbooks are read here."""

import io
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import fastexcel
import polars as pl

from colonnade.tables.cells import Places, Source, filled_rows
from colonnade.tables.delimited import DelimitedFile
from colonnade.tables.header import SAMPLE_ROWS, clean_names, find_header
from colonnade.tables.limits import MAX_WORKBOOK_BYTES, check_limit, check_shape
from colonnade.tables.schema import ReadOptions
from colonnade.tables.wording import counted, listed, match_name, quoted
from colonnade_core.errors import InputError


def open_source(path: Path, options: ReadOptions) -> Source:
    if path.is_fifo() or path.is_char_device():
        raise InputError(f"{path} is a pipe or a device. Save the table to a file first.")
    with open(path, "rb") as file:
        start = file.read(4)
    if start == b"PAR1" or path.suffix.lower() == ".parquet":
        return ParquetFile(path)
    if start == b"PK\3\4" or path.suffix.lower() == ".xlsx":
        return Workbook(path, options)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or a locked workbook. Save it as plain xlsx or CSV.")
    try:
        io.TextIOWrapper(io.BytesIO(), options.encoding)
    except LookupError:
        raise InputError(
            f"--encoding {quoted(options.encoding)} is unknown. Try cp1252, gbk or utf-16."
        ) from None
    return DelimitedFile(path, options, gzipped=start.startswith(b"\x1f\x8b"))


@contextmanager
def _damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is not {kind}, or it is damaged ({cause}).") from None


class ParquetFile:
    decimal: str | None = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self.notes: list[str] = []
        with _damage(path, "a Parquet file"):
            self._scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            self.names = clean_names(self._scan.collect_schema().names())
            self._rows = self._scan.select(pl.len()).collect().item()
        check_shape(path, self._rows, len(self.names))

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[pl.DataFrame, Places]:
        with _damage(self._path, "a Parquet file"):
            columns = [pl.nth(self.names.index(name)).alias(name) for name in wanted]
            frame = self._scan.select(columns).collect()
        numbers = pl.int_range(1, self._rows + 1, dtype=pl.UInt32, eager=True)
        return frame, Places(str(self._path), "row", numbers)


class Workbook:
    decimal: str | None = None

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._options = path, options
        with _damage(path, "an xlsx workbook"):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            check_limit(path, size, MAX_WORKBOOK_BYTES, "bytes in a decompressed workbook")
            self._book = fastexcel.read_excel(path.read_bytes())
            self._sheet = self._choose_sheet()
            text = self._load("string")
        check_shape(path, text.height, text.width)
        self._rows = filled_rows(text).arg_true()
        sample = text[self._rows.head(SAMPLE_ROWS)].fill_null("").rows()
        position = find_header(sample, options, str(path))
        self.names = clean_names(sample[position])
        self.notes = [f"Read the sheet {quoted(self._sheet)}."]
        if position:
            self.notes.append(f"Skipped {counted(position, 'row')} above the header.")
        self._rows = self._rows[position + 1 :]
        self._text = text[self._rows]

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[pl.DataFrame, Places]:
        places = Places(str(self._path), "row", self._rows + 1)
        with _damage(self._path, "an xlsx workbook"):
            numbers = self._load("float")[self._rows]
            # Only a cell that is stored as a number converts to a truth value.
            stored_as_number = self._load("boolean")[self._rows].select(pl.all().is_not_null())
        id_column = match_name(self._options.id or "id", self.names)
        columns = []
        for name in wanted:
            position = self.names.index(name)
            text, exact = self._text.to_series(position), numbers.to_series(position)
            is_number = stored_as_number.to_series(position)
            if name == id_column and (long := is_number & (exact.abs() >= 1e15)).any():
                raise places.error(
                    text.alias(name),
                    long,
                    "is stored as a number, of which a spreadsheet keeps only 15 digits",
                    "Export the IDs again from their source, into cells formatted as text.",
                )
            if name not in as_text and (is_number | text.is_null()).all():
                is_plain = text.cast(pl.Float64, strict=False).null_count() == text.null_count()
                if is_plain:
                    columns.append(exact.alias(name))
                    continue
            # As text, a number comes rounded to nine places.
            rounded = (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
            columns.append(exact.cast(pl.String).zip_with(rounded, text).alias(name))
        return pl.DataFrame(columns), places

    def _choose_sheet(self) -> str:
        names = self._book.sheet_names
        if self._options.sheet is not None:
            for name in names:
                if match_name(self._options.sheet, clean_names([name])):
                    return name
            raise InputError(
                f"{self._path} has no sheet {quoted(self._options.sheet)}, only {listed(names)}."
            )
        if len(names) > 1:
            # A cover or a sheet of notes is a single column, or it lacks the ID.
            ranks = {name: self._rank(name) for name in names}
            names = [name for name in names if ranks[name] == max(ranks.values())]
        if len(names) > 1:
            raise InputError(f"{self._path} has data in {listed(names)}. Choose one with --sheet.")
        return names[0]

    def _rank(self, name: str) -> tuple[bool, bool, bool]:
        sheet = self._book.load_sheet(name, header_row=None, n_rows=SAMPLE_ROWS, dtypes="string")
        cells = [cell for column in sheet.to_polars() for cell in column.drop_nulls()]
        has_id = match_name(self._options.id or "id", clean_names(cells)) is not None
        return sheet.visible == "visible" and bool(cells), has_id, sheet.width > 1

    def _load(self, kind: "fastexcel.DType") -> pl.DataFrame:
        sheet = self._book.load_sheet(self._sheet, header_row=None, skip_rows=0, dtypes=kind)
        return sheet.to_polars()
