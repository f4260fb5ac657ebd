"""Fits noisy kNN: grows each class's cells apart and, with two classes, calibrates their vote."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.coreset.growing import Coreset, grow
from colonnade_core.algorithms.coreset.noise import Draw, add_noise, discrete_gaussian
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.algorithms.knn.noisy import calibration
from colonnade_core.algorithms.knn.noisy.vote import WEIGHT_BITS, Cells, Vote, map_votes
from colonnade_core.algorithms.knn.types import KnnSettings
from colonnade_core.linalg.arrays import Flags, Ints
from colonnade_core.linalg.products import inner
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.engine import bits_to_widen
from colonnade_core.sharing.functions import Table, divide

_CALIBRATION_SHARE = 0.12  # Of the price.
_POINT = 24  # Fraction bits of a class's factor.


@dataclass(frozen=True, repr=False)
class Sample:
    """Rows that have each paid `bits`."""

    columns: Columns
    labels: Ints  # The leader's classes. UNLABELLED for a row of none, and at every other party.
    bits: float

    def marks(self, classes: int, span: slice = slice(None)) -> Flags:
        """Return classes by rows."""
        marks: Flags = self.labels[span] == np.arange(classes)[:, None]
        return marks

    def sizes(self, classes: int) -> Ints:
        return np.bincount(self.labels[self.labels >= 0], minlength=classes)


def least_class(widths: Sequence[int], spreads: Sequence[float], bits: float) -> int:
    """Return the rows that a class needs for its mean to stand well clear of the noise."""
    return int(2 * price.rows_a_cell(widths, spreads, bits)) + 1


def fit(
    engine: Engine,
    sample: Sample,
    spreads: Sequence[float],
    settings: KnnSettings,
    draw: Draw = discrete_gaussian,
    progress: Progress = no_progress,
) -> Cells:
    """Return a settled model, which tells at most the sample's bits about any one of its rows."""
    classes, sizes = settings.classes, np.maximum(sample.sizes(settings.classes), 1)
    for_calibration = _CALIBRATION_SHARE * sample.bits if classes == 2 else 0
    most, bits = price.most_cells(classes=classes), sample.bits - for_calibration
    grown = grow(
        engine, sample.columns, spreads, bits, most, classes, sample.labels, draw, progress
    )

    weights = _weights(engine, grown, settings)
    cells = Cells(engine.settle(grown.centres), engine.settle(weights), {}, grown.grid, classes)
    if classes != 2:
        return cells

    def count(engine: Engine, span: slice, votes: list[Vote]) -> Shares:
        marks = sample.marks(2, span)
        return snp.stack([histogram(engine, marks, vote.above_bins(engine)) for vote in votes])

    counts = snp.sum(map_votes(engine, cells, sample.columns, settings.ks, count), axis=0)
    # For each k, a row adds 1 to one count.
    noise = price.noise_scale(len(settings.ks) ** 0.5, for_calibration)
    counts = add_noise(engine, counts, noise, draw)
    if settings.balanced:
        counts = engine.multiply(counts, engine.constant((1 << _POINT) // sizes)[:, None])
    cuts = engine.settle(calibration.fit_cuts(engine, counts))
    return replace(cells, cuts={k: cuts[place] for place, k in enumerate(settings.ks)})


def _weights(engine: Engine, grown: Coreset, settings: KnnSettings) -> Shares:
    """Return each cell's share of the vote. Before calibration, both classes weigh alike."""
    classes, strengths = settings.classes, grown.counts
    if classes == 2:  # By roots, the many middling cells outvote a few large ones.
        size = 1 << max(grown.max_count.bit_length(), 6)
        roots = np.sqrt(np.maximum(np.arange(size) - grown.count_noise, 0))
        [strengths] = Table([np.rint(16 * roots).astype(np.int64)]).read(engine, strengths)
    by_class = strengths.reshape(-1, classes)
    totals = by_class.sum(axis=0, keepdims=True)
    if settings.balanced or classes == 2:
        totals = totals * np.uint64(classes)
    else:
        totals = totals.sum(axis=1, keepdims=True)
    return divide(engine, by_class, totals, WEIGHT_BITS).ravel() + engine.constant(1)


def count_pairs(engine: Engine, marks: Flags, flags: Bits) -> Shares:
    """Count the rows that have each of the leader's `marks` with each of the secret `flags`."""
    bits = bits_to_widen(marks.shape[1])
    ones = engine.to_ring(flags, bits)
    left, right = engine.mask(engine.constant(marks), ones, bits=bits, settled=True)
    return engine.widen(engine.product(left, right, inner), bits)


def histogram(engine: Engine, marks: Flags, above: Bits) -> Shares:
    """Count the marked rows in each bin, given whether they are `above` each rising edge."""
    everyone = engine.constant(marks.sum(axis=1, keepdims=True))
    passed = snp.hstack([everyone, count_pairs(engine, marks, above), snp.zeros_like(everyone)])
    return passed[:, :-1] - passed[:, 1:]
