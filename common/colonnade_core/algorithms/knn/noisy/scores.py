"""How well a noisy model classifies held-out rows. Every score comes from noisy counts.

For each k, a row adds 1 to one count of the confusion matrix, and moves each scored class's
scaled count of well-ordered pairs by at most _PAIR_UNIT. With two classes it also adds 1 to at
most one count for the gains. The noise covers all of these together.
"""

import math

import numpy as np

from colonnade_core.algorithms.coreset.noise import Draw, add_noise, discrete_gaussian
from colonnade_core.algorithms.coreset.price import noise_scale
from colonnade_core.algorithms.knn import validation
from colonnade_core.algorithms.knn.noisy import calibration
from colonnade_core.algorithms.knn.noisy.fitting import Sample, count_pairs, histogram
from colonnade_core.algorithms.knn.noisy.vote import Cells, Vote, map_votes
from colonnade_core.algorithms.knn.types import KnnSettings
from colonnade_core.algorithms.knn.validation import MAX_SCORED_CLASSES, POINT, Scores, Truth
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine, Shares, snp
from colonnade_core.sharing.functions import divide

_CONFUSION_SHARE, _GAINS_SHARE = 0.35, 0.15  # Of the price. The pairs have the rest.
_PAIR_UNIT = 64
_ROUGH_POINT = 36  # Fraction bits of a score before it is clipped, when noise may make it large.


def validate(
    engine: Engine,
    cells: Cells,
    held_out: Sample,
    settings: KnnSettings,
    draw: Draw = discrete_gaussian,
    progress: Progress = no_progress,
) -> tuple[int, Scores | None]:
    """Return the least k with the best measure and, at the leader, the rounded scores."""
    classes, supports = settings.classes, held_out.sizes(settings.classes)
    confusion, by_band, pairs = noisy_counts(engine, cells, held_out, settings, draw, progress)
    diagonal = np.arange(classes)
    right, present = confusion[:, diagonal, diagonal], np.count_nonzero(supports)
    own = supports[_scored(classes)]
    fewer = np.minimum(own, supports.sum() - own)

    def mean(counts: Shares, divisors: Ints) -> Shares:
        return engine.multiply(counts, _one_over(engine, divisors)).sum(axis=1)

    rough = [
        mean(right, (supports > 0) * supports.sum()),
        mean(right, supports * present),
        mean(pairs, fewer * _PAIR_UNIT * np.count_nonzero(fewer)),
    ]
    accuracy, balanced, area = _clipped(engine, snp.stack(rough))
    measure = {"accuracy": accuracy, "balanced-accuracy": balanced, "auc": area}[settings.measure]
    best = validation.choose(engine, measure)

    chosen = confusion[best] - engine.negative_part(confusion[best], 32)[1]
    shares = _clipped(engine, engine.multiply(chosen, _one_over(engine, supports)[:, None]))
    precisions = divide(engine, chosen[diagonal, diagonal], chosen.sum(axis=0), POINT)
    by_class = shares.ravel(), shares[diagonal, diagonal], precisions
    above = snp.zeros(0)
    if classes == 2:
        counts = by_band[best][:, ::-1].cumsum(axis=1)[:, ::-1]
        above = _clipped(engine, engine.multiply(counts, _one_over(engine, supports)[:, None]))
    figures = accuracy, snp.zeros(0), measure, area[best:], *by_class, above.ravel()
    truth = Truth(held_out.labels, held_out.labels[:0])
    return settings.ks[best], validation.open_scores(engine, figures, truth, best, settings)


def noisy_counts(
    engine: Engine,
    cells: Cells,
    held_out: Sample,
    settings: KnnSettings,
    draw: Draw = discrete_gaussian,
    progress: Progress = no_progress,
) -> tuple[Shares, Shares, Shares]:
    """Return, for each k, the confusion matrix, the gains' counts and the scaled counts of pairs.

    Only two classes have gains. They count each class's rows in every band but the lowest.
    """
    classes, ks, supports = settings.classes, settings.ks, held_out.sizes(settings.classes)
    scored = _scored(classes)

    def count(engine: Engine, span: slice, votes: list[Vote]) -> tuple[Shares, Shares]:
        marks, confusions, histograms = held_out.marks(classes, span), [], []
        for vote in votes:
            confusions.append(count_pairs(engine, marks, vote.winners(engine)))
            above = vote.above(engine) if len(scored) else snp.zero_bits(0)
            for place, own in enumerate(marks[scored]):
                sides = np.stack([marks.any(axis=0) ^ own, own])
                histograms.append(histogram(engine, sides, above[:, place]))
        return snp.stack(confusions), snp.stack(histograms) if histograms else snp.zeros((0, 2, 1))

    blocks = map_votes(engine, cells, held_out.columns, ks, count, progress)
    confusion, by_level = (snp.sum(part, axis=0) for part in zip(*blocks, strict=True))
    noise = noise_scale(math.sqrt(len(ks)), _CONFUSION_SHARE * held_out.bits)
    confusion = add_noise(engine, confusion, noise, draw)
    by_band, rest_of_price = snp.zeros((len(ks), 0)), 1 - _CONFUSION_SHARE
    if not len(scored):
        return confusion, by_band, snp.zeros((len(ks), 0))
    if classes == 2:
        bands = np.searchsorted(validation.GAIN_CUT_OFFS, calibration.levels(2))
        members = bands[:, None] == np.arange(1, len(validation.GAIN_CUT_OFFS) + 1)
        noise = noise_scale(math.sqrt(len(ks)), _GAINS_SHARE * held_out.bits)
        by_band = add_noise(engine, by_level @ words(members.astype(np.int64)), noise, draw)
        rest_of_price -= _GAINS_SHARE

    # A well-ordered pair counts 2, and a tie 1. A row pairs with each row of the other side.
    rest, own = by_level[:, 0], by_level[:, 1]
    twice = engine.multiply(own, rest.cumsum(axis=1) * np.uint64(2) - rest).sum(axis=1)
    more = np.maximum(supports, supports.sum() - supports)[scored].clip(1)
    scale = engine.constant((_PAIR_UNIT << _ROUGH_POINT) // (2 * more))
    pairs = engine.truncate(engine.multiply(twice.reshape(len(ks), -1), scale), _ROUGH_POINT)
    noise = noise_scale(_PAIR_UNIT * math.sqrt(pairs.size), rest_of_price * held_out.bits)
    return confusion, by_band, add_noise(engine, pairs, noise, draw)


def _scored(classes: int) -> Ints:
    """Return the classes that have an AUC. Of two, each gives the other's."""
    return np.arange(
        int(classes == 2), classes if classes <= MAX_SCORED_CLASSES else 0, dtype=np.int64
    )


def _one_over(engine: Engine, counts: Ints) -> Shares:
    return validation.one_over(engine, counts, _ROUGH_POINT)


def _clipped(engine: Engine, rough: Shares) -> Shares:
    """Return scores brought into [0, 1], with POINT fraction bits."""
    one = engine.constant(1 << _ROUGH_POINT)
    _, outside = engine.negative_part(snp.stack([rough, one - rough]))
    return (rough - outside[0] + outside[1]) << np.uint64(POINT - _ROUGH_POINT)
