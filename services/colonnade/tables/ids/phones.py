"""Phone numbers in their E.164 spelling."""

from functools import cache

import phonenumbers as library
import polars as pl

from colonnade.tables.cells import null_where
from colonnade.tables.wording import quoted
from colonnade_core.errors import InputError

COUNTRY_CODE = rf"^\+({'|'.join(map(str, library.COUNTRY_CODE_TO_REGION_CODE))})"
_PUNCTUATION = r"[\s().\-/]"


def phone_numbers(ids: pl.Series, kind: str, region: str | None) -> pl.Series:
    """Return each number, or null for one that is impossible or could be read in two ways.

    A number that begins with neither + nor 0 may or may not begin with a country code. The kinds
    `national-phone` and `international-phone` say which. For `phone`, the valid reading counts.
    """
    with_plus = "+" + ids.str.replace_all(_PUNCTUATION, "").str.extract("^([1-9][0-9]+)$")
    if kind == "international-phone":
        return _parsed(with_plus.fill_null(ids).alias(ids.name), region)
    national = _parsed(ids, region)
    if kind == "national-phone" or not region or not with_plus.count():
        return national
    own_code = with_plus.str.starts_with(f"+{library.country_code_for_region(region)}")
    at_home = _parsed(null_where(with_plus, ~own_code), region)
    international = at_home.fill_null(null_where(with_plus, ~_is_valid(with_plus)))
    # Only a number with two different readings needs its validity checked.
    differ = (national != international).fill_null(False)
    valid_national = _is_valid(null_where(national, ~differ))
    valid_international = _is_valid(null_where(international, ~differ))
    # If just one reading is a mobile number of the region, it wins. Many are also valid abroad or,
    # with Germany's 49, as very long landlines in the area 0491.
    national_mobile = _is_valid(null_where(national, ~differ), "mobile")
    coded_mobile = _is_valid(null_where(at_home, ~differ), "mobile")
    valid_national &= national_mobile | ~coded_mobile
    valid_international &= coded_mobile | ~national_mobile
    numbers = international.zip_with(valid_international, national).fill_null(international)
    return null_where(numbers, differ & (valid_national == valid_international)).alias(ids.name)


def _is_valid(numbers: pl.Series, only: str | None = None) -> pl.Series:
    """Match whole columns against the library's patterns. Its own check is far too slow."""
    rows = pl.DataFrame({"number": numbers, "code": numbers.str.extract(COUNTRY_CODE)})
    valid = pl.repeat(False, len(numbers), eager=True)
    for (code,), own in rows.with_row_index().drop_nulls().group_by("code"):
        valid.scatter(own["index"], own["number"].str.contains(_pattern(int(code), only)))
    return valid


@cache
def _pattern(code: int, only: str | None) -> str:
    """Return what a country's valid numbers match: those of every type, or of one."""
    plans = (
        library.PhoneMetadata.metadata_for_region_or_calling_code(code, region)
        for region in library.COUNTRY_CODE_TO_REGION_CODE[code]
    )
    patterns = (
        numbers.national_number_pattern
        for plan in plans
        for name, numbers in vars(plan).items()
        if isinstance(numbers, library.PhoneNumberDesc) and name != "general_desc"
        if only in (None, name)
    )
    return rf"^\+{code}(?:{'|'.join(filter(None, patterns))})$".replace(r"\d", "[0-9]")


def _parsed(ids: pl.Series, region: str | None) -> pl.Series:
    """Return E.164 numbers, parsing only the first and last of those that begin alike.

    Parsing changes the start of a number alone, and takes half a minute for a million.
    """
    if region and region not in library.SUPPORTED_REGIONS:
        raise InputError(f"--region {quoted(region)} is no country's code. Try GB, US or IN.")
    rows = ids.str.replace_all(_PUNCTUATION, "").to_frame("number")
    number, start = pl.col("number"), pl.col("start")
    # Enough for an international prefix, a country code and a national prefix.
    length = 5 + number.str.extract(r"^(\+|0[01]\d|810)").str.len_chars().fill_null(0)
    rows = rows.with_columns(
        start=pl.when(number.str.contains(r"^\+?[0-9]+$")).then(number.str.head(length)),
        size=number.str.len_chars(),
    )
    groups = rows.drop_nulls().group_by("start", "size").agg(low=number.min(), high=number.max())

    def new_start(start: str, *ends: str) -> str | None:
        found = set()
        for end in set(ends):
            (parsed, regular), rest = _parse(end, region), end[len(start) :]
            found.add(parsed.removesuffix(rest) if regular and parsed.endswith(rest) else None)
        return found.pop() if len(found) == 1 else None

    starts = [new_start(*group) for group in groups.select("start", "low", "high").iter_rows()]
    groups = groups.with_columns(new=pl.Series(starts, dtype=pl.String))
    rows = rows.join(groups, ["start", "size"], "left", maintain_order="left")
    numbers = rows.select(pl.col("new") + number.str.slice(start.str.len_chars())).to_series()
    others = (numbers.is_null() & ids.is_not_null()).arg_true()
    singly = pl.Series([_parse(x, region)[0] or None for x in ids.gather(others)], dtype=pl.String)
    return (numbers.scatter(others, singly) if len(others) else numbers).alias(ids.name)


def _parse(text: str, region: str | None) -> tuple[str, bool]:
    """Return the number or "", and whether only its start was respelt."""
    try:
        number = library.parse(text, region)
    except library.NumberParseException:
        return "", False
    possible = library.is_possible_number_with_reason(number)
    if possible != library.ValidationResult.IS_POSSIBLE or number.extension:
        return "", False
    country = library.region_code_for_country_code(number.country_code or 0)
    rules = library.PhoneMetadata.metadata_for_region(country)
    regular = not (rules and rules.national_prefix_transform_rule)
    return library.format_number(number, library.PhoneNumberFormat.E164), regular
