"""The neighbours' vote, on shares. Labels, weights and class sizes all stay secret."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.knn.encodings import DistanceEncoding
from colonnade_core.algorithms.knn.types import KnnSettings
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.functions import POINT, divide, exp2, log2, wide_product
from colonnade_core.sharing.selection import argmin, index_bits, minimum

_WEIGHT_POINT = 40  # The nearest neighbour weighs 2^40.
# Of a weighted vote, the bits that the logarithms and powers leave right. Finer differences are
# ties, and are not opened in a probability.
_SURE_BITS = 24

CLASSES = Disclosure("the class of each query and validated row", BUSINESS, "each row")
PROBABILITIES = Disclosure(
    "their class probabilities, by every holder's consent", BUSINESS, "each row"
)


@dataclass(frozen=True, repr=False)
class Votes:
    """The secret outcome of some queries' votes."""

    winners: Bits  # The winning class's binary digits by queries by k.
    tallies: Shares  # Queries by k by classes. It has no classes unless probabilities are wanted.


def disclosures(settings: KnnSettings) -> list[Disclosure]:
    """Return what `reveal` opens."""
    ks, classes = settings.ks, settings.classes
    levels = (1 << _SURE_BITS) + 2 if settings.distance_weights else max(ks) + 1
    probabilities = [PROBABILITIES.sized(levels, len(ks) * classes)] * settings.probabilities
    return [CLASSES.sized(classes, len(ks)), *probabilities]


def label_bits(classes: int) -> int:
    """Return how many low bits of a tag hold its label, with one to spare for comparisons."""
    return classes.bit_length() + 1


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


def vote(
    engine: Engine, tags: Shares, weights: Shares | None, sizes: Ints | None, settings: KnnSettings
) -> Votes:
    """Find each query's class for each k and, if asked for, its probabilities.

    `tags` and `weights` are queries by neighbours, nearest first. The leader has the class `sizes`.
    """
    votes = _count(engine, tags, weights, settings)
    bits = max(settings.ks).bit_length() + (0 if weights is None else _WEIGHT_POINT) + 1
    scores = _balance(engine, votes, sizes, bits) if settings.balanced else votes
    if weights is None and not settings.balanced:
        marks = argmin(engine, -scores, bits)
    else:
        leading = _near_the_top(engine, scores, 60 if weights is None else _SURE_BITS)
        marks = argmin(engine, -leading, 2)

    if not settings.probabilities:
        votes = votes[:0]
    elif weights is not None:  # Otherwise the votes and the class sizes give the probabilities.
        votes = divide(engine, scores, scores.sum(axis=0), _SURE_BITS)
    return Votes(index_bits(marks), votes.transpose(1, 2, 0))


def reveal(
    engine: Engine, batches: Sequence[Votes], sizes: Ints | None, settings: KnnSettings
) -> tuple[Ints | None, Floats | None]:
    """Open to the leader the classes, queries by k, and any probabilities."""
    of_classes, *of_tallies = disclosures(settings)
    classes = engine.reveal(snp.hstack([votes.winners for votes in batches]), of_classes)
    if not settings.probabilities:
        return classes, None
    tallies = engine.reveal(snp.concatenate([votes.tallies for votes in batches]), *of_tallies)
    if tallies is None or sizes is None:
        return None, None
    shares = tallies.astype(np.float64)
    if settings.balanced and not settings.distance_weights:
        shares /= np.maximum(sizes, 1)
    return classes, shares / np.maximum(shares.sum(axis=-1, keepdims=True), 1e-300)


def _count(engine: Engine, tags: Shares, weights: Shares | None, settings: KnnSettings) -> Shares:
    """Return the votes as classes by queries by k."""
    bounds = engine.constant(np.arange(1, settings.classes + 1)[:, None, None])
    of_class = engine.is_negative(tags - bounds, label_bits(settings.classes))
    of_class[1:] ^= of_class[:-1].copy()
    ballots = engine.to_ring(of_class)
    if weights is not None:
        ballots = engine.multiply(ballots, weights)
    return ballots.cumsum(axis=2)[..., np.array(settings.ks) - 1]


def _balance(engine: Engine, votes: Shares, sizes: Ints | None, bits: int) -> Shares:
    """Divide by the class sizes, and scale to below 2^61. A score is then off by less than 1."""
    factors = np.zeros(len(votes), np.int64)
    if sizes is not None:
        least = int(sizes[sizes > 0].min())
        factors[:] = [(least << 61) // max(size, least) for size in sizes.tolist()]
    return wide_product(engine, votes, engine.constant(factors[:, None, None]), bits)


def _near_the_top(engine: Engine, scores: Shares, sure_bits: int) -> Shares:
    """Return 1 for each score that only rounding may keep from being the greatest, and else 0."""
    top = -minimum(engine, -scores)
    enough = top - engine.truncate(top, sure_bits) - engine.constant(2)
    return engine.to_ring(engine.negate(engine.is_negative(scores - enough)))
