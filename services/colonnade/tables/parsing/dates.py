"""Dates in text, where the spelling leaves no doubt."""

from dataclasses import replace
from datetime import date

import polars as pl

from colonnade.tables.cells import RowOrigins, null_where
from colonnade.tables.schema import Column
from colonnade.tables.storage.shards import by_shards, collect, map_shards, shards_of
from colonnade_core.errors import InputError

INSTANT = pl.Datetime("us")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_SHAPE = (
    r"(?i)^(?:[a-z]{3,9},? )?(\d{4}[-/.年]\d{1,2}[-/.月]\d{1,2}日?|\d{4}-(?:0\d|1[0-2])"
    r"|\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d{2})|\d{1,2}\.\d{1,2}\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|{_DAY}[- /.]*{_MONTH}[- /,]*(?:\d{{4}}|\d{{2}})|{_MONTH} {_DAY},? \d{{4}})"
    r"(?:,?[T :]\s*(\d{1,2}[:.]\d{2}.*))?$"
)
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?)?$"
_TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
_ZONE = r"(?i)\s*(?:Z|UTC|GMT|([-+])(\d\d):?(\d\d)?)$"
_CTIME = r"^(.+) (\d\d:\d\d:\d\d(?: UTC| GMT)?) (\d{4})$"  # The year comes after the time.
_FIRST_USUAL_YEAR = 1969  # POSIX reads two digits as this year or a later one.


def looks_like_date(text: pl.Series, date_format: str | None) -> pl.Series:
    shaped = _unpadded(text).str.contains(_SHAPE)
    return shaped | _parse_as(text, date_format).is_not_null() if date_format else shaped


def parse_dates(
    text: pl.Series, origins: RowOrigins, column: Column, *, decide: bool
) -> tuple[pl.Series, Column]:
    """Return instants in UTC as the column spells them, and reject cells that are no certain date.

    With `decide`, the cells first settle whether the day comes first, and the column that is
    returned has it.
    """
    if (named := column.date_format) is None and text.str.contains(_ISO).all():  # The quick way.
        clock = map_shards(lambda shard: shard.str.replace("T", " ", literal=True), text)
        for spelling in ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f"):
            if (instants := _parse_as(clock, spelling)).null_count() == text.null_count():
                return instants, column
    if named and "%y" not in named and (given := _parse_named(text, named)).count() == text.count():
        return given, column
    unordered, no_century, by_day, by_month = collect(_read(s, column) for s in shards_of(text))
    if decide and (by_day.is_null() != by_month.is_null()).any():
        column = replace(column, day_first=by_day.count() >= by_month.count())
    instants = {True: by_day, False: by_month, None: by_day.fill_null(by_month)}[column.day_first]

    fix = "Name the spelling with --date-format, such as %d/%m/%Y or %m/%d/%y."
    origins.reject(text, unordered, "does not show which part is the year", fix)
    origins.reject(
        text,
        instants.is_null() & text.is_not_null(),
        "is not a date like the others",
        "Fix it, name it as a missing value with --na, or give --date-format.",
    )
    if column.day_first is None:
        origins.reject(text, by_day != by_month, "may have the day or the month first", fix)
    fix = f"Name the latest year that it can be, as in --last-year {date.today().year} for births."
    origins.reject(text, no_century, "does not show its century", fix)
    return instants.alias(text.name), column


def _read(text: pl.Series, column: Column) -> pl.DataFrame:
    """Return which cells' years are in doubt, and each instant by day first and month first."""
    named = column.date_format or ""
    given = _parse_named(text, named) if named else text.clear(len(text)).cast(INSTANT)
    day, time = _unpadded(text).str.extract_groups(_SHAPE).struct.unnest()
    unordered = given.is_null() & day.str.contains(r"^\d\d?[-/.]\d\d?[-/.]\d\d$")
    two_digits = given.is_null() & ~day.str.contains(r"\d{4}")
    if "%y" in named:
        two_digits |= given.is_not_null()
    since_midnight = _time_of_day(time)
    readings = [given.fill_null(days + since_midnight) for days in _read_days(day)]
    year = null_where(readings[0].dt.year(), ~two_digits.fill_null(False))
    no_century = ~year.is_between(_FIRST_USUAL_YEAR, date.today().year)
    if column.last_year:
        shift = ((column.last_year - year) // 100 * 100).fill_null(0).cast(pl.String) + "y"
        readings = [instants.dt.offset_by(shift) for instants in readings]
        no_century = no_century.clear(len(text))
    return pl.DataFrame(dict(zip("abcd", [unordered, no_century, *readings], strict=True)))


def _unpadded(text: pl.Series) -> pl.Series:
    """Return the cells without the spaces that pad a day, and with any time last."""
    text = text.str.replace_all(r"\s+", " ").str.replace_all(r"(\d[-/.]) ", "${1}")
    return text.str.replace(_CTIME, "${1} ${3} ${2}")


def _parse_named(text: pl.Series, spelling: str) -> pl.Series:
    """Parse by the user's format, in which %Y must not take 21 for the year 21."""
    instants = _parse_as(text, spelling)
    if (early := instants.dt.year() < 100).any():
        return null_where(instants, early & ~text.str.contains(r"00\d\d"))
    return instants


def _read_days(day: pl.Series) -> list[pl.Series]:
    """Return the days as read with the day first, and with the month first."""
    words = day.str.replace(r"(?i)(\d)(?:st|nd|rd|th)", "${1}").str.replace("(?i)sept\\b", "Sep")
    words = words.str.replace(r"^(\d+)([A-Za-z]+)(\d+)$", "${1} ${2} ${3}")  # As SAS writes them.
    words = words.str.replace_all(r"[-/., 年月日]+", " ").str.strip_chars()
    words = words.str.replace(r"^(\d{4} \d\d)$", "${1} 01")
    year_first, year_last = words.str.extract(r"^(\d{4} .*)"), words.str.extract(r"(.* \d{4})$")
    certain = _parse_as(year_first, "%Y %m %d")
    for cells, spelling in [
        (year_last, "%d %B %Y"),
        (year_last, "%B %d %Y"),
        (words, "%d %B %y"),
        (day.str.extract(r"^(\d\d?\.\d\d?\.\d{4})$"), "%d.%m.%Y"),  # Nobody puts the month first.
    ]:
        certain = certain.fill_null(_parse_as(cells, spelling))
    return [certain.fill_null(_parse_as(year_last, order)) for order in ("%d %m %Y", "%m %d %Y")]


def _time_of_day(time: pl.Series) -> pl.Series:
    """Return the time since midnight in UTC: zero where none is given, null where it is wrong."""
    time = time.fill_null("00:00")
    clock = time.str.replace(_ZONE, "").str.replace(r"^(\d+)\.(\d\d)\.", "${1}:${2}:")  # Oracle's.
    since = time.clear(len(time)).cast(pl.Time)
    for spelling in _TIMES:
        since = since.fill_null(clock.str.to_time(spelling, strict=False))
    sign, hours, minutes = time.str.extract_groups(_ZONE).struct.unnest()
    offset = (sign + hours).cast(pl.Int64) * 60 + (sign + minutes).cast(pl.Int64).fill_null(0)
    return (since.cast(pl.Int64) // 1000 - offset.fill_null(0) * 60_000_000).cast(pl.Duration("us"))


@by_shards
def _parse_as(text: pl.Series, spelling: str) -> pl.Series:
    try:
        instants = text.str.to_datetime(spelling, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        raise InputError(
            f"--date-format {spelling!r} is no spelling of a date. Try one like %d/%m/%Y."
        ) from None
    return instants.cast(INSTANT)
