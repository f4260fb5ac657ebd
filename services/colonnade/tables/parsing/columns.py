"""Decides what each column is, and gives its cells that type."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import polars as pl

from colonnade.tables.cells import RowOrigins, null_markers, null_where, to_text
from colonnade.tables.ids.ordering import is_key_like
from colonnade.tables.limits import MAX_CATEGORIES
from colonnade.tables.parsing.dates import INSTANT, looks_like_date, parse_dates
from colonnade.tables.parsing.numbers import (
    FULL_WIDTH,
    decimal_mark,
    is_constant,
    is_fixed_width,
    looks_numeric,
    parse_numbers,
)
from colonnade.tables.schema import Column, Kind, ReadOptions
from colonnade.tables.storage.shards import every, map_shards
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import counted, quoted
from colonnade_core.errors import InputError

_SAMPLE = 5_000  # Cells, spread evenly over a column, that decide its kind.
_TRUTHS = (("true", "false"), ("1", "0"), ("yes", "no"), ("t", "f"), ("y", "n"))
ZERO_FRACTION = r"^(-?[0-9]+)[.,]0{1,2}$"
_ROW_NAMES = re.compile(r"(?i:row[ ._]?(names?|id|num)?|index|level_0|_c0|#|\.\.\.1)|X")


def shown_mark(frame: Tiles) -> str | None:
    """Return the decimal mark that a table's text shows, if it shows exactly one."""
    texts = [name for name, dtype in frame.schema.items() if dtype == pl.String]
    return decimal_mark(frame.map_columns(_even_sample, texts))


