"""A call's rows, between a frame and the API's columns."""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from colonnade.scoring import MAX_ROWS
from colonnade.tables.cells import to_text
from colonnade.tables.ids.kinds import binary_ids
from colonnade.tables.limits import MAX_COLUMNS, check_limit
from colonnade.tables.wording import normalize_name, quoted
from colonnade.v1.jobs_pb2 import Column
from colonnade_core.errors import InputError

CALL = "The call"  # What errors name in place of a file.
_EXACT_BELOW = 2**53


def check_row_count(rows: int) -> None:
    if not 1 <= rows <= MAX_ROWS:
        raise InputError(
            f"A call scores from 1 to {MAX_ROWS:,} rows, not {rows:,}. For more, register them "
            "and run predict."
        )


def to_columns(frame: pl.DataFrame) -> Iterator[Column]:
    """Yield each column that a model could use."""
    check_row_count(frame.height)
    for cells in frame:
        name, kind = cells.name, cells.dtype
        if kind.is_nested():
            continue
        if kind == pl.Binary:
            yield Column(name=name, texts=binary_ids(cells).fill_null("").to_list())
        elif kind in (pl.Date, pl.Datetime):
            yield Column(name=name, microseconds=_floats(cells.dt.epoch("us").to_list()))
        elif kind in (pl.Duration, pl.Time):
            microseconds = cells.cast(pl.Duration("us")).cast(pl.Int64)
            yield Column(name=name, numbers=_floats((microseconds / 1e6).to_list()))
        elif kind.is_numeric() and _keeps_digits(kind, values := cells.to_list()):
            yield Column(name=name, numbers=_floats(values), single_precision=kind == pl.Float32)
        else:
            yield Column(name=name, texts=[text or "" for text in to_text(cells, CALL)])


def from_columns(columns: Sequence[Column]) -> pl.DataFrame:
    check_limit(CALL, len(columns), MAX_COLUMNS, "columns")
    sizes = [len(each.texts) + len(each.numbers) + len(each.microseconds) for each in columns]
    check_row_count(rows := max(sizes, default=0))
    series: dict[str, pl.Series] = {}
    for column, size in zip(columns, sizes, strict=True):
        name = normalize_name(column.name)
        if name in series:
            raise InputError(f"{CALL} has several columns named {quoted(name)}.")
        if not size == rows == len(column.texts or column.numbers or column.microseconds):
            raise InputError(
                f"{CALL}: column {quoted(name)} needs a cell for each of the {rows:,} rows, all "
                "in one of its lists."
            )
        series[name] = _series(name, column)
    return pl.DataFrame(series)


def _series(name: str, column: Column) -> pl.Series:
    if column.texts:
        return pl.Series(name, list(column.texts), pl.String)
    cells = [None if math.isnan(x) else x for x in column.numbers or column.microseconds]
    numbers = pl.Series(name, cells, pl.Float64)
    if column.numbers:
        return numbers.cast(pl.Float32) if column.single_precision else numbers
    if any(abs(x or 0) >= 2**62 for x in cells):
        raise InputError(f"{CALL}: column {quoted(name)} has a time beyond the calendar.")
    return numbers.cast(pl.Int64).cast(pl.Datetime("us"))


def _keeps_digits(kind: pl.DataType, values: list[float | None]) -> bool:
    """Tell whether floats can hold these numbers, which may be long IDs."""
    return kind.is_float() or all(abs(value or 0) < _EXACT_BELOW for value in values)


def _floats(values: list[float | None]) -> list[float]:
    return [math.nan if value is None else float(value) for value in values]
