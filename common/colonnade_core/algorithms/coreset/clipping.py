"""Rows as short integer vectors, so that none can move a sum by more than a public radius."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from typing_extensions import Self

from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.inputs import Columns, Rows
from colonnade_core.linalg.arrays import Words
from colonnade_core.linalg.fixed_point import Bounds, Grid
from colonnade_core.link import ARBITER
from colonnade_core.points.point_table import Points, own_points
from colonnade_core.sharing import Engine

_FARTHEST = 1 << 20  # Of a coordinate, in steps, so that a row's squared norm is an exact float.


class ClippingGrid(Grid):
    """Rounds a holder's part of each row, and then shortens it to a squared norm of `reach`."""

    @classmethod
    def of(cls, party: int, widths: Sequence[int], spreads: Sequence[float]) -> Self:
        if party == ARBITER:
            return cls.of_arbiter()
        scale, zeros = price.grid_scale(widths, spreads), np.zeros(widths[party])
        return cls(zeros, zeros, scale, int(price.radii(widths, spreads)[party] * scale) ** 2)

    def encode(self, values: Rows) -> Words:
        limit = _FARTHEST / self.scale
        encoded = super().encode(np.clip(np.asarray(values), -limit, limit))
        steps = encoded.view(np.int64)
        squares = np.einsum("cr,cr->r", steps, steps)
        far = np.flatnonzero(squares > self.reach)
        # Rounding towards zero can only shorten a row, and the 1 covers the floats' error.
        steps[:, far] = np.trunc(steps[:, far] * (self.reach**0.5 / (np.sqrt(squares[far]) + 1)))
        return encoded

    def check(self, values: Rows) -> None:
        """No row is refused, since a refusal would be a disclosure."""


def clipped_points(
    engine: Engine,
    columns: Columns,
    grid: Grid,
    cells: int,
    bits: int = price.DISTANCE_BITS,
    *,
    reused: bool = False,
) -> Points:
    """Return the clipped rows. Products with them are right modulo 2^bits only."""
    bounds = Bounds(price.RADIUS, columns.rows * price.RADIUS, (1 << price.DISTANCE_BITS - 1) - 1)
    return own_points(engine, columns, grid, bounds, cells, reused=reused, bits=bits)