class ColumnParser:
    """Gives the columns of one file their types. `decimal` is the mark that the file shows."""

    def __init__(self, origins: RowOrigins, options: ReadOptions, decimal: str | None) -> None:
        self._origins, self._options, self._decimal = origins, options, decimal
        self.notes: list[str] = []

    def infer(self, cells: pl.Series, kind: Kind | None) -> tuple[pl.Series, Column]:
        """Decide a column's spelling, and its kind if that is None. Return the typed cells too."""
        column = Column(cells.name, kind or self._infer_kind(cells))
        return self._parse(cells, self._as_stated(column, cells.name), decide=True)

    def read(self, cells: pl.Series, column: Column) -> pl.Series:
        """Type the cells as the column says. No cell's value depends on another cell."""
        if column.kind != "unused":
            before = len(self._origins.unreadable or ())
            values = self._parse(cells, self._as_stated(column, cells.name), decide=False)[0]
            return reduce(null_where, (self._origins.unreadable or [])[before:], values)
        strict = ColumnParser(replace(self._origins, unreadable=None), self._options, self._decimal)
        try:
            return strict.infer(cells, None)[0]
        except InputError:  # The column is never encoded, so its faults stop nobody.
            return self.infer(cells, "category")[0]

    def labels(self, cells: pl.Series) -> pl.Series:
        column = Column(cells.name, "category", na=self._options.markers(cells.name))
        return self._categories(cells, column, decide=True, labels=True)

    def _as_stated(self, column: Column, name: str) -> Column:
        """Return the column with the owner's options for this file, which override the schema."""
        options = self._options
        if options.na:
            column = replace(column, na=tuple(sorted({*column.na, *options.markers(name)})))
        if column.kind == "number" and options.decimal:
            return replace(column, decimal=options.decimal)
        if column.kind == "date":
            if options.date_format not in (None, column.date_format):
                column = replace(column, date_format=options.date_format, day_first=None)
            return replace(column, last_year=options.last_year or column.last_year)
        return column

    def _parse(self, cells: pl.Series, column: Column, *, decide: bool) -> tuple[pl.Series, Column]:
        origins = self._origins
        if column.kind == "category":
            return self._categories(cells, column, decide=decide), column
        if cells.dtype in (pl.Duration, pl.Time):
            cells = cells.cast(pl.Duration("us")).cast(pl.Int64) / 1e6
        if column.kind == "date" and cells.dtype in (pl.Date, pl.Datetime):
            return self._real_dates(cells.cast(INSTANT)), column
        if column.kind == "number" and cells.dtype.is_numeric():
            numbers = self._finite(cells, column.na)
            if origins.unit != "line":  # Only a text file's numbers had a spelling.
                return numbers, replace(column, decimal=None) if decide else column
            if column.unit == "%":
                origins.reject(numbers, numbers != 0, "is no percentage", "Use one unit a column.")
            if decide:
                has_point = (_even_sample(numbers) % 1 != 0).any()
                column = replace(column, decimal="." if has_point else column.decimal, unit="")
            return numbers, column

        text = null_markers(to_text(cells, origins.file), column.na)
        if column.kind == "date":
            instants, column = parse_dates(text, origins, column, decide=decide)
            return self._real_dates(instants), column
        numbers, column = parse_numbers(text, origins, column, self._decimal, decide=decide)
        return self._finite(numbers, column.na), column

    def _categories(
        self, cells: pl.Series, column: Column, *, decide: bool, labels: bool = False
    ) -> pl.Series:
        """Return the cells as text that is the same however the table was saved."""
        text = to_text(cells, self._origins.file)
        values = text.unique().drop_nulls()
        written = values.str.strip_chars().str.normalize("NFC")
        present = null_markers(written, column.na)
        clean = present.str.replace(ZERO_FRACTION, "${1}")
        clean = null_where(clean, clean.is_in(column.na))
        plain = clean.str.replace_many(FULL_WIDTH).str.replace_all(r"\p{Zs}+", " ")
        kept = [category for category in column.categories if category]
        standard = clean.drop_nulls().to_list() if decide else kept
        clean = plain.zip_with(plain.is_in(standard).fill_null(False), clean)
        if not decide:
            if truths := _truth_spellings(kept):
                spelt = clean.str.to_lowercase().replace_strict(truths, default=None)
                clean = spelt.cast(pl.String).fill_null(clean)
        elif (lower := clean.str.to_lowercase()).drop_nulls().is_in(_TRUTHS[0]).all():
            clean = lower
        elif not labels:
            spellings = present.filter(clean.is_not_null()).unique()
            # 250 and 250.0 in one column may be two codes.
            kept = [*spellings.filter(spellings.str.replace(ZERO_FRACTION, "${1}").is_duplicated())]
            if clean.str.contains("^[A-Z]{2,4}$").all() and "na" not in map(str.lower, column.na):
                kept.append("NA")  # Among such codes it is Namibia or North America.
        clean = written.zip_with(written.is_in(kept), clean)
        return (
            text if clean.equals(values) else map_shards(lambda x: x.replace(values, clean), text)
        )

    def _infer_kind(self, cells: pl.Series) -> Kind:
        named, markers = self._options.date_format, self._options.markers(cells.name)
        if cells.dtype in (pl.Categorical, pl.Enum):
            return "category"
        if cells.dtype in (pl.Date, pl.Datetime):
            return "date"
        if cells.dtype in (pl.Duration, pl.Time) or (cells.dtype.is_numeric() and not named):
            return "number"
        sample = null_markers(
            to_text(_even_sample(cells), self._origins.file), markers
        ).drop_nulls()
        if cells.dtype.is_numeric():  # Such as 20240131, in the format that the user has named.
            dates = looks_like_date(sample, named) & (sample.str.len_bytes() >= 8)
            return "date" if len(dates) and dates.all() else "number"
        text = to_text(cells, self._origins.file)
        if sample.is_empty():
            sample = _even_sample(null_markers(text, markers).drop_nulls())
        if sample.is_empty():
            return "number"
        for some in (sample, sample.unique()):
            if looks_like_date(some, named).sum() * 2 > len(some):
                return "date"
            if looks_numeric(some).sum() * 2 > len(some):
                if is_fixed_width(sample):  # No quantity is written like the code 00501.
                    codes = null_markers(text, markers)
                    if codes.str.starts_with("0").any() and is_fixed_width(codes):
                        return "category"
                return "number"
        return "category"

    def _real_dates(self, instants: pl.Series) -> pl.Series:
        """Read the ends of the calendar, such as 9999-12-31, as missing."""
        placeholders = ~instants.dt.year().is_between(2, 9998)
        if count := int(placeholders.sum()):
            example = str(instants.filter(placeholders).cast(pl.Date).cast(pl.String)[0])
            self.notes.append(
                f"{quoted(instants.name)} has {counted(count, 'placeholder')} such as {example}, "
                "read as missing."
            )
        return null_where(instants, placeholders)

    def _finite(self, numbers: pl.Series, na: Sequence[str]) -> pl.Series:
        if numbers.dtype == pl.Float64 and not na and math.isfinite(numbers.sum()):
            return numbers  # The usual case, at a tenth of the cost for a live call's few rows.
        markers = pl.Series(na, dtype=pl.String).cast(pl.Float64, strict=False)
        if numbers.dtype.is_float():  # In 32 bits, -999.9 is another number than in 64.
            markers = markers.cast(numbers.dtype).cast(pl.Float64)
        if numbers.dtype != pl.Float64:
            numbers = map_shards(lambda shard: shard.cast(pl.Float64), numbers)
        if len(markers := markers.drop_nulls()):
            numbers = null_where(numbers, numbers.is_in(markers.to_list()))
        if numbers.is_finite().all():
            return numbers
        fix = "Fix it, or name it as a missing value with --na."
        self._origins.reject(numbers, infinite := numbers.is_infinite(), "is infinite", fix)
        return null_where(numbers, infinite).fill_nan(None)


