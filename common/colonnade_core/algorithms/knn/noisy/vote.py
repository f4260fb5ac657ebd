"""The vote of a coreset's cells, on shares. It opens nothing, and no step branches on a secret.

1. Short tournaments find the nearest cell in each of a few fixed groups. The mean of the winners'
   squared distances is the row's horizon, within which lie about as many cells as there are groups.
2. Each cell within the horizon votes with its weight times the square of its lead.
3. A class's share of the votes is compared with the cuts, which gives its level of probability.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Centres
from colonnade_core.algorithms.coreset.clipping import ClippingGrid, clipped_points
from colonnade_core.algorithms.coreset.price import DISTANCE_BITS, RADIUS
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.algorithms.knn.noisy import calibration
from colonnade_core.algorithms.knn.noisy.calibration import CUT_POINT
from colonnade_core.linalg.arrays import words
from colonnade_core.points.blocks import Block
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.selection import argmin

WEIGHT_BITS = 13  # The cells' weights sum to about 2^13.
PROBABILITY_POINT = 16
_LEAST_USUAL_K, _LEAST_WIDE_K = 5, 25
_FEW_COLUMNS = 8
_POINT = 30  # Fraction bits of a reciprocal.
_LEAST_SQUARE = 4  # Leaves no row without a vote.
_SCORE_BITS = 2 * DISTANCE_BITS + WEIGHT_BITS - CUT_POINT - 1

_Result = TypeVar("_Result")


def width_of(k: int) -> int:
    """Return -1, 0 or 1, for a narrow, the usual or a wide vote."""
    return (k >= _LEAST_USUAL_K) + (k >= _LEAST_WIDE_K) - 1


def distinct_ks(ks: tuple[int, ...]) -> tuple[int, ...]:
    """Return the least k of each width."""
    return tuple(sorted({width_of(k): k for k in sorted(ks, reverse=True)}.values()))


@dataclass(frozen=True, repr=False)
class Cells:
    """One party's part of a noisy model. Cell j is of class j modulo `classes`."""

    centres: Shares
    weights: Shares
    cuts: dict[int, Shares]  # With two classes, the second's for each k. Else empty.
    grid: ClippingGrid
    classes: int

    def __len__(self) -> int:
        return len(self.centres)

    def to_arrays(self, k: int) -> ModelPart:
        """The shares must be settled."""
        cuts = self.cuts.get(k, snp.zeros(0))
        secret = {"centres": self.centres, "weights": self.weights, "cuts": cuts}
        return {name: snp.addend(x) for name, x in secret.items()} | self.grid.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: ModelPart, k: int, classes: int) -> Cells:
        centres, weights, cuts = (snp.as_shares(arrays[n]) for n in ("centres", "weights", "cuts"))
        grid = ClippingGrid.from_arrays(arrays)
        assert isinstance(grid, ClippingGrid)
        return cls(centres, weights, {k: cuts} if classes == 2 else {}, grid, classes)

    @classmethod
    def blank(cls, cells: int, width: int, k: int, classes: int, grid: ClippingGrid) -> Cells:
        """Return the arbiter's part of a stored model, or any part for a dry run."""
        cuts = {k: snp.zeros(len(calibration.plain_cuts(2)))} if classes == 2 else {}
        return cls(snp.zeros((cells, width)), snp.zeros(cells), cuts, grid, classes)


