"""Finds totals and notes at the edge of a table, which would otherwise be read as data."""

import math

import numpy as np
import polars as pl

from colonnade.tables.cells import RowOrigins
from colonnade.tables.storage.tiles import Tiles


def check_footnote(last_row: pl.DataFrame, names: pl.Series, origins: RowOrigins) -> None:
    """Refuse a last row that is set apart and has only a sentence, in the first column."""
    if len(names) < 3 or last_row.width < 2:
        return
    first, *others = last_row.row(0)
    step = origins.numbers.tail(3).diff()
    if step[2] > step[1] > 0 and " " in str(first).strip() and set(others) <= {None, ""}:
        raise _error(names, origins, len(names) - 1, "is a note under the table")


def check_totals(names: pl.Series, typed: Tiles, order: pl.Series, origins: RowOrigins) -> None:
    """Refuse a first or last row whose numbers are the others' sums, or that is unlike them all.

    `names` are the file's IDs or its first column, and `typed` has its rows in the given `order`.
    """
    count = len(names)
    if count < 3 or not typed.columns:
        return
    rows = [count - 1, 0]
    edges = [(int((order == row).arg_max() or 0), _is_only_word(names, row)) for row in rows]

    def signs(cells: pl.Series) -> list[tuple[bool, bool, bool]]:
        """Return for each row whether it has a number, the others' sum, and an odd cell."""
        return [
            (
                number := cells.dtype == pl.Float64 and cells[at] is not None,
                number and _is_sum(cells, at, 2 if odd_name else 5),
                odd_name and count > 10 and _stands_out(cells, at),
            )
            for at, odd_name in edges
        ]

    counted = np.sum(typed.map_columns(signs), axis=0)
    for row, (_, odd_name), (numbers, sums, odd_cells) in zip(rows, edges, counted, strict=True):
        # Among a few small counts, one is often the sum of the others by chance.
        if sums and (odd_name or 2 * sums > numbers or (2 * sums == numbers and count > 10)):
            raise _error(names, origins, row, "begins a row of totals")
        if odd_cells:
            raise _error(names, origins, row, "begins a row unlike the others, as of totals")
    if origins.parts and names.dtype == pl.String:
        _check_part_totals(names, typed, order, origins)


def _check_part_totals(
    names: pl.Series, typed: Tiles, order: pl.Series, origins: RowOrigins
) -> None:
    """Refuse a folder's only row whose name has no digit, if it holds the sum of its own file."""
    if len(words := names.str.contains(r"\d").not_().arg_true()) != 1:
        return
    starts = np.cumsum([0, *(count for _, count in origins.parts)])
    part = np.searchsorted(starts, row := words[0], side="right") - 1
    own = order.is_between(int(starts[part]), int(starts[part + 1]), closed="left")
    at = int((order.filter(own) == row).arg_max() or 0)

    def has_sum(cells: pl.Series) -> bool:
        cells = cells.filter(own)
        return cells.dtype == pl.Float64 and cells[at] is not None and _is_sum(cells, at, 2)

    if any(typed.map_columns(has_sum)):
        raise _error(names, origins, row, "begins a row of totals")


def _is_only_word(names: pl.Series, row: int) -> bool:
    if names.dtype != pl.String or not names[row] or any(map(str.isdigit, names[row])):
        return False
    return names.str.contains(r"\d").sum() == len(names) - 1


def _is_sum(cells: pl.Series, at: int, least_terms: int) -> bool:
    # A total may be of unrounded values, so the match need not be exact.
    if not math.isclose(float(cells.sum()) / 2, cells[at], rel_tol=1e-4):
        return False
    others = np.abs(np.nan_to_num(np.delete(cells.to_numpy(), at)))
    return bool(np.count_nonzero(others) >= least_terms and 1.001 * others.max() < abs(cells[at]))


def _stands_out(cells: pl.Series, at: int) -> bool:
    """Detect the only blank cell, or a number that is twice any other or is their mean."""
    if cells[at] is None:
        return cells.null_count() == 1
    if cells.dtype != pl.Float64 or cells.count() < 2:
        return False
    others = np.delete(cells.to_numpy(), at)
    is_mean = cells[at] not in others and math.isclose(np.nanmean(others), cells[at], rel_tol=1e-4)
    return bool(is_mean or abs(cells[at]) > 2 * np.nanmax(np.abs(others)))


def _error(names: pl.Series, origins: RowOrigins, row: int, fault: str) -> Exception:
    fix = "Remove that row, or keep it with --totals none."
    return origins.error(names, pl.int_range(len(names), eager=True) == row, fault, fix)
