"""CSV and TSV, gzipped or not, read a block at a time so that the text is never held whole."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import TextIO

import numpy as np
import polars as pl

from colonnade.tables.cells import RowOrigins, filled_rows, memory_size, null_markers
from colonnade.tables.files import InputFile
from colonnade.tables.limits import MAX_BYTES, MAX_LINE, check_disk, check_limit, check_shape
from colonnade.tables.parsing.numbers import decimal_mark, is_fixed_width, mixes_widths
from colonnade.tables.schema import ReadOptions
from colonnade.tables.sources.source import SAMPLE_ROWS, Source, clean_names, find_header
from colonnade.tables.storage.shards import keep
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import counted, quoted
from colonnade_core import spill
from colonnade_core.errors import InputError

BLOCK = 2 << 20  # Characters.
SEPARATORS = "\t;|,"  # The comma comes last and loses ties, as it is also a decimal mark.
_BACKSLASH_QUOTED = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)
_reader = partial(csv.reader, skipinitialspace=True)


class _BackslashQuoteError(Exception):
    """The text is not standard CSV, and has a backslash before a quote."""


class DelimitedFile(Source):
    separator: str

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self._file, self._options = file, options
        self._backslashes = False  # Whether quotes in cells are written as Spark writes them.
        self._path = path = file.name
        self._gzipped = file.start.startswith(b"\x1f\x8b")
        if self._gzipped:
            self._check_expansion()
        with self._open() as stream:
            self._head = self._next_block(stream, 0, MAX_LINE)[0]
        head = self._head.removeprefix("\ufeff")
        samples = {separator: _sample(head, separator) for separator in SEPARATORS}
        self.separator = max(SEPARATORS, key=lambda mark: _separator_score(samples[mark], mark))
        sample = samples[self.separator]
        if head.strip() and not sample and '"' in head:
            raise self._quote_error(1)
        rows = list(sample.values())
        position = find_header(rows, options, path)
        self._header_line = list(sample)[position]
        self.names = _fit_to_rows(clean_names(rows[position]), rows[position + 1 :])
        check_shape(path, 0, len(self.names))
        below = "".join(chain(*rows[position + 1 : position + 2]))
        if "---" in below and re.fullmatch(r"[-+=:\s]*", below):
            raise InputError(
                f"{path}, line {list(sample)[position + 1]} is a rule of dashes, as a database "
                "console prints. Remove it, and any footer such as '(9 rows affected)'."
            )
        words = {len(row[0].split()) for row in rows[position:]}
        if len(self.names) == len(words) == 1 and words != {1} and len(rows) > position + 1:
            raise InputError(
                f"{path} seems to separate its cells with spaces. Save it with commas or tabs."
            )
        self.notes = [f"Skipped {counted(position, 'line')} above the header."] if position else []
        self._keys = [str(position) for position in range(len(self.names))]
        self._sample = self._frame([r for r in rows[position + 1 :] if len(r) == len(self.names)])
        self.decimal = options.decimal or decimal_mark(self._sample.get_columns())
        if self.decimal is None and self.separator in ",\t":
            self._plain_numbers = not any(map(mixes_widths, self._sample))
        else:  # Among semicolons, 1.234 may be a thousand and more.
            self._plain_numbers = self.decimal == "."

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Tiles, RowOrigins]:
        keys = dict(zip(self.names, self._keys, strict=True))
        numeric = {
            keys[name]
            for name in wanted
            if self._plain_numbers
            and name not in as_text
            # Codes such as 00501 would lose their zeros.
            and not is_fixed_width(self._present(self._sample[keys[name]]))
            and self._as_numbers(self._sample[keys[name]]) is not None
        }
        selected = [keys[name] for name in wanted]
        try:
            frame = self._read_blocks(selected, numeric)
        except _BackslashQuoteError:
            self._backslashes = True
            frame = self._read_blocks(selected, numeric)
        cells = frame.to_dict()  # Selecting from the frame could copy it whole.
        # A column that turned out to hold more than plain numbers is read again, as text.
        if lost := [key for key in selected if key not in cells]:
            cells |= self._read_blocks(lost, set()).to_dict()
        self.fingerprint = self._file.fingerprint
        columns = pl.DataFrame({name: cells[keys[name]] for name in wanted})
        return Tiles.of(columns), RowOrigins(self._path, "line", frame["line"])

    def _read_blocks(self, selected: list[str], numeric: set[str]) -> pl.DataFrame:
        blocks, collection = [], spill.Collection()
        line, size, memory = self._header_line, 0, 0
        with self._open() as stream:
            header = "".join(stream.readline(len(self._head)) for _ in range(line))
            self._file.check_unchanged(self._head.startswith(header))
            while True:
                text, data = self._next_block(stream, line, BLOCK)
                size += len(data)
                check_limit(self._path, size, MAX_BYTES, "bytes of text")
                block = self._parse_regular(data, line, numeric)
                if block is None:
                    block, lines = self._parse_irregular(text, stream, line)
                else:
                    lines = block.height
                line += lines
                check_shape(self._path, line - self._header_line, len(self.names))
                block = block.filter(filled_rows(block.drop("line")))
                for key in [key for key in numeric if block[key].dtype == pl.String]:
                    if (numbers := self._as_numbers(block[key])) is None:
                        numeric = numeric - {key}
                        selected = [other for other in selected if other != key]
                    else:
                        block = block.with_columns(numbers)
                block = block.select("line", *selected)
                memory += memory_size(block)
                check_disk(self._path, memory)
                blocks.append(keep(block, collection))
                if not text:
                    return pl.concat([block.select("line", *selected) for block in blocks])

    def _parse_regular(self, data: bytes, line: int, numeric: set[str]) -> pl.DataFrame | None:
        """Parse a block at full speed, if each of its lines is one complete row."""
        separator = self.separator.encode()
        if b'"' in data and (_count(data, b'"') % 2 or separator + b' "' in data or b'\\"' in data):
            return None
        lines, separators = _count(data, b"\n"), _count(data, separator)
        if separators < lines * (len(self._keys) - 1):  # Padding short rows could take any memory.
            return None
        for floats in [numeric, set()] if numeric else [numeric]:
            schema = {key: pl.Float64 if key in floats else pl.String for key in self._keys}
            try:
                # The first line keeps polars from taking the text for a compressed file.
                block = pl.read_csv(
                    self.separator.join(self._keys).encode() + b"\n" + data,
                    separator=self.separator,
                    schema=schema,
                )
            except pl.exceptions.PolarsError:
                continue
            if block.height != lines:
                return None
            # polars pads a short row with nulls, so count the cells.
            if block[self._keys[-1]].has_nulls():
                in_cells = sum(
                    int(column.str.count_matches(self.separator, literal=True).sum())
                    for column in block.select(pl.col(pl.String))
                )
                if separators - in_cells != block.height * (block.width - 1):
                    return None
            return block.with_row_index("line", line + 1)
        return None

    def _parse_irregular(self, text: str, stream: TextIO, line: int) -> tuple[pl.DataFrame, int]:
        """Parse a block that has blank lines or line breaks in cells, or name its fault."""
        lines = io.StringIO(text).readlines()
        rest = self._rest_of_row(stream, line + len(lines))
        reader = _reader(chain(lines, rest), delimiter=self.separator, strict=True)
        rows, numbers = [], []
        while reader.line_num < len(lines):
            number = line + reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error:
                if '\\"' in text and not self._backslashes:
                    raise _BackslashQuoteError from None
                raise self._quote_error(number) from None
            if len(row) == len(self.names):
                rows.append(row)
                numbers.append(number)
            elif "".join(row).strip():
                quotes = f"; a cell that holds {self.separator!r} needs quotes around it"
                raise InputError(
                    f"{self._path}, line {number}: the row has {counted(len(row), 'cell')} and "
                    f"the header has {len(self.names)}. Fix or remove the line"
                    f"{quotes if len(row) > len(self.names) else ''}."
                )
        block = self._frame(rows).with_columns(line=pl.Series(numbers, dtype=pl.UInt32))
        return block, reader.line_num

    def _rest_of_row(self, stream: TextIO, line: int) -> Iterator[str]:
        """Give the further lines of a row that runs on past its block."""
        size = 0
        while text := self._next_block(stream, line, 0)[0]:
            line, size = line + 1, size + len(text)
            check_limit(self._path, size, MAX_LINE, "characters in a line")
            yield text

    def _frame(self, rows: list[list[str]]) -> pl.DataFrame:
        return pl.DataFrame(rows, dict.fromkeys(self._keys, pl.String), orient="row")

    def _present(self, text: pl.Series) -> pl.Series:
        return null_markers(text, self._options.markers(self.names[int(text.name)]))

    def _as_numbers(self, text: pl.Series) -> pl.Series | None:
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers
        text = self._present(text)
        numbers = text.cast(pl.Float64, strict=False)
        return numbers if numbers.null_count() == text.null_count() else None

    def _check_expansion(self) -> None:
        """Measure gzipped text, which is many times quicker than parsing it."""
        size = 0
        with self._open() as stream:
            while data := stream.buffer.read(1 << 20):
                size += len(data)
                if size > max(16 << 20, 200 * self._file.size):
                    raise InputError(
                        f"{self._path} expands to more than 200 times its size. If it is a real "
                        "table, decompress it first."
                    )
                check_limit(self._path, size, MAX_BYTES, "bytes of text")

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        raw = self._file.stream()
        data = gzip.GzipFile(fileobj=raw) if self._gzipped else raw
        try:
            # Bad bytes pass as surrogates, so that `_next_block` can name their line.
            stream = io.TextIOWrapper(data, self._options.encoding, "surrogateescape")
        except LookupError:
            raise InputError(
                f"--encoding {quoted(self._options.encoding)} is unknown. "
                "Try cp1252, gbk or utf-16."
            ) from None
        try:
            with stream:
                yield stream
        except UnicodeError:
            raise self._encoding_error("") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{self._path} is cut off or damaged. Copy it again.") from None

    def _next_block(self, stream: TextIO, line: int, size: int) -> tuple[str, bytes]:
        """Return about `size` characters of whole lines, as text and as UTF-8."""
        text, rest = stream.read(size), stream.readline(MAX_LINE + 1)
        check_limit(self._path, len(rest), MAX_LINE, "characters in a line")
        text += rest
        if text and not text.endswith("\n"):
            text += "\n"
        if self._backslashes:
            text = _BACKSLASH_QUOTED.sub(_with_doubled_quotes, text)
        try:
            data, wrong = text.encode(), text.find("\0")
        except UnicodeEncodeError as error:
            wrong = error.start
        if wrong >= 0:
            line += text.count("\n", 0, wrong) + 1
            nul = " holds a NUL byte" if text[wrong] == "\0" else ""
            raise self._encoding_error(f" (line {line}{nul})")
        return text, data

    def _encoding_error(self, place: str) -> InputError:
        return InputError(
            f"{self._path} is not {self._options.encoding.upper()} text{place}. Name its encoding "
            "with --encoding, such as cp1252, gbk or utf-16, or save it as UTF-8."
        )

    def _quote_error(self, line: int) -> InputError:
        return InputError(
            f"{self._path}, line {line}: a quoted cell does not end where it should. "
            'Close the quote, and write a quote inside a cell as "".'
        )


def _with_doubled_quotes(cell: re.Match[str]) -> str:
    return "\\".join(part.replace('\\"', '""') for part in cell[0].split("\\\\"))


def _count(data: bytes, character: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _sample(head: str, separator: str) -> dict[int, list[str]]:
    """Return the first rows that are not blank, by the line on which each ends."""
    reader = _reader(io.StringIO(head), delimiter=separator)
    rows: dict[int, list[str]] = {}
    with suppress(csv.Error):  # The full reading names the fault.
        for row in islice((row for row in reader if "".join(row).strip()), SAMPLE_ROWS):
            rows[reader.line_num] = row
    return rows


def _separator_score(sample: dict[int, list[str]], separator: str) -> tuple[int, bool]:
    """Score a separator by the rows that it splits into one and the same number of cells."""
    widths = Counter(len(row) for row in sample.values() if len(row) > 1)
    rows = max(widths.values(), default=0)
    if widths.total() * 2 < len(sample) and len(next(iter(sample.values()))) == 1:
        rows = 0  # A single column, in which a few cells hold this character.
    return rows, not rows and separator == ","


def _fit_to_rows(names: list[str], rows: list[list[str]]) -> list[str]:
    """Allow for a separator that ends the header alone, or every row but the header."""
    if rows and all(len(row) == len(names) + 1 and not row[-1].strip() for row in rows):
        return [*names, ""]
    if rows and not names[-1] and all(len(row) == len(names) - 1 for row in rows):
        return names[:-1]
    return names
