"""Numbers as people write them: 1,234.5 or 1.234,5 or $5 or (5) or 5%."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from colonnade.tables.cells import RowOrigins, null_where
from colonnade.tables.schema import Column
from colonnade.tables.storage.shards import by_shards, map_shards
from colonnade.tables.wording import quoted

_SPACES = r" \u00a0\u202f\u2009'\u2019"
_UNIT = r"(?:R\$|US\$|[\p{Sc}%]|USD|EUR|GBP|CHF)"
_PADDED_UNIT = rf"\s*{_UNIT}\s*"
_DIGITS = {
    mark: (
        rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}"
        rf"|[1-9]\d{{0,2}}(?:[{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    )
    for mark, group in (".,", ",.")
}
_PATTERNS = {mark: rf"^[-+]?{digits}(?:[eE][-+]?\d+)?$" for mark, digits in _DIGITS.items()}
FULL_WIDTH = {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # East Asian forms.
_OTHER_FORMS = {"\u2212": "-", "\u2013": "-"} | FULL_WIDTH
_ACCOUNTING_ZERO = r"^(?:\p{Sc}\s*-|-\s*\p{Sc})$"
_INFINITY = r"(?i)^[-+]?(?:inf|infinity|∞)$"


def decimal_mark(columns: Sequence[pl.Series]) -> str | None:
    """Return the decimal mark that these text columns show, if they show exactly one."""
    if not columns:
        return None
    cells = _without_units(pl.concat([column.alias("") for column in columns]).str.strip_chars())
    point, comma = (cells.str.contains(_PATTERNS[mark]) for mark in ".,")
    shows_point, shows_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if shows_point == shows_comma else "." if shows_point else ","


def is_constant(low: object, high: object) -> bool:
    """Detect a range that is only rounding error, as in sums of shares. Whole numbers have none."""
    if isinstance(low, float) and isinstance(high, float):
        return high - low <= min(4e-15 * max(-low, high), 1e-3)
    return low == high


def is_fixed_width(text: pl.Series) -> bool:
    """Detect cells that all have the same number of digits, three or more, and nothing else."""
    lengths = text.str.len_bytes()
    return lengths.min() == lengths.max() and text.str.contains("^[0-9]{3,}$").all()


def mixes_widths(text: pl.Series) -> bool:
    """Detect a column with both 950 and 4.550, as no program writes decimals."""
    cells = text.str.strip_chars()
    return (
        cells.str.contains(r"^-?\d+$").any()
        and cells.str.contains(r"\.\d\d0$").any()
        and cells.str.contains(r"\.\d").sum() > 1  # One may be a row of means.
    )


def looks_numeric(text: pl.Series) -> pl.Series:
    return _without_units(text).str.contains("|".join([*_PATTERNS.values(), _INFINITY]))


def parse_numbers(
    text: pl.Series, origins: RowOrigins, column: Column, usual: str | None, *, decide: bool
) -> tuple[pl.Series, Column]:
    """Return numbers as the column spells them, and reject the cells that are none.

    `usual` is the decimal mark in the rest of the file. With `decide`, the cells first settle what
    the column leaves open, and the column that is returned has it.
    """
    mark = column.decimal or usual
    if column.unit != "%" and (plain := _parse_plain(text, mark)) is not None:
        return plain, replace(column, decimal=mark, unit="")
    unitless = _without_units(text)
    point, comma = _parse(unitless, "."), _parse(unitless, ",")
    if decide and not column.decimal and (point.is_null() != comma.is_null()).any():
        mark = "," if comma.null_count() < point.null_count() else "."
    either = point.fill_null(comma)
    numbers = {".": point, ",": comma, None: either}[mark]

    name_mark = "Name the decimal mark with --decimal . or --decimal ,"
    if (invalid := numbers.is_null() & text.is_not_null()).any():
        fix = (
            "Fix it, name it as a missing value with --na, or read the column as "
            "categories with --categorical."
        )
        if unitless.filter(invalid)[0] == "-":
            fix = "If it stands for zero, write 0; if for a missing value, give --na=-"
        elif either.filter(invalid)[0] is not None:
            fix = f"The column's decimal mark is {mark!r}. {name_mark}"
        origins.reject(text, invalid, "is not a number like the others", fix)
    if mark is None:
        fault = "may hold a decimal mark or a thousands separator"
        origins.reject(text, point != comma, fault, name_mark)

    units = null_where(map_shards(lambda shard: shard.str.extract(f"({_UNIT})"), text), invalid)
    unit = column.unit or units.drop_nulls().first() or ""
    percent, one_unit = (units == "%").fill_null(False), "Use one unit a column."
    if unit == "%" and column.unit == "":
        origins.reject(text, percent, "is a percentage, unlike those in training", one_unit)
    else:
        origins.reject(text, units != unit, f"is not in {quoted(unit)}", one_unit)
        if unit == "%":
            origins.reject(text, units.is_null() & (numbers != 0), "is no percentage", one_unit)
    if percent.any():
        numbers = (numbers / 100).zip_with(percent, numbers)
    return numbers, replace(column, decimal=mark, unit=str(unit))


def _parse_plain(text: pl.Series, mark: str | None) -> pl.Series | None:
    """The quick way, for a column of digits and decimal marks alone."""
    if mark != "." and text.str.contains(".", literal=True).any():
        return None
    if mark == ",":
        text = map_shards(lambda shard: shard.str.replace(",", ".", literal=True), text)
    numbers = text.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == text.null_count() else None


@by_shards
def _without_units(text: pl.Series) -> pl.Series:
    """Return the cells without units, and with any minus as a leading hyphen."""
    text = text.str.replace_many(_OTHER_FORMS).str.replace(_ACCOUNTING_ZERO, "0")
    text = text.str.replace(r"^'([-+])", "${1}")  # Exports put it there to stop a formula.
    text = text.str.replace(_PADDED_UNIT, "")
    return text.str.replace(r"^\((.+)\)$|^([\d.,]+)-$", "-${1}${2}")


@by_shards
def _parse(unitless: pl.Series, mark: str) -> pl.Series:
    valid = null_where(unitless, ~unitless.str.contains(f"{_PATTERNS[mark]}|{_INFINITY}"))
    digits = valid.str.replace_all(f"[{_SPACES}{',' if mark == '.' else '.'}]", "")
    return digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
