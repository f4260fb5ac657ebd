"""IDs: exact text, each once, in one order on every machine."""

import re
from itertools import takewhile

import polars as pl

from colonnade.tables.cells import Places, spelled, stripped
from colonnade.tables.wording import counted, listed, quoted
from colonnade.tables.writing import unescaped
from colonnade_core.errors import InputError

_SCIENTIFIC = r"^[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]+$"
# Digits that passed through a column of floats, or that were kept from a spreadsheet as ="007".
_WRAPPED_DIGITS = r'^([0-9]{1,15})\.0$|^="([0-9]+)"$'
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_KEY_LIKE = re.compile(r"(?i:(^|[\W_])(s?id|idx|key|no|number|uuid)$)|[a-z]I[dD]$")
_EXPORT_AGAIN = "Export the IDs again from their source, as text."


def id_order(ids: pl.Series) -> pl.Series:
    """Return the positions that sort IDs.

    IDs of digits alone come first, shorter before longer, so that 2 precedes 10; the others follow
    by code point. Two IDs compare alike in any list and any locale. Integer keys stand in for the
    text where they can, as they sort many times faster.
    """
    digits = ids.str.contains("^[0-9]+$")
    length = ids.str.len_bytes()
    if not digits.any():
        keys = pl.DataFrame({"start": _telling_bytes(ids), "text": ids})
        return keys.select(pl.arg_sort_by("start", "text")).to_series()
    if digits.all() and (length <= 18).all():
        return ("1" + ids).cast(pl.Int64).arg_sort()
    keys = pl.DataFrame({"digits": length.set(~digits, None), "text": ids})
    return keys.select(pl.arg_sort_by("digits", "text", nulls_last=True)).to_series()


def _telling_bytes(ids: pl.Series) -> pl.Series:
    """Return as an integer the eight bytes after the start that all IDs share."""
    pairs = zip(str(ids.min()), str(ids.max()), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    start = ids.str.slice(shared, 8).str.pad_end(8, "\0").cast(pl.Binary).bin.head(8)
    return start.bin.reinterpret(dtype=pl.UInt64, endianness="big")


def sorted_ids(cells: pl.Series, places: Places) -> tuple[pl.Series, pl.Series]:
    """Return the checked IDs in order, and the row that each came from."""
    ids = _as_text(cells, places)
    if ids.has_nulls():
        lines = places.numbers.filter(ids.is_null())
        raise InputError(
            f"{places.file}: the ID {quoted(ids.name)} is blank in {counted(len(lines), 'row')} "
            f"({_lines(places, lines)}). Fill in or remove them."
        )
    order = id_order(ids)
    ordered = ids.gather(order)
    if (ordered[1:] == ordered[:-1]).any():
        raise _repeats(ids, places)
    return ordered, order


def check_last_row(frame: pl.DataFrame, places: Places) -> None:
    """Refuse totals or a note under the table, which would pass for somebody's row."""
    first = frame.to_series()
    if first.dtype != pl.String or frame.height < 2:
        return
    last, *others = frame.row(-1)
    is_last = places.numbers == places.numbers[-1]
    if last and _TOTAL.fullmatch(last.strip()) and (first == last).sum() == 1:
        raise places.error(first, is_last, "begins a row of totals", "Remove that row.")
    step = places.numbers.tail(3).diff().drop_nulls()
    set_apart = len(step) == 2 and step[1] > step[0]
    if set_apart and last and " " in last.strip() and others and set(others) <= {None, ""}:
        raise places.error(first, is_last, "is a note under the table", "Remove that row.")


def suggest_ids(frame: pl.DataFrame) -> list[str]:
    """Return the columns that could be the ID, likeliest first."""
    return sorted(
        (
            column.name
            for column in frame
            if not column.dtype.is_nested()
            and not column.has_nulls()
            and column.head(1000).is_unique().all()
            and not spelled(column.head(1000), "").str.contains(r"^-?\d*[.,]\d+$").any()
            and column.n_unique() == frame.height
        ),
        key=lambda name: not is_key_like(name),
    )


def is_key_like(name: str) -> bool:
    return bool(_KEY_LIKE.search(name))


def no_id_error(file: str, candidates: list[str]) -> InputError:
    hint = (
        f"These have a different value in every row: {listed(candidates)}."
        if candidates
        else "No column has a different value in every row, so add one that the holders share."
    )
    return InputError(
        f"{file} has no column 'id', and rows are never joined by position. "
        f"Name the ID column with --id. {hint}"
    )


def _as_text(cells: pl.Series, places: Places) -> pl.Series:
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    if cells.dtype.is_float():
        exact_below = 2**24 if cells.dtype == pl.Float32 else 2**53
        if (rounded := cells.fill_nan(None).abs() >= exact_below).any():
            fault = "is a floating-point number too long to have kept its digits"
            raise places.error(cells, rounded, fault, _EXPORT_AGAIN)
    ids = stripped(spelled(cells, places.file))
    if (mangled := ids.str.contains(_SCIENTIFIC)).any():
        fault = "is in scientific notation, as when a spreadsheet has cut off an ID's digits"
        raise places.error(ids, mangled, fault, _EXPORT_AGAIN)
    if not ids.str.contains(r"[^ -~]|^['=]|\.0+$").any():
        return ids
    # Each ID is tidied alone, so that any part of a list reads back as it was written.
    if places.unit == "line":
        ids = stripped(unescaped(ids))
    ids = ids.str.replace(_WRAPPED_DIGITS, "${1}${2}").str.replace_all(r"\r\n?", "\n")
    return ids.str.normalize("NFC")


def _repeats(ids: pl.Series, places: Places) -> InputError:
    repeated = ids.filter(ids.is_duplicated())
    examples = "; ".join(
        f"{quoted(value)} on {_lines(places, places.numbers.filter(ids == value))}"
        for value in repeated.unique(maintain_order=True).head(3)
    )
    return InputError(
        f"{places.file}: the ID {quoted(ids.name)} repeats: {counted(len(ids), 'row')} have "
        f"{counted(ids.n_unique(), 'distinct ID')}, with {repeated.n_unique():,} repeated "
        f"({examples}). Keep one row for each ID, or name another column with --id."
    )


def _lines(places: Places, numbers: pl.Series) -> str:
    shown = ", ".join(map(str, numbers.head(5))) + (", ..." if len(numbers) > 5 else "")
    return f"{places.unit}{'s' if len(numbers) > 1 else ''} {shown}"
