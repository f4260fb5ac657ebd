"""What every reader provides, and how it finds the header among a table's first rows."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl

from colonnade.tables.cells import MISSING_MARKERS, RowOrigins
from colonnade.tables.ids.keys import id_columns_among
from colonnade.tables.schema import ReadOptions
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import listed, normalize_name
from colonnade_core.errors import InputError

SAMPLE_ROWS = 200

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_PLACEHOLDER = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")  # As pandas writes them.


class Source(ABC):
    """A table whose header has been found."""

    names: list[str]  # A column without a name has "".
    notes: Sequence[str] = ()
    separator: str | None = None  # Between the cells of a text file.
    decimal: str | None = None  # The decimal mark, if the format or the first rows show it.
    fingerprint = ""  # Known after `read`.

    @abstractmethod
    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Tiles, RowOrigins]:
        """Return the columns wanted. Those in `as_text` keep their spelling."""


def clean_names(header: Sequence[str]) -> list[str]:
    return ["" if _PLACEHOLDER.fullmatch(name) else name for name in map(normalize_name, header)]


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions, file: str) -> int:
    """Return the header's position among rows that are not blank. Those above it are a title."""
    if not rows:
        raise InputError(f"{file} is empty.")
    rows = [[normalize_name(cell) for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    has_numbers = [any(map(_NUMBER.fullmatch, row)) for row in rows]
    lengths = Counter(map(len, rows))
    usual = max(lengths, key=lambda length: (length > 1, lengths[length], length))
    widest = max(count for count, row in zip(filled, rows, strict=True) if len(row) == usual)
    # If a row above has as many cells, that row is the header and an `id` here is data.
    title = 0  # The most cells in any row so far.
    for position, row in enumerate(rows):
        stands_out = filled[position] > title or _has_word_above_number(row, rows[position + 1 :])
        may_be_header = not position or (stands_out and not has_numbers[position])
        if may_be_header and id_columns_among(options, row):
            return position
        if not row[0].startswith("#"):
            title = max(title, filled[position])

    position = next(
        position
        for position, row in enumerate(rows)
        if 2 * filled[position] > widest or (len(row) == widest == 2 and not row[0])
    )
    for below in range(position + 1, len(rows) - 1):  # A title may have several cells.
        if has_numbers[below] and filled[below] == widest:
            break
        if filled[below] == widest > filled[position] and has_numbers[below + 1]:
            # pandas and R write a header that lacks a name for its first column alone.
            if rows[position][0] or filled[position] != widest - 1:
                position = below
            break
    if _is_data(rows[position], rows[position + 1 :]):
        raise InputError(
            f"{file} seems to have no header: its first row is {listed(rows[position], 4)}. "
            "Add a row of column names above it."
        )
    return position


def check_repeated_header(frame: Tiles, origins: RowOrigins) -> None:
    """Refuse a row in which most cells are their columns' names, as in files joined with `cat`."""
    if not (first := frame.columns[:1]) or frame.schema[first[0]] != pl.String:
        return

    def is_name(cells: pl.Series) -> pl.Series:
        name = r"\s+".join(map(pl.escape_regex, cells.name.split()))
        return cells.str.contains(rf'(?i)^[\s\x{{feff}}"]*{name}[\s"]*$').fill_null(False)

    [marks] = frame.map_columns(is_name, first)
    if len(suspects := marks.arg_true()):
        texts = (cells for cells in frame.gather(suspects.to_numpy()) if cells.dtype == pl.String)
        names = pl.DataFrame([*map(is_name, texts)]).sum_horizontal()
        if marks.scatter(suspects, 2 * names > len(frame.columns)).any():
            fix = "Remove that row or, if it is a real one, rename the column."
            raise origins.error(frame[first[0]], marks, "repeats the header", fix)


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    if not numbers:
        return False
    if len(numbers) > 1 and all(cell.isdecimal() and len(cell) <= 4 for cell in numbers):
        first = int(numbers[0])
        counts_up = list(map(int, numbers)) == list(range(first, first + len(numbers)))
        if counts_up and (first == 0 or first > 1900):  # Columns named by position or by year.
            return False
    return not _has_word_above_number(row, below)


def _has_word_above_number(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    return any(
        name.lower() not in MISSING_MARKERS
        and not _NUMBER.fullmatch(name)
        and _NUMBER.fullmatch(cell)
        for other in below[:1]
        for name, cell in zip(row, other, strict=False)
    )
