"""Decides what each column is, and gives its cells that type."""

import math
import re
from collections.abc import Sequence

import polars as pl

from colonnade.tables.cells import RowOrigins, null_markers, null_where, to_text
from colonnade.tables.dates import INSTANT, looks_like_date, parse_dates
from colonnade.tables.ids import is_key_like
from colonnade.tables.limits import MAX_CATEGORIES
from colonnade.tables.numbers import (
    FULL_WIDTH,
    decimal_mark,
    is_fixed_width,
    looks_numeric,
    parse_numbers,
)
from colonnade.tables.schema import Column, Kind, ReadOptions
from colonnade.tables.shards import every, map_shards
from colonnade.tables.tiles import Cells, map_columns
from colonnade.tables.wording import counted, quoted
from colonnade_core.errors import InputError

_SAMPLE = 5_000  # Cells, spread evenly over a column, that decide its kind.


class ColumnParser:
    """Gives the columns of one file their types."""

    def __init__(
        self, frame: Cells, origins: RowOrigins, options: ReadOptions, decimal: str | None
    ) -> None:
        self._origins, self._options = origins, options
        texts = [name for name, dtype in frame.schema.items() if dtype == pl.String]
        self._decimal = decimal or decimal_mark(map_columns(_even_sample, frame, texts))
        self.notes: list[str] = []

    def parse(
        self, cells: pl.Series, kind: Kind | None, known: Sequence[str | None] = ()
    ) -> pl.Series:
        """Return the cells as numbers, instants or text; if `kind` is None, as they suggest."""
        if kind is None and cells.dtype in (pl.Categorical, pl.Enum):
            kind = "category"
        if cells.dtype in (pl.Duration, pl.Time) and kind != "category":
            cells = cells.cast(pl.Duration("us")).cast(pl.Int64) / 1e6
        if kind is None and cells.dtype.is_numeric() and self._are_dates(cells):
            kind = "date"
        if cells.dtype.is_numeric() and kind in (None, "number"):
            return self._finite(cells)
        if cells.dtype in (pl.Date, pl.Datetime) and kind in (None, "date"):
            return self._real_dates(cells.cast(INSTANT))

        text = to_text(cells, self._origins.file)
        kind = kind or self._infer_kind(text)
        if kind == "category":
            return self.categories(text, known)
        text = null_markers(text, self._options.na)
        if kind == "date":
            return self._real_dates(parse_dates(text, self._origins, self._options.date_format))
        numbers = parse_numbers(text, self._origins, self._options.decimal, self._decimal)
        return self._finite(numbers)

    def categories(
        self, cells: pl.Series, known: Sequence[str | None] = (), *, labels: bool = False
    ) -> pl.Series:
        """Return the cells as text that is the same however the table was saved.

        A spelling that is one of the `known` categories stays as it is.
        """
        text = to_text(cells, self._origins.file)
        values = text.unique().drop_nulls()
        written = values.str.strip_chars().str.normalize("NFC")
        clean = null_markers(written, self._options.na)
        clean = clean.str.replace(r"^(-?[0-9]+)[.,]0{1,2}$", "${1}")
        clean = null_where(clean, clean.is_in(self._options.na))
        if (lower := clean.str.to_lowercase()).drop_nulls().is_in(["true", "false"]).all():
            clean = lower
        plain = clean.str.replace_many(FULL_WIDTH).str.replace_all(r"\p{Zs}+", " ")
        clean = plain.zip_with(plain.is_in([*clean, *known]).fill_null(False), clean)
        kept = [category for category in known if category]
        codes = clean.count() and clean.str.contains("^[A-Z]{2,4}$").all()
        if codes and not (known or labels or "na" in map(str.lower, self._options.na)):
            kept = ["NA"]  # Among such codes it is Namibia or North America.
        clean = written.zip_with(written.is_in(kept), clean)
        return (
            text if clean.equals(values) else map_shards(lambda x: x.replace(values, clean), text)
        )

    def _are_dates(self, numbers: pl.Series) -> bool:
        """Tell numbers such as 20240131, if the user has named that format."""
        if not self._options.date_format:
            return False
        text = to_text(_even_sample(numbers), self._origins.file).drop_nulls()
        dates = looks_like_date(text, self._options.date_format) & (text.str.len_bytes() >= 8)
        return len(text) > 0 and dates.all()

    def _infer_kind(self, text: pl.Series) -> Kind:
        sample = null_markers(_even_sample(text), self._options.na).drop_nulls()
        if sample.is_empty():
            sample = _even_sample(null_markers(text, self._options.na).drop_nulls())
        if sample.is_empty():
            return "number"
        for cells in (sample, sample.unique()):
            if looks_like_date(cells, self._options.date_format).sum() * 2 > len(cells):
                return "date"
            if looks_numeric(cells).sum() * 2 > len(cells):
                return "category" if self._are_padded_codes(sample, text) else "number"
        return "category"

    def _are_padded_codes(self, sample: pl.Series, text: pl.Series) -> bool:
        """Tell codes such as 00501, which no quantity is written like."""
        if not is_fixed_width(sample):
            return False
        text = null_markers(text, self._options.na)
        return text.str.starts_with("0").any() and is_fixed_width(text)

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

    def _finite(self, numbers: pl.Series) -> pl.Series:
        if numbers.dtype == pl.Float64 and not self._options.na and math.isfinite(numbers.sum()):
            return numbers  # The usual case, at a tenth of the cost for a live call's few rows.
        markers = pl.Series(self._options.na, dtype=pl.String).cast(pl.Float64, strict=False)
        if numbers.dtype.is_float():  # In 32 bits, -999.9 is another number than in 64.
            markers = markers.cast(numbers.dtype).cast(pl.Float64)
        if numbers.dtype != pl.Float64:
            numbers = map_shards(lambda shard: shard.cast(pl.Float64), numbers)
        if len(markers := markers.drop_nulls()):
            numbers = null_where(numbers, numbers.is_in(markers.to_list()))
        if numbers.is_finite().all():
            return numbers
        if (infinite := numbers.is_infinite()).any():
            fix = "Fix it, or name it as a missing value with --na."
            self._origins.reject(numbers, infinite, "is infinite", fix)
        return null_where(numbers, infinite).fill_nan(None)


