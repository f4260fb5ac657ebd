"""A file's cells before they are typed: where each came from, and which count as empty."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import polars as pl

from colonnade.tables.storage.shards import by_shards, map_shards, numbered
from colonnade.tables.wording import quoted
from colonnade_core.errors import InputError

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
_ERROR_CELL = r"#[¡¿]?\p{Lu}[\p{Lu}/0]{2,}[!?]"  # As #DIV/0! or #NAME?, in any language.
_CONTROL_CHARACTER = r"[\p{Cc}--\t\n\r]"
_ZERO_DATE = r"(?:0000-00-00|00[./]00[./]0000)[ T0:.]*"  # As MySQL and SAP write no date.


@dataclass(frozen=True)
class RowOrigins:
    """Where in its file each row stands."""

    file: str
    unit: str  # "line" or "row".
    numbers: pl.Series
    parts: tuple[tuple[str, int], ...] = ()  # In a folder, each file and its count of rows.
    unreadable: list[pl.Series] | None = None  # In a lenient reading, masks of the bad rows.

    @classmethod
    def counting(cls, file: str, rows: int) -> "RowOrigins":
        return cls(file, "row", numbered(rows, first=1))

    def describe(self, marked: pl.Series, most: int = 5) -> str:
        """Say where the first marked rows are, as in "lines 3, 5"."""
        rows = marked.arg_true()
        shown = [f"{self.numbers[row]}{self._part(row)}" for row in rows.head(most)]
        more = ", ..." if len(rows) > most > 1 else ""
        return f"{self.unit}{'s' if len(shown) > 1 else ''} {', '.join(shown)}{more}"

    def error(self, cells: pl.Series, wrong: pl.Series, fault: str, fix: str) -> InputError:
        """Return an error about the first of a column's wrong cells."""
        rows = wrong.arg_true()
        more = f" ({len(rows):,} such cells)" if len(rows) > 1 else ""
        return InputError(
            f"{self.file}, {self.describe(wrong, 1)}, column {quoted(cells.name)}: "
            f"{quoted(cells[rows[0]])} {fault}{more}. {fix}"
        )

    def reject(self, cells: pl.Series, wrong: pl.Series, fault: str, fix: str) -> None:
        """Refuse wrong cells. A lenient reading notes their rows, unless most cells are wrong."""
        if not wrong.any():
            return
        if self.unreadable is None or 2 * wrong.sum() > cells.count():
            raise self.error(cells, wrong, fault, fix)
        self.unreadable.append(wrong.fill_null(False))

    def _part(self, row: int) -> str:
        for name, count in self.parts:
            if (row := row - count) < 0:
                return f" of {name}"
        return ""


@contextmanager
def damage_errors(file: str, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Report a decoder's errors as a damaged file."""
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # Each Rust library has a class of its own for panics.
        panicked = type(error).__name__ == "PanicException"
        if not (panicked or isinstance(error, (pl.exceptions.PolarsError, *errors))):
            raise
        cause = str(error).partition("\n")[0]
        raise InputError(f"{file} is not {kind}, or it is damaged ({cause}).") from None


def memory_size(frame: pl.DataFrame) -> int:
    """Return the bytes that the cells take if each has its own copy of its text."""
    size = 8 * frame.height * frame.width
    for cells in frame:
        if cells.dtype in (pl.Categorical, pl.Enum):
            lengths = cells.cat.len_bytes()
        elif cells.dtype in (pl.String, pl.Binary):
            lengths = cells.cast(pl.Binary).bin.size()
        else:
            continue
        size += 8 * frame.height + int(lengths.cast(pl.UInt64).sum())
    return size


@by_shards
def stripped(text: pl.Series) -> pl.Series:
    """Return the cells without surrounding space, and blank ones as nulls."""
    text = text.str.strip_chars()
    return null_where(text, text == "")


@by_shards
def null_markers(text: pl.Series, markers: Sequence[str]) -> pl.Series:
    """Return the cells without surrounding space, and missing ones as nulls."""
    text = text.str.strip_chars()
    known = [*MISSING_MARKERS, *(marker.strip().lower() for marker in markers)]
    marked = text.str.to_lowercase().is_in(known)
    return null_where(text, marked | text.str.contains(f"^(?:{_ERROR_CELL}|{_ZERO_DATE})$"))


def null_where(cells: pl.Series, unwanted: pl.Series) -> pl.Series:
    return cells.set(unwanted.fill_null(False), None) if unwanted.any() else cells


def filled_rows(frame: pl.DataFrame) -> pl.Series:
    """Mark the rows in which some cell is not blank."""
    filled = pl.repeat(False, frame.height, eager=True)
    for column in frame:
        filled |= (stripped(column) if column.dtype == pl.String else column).is_not_null()
        if filled.all():
            break
    return filled


def decode_if_text(cells: pl.Series) -> pl.Series:
    """Return a column of bytes as text if every cell is UTF-8 without control characters."""
    with suppress(pl.exceptions.ComputeError):
        text = map_shards(lambda shard: shard.cast(pl.String), cells)
        if not text.str.contains(_CONTROL_CHARACTER).any():
            return text
    return cells


def nested_column(name: str, rows: int) -> pl.Series:
    """Return an empty stand-in for nested values. They may be huge, and no job can use them."""
    return pl.Series(name, dtype=pl.List(pl.Null)).clear(rows)


@by_shards
def to_text(cells: pl.Series, file: str) -> pl.Series:
    """Return typed cells as a text file would hold them."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise InputError(
            f"{file}: column {quoted(cells.name)} holds lists, records or raw bytes, "
            "which are neither numbers, dates nor text. Leave it out with --drop."
        )
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return cells.dt.to_string() if cells.dtype == pl.Duration else cells.cast(pl.String)