def _truth_spellings(categories: Sequence[str]) -> dict[str, str]:
    """If the categories are true and false in some spelling, return them by every spelling."""
    if list(categories) in (["true"], ["false"]):  # The other cells were blank.
        categories = _TRUTHS[0]
    spelt = {category.lower(): category for category in categories}
    for pair in _TRUTHS:
        if len(categories) == 2 and spelt.keys() == set(pair):
            return {word: spelt[pair[side]] for each in _TRUTHS for side, word in enumerate(each)}
    return {}


def counts_rows(values: pl.Series) -> bool:
    """Detect the row numbers that R, pandas and others write beside a table's columns."""
    if not _ROW_NAMES.fullmatch(values.name) or values.dtype != pl.Float64 or len(values) < 3:
        return False
    places = pl.int_range(len(values), eager=True)
    return not values.has_nulls() and any((values.sort() == places + n).all() for n in (0, 1))


def complete_column(
    column: Column, values: pl.Series, file: str, *, stated: bool, keys: Sequence[str]
) -> Column:
    """Add what the typed cells show, and refuse a suspect column unless its kind was `stated`.

    `keys` are the columns that could be a missing ID.
    """
    subject = f"{file}: column {quoted(values.name)}"
    drop = "Leave it out with --drop"
    if values.name in keys:
        drop += ", or name it as the ID with --id"
    if column.kind != "category":
        if is_constant(values.min(), values.max()):
            return Column(values.name, "unused")
        if column.kind == "date":
            return column
        if not stated and (placeholder := _placeholder(values)):
            raise InputError(
                f"{subject} has {placeholder}, far from its other values, like a placeholder. "
                f"Name it as a missing value with --na={shlex.quote(values.name)}={placeholder}, "
                "or keep it with --numeric."
            )
        if not stated and _are_identifiers(values):
            raise InputError(
                f"{subject} has a different whole number in nearly every row, like an ID. "
                f"{drop}, or keep it with --numeric."
            )
        return column

    categories = values.unique()
    distinct, filled = categories.count(), values.count()
    near_unique = distinct > 5 and distinct > filled * (0.5 if distinct > 20 else 0.9)
    if distinct > MAX_CATEGORIES or (near_unique and not stated):
        if is_fixed_width(categories):
            drop += ", or read it as numbers with --numeric"
        elif distinct <= MAX_CATEGORIES and values.name not in keys:
            drop += ", or keep it with --categorical"
        cause = "like names or notes" if near_unique else f"past the limit of {MAX_CATEGORIES:,}"
        raise InputError(
            f"{subject} has {distinct:,} different texts in {filled:,} cells, {cause}. {drop}."
        )
    if len(categories) == 1:
        return Column(values.name, "unused")
    return replace(column, categories=tuple(categories.sort(nulls_last=True)))


def _placeholder(numbers: pl.Series) -> str | None:
    """Return an extreme of nines alone, such as -999, that is far outside the other values."""
    for extreme in numbers.to_frame("x").select(low=pl.min("x"), high=pl.max("x")).row(0):
        text = f"{extreme:.7g}" if extreme % 1 else f"{extreme:.0f}"
        if re.fullmatch(r"-?9{3,}(\.9+)?", text):
            rest = numbers.filter(numbers != extreme).to_numpy()
            if 0 < 5 * (rest.max() - rest.min()) < abs(rest - extreme).min():
                return text
    return None


def _are_identifiers(numbers: pl.Series) -> bool:
    """Detect nearly unique whole numbers that are named like a key, or long and of one length."""
    sample = _even_sample(numbers).drop_nulls()
    if len(sample) < 20 or not (sample % 1 == 0).all() or sample.n_unique() < 0.95 * len(sample):
        return False
    lengths = {len(f"{value:.0f}") for value in sample.sort()[[0, -1]]}
    return is_key_like(numbers.name) or (len(lengths) == 1 and min(lengths) >= 9)


def _even_sample(cells: pl.Series) -> pl.Series:
    return every(len(cells) // _SAMPLE + 1, cells)
