"""The range that each numeric column is clipped to, for differentially private profiles."""

import math

import numpy as np

from colonnade.tables.encoder import encode_column
from colonnade.tables.schema import Bounds
from colonnade.tables.table import Table
from colonnade_core.linalg.arrays import Floats


def column_bounds(table: Table) -> Bounds:
    """Return round numbers just outside the middle 99% of each column."""
    bounds = {}
    for column in table.schema.columns:
        if column.kind in ("number", "date"):
            [values] = encode_column(column, table.frame[table.find(column.name)])
            present = values[np.isfinite(values)].clip(-1e300, 1e300)
            low, middle, high = np.quantile(present if len(present) else 0, [0.005, 0.5, 0.995])
            step = 10.0 ** math.floor(math.log10(max(high - low or abs(high) or 2, 1e-300) / 2))
            low, high = math.floor(low / step) * step, math.ceil(high / step) * step
            bounds[column.name] = low, round(middle / step) * step, max(high, low + step)
    return bounds


def unit_range_columns(table: Table, bounds: Bounds) -> tuple[Floats, list[float], list[float]]:
    """Return the encoded columns from 0 to 1, and what those ends are in the columns' own units.

    No row's values depend on any other row.
    """
    matrix = np.empty((table.rows, table.schema.width))
    lows: list[float] = []
    highs: list[float] = []
    for column in (column for column in table.schema.columns if column.encoded_names):
        low, missing, high = (0, 0, 1) if column.kind == "category" else bounds[column.name]
        for values in encode_column(column, table.frame[table.find(column.name)]):
            clipped = np.where(np.isnan(values), missing, values).clip(low, high)
            matrix[:, len(lows)] = (clipped - low) / (high - low)
            lows.append(low)
            highs.append(high)
    return matrix, lows, highs
