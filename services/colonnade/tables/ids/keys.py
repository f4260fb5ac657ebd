"""Keys of several columns, whose cells are joined into one ID such as `12|0034`."""

from collections.abc import Sequence

import polars as pl

from colonnade.tables.schema import ReadOptions
from colonnade.tables.wording import find_name, match_name

NAME_SEPARATOR = "\t"  # Joins the columns' names. No name has one, once it is normalized.
_ESCAPES = {"%": "%25", "|": "%7c"}  # In lower case, which no kind of ID changes.


def id_columns_among(options: ReadOptions, names: Sequence[str]) -> list[str]:
    """Return the columns that --id names, or none if any is absent."""
    if whole := match_name(options.id or "id", names):  # A name may have a comma in it.
        return [whole]
    found = [match_name(name, names) or "" for name in options.id_names]
    return [*dict.fromkeys(found)] if all(found) else []


def id_columns(options: ReadOptions, names: Sequence[str], file: str, purpose: str) -> list[str]:
    """Return the columns that --id names, or raise an error about the first that is absent."""
    found = id_columns_among(options, names)
    return found or [find_name(name, names, file, purpose) for name in options.id_names]


def join_key(parts: Sequence[pl.Series]) -> pl.Series:
    """Return one ID for each row. Different rows never give the same one."""
    if len(parts) == 1:
        return parts[0]
    escaped = (pl.lit(part).cast(pl.String).str.replace_many(_ESCAPES) for part in parts)
    ids = pl.select(pl.concat_str(escaped, separator="|")).to_series()
    return ids.alias(NAME_SEPARATOR.join(part.name for part in parts))


def split_key(ids: pl.Series) -> list[pl.Series]:
    """Undo `join_key`."""
    names = ids.name.split(NAME_SEPARATOR)
    if len(names) == 1:
        return [ids]
    parts = ids.str.split_exact("|", len(names) - 1).struct.rename_fields(names).struct.unnest()
    return [part.str.replace_many([*_ESCAPES.values()], [*_ESCAPES]) for part in parts]
