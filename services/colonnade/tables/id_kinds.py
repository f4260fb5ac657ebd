"""One spelling for each ID, so that holders who write it differently still match."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.tables.schema import ReadOptions
from colonnade.tables.shards import every
from colonnade.tables.wording import quoted
from colonnade_core.errors import InputError

# A whole decimal, or digits guarded from a spreadsheet as ="007". 1.000 may be a thousand.
_WRAPPED_DIGITS = r'^([0-9]{1,15})\.0$|^([0-9]+)\.(?:00|0{4,})$|^="([0-9]+)"$'
_UUID = r"(?i)^\{?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\}?$"

# A shape of ID, the greatest share of them that matches when spelling is the cause, and the cause.
_SUSPECT_SHAPES = (
    (r"^\S+@\S+$", 0.5, "are e-mail addresses, which may differ in letter case", "email"),
    (r"^\+[\d ().-]{7,}$", 0.5, "are phone numbers, which have many spellings", "phone"),
    (r"^0\d[\d ().-]{7,12}$", 0, "have leading zeros or are phone numbers", "number or phone"),
    (r"^0\d+$", 0, "have leading zeros, which a partner's may lack", "number"),
    (r"(?i)^[0-9a-f]{32}$", 0, "may be UUIDs without hyphens", "uuid"),
)


def canonical_ids(ids: pl.Series, options: ReadOptions) -> pl.Series:
    """Return each ID's standard spelling, or null where it is not of the stated kind.

    No ID's spelling depends on the others, and a standard spelling stays as it is.
    """
    if ids.str.contains(r"[^ -~]|^=|\.0+$").any():
        ids = ids.str.replace(_WRAPPED_DIGITS, "${1}${2}${3}").str.replace_all(r"\r\n?", "\n")
        ids = ids.str.normalize("NFC")
    match options.id_kind:
        case "number":
            return ids.str.extract(r"^\+?0*([0-9]+)$")
        case "email":
            return ids.str.to_lowercase().str.extract(r"^([^\s@<>]+@[^\s@<>]+)$")
        case "phone":
            return _phone_numbers(ids, options.region)
        case "uuid":
            digits = ids.str.to_lowercase().str.replace_all(r"^urn:uuid:|[{}-]", "")
            return hyphenated(digits.str.extract("^([0-9a-f]{32})$"))
    if (ids.str.len_bytes() >= 36).any():
        return ids.str.extract(_UUID).str.to_lowercase().fill_null(ids)
    return ids


def hyphenated(hexadecimal: pl.Series) -> pl.Series:
    return hexadecimal.str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")


def few_matches_cause(
    ids: pl.Series, options: ReadOptions, matched: NDArray[Any] | None = None
) -> str | None:
    """Name the likely cause of few matches from a holder's own IDs, quoting none of them.

    `matched` has the positions of those that matched, or is None if alignment failed.
    """
    if options.id_kind:
        advice = f"This holder has --id-kind {options.id_kind}. Have every holder give it."
        return advice if matched is None else None
    step = len(ids) // 20_000 + 1
    sample, found = every(step, ids), np.zeros(len(ids), bool)
    if matched is not None:
        found[matched] = True
    for pattern, share, cause, kind in _SUSPECT_SHAPES:
        shaped = sample.str.contains(pattern).to_numpy()
        if shaped.sum() < max(3, len(sample) / 50):
            continue
        if found[::step][shaped].mean() <= share:
            subject = "This holder's IDs" if shaped.all() else "Some of this holder's IDs"
            outcome = (
                "" if matched is None else f", and {'few' if share else 'none'} of those match"
            )
            return f"{subject} {cause}{outcome}. Have every holder give --id-kind {kind}."
    if matched is None and sample.str.contains(r"^\d+$").all():
        return (
            "This holder's IDs are plain numbers. If a partner's have leading zeros or a country "
            "code, have every holder give --id-kind number or phone."
        )
    return None


def _phone_numbers(ids: pl.Series, region: str | None) -> pl.Series:
    """Return E.164 numbers, parsing only the first and last of those that begin alike.

    Parsing changes the start of a number alone, and takes half a minute for a million.
    """
    parse = _phone_parser(region)
    rows = ids.str.replace_all(r"[\s().\-/]", "").to_frame("number")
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
            (parsed, regular), rest = parse(end), end[len(start) :]
            found.add(parsed.removesuffix(rest) if regular and parsed.endswith(rest) else None)
        return found.pop() if len(found) == 1 else None

    starts = [new_start(*group) for group in groups.select("start", "low", "high").iter_rows()]
    groups = groups.with_columns(new=pl.Series(starts, dtype=pl.String))
    rows = rows.join(groups, ["start", "size"], "left", maintain_order="left")
    numbers = rows.select(pl.col("new") + number.str.slice(start.str.len_chars())).to_series()
    others = (numbers.is_null() & ids.is_not_null()).arg_true()
    singly = pl.Series([parse(text)[0] or None for text in ids.gather(others)], dtype=pl.String)
    return (numbers.scatter(others, singly) if len(others) else numbers).alias(ids.name)


def _phone_parser(region: str | None) -> Callable[[str], tuple[str, bool]]:
    """Return a parser. It gives "" for no number, and whether its country changes starts alone."""
    import phonenumbers as library

    if region and region not in library.SUPPORTED_REGIONS:
        raise InputError(f"--region {quoted(region)} is no country's code. Try GB, US or IN.")

    def parse(text: str) -> tuple[str, bool]:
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

    return parse
