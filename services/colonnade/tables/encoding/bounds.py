"""The range that each numeric column is clipped to, for differentially private profiles."""

import math

import numpy as np
import polars as pl

from colonnade.tables.encoding.encoder import encode_column
from colonnade.tables.schema import Bounds
from colonnade.tables.table import Table
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.rows import Rows


def column_bounds(table: Table) -> Bounds:
    """Return round numbers just outside the middle 99% of each column."""
    bounds = {}
    for column in table.schema.columns:
        if column.kind in ("number", "date"):
            [values] = encode_column(column, table.tiles[table.find(column.name)])
            present = values[np.isfinite(values)].clip(-1e300, 1e300)
            low, middle, high = np.quantile(present if len(present) else 0, [0.005, 0.5, 0.995])
            step = 10.0 ** math.floor(math.log10(max(high - low or abs(high) or 2, 1e-300) / 2))
            low, high = math.floor(low / step) * step, math.ceil(high / step) * step
            bounds[column.name] = low, round(middle / step) * step, max(high, low + step)
    return bounds


def stepped_columns(
    table: Table, bounds: Bounds, steps: int
) -> tuple[Rows, list[float], list[float]]:
    """Return the encoded columns from 0 to `steps`, and those ends in the columns' own units.

    No row's values depend on any other row.
    """
    used = {
        column: (0, 0, 1) if column.kind == "category" else bounds[column.name]
        for column in table.schema.columns
        if column.encoded_names
    }
    names = {column: table.find(column.name) for column in used}

    def fill(frame: pl.DataFrame, block: Ints) -> None:
        fractions = [
            (np.where(np.isnan(values), missing, values).clip(low, high) - low) / (high - low)
            for column, (low, missing, high) in used.items()
            for values in encode_column(column, frame[names[column]])
        ]
        block[:] = np.rint(np.transpose(fractions) * steps)

    matrix = table.tiles.to_matrix(fill, (table.rows, table.schema.width), np.int64)
    ranges = [ends for column, ends in used.items() for _ in column.encoded_names]
    return matrix, [ends[0] for ends in ranges], [ends[2] for ends in ranges]
