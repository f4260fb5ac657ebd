"""The neighbours' vote, on shares. Labels, weights and class sizes all stay secret."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.knn.encodings import DistanceEncoding
from colonnade_core.algorithms.knn.types import KnnSettings, Neighbours
from colonnade_core.linalg.arrays import Ints, spans
from colonnade_core.sharing import Bits, Engine, Shares
from colonnade_core.sharing.functions import POINT, divide, exp2, log2, wide_product
from colonnade_core.sharing.selection import argmin, minimum

_WEIGHT_POINT = 40  # The nearest neighbour weighs 2^40.
# Of a weighted vote, the bits that the logarithms and powers leave right. Finer differences are
# ties, and are not opened in a probability.
SURE_BITS = 24
_TIED_UNITS = 8  # Of SURE_BITS. A weighted probability this near to a cut-off equals it.
_BLOCK_WORDS = 1 << 18


def weigh(engine: Engine, encoding: DistanceEncoding, keys: Shares) -> Shares:
    """Return the nearest distance over each distance.

    As in scikit-learn, if any distance is zero then those rows alone vote, and alike.
    """
    mantissas, exponents = encoding.parts(engine, keys)
    zero = engine.to_ring(engine.is_negative(keys - engine.constant(1)))
    exponents = exponents - zero * np.uint64(round(2 * _WEIGHT_POINT * encoding.components.p))
    logarithms = log2(engine, mantissas) + (exponents << np.uint64(POINT))
    root = engine.constant(round(2**60 / encoding.components.p))
    falls = wide_product(engine, logarithms - logarithms[:, :1], root, 60)
    return exp2(engine, engine.constant(_WEIGHT_POINT << POINT) - falls)


def count(engine: Engine, neighbours: Neighbours, settings: KnnSettings) -> Shares:
    """Return the votes as classes by queries by k."""
    neighbours = neighbours[:, : max(settings.ks)]
    bounds = np.arange(1, settings.classes + 1)
    of_class = engine.is_below(neighbours.labels, bounds, settings.label_bits)
    of_class[1:] ^= of_class[:-1].copy()
    ballots = engine.to_ring(of_class)
    if settings.distance_weights:
        ballots = engine.multiply(ballots, neighbours.weights)
    return ballots.cumsum(axis=2)[..., np.array(settings.ks) - 1]


@dataclass(frozen=True, repr=False)
class Tally:
    """Each class's score, along the first axis."""

    scores: Shares
    settings: KnnSettings

    @classmethod
    def of(cls, engine: Engine, votes: Shares, sizes: Ints | None, settings: KnnSettings) -> Tally:
        """If balanced, divide by the leader's class `sizes`. A score is then off by less than 1."""
        if not settings.balanced:
            return cls(votes, settings)
        factors = np.zeros(len(votes), np.int64)
        if sizes is not None:
            least = int(sizes[sizes > 0].min())
            factors[:] = [(least << 61) // max(size, least) for size in sizes.tolist()]
        bits = max(settings.ks).bit_length() + _WEIGHT_POINT * settings.distance_weights + 1
        scores = wide_product(engine, votes, engine.constant(factors[:, None, None]), bits)
        return cls(scores, settings)

    def winners(self, engine: Engine) -> Bits:
        """Return one-hot marks. A tie goes to the lower class."""
        if not (self.settings.distance_weights or self.settings.balanced):  # Whole counts.
            return argmin(engine, -self.scores, max(self.settings.ks).bit_length() + 1)
        sure_bits = SURE_BITS if self.settings.distance_weights else 60
        return first_of_the_greatest(engine, self.scores, sure_bits)

    def probabilities(self, engine: Engine) -> Shares:
        """Return each class's share of the scores, with SURE_BITS fraction bits."""
        return divide(engine, self.scores, self.scores.sum(axis=0), SURE_BITS)

    def above(self, engine: Engine, cut_offs: tuple[float, ...]) -> Bits:
        """Return whether the second class's probability is above each cut-off, for a single k."""
        [k], shares = self.settings.ks, np.array(cut_offs)
        if self.settings.distance_weights or self.settings.balanced:
            second, bits = self.probabilities(engine)[1, :, 0], SURE_BITS + 3
            most = shares * 2**SURE_BITS + _TIED_UNITS
        else:
            second, bits = self.scores[1, :, 0], k.bit_length() + 2
            most = (shares * k).round(9)
        return engine.negate(engine.is_below(second, most.astype(np.int64) + 1, bits))


def tally(
    engine: Engine, neighbours: Neighbours, sizes: Ints | None, settings: KnnSettings
) -> Tally:
    return Tally.of(engine, count(engine, neighbours, settings), sizes, settings)


def first_of_the_greatest(engine: Engine, scores: Shares, sure_bits: int) -> Bits:
    """Mark, along the first axis, the first score that equals the greatest but for rounding."""
    top = -minimum(engine, -scores)
    enough = top - engine.truncate(top, sure_bits) - engine.constant(2)
    return argmin(engine, engine.to_ring(engine.is_negative(scores - enough)), 2)


def blocks(neighbours: Neighbours, settings: KnnSettings) -> list[slice]:
    """Cut the queries into blocks whose votes fit in memory."""
    for_each_k = 16 if settings.balanced or settings.distance_weights else 1
    words = settings.classes * (max(settings.ks) + for_each_k * len(settings.ks))
    return spans(len(neighbours), max(_BLOCK_WORDS // words, 1))
