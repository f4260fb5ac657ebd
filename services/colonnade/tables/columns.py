"""Decides what each column is, and gives its cells that type."""

from collections.abc import Sequence

import polars as pl

from colonnade.tables.cells import Places, present, spelled, without
from colonnade.tables.dates import INSTANT, looks_like_date, parse_dates
from colonnade.tables.limits import MAX_CATEGORIES
from colonnade.tables.numbers import decimal_mark, looks_numeric, parse_numbers
from colonnade.tables.schema import Column, Kind, ReadOptions
from colonnade.tables.wording import quoted
from colonnade_core.errors import InputError

_SAMPLE = 5_000  # Cells, spread evenly over a column, that decide its kind.


class Typist:
    """Types the columns of one file."""

    def __init__(
        self, frame: pl.DataFrame, places: Places, options: ReadOptions, decimal: str | None
    ) -> None:
        self._places, self._options = places, options
        self._decimal = decimal or decimal_mark(
            [_spread(column) for column in frame if column.dtype == pl.String]
        )

    def typed(self, cells: pl.Series, kind: Kind | None) -> pl.Series:
        """Return the cells as numbers, instants or text; if `kind` is None, as they suggest."""
        if kind is None and cells.dtype in (pl.Categorical, pl.Enum):
            kind = "category"
        if cells.dtype in (pl.Duration, pl.Time) and kind != "category":
            cells = cells.cast(pl.Duration("us")).cast(pl.Int64) / 1e6
        if kind is None and cells.dtype.is_numeric() and self._spell_dates(cells):
            kind = "date"
        if cells.dtype.is_numeric() and kind in (None, "number"):
            return self._finite(cells)
        if cells.dtype in (pl.Date, pl.Datetime) and kind in (None, "date"):
            return cells.cast(INSTANT)

        text = spelled(cells, self._places.file)
        sample = present(_spread(text), self._options.na).drop_nulls()
        if sample.is_empty():
            sample = _spread(present(text, self._options.na).drop_nulls())
        kind = kind or self._kind(sample)
        if kind == "number":
            text = present(text, self._options.na)
            numbers = parse_numbers(text, self._places, self._options.decimal, self._decimal)
            return self._finite(numbers)
        if kind == "date":
            text = present(text, self._options.na)
            return parse_dates(text, self._places, self._options.date_format)
        return self.categories(text)

    def categories(self, cells: pl.Series) -> pl.Series:
        """Return the cells as text that is the same however the table was saved."""
        text = spelled(cells, self._places.file)
        values = text.drop_nulls().unique()
        clean = present(values, self._options.na).str.normalize("NFC")
        clean = clean.str.replace(r"^(-?[0-9]+)[.,]0{1,2}$", "${1}")
        clean = without(clean, clean.is_in(self._options.na))
        if (lower := clean.str.to_lowercase()).drop_nulls().is_in(["true", "false"]).all():
            clean = lower
        return text if clean.equals(values) else text.replace(values, clean)

    def _spell_dates(self, numbers: pl.Series) -> bool:
        """Tell numbers such as 20240131, if the user has named that spelling."""
        if not self._options.date_format:
            return False
        text = spelled(_spread(numbers), self._places.file).drop_nulls()
        dates = looks_like_date(text, self._options.date_format) & (text.str.len_bytes() >= 8)
        return len(text) > 0 and dates.all()

    def _kind(self, sample: pl.Series) -> Kind:
        if sample.is_empty():
            return "number"
        for cells in (sample, sample.unique()):
            if looks_like_date(cells, self._options.date_format).sum() * 2 > len(cells):
                return "date"
            if looks_numeric(cells).sum() * 2 > len(cells):
                return "number"
        return "category"

    def _finite(self, numbers: pl.Series) -> pl.Series:
        markers = pl.Series(self._options.na, dtype=pl.String).cast(pl.Float64, strict=False)
        if numbers.dtype.is_float():  # In 32 bits, -999.9 is another number than in 64.
            markers = markers.cast(numbers.dtype).cast(pl.Float64)
        numbers = numbers.cast(pl.Float64)
        if len(markers := markers.drop_nulls()):
            numbers = without(numbers, numbers.is_in(markers.to_list()))
        if numbers.is_finite().all():
            return numbers
        if (infinite := numbers.is_infinite()).any():
            mend = "Mend it, or name it as a missing value with --na."
            raise self._places.error(numbers, infinite, "is infinite", mend)
        return numbers.fill_nan(None)


def infer_column(values: pl.Series, file: str, *, categorical: bool, keys: Sequence[str]) -> Column:
    """Describe a typed column. `keys` are the columns that could be a missing ID."""
    if values.dtype != pl.String:
        kind: Kind = "number" if values.dtype == pl.Float64 else "date"
        return Column(values.name, "unused" if values.min() == values.max() else kind)
    categories = values.unique()
    distinct, filled = categories.count(), values.count()
    near_unique = distinct > 5 and distinct > filled * (0.5 if distinct > 20 else 0.9)
    if distinct > MAX_CATEGORIES or (near_unique and not categorical):
        mend = "Leave it out with --drop"
        if values.name in keys:
            mend += ", or name it as the ID with --id"
        elif distinct <= MAX_CATEGORIES:
            mend += ", or keep it with --categorical"
        cause = "like names or notes" if near_unique else f"past the limit of {MAX_CATEGORIES:,}"
        raise InputError(
            f"{file}: column {quoted(values.name)} has {distinct:,} different texts in "
            f"{filled:,} cells, {cause}. {mend}."
        )
    if len(categories) == 1:
        return Column(values.name, "unused")
    return Column(values.name, "category", tuple(categories.sort(nulls_last=True)))


def _spread(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // _SAMPLE + 1)
