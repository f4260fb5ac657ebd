"""One spelling for each ID, so that holders who write it differently still match."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.tables.cells import null_where
from colonnade.tables.schema import PHONE_KINDS, ReadOptions
from colonnade.tables.storage.shards import every

# A whole decimal, or digits guarded from a spreadsheet as ="007". 1.000 may be a thousand.
_WRAPPED_DIGITS = r'^([0-9]{1,15})\.0$|^([0-9]+)\.(?:00|0{4,})$|^="([0-9]+)"$'
_UUID = r"(?i)^\{?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\}?$"
_HASH = r"(?i)^(?:0x|\\x)?((?:[0-9a-f]{2}){8,})$"
_PRINTABLE_UTF8 = (  # In hexadecimal, with a branch for each length of character.
    "^(?:[2-6].|7[^f]|(?:c[^01]|d.)[89ab].|(?:e0[ab]|ed[89]|e[^0d][89ab]).[89ab]."
    "|(?:f0[9ab]|f[123][89ab]|f48).[89ab].[89ab].)*$"
)
_CASE = "which a partner may write in another letter case"

# Each has a pattern, the share of such IDs up to which few are said to match, a cause and a kind.
_SUSPECT_SHAPES = (
    (r"^\S+@\S+$", 0.8, f"are e-mail addresses, {_CASE}", "email"),
    (r"^\+[\d ().-]{7,}$", 0.5, "are phone numbers, which have many spellings", "phone"),
    (r"^0\d[\d ().-]{7,12}$", 0, "have leading zeros or are phone numbers", "number or phone"),
    (r"^0\d+$", 0, "have leading zeros, which a partner's may lack", "number"),
    (r"(?i)^[0-9a-f]{32}$", 0.8, f"are hashes or UUIDs without hyphens, {_CASE}", "hash or uuid"),
    (r"(?i)^(0x|\\x)?[0-9]*[a-f][0-9a-f]{15,}$", 0.8, f"look like hashes, {_CASE}", "hash"),
    (r"^\P{Ll}*\p{Lu}\P{Ll}*$", 0, f"are in capitals, {_CASE}", "caseless"),
    (r"^\P{Lu}*\p{Ll}\P{Lu}*$", 0, f"are in small letters, {_CASE}", "caseless"),
    (r"\p{Lu}.*\p{Ll}|\p{Ll}.*\p{Lu}", 0, f"are in mixed case, {_CASE}", "caseless"),
)


def canonical_ids(ids: pl.Series, options: ReadOptions, place: int = 0) -> pl.Series:
    """Return each ID's standard spelling, or null where it is not of the stated kind.

    No ID's spelling depends on the others, and a standard spelling stays as it is. `place` is
    the position of these cells' column in a key of several.
    """
    if ids.str.contains(r"[^ -~]|^=|\.0+$").any():
        ids = ids.str.replace(_WRAPPED_DIGITS, "${1}${2}${3}").str.replace_all(r"\r\n?", "\n")
        ids = ids.str.normalize("NFC")
    match kind := kind_at(options, place):
        case "number":
            return ids.str.extract(r"^\+?0*([0-9]+)$")
        case "email":
            return ids.str.to_lowercase().str.extract(r"^([^\s@<>]+@[^\s@<>]+)$")
        case "caseless":
            return ids.str.to_lowercase()
        case "hash":  # A Parquet file's 16 bytes arrive as a UUID.
            digits = ids.str.extract(_UUID).str.replace_all("-", "").fill_null(ids)
            return digits.str.extract(_HASH).str.to_lowercase()
        case _ if kind in PHONE_KINDS:
            from colonnade.tables.ids.phones import phone_numbers

            return phone_numbers(ids, kind, options.region)
        case "uuid":
            digits = ids.str.to_lowercase().str.replace_all(r"^urn:uuid:|[{}-]", "")
            return hyphenated(digits.str.extract("^([0-9a-f]{32})$"))
    if (ids.str.len_bytes() >= 36).any():
        return ids.str.extract(_UUID).str.to_lowercase().fill_null(ids)
    return ids


def canonical_keys(keys: pl.Series, options: ReadOptions) -> pl.Series:
    """Respell each part of joined keys. A part that is not of its kind stays as it is."""
    if not keys.str.contains("|", literal=True).any():
        return canonical_ids(keys, options).fill_null(keys)
    width = len(max(keys.drop_nulls().str.replace_all("[^|]", "").unique()))
    parts = keys.str.split_exact("|", width).struct.unnest()
    spelt = (canonical_ids(part, options, at).fill_null(part) for at, part in enumerate(parts))
    joined = pl.select(pl.concat_str(spelt, separator="|", ignore_nulls=True)).to_series()
    return null_where(joined, keys.is_null()).alias(keys.name)


def kind_at(options: ReadOptions, place: int) -> str:
    """Return the kind of a key's column. A single kind applies to every column."""
    kinds = (options.id_kind or "text").split(",")
    return kinds[min(place, len(kinds) - 1)]


def binary_ids(cells: pl.Series, kind: str = "text") -> pl.Series:
    """Return bytes as the text that they spell, or in hexadecimal if they spell none."""
    digits = cells.bin.encode("hex")
    text = null_where(cells, ~digits.str.contains(_PRINTABLE_UTF8)).cast(pl.String)
    if kind in ("hash", "uuid"):  # A few digests are printable by chance.
        text = null_where(text, ~text.str.contains("[0-9a-fA-F-]{16}"))
    return text.fill_null(digits)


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
        shaped = (sample.str.contains(pattern) & ~sample.str.contains(_UUID)).to_numpy()
        if shaped.sum() < max(3, len(sample) / 50):
            continue
        if found[::step][shaped].mean() <= share:
            subject = "This holder's IDs" if shaped.all() else "Some of this holder's IDs"
            outcome = ", and many of those do not match" if share else ", and none of those match"
            if matched is None:
                outcome = ""
            return f"{subject} {cause}{outcome}. Have every holder give --id-kind {kind}."
    if matched is None and sample.str.contains(r"^\d+$").all():
        return (
            "This holder's IDs are plain numbers. If a partner's have leading zeros or a country "
            "code, have every holder give --id-kind number or phone."
        )
    return None
