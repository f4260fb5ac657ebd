"""Numbers as people write them: 1,234.5 or 1.234,5 or $5 or (5) or 5%."""

from collections.abc import Sequence

import polars as pl

from colonnade.tables.cells import RowOrigins, null_where
from colonnade.tables.shards import by_shards, map_shards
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


def is_fixed_width(text: pl.Series) -> bool:
    """Tell cells that all have the same number of digits, three or more, and nothing else."""
    lengths = text.str.len_bytes()
    return lengths.min() == lengths.max() and text.str.contains("^[0-9]{3,}$").all()


def mixes_widths(text: pl.Series) -> bool:
    """Tell a column with both 950 and 4.550, as no program writes decimals."""
    cells = text.str.strip_chars()
    return (
        cells.str.contains(r"^-?\d+$").any()
        and cells.str.contains(r"\.\d\d0$").any()
        and cells.str.contains(r"\.\d").sum() > 1  # One may be a row of means.
    )


def looks_numeric(text: pl.Series) -> pl.Series:
    return _without_units(text).str.contains("|".join([*_PATTERNS.values(), _INFINITY]))


def parse_numbers(
    text: pl.Series, origins: RowOrigins, given: str | None, usual: str | None
) -> pl.Series:
    """Return a column of numbers, or name the first cell that is none.

    `given` is the decimal mark that the user named, and `usual` the one in the rest of the file.
    """
    if (plain := _parse_plain(text, given or usual)) is not None:
        return plain
    unitless = _without_units(text)
    readings = {mark: _parse(unitless, mark) for mark in (given or ".,")}
    best = min(readings, key=lambda mark: (readings[mark].null_count(), mark != usual))
    numbers = readings[best]
    if (invalid := numbers.is_null() & text.is_not_null()).any():
        fix = (
            "Fix it, name it as a missing value with --na, or read the column as "
            "categories with --categorical."
        )
        if unitless.filter(invalid)[0] == "-":
            fix = "If it stands for zero, write 0; if for a missing value, give --na=-"
        origins.reject(text, invalid, "is not a number like the others", fix)
        return parse_numbers(null_where(text, invalid), origins, given, usual)
    if usual is None:
        for other in readings.values():
            if other.null_count() == numbers.null_count() and (differs := other != numbers).any():
                raise origins.error(
                    text,
                    differs,
                    "may hold a decimal mark or a thousands separator",
                    "Name the decimal mark with --decimal . or --decimal ,",
                )
    units = map_shards(lambda shard: shard.str.extract(f"({_UNIT})"), text)
    if len(kinds := units.unique(maintain_order=True).drop_nulls()) > 1:
        raise origins.error(
            text, units != kinds[0], f"is not in {quoted(kinds[0])}", "Use one unit a column."
        )
    if "%" in kinds:
        if (no_unit := units.is_null() & (numbers != 0)).any():
            raise origins.error(text, no_unit, "is no percentage", "Use one unit a column.")
        return numbers / 100
    return numbers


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
    text = text.str.replace(_PADDED_UNIT, "")
    return text.str.replace(r"^\((.+)\)$|^([\d.,]+)-$", "-${1}${2}")


@by_shards
def _parse(unitless: pl.Series, mark: str) -> pl.Series:
    valid = null_where(unitless, ~unitless.str.contains(f"{_PATTERNS[mark]}|{_INFINITY}"))
    digits = valid.str.replace_all(f"[{_SPACES}{',' if mark == '.' else '.'}]", "")
    return digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
