"""Dates in text, where the spelling leaves no doubt."""

import polars as pl

from colonnade.tables.cells import RowOrigins
from colonnade.tables.shards import by_shards, collect, map_shards, shards_of
from colonnade_core.errors import InputError

INSTANT = pl.Datetime("us")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_SHAPE = (
    r"(?i)^(?:[a-z]{3,9},? )?(\d{4}[-/.年]\d{1,2}[-/.月]\d{1,2}日?|\d{4}-(?:0\d|1[0-2])"
    r"|\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d{2})|\d{1,2}\.\d{1,2}\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|{_DAY}[- /.]*{_MONTH}[- /,]*(?:\d{{4}}|\d{{2}})|{_MONTH} {_DAY},? \d{{4}})"
    r"(?:,?[T :]\s*(\d{1,2}:\d{2}.*))?$"
)
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?)?$"
_TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_ZONE = r"(?i)\s*(?:Z|UTC|GMT|([-+])(\d\d):?(\d\d)?)$"


def looks_like_date(text: pl.Series, date_format: str | None) -> pl.Series:
    shaped = text.str.contains(_SHAPE)
    return shaped | _parse_as(text, date_format).is_not_null() if date_format else shaped


def parse_dates(text: pl.Series, origins: RowOrigins, date_format: str | None) -> pl.Series:
    """Return a column of instants in UTC, or name the first cell that is no certain date."""
    if date_format is None and text.str.contains(_ISO).all():  # The quick way.
        clock = map_shards(lambda shard: shard.str.replace("T", " ", literal=True), text)
        for spelling in ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f"):
            if (instants := _parse_as(clock, spelling)).null_count() == text.null_count():
                return instants
    if date_format and (given := _parse_as(text, date_format)).null_count() == text.null_count():
        return given
    read = collect(_read(shard, date_format) for shard in shards_of(text))
    fix = "Name the spelling with --date-format, such as %d/%m/%Y or %m/%d/%y."
    short, *readings = read
    if short.any():
        raise origins.error(text, short, "does not show which part is the year", fix)
    best, other = sorted(readings, key=pl.Series.null_count)
    if (invalid := best.is_null() & text.is_not_null()).any():
        origins.reject(
            text,
            invalid,
            "is not a date like the others",
            "Fix it, name it as a missing value with --na, or give --date-format.",
        )
        return parse_dates(text.set(invalid, None), origins, date_format)
    if other.null_count() == best.null_count() and (differs := best != other).any():
        raise origins.error(text, differs, "may have the day or the month first", fix)
    return best.alias(text.name)


def _read(text: pl.Series, date_format: str | None) -> pl.DataFrame:
    """Return whether each cell's year is in doubt, and its instant by day first and month first."""
    given = _parse_as(text, date_format) if date_format else text.clear(len(text)).cast(INSTANT)
    day, time = text.str.extract_groups(_SHAPE).struct.unnest()
    short = given.is_null() & day.str.contains(r"^\d\d?[-/.]\d\d?[-/.]\d\d$")
    since_midnight = _time_of_day(time)
    day_first, month_first = (given.fill_null(days + since_midnight) for days in _read_days(day))
    return pl.DataFrame({"short": short, "day first": day_first, "month first": month_first})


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
    clock = time.str.replace(_ZONE, "")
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