@dataclass(frozen=True, repr=False)
class Vote:
    """The votes on a block of rows."""

    scores: Shares  # Classes by rows.
    cuts: Shares | None  # With two classes, once calibrated.

    def above(self, engine: Engine, cuts: Shares | None = None) -> Bits:
        """Return whether shares of the vote pass the model's cuts, or these: cuts, classes, rows.

        Of two classes, only the second is given.
        """
        total, cuts = self.scores.sum(axis=0), self.cuts if cuts is None else cuts
        if cuts is None:
            needed = total * calibration.plain_cuts(len(self.scores))[:, None]
        else:
            needed = engine.multiply(total, cuts[:, None])
        return self._exceeds(engine, needed)

    def above_bins(self, engine: Engine) -> Bits:
        """Return whether the second class's share passes each bin's edge, as edges by rows."""
        return self._exceeds(engine, self.scores.sum(axis=0) * calibration.bin_cuts()[:, None])[
            :, 0
        ]

    def winners(self, engine: Engine) -> Bits:
        """Return one-hot marks, classes by rows."""
        if self.cuts is None:
            return argmin(engine, -self.scores, _SCORE_BITS)
        [second] = self.above(engine, self.cuts[len(self.cuts) // 2 :][:1])
        return snp.concatenate([engine.negate(second), second])

    def probabilities(self, engine: Engine) -> Shares:
        """Return classes by rows, with PROBABILITY_POINT fraction bits.

        With two classes that is one row: the calibrated probability of the second.
        """
        levels = np.rint(calibration.levels(len(self.scores)) * 2**PROBABILITY_POINT)
        steps = words(np.diff(levels).astype(np.int64))
        return engine.to_ring(self.above(engine)).transpose(1, 2, 0) @ steps

    def _exceeds(self, engine: Engine, needed: Shares) -> Bits:
        scored = self.scores[1:] if len(self.scores) == 2 else self.scores
        margins = needed[:, None] - (scored << np.uint64(CUT_POINT))
        return engine.is_negative(margins)


def map_votes(
    engine: Engine,
    cells: Cells,
    columns: Columns,
    ks: tuple[int, ...],
    work: Callable[[Engine, slice, list[Vote]], _Result],
    progress: Progress = no_progress,
) -> list[_Result]:
    """Return `work` of each block's span and its vote for each k. Far rows are clipped."""
    factor, weights = engine.mask(cells.centres, cells.weights.reshape(-1, cells.classes, 1))
    centres = Centres.of(engine, factor)

    def vote(engine: Engine, distances: Shares, k: int) -> Vote:
        rounds, margin = _reach(len(cells), cells.classes, columns.width, k)
        winners = _winners(engine, distances, rounds)
        horizon = engine.truncate(
            winners.sum(axis=0) * np.uint64(2**_POINT // len(winners)), _POINT
        )
        beyond = distances - horizon - engine.constant(margin)
        [leads] = engine.mask(engine.negative_part(beyond, DISTANCE_BITS)[1])
        squares = engine.product(leads, leads) + engine.constant(_LEAST_SQUARE)
        [by_class] = engine.mask(squares.reshape(-1, cells.classes, squares.shape[1]))
        scores = engine.product(by_class, weights).sum(axis=0)
        return Vote(engine.truncate(scores, CUT_POINT), cells.cuts.get(k))

    def on_block(engine: Engine, block: Block) -> _Result:
        distances = centres.scores(engine, block)
        return work(engine, block.span, [vote(engine, distances, k) for k in ks])

    def reporting(engine: Engine, block: Block) -> _Result:
        result = on_block(engine, block)
        progress("classifying", block.span.stop, columns.rows)
        return result

    progress("classifying", 0, columns.rows)
    blocks = clipped_points(engine, columns, cells.grid, 4 * len(cells), 64).blocks
    schedule = engine.schedule
    return schedule.on_workers(on_block, blocks) or schedule.map_blocks(reporting, blocks)


def _reach(cells: int, classes: int, columns: int, k: int) -> tuple[int, int]:
    """Return the rounds of each tournament, and a margin that is added to the horizon.

    A wide vote averages out the noise, and calibration undoes its bias. Without calibration it
    would never name a small class, and in a few columns it would blur cells that have little noise.
    """
    wide = classes == 2 and columns > _FEW_COLUMNS
    rounds = (1 if wide else 2 if classes == 2 else 3) - width_of(k)
    most = (cells - 1).bit_length() - 1  # That leave two groups.
    margin = RADIUS**2 // 64 if wide and width_of(k) >= 0 else 0
    if classes == 2 and cells <= 16:  # So few cells rank rows only if all have a say.
        margin = RADIUS**2 // (2 * cells)
    return min(rounds, most), margin


def _winners(engine: Engine, values: Shares, rounds: int) -> Shares:
    """Return the least of each run of 2^rounds values."""
    for _ in range(rounds):
        paired = len(values) // 2 * 2
        first, second = values[0:paired:2], values[1:paired:2]
        least = first + engine.negative_part(second - first, DISTANCE_BITS)[1]
        values = snp.concatenate([least, values[paired:]])
    return values
