"""IDs: exact text, each once, in one order on every machine."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

import polars as pl

from colonnade.tables.cells import RowOrigins, stripped, to_text
from colonnade.tables.ids.keys import NAME_SEPARATOR, join_key
from colonnade.tables.ids.kinds import binary_ids, canonical_ids, kind_at
from colonnade.tables.schema import ReadOptions
from colonnade.tables.storage import shards
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import counted, quoted
from colonnade.tables.writing import unescaped
from colonnade_core import spill
from colonnade_core.errors import InputError
from colonnade_core.pool import IN_PROCESS, Pool

_SCIENTIFIC = r"^[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]+$"
_PLAIN = re.compile(r"[0-9]+|[A-Za-z][0-9A-Za-z_-]{0,34}")  # No rule respells or refuses these.
_KEY_LIKE = re.compile(r"(?i:(^|[\W_])(s?id|idx|key|no|number|uuid)$)|[a-z]I[dD]$")
_SAMPLED_A_SHARD = 64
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
        keys = pl.DataFrame({"start": _sort_prefix(ids), "text": ids})
        return keys.select(pl.arg_sort_by("start", "text")).to_series()
    if digits.all() and (length <= 18).all():
        return ("1" + ids).cast(pl.Int64).arg_sort()
    keys = pl.DataFrame({"digits": length.set(~digits, None), "text": ids})
    return keys.select(pl.arg_sort_by("digits", "text", nulls_last=True)).to_series()


def _sort_prefix(ids: pl.Series) -> pl.Series:
    """Return as an integer the eight bytes after the start that all IDs share."""
    pairs = zip(str(ids.min()), str(ids.max()), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    start = ids.str.slice(shared, 8).str.pad_end(8, "\0").cast(pl.Binary).bin.head(8)
    return start.bin.reinterpret(dtype=pl.UInt64, endianness="big")


def sorted_ids(
    key: Sequence[pl.Series], origins: RowOrigins, options: ReadOptions, pool: Pool = IN_PROCESS
) -> tuple[pl.Series, pl.Series]:
    """Return the checked IDs in order, and the row that each came from."""
    ids = _key_ids(key, origins, options)
    rows = shards.collect(_sort_shards(ids, pool))
    ordered = rows["id"].alias(ids.name)
    for span in spill.shards(len(ids)):
        shard = ordered[span.start : span.stop + 1]
        if (shard[1:] == shard[:-1]).any():
            raise _repeats(ids, origins)
    return ordered, rows["row"]


def _sort_shards(ids: pl.Series, pool: Pool) -> Iterator[pl.DataFrame]:
    """Yield the IDs and their rows in order, by a sample sort that holds one shard at a time."""

    def in_order(rows: pl.DataFrame) -> pl.DataFrame:
        return rows[id_order(rows["id"])]

    ids, spans = ids.alias("id"), list(spill.shards(len(ids)))
    if len(spans) == 1:
        yield in_order(ids.to_frame().with_row_index("row"))
        return
    sample = shards.every(max(spill.SHARD_ROWS // _SAMPLED_A_SHARD, 1), ids)
    sample = sample.gather(id_order(sample))
    splitters = sample.gather([len(sample) * n // len(spans) for n in range(1, len(spans))])
    marks = pl.DataFrame({"row": None, "id": splitters}).cast({"row": pl.UInt32})
    collection = spill.Collection()

    def split(shard: tuple[int, pl.Series]) -> list[pl.DataFrame]:
        rows = shard[1].to_frame().with_row_index("row", shard[0])
        run = shards.keep(in_order(pl.concat([marks, rows])), collection)
        cuts = [-1, *run["row"].is_null().arg_true(), len(run)]
        return [run[after + 1 : before] for after, before in pairwise(cuts)]

    def merge(parts: list[pl.DataFrame]) -> pl.DataFrame:
        spill.evict()
        return in_order(between) if len(between := pl.concat(parts, rechunk=True)) else between

    items = zip((span.start for span in spans), shards.shards_of(ids), strict=True)
    yield from pool.shuffle(split, merge, items)


def unsorted_ids(key: Sequence[pl.Series], origins: RowOrigins, options: ReadOptions) -> pl.Series:
    """Return a few checked IDs, as they come."""
    # For a live call's few IDs, Python's patterns are much quicker than polars'.
    plain = all(isinstance(x, str) and _PLAIN.fullmatch(x) for cells in key for x in cells)
    ids = join_key(key) if plain and not options.id_kind else _key_ids(key, origins, options)
    if len({*ids}) < len(ids):
        raise _repeats(ids, origins)
    return ids


def _key_ids(key: Sequence[pl.Series], origins: RowOrigins, options: ReadOptions) -> pl.Series:
    if (options.id_kind or "").count(",") not in (0, len(key) - 1):
        raise InputError(
            f"{origins.file}: the ID has {counted(len(key), 'column')}. Give --id-kind one kind, "
            "or one for each column."
        )
    parts = [_standard_ids(cells, origins, options, place) for place, cells in enumerate(key)]
    if len(parts) == 1:
        return parts[0]
    joined = (join_key([part[span] for part in parts]) for span in spill.shards(len(parts[0])))
    return shards.collect_column(joined)


def _standard_ids(
    cells: pl.Series, origins: RowOrigins, options: ReadOptions, place: int
) -> pl.Series:
    kind = kind_at(options, place)
    if cells.dtype.is_integer() and kind == "text" and not cells.has_nulls():
        return _as_text(cells, origins)
    if cells.dtype == pl.Binary:
        cells = shards.map_shards(partial(binary_ids, kind=kind), cells)
    written = _as_text(cells, origins)
    if blank := written.null_count():
        raise InputError(
            f"{origins.file}: the ID {quoted(cells.name)} is blank in {counted(blank, 'row')} "
            f"({origins.describe(written.is_null())}). Fill in or remove them."
        )
    ids = shards.map_shards(partial(canonical_ids, options=options, place=place), written)
    if not ids.has_nulls():
        return ids
    fault, fix = f"does not fit --id-kind {kind}", "Fix or remove it."
    if kind == "phone" and not options.region:
        fix = (
            "If it lacks a country code, name its country with --region, such as GB. If every "
            "number begins with its country code, give --id-kind international-phone."
        )
    elif kind == "phone":
        first = written.filter(ids.is_null()).head(1)
        if canonical_ids(first, replace(options, id_kind="national-phone")).count():
            fault = f"could be a number in {options.region}, or begin with a country code"
            fix = "Say which with --id-kind national-phone or --id-kind international-phone."
    raise origins.error(written, ids.is_null(), fault, fix)


def suggest_ids(frame: Tiles) -> list[str]:
    """Return the columns that could be the ID, likeliest first."""
    names = (
        column.name
        for column in frame
        if not column.dtype.is_nested()
        and not column.has_nulls()
        and column.head(1000).is_unique().all()
        and (column.dtype == pl.Binary or not _has_fractions(column.head(1000)))
        and column.n_unique() == frame.height
    )
    return sorted(names, key=lambda name: not is_key_like(name))


def _has_fractions(cells: pl.Series) -> bool:
    return to_text(cells, "").str.contains(r"^-?\d*[.,]\d+$").any()


def is_key_like(name: str) -> bool:
    return bool(_KEY_LIKE.search(name))


def _as_text(cells: pl.Series, origins: RowOrigins) -> pl.Series:
    if cells.dtype.is_integer():
        return shards.map_shards(lambda shard: shard.cast(pl.String), cells)
    if cells.dtype.is_float():
        exact_below = 2**24 if cells.dtype == pl.Float32 else 2**53
        if (rounded := cells.fill_nan(None).abs() >= exact_below).any():
            fault = "is a floating-point number too long to have kept its digits"
            raise origins.error(cells, rounded, fault, _EXPORT_AGAIN)
    ids = stripped(to_text(cells, origins.file))
    if (mangled := ids.str.contains(_SCIENTIFIC)).any():
        fault = "is in scientific notation, as when a spreadsheet has cut off an ID's digits"
        raise origins.error(ids, mangled, fault, _EXPORT_AGAIN)
    if cells.dtype == pl.Decimal:
        return shards.map_shards(lambda shard: shard.str.replace(r"\.0+$", ""), ids)
    if origins.unit == "line" and ids.str.starts_with("'").any():
        return shards.map_shards(lambda shard: stripped(unescaped(shard)), ids)
    return ids


def _repeats(ids: pl.Series, origins: RowOrigins) -> InputError:
    repeated = ids.filter(ids.is_duplicated())
    examples = "; ".join(
        f"{quoted(value)} on {origins.describe(ids == value)}"
        for value in repeated.unique(maintain_order=True).head(3)
    )
    name = ids.name.replace(NAME_SEPARATOR, ",")
    return InputError(
        f"{origins.file}: the ID {quoted(name)} repeats: {counted(len(ids), 'row')} have "
        f"{counted(ids.n_unique(), 'distinct ID')}, with {repeated.n_unique():,} repeated "
        f"({examples}). Keep one row for each ID, or name another column with --id, or "
        "several, as in --id A,B."
    )
