"""Grows a coreset on shares by noisy Lloyd passes. Nothing is opened, and no step branches.

1. Each holder clips its part of every row.
2. Each class starts with one cell. Every cell is split in two, until there are enough.
3. After each split, passes give each row to the nearest cell of its class, and move the centres.

A row enters one cell's sum and count in each pass, and nothing else. The arbiter adds noise to
both, so all that is computed from the cells is within the price.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Centres
from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.coreset.clipping import ClippingGrid, clipped_points
from colonnade_core.algorithms.coreset.noise import TAIL, Draw, add_noise, discrete_gaussian
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.points.blocks import Block
from colonnade_core.points.point_table import Points
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine, Shares, selection, snp
from colonnade_core.sharing.engine import bits_to_widen
from colonnade_core.sharing.functions import Table

_POINT = 30  # Fraction bits of the weights by which a centre moves.


@dataclass(frozen=True, repr=False)
class Coreset:
    centres: Shares  # Cells by columns, on the grid.
    counts: Shares  # Noisy, but never negative.
    classes: Ints  # Of each cell.
    grid: ClippingGrid
    max_count: int  # A public bound on the sum of the counts.
    count_noise: float


class NoisyLloyd:
    """A sample's clipped rows, masked once for any number of noisy passes."""

    def __init__(
        self,
        engine: Engine,
        columns: Columns,
        grid: ClippingGrid,
        cells: int,
        labels: Ints | None = None,
        draw: Draw = discrete_gaussian,
    ) -> None:
        """With `labels`, which are the leader's, a row joins only a cell of its class."""
        self._labels, self._draw = labels, draw
        self._distance_bits = price.DISTANCE_BITS + (labels is not None)
        self._total_bits = bits_to_widen(columns.rows * price.RADIUS)
        bits = max(self._distance_bits, self._total_bits)
        self._points: Points = clipped_points(engine, columns, grid, cells, bits, reused=True)

    def move(
        self, engine: Engine, centres: Shares, classes: Ints, noise: price.Pass
    ) -> tuple[Shares, Shares]:
        """Return the next centres, and the noisy counts."""
        [present] = engine.mask(centres)
        totals = self._totals(engine, Centres.of(engine, present), classes)
        sums = add_noise(engine, totals[:, :-1], noise.sum_noise, self._draw)
        counts = add_noise(engine, totals[:, -1:], noise.count_noise, self._draw)

        # A mean of few rows is mostly noise, so such a cell stays near its last centre.
        margin = math.ceil(TAIL * noise.count_noise)
        size = 1 << max((self._points.rows + 2 * margin).bit_length(), 6)
        rows = np.maximum(np.arange(size) - margin, 0)
        unit = 2.0**_POINT / (rows**2 + float(noise.prior**2))
        weights = np.rint([unit * rows, unit * noise.prior**2]).astype(np.int64)
        gain, stay, counts = Table([*weights, rows]).read(engine, counts + engine.constant(margin))
        added, gained, stayed = engine.mask(sums, gain, stay)
        moved = engine.product(added, gained) + engine.product(present, stayed)
        return engine.truncate(moved + engine.constant(1 << _POINT - 1), _POINT), counts[:, 0]

    def _totals(self, engine: Engine, centres: Centres, classes: Ints) -> Shares:
        distance_bits, bits = self._distance_bits, self._total_bits

        def add_up(engine: Engine, block: Block, labels: Ints | None) -> Shares:
            scores = centres.scores(engine, block)
            if labels is None:
                marks = selection.argmin(engine, scores, distance_bits)
            else:
                scores += engine.constant((classes[:, None] != labels) << price.DISTANCE_BITS - 1)
                nearest = selection.argmin(engine, scores, distance_bits)
                marks = engine.and_(nearest, snp.as_bits((labels[None] >= 0) & engine.is_leader))
            return block.totals(engine, engine.to_ring(marks, bits), bits)

        points, labels = self._points, self._labels
        own = [None if labels is None else labels[block.span] for block in points.blocks]
        return engine.widen(points.sum(engine, add_up, own), bits)


def grow(
    engine: Engine,
    columns: Columns,
    spreads: Sequence[float],
    bits: float,
    cells: int,
    classes: int = 1,
    labels: Ints | None = None,
    draw: Draw = discrete_gaussian,
    progress: Progress = no_progress,
) -> Coreset:
    """Return at most `cells` cells, which tell at most `bits` about any one of the rows.

    With several classes the leader gives `labels`, which are negative for rows of no class.
    """
    rows, widths = columns.rows, columns.widths
    cells = price.cell_count(rows, widths, spreads, bits, cells, classes)
    grid = ClippingGrid.of(engine.party, widths, spreads)
    if labels is None:
        labels = np.zeros(rows, np.int64)
    lloyd = NoisyLloyd(engine, columns, grid, cells, labels if classes > 1 else None, draw)
    centres, kinds = snp.zeros((classes, columns.width)), np.arange(classes)
    directions = np.random.RandomState(0)  # They hide nothing.
    for level, passes in enumerate(price.level_bits(bits, (cells // classes).bit_length() - 1)):
        progress("growing the coreset", len(centres), cells)
        if level:
            nudges = engine.constant(words(directions.choice([-2, -1, 1, 2], centres.shape)))
            centres, kinds = snp.vstack([centres + nudges, centres - nudges]), np.tile(kinds, 2)
        for share in passes:
            noise = price.Pass.costing(share, widths, spreads)
            if classes == 2:  # Their wide vote gains more from steady centres than from exact ones.
                noise = replace(noise, prior=2 * noise.prior)
            centres, counts = lloyd.move(engine, centres, kinds, noise)
    max_count = rows + cells * math.ceil(TAIL * noise.count_noise)
    return Coreset(centres, counts, kinds, grid, max_count, noise.count_noise)