def infer_column(values: pl.Series, file: str, *, stated: bool, keys: Sequence[str]) -> Column:
    """Describe a typed column, and refuse a suspect one unless its owner has `stated` its kind.

    `keys` are the columns that could be a missing ID.
    """
    subject = f"{file}: column {quoted(values.name)}"
    drop = "Leave it out with --drop" + ", or name it as the ID with --id" * (values.name in keys)
    if values.dtype != pl.String:
        if values.min() == values.max():
            return Column(values.name, "unused")
        if values.dtype != pl.Float64:
            return Column(values.name, "date")
        if not stated and (placeholder := _placeholder(values)):
            raise InputError(
                f"{subject} has {placeholder}, far from its other values, like a placeholder. "
                f"Name it as a missing value with --na={placeholder}, or keep it with --numeric."
            )
        if not stated and _are_identifiers(values):
            raise InputError(
                f"{subject} has a different whole number in nearly every row, like an ID. "
                f"{drop}, or keep it with --numeric."
            )
        return Column(values.name, "number")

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
    return Column(values.name, "category", tuple(categories.sort(nulls_last=True)))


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
    """Tell nearly unique whole numbers that are named like a key, or are long and of one length."""
    sample = _even_sample(numbers).drop_nulls()
    if len(sample) < 20 or not (sample % 1 == 0).all() or sample.n_unique() < 0.95 * len(sample):
        return False
    lengths = {len(f"{value:.0f}") for value in sample.sort()[[0, -1]]}
    return is_key_like(numbers.name) or (len(lengths) == 1 and min(lengths) >= 9)


def _even_sample(cells: pl.Series) -> pl.Series:
    return every(len(cells) // _SAMPLE + 1, cells)
