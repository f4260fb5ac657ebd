"""What the leader is told of each query, in as few bits as will say it."""

import math
from collections.abc import Callable

import numpy as np

from colonnade_core.algorithms.knn import voting
from colonnade_core.algorithms.knn.types import KnnSettings, Neighbours, Predictions, TrainingSet
from colonnade_core.algorithms.knn.voting import SURE_BITS, Tally
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Floats, Ints, words
from colonnade_core.sharing import Bits, ClearEngine, Engine, Shares, snp
from colonnade_core.sharing.selection import index_bits

_STEPS = 15  # A weighted probability is a multiple of 1/15, which takes four bits.
_Answer = Callable[[Shares | Bits, Disclosure], Ints | None]

CLASSES = Disclosure("the class of each classified row", BUSINESS, "each row")
BANDS = Disclosure("the risk band of each classified row", BUSINESS, "each row")
VOTES = Disclosure("each classified row's votes for each class", BUSINESS, "each row")
PROBABILITIES = Disclosure("each classified row's class probabilities", BUSINESS, "each row")
NEIGHBOURS = Disclosure(
    "the IDs of each classified row's neighbours", BUSINESS, "each row", consent="neighbours"
)


def disclosures(settings: KnnSettings, rows: int) -> list[Disclosure]:
    """Return what `predict` opens for any one of the ks, in the order that it does."""
    k, classes = max(settings.ks), settings.classes
    shown = [BANDS.sized(len(settings.bands) + 1) if settings.bands else CLASSES.sized(classes)]
    if settings.probabilities and settings.distance_weights:
        steps = (1 << SURE_BITS) + 1 if settings.exact else _STEPS
        shown.append(PROBABILITIES.sized(steps + 1, 1 if classes == 2 else classes))
    elif settings.probabilities:  # The class follows from the votes.
        values = max(_outcomes(each, classes) or each + 1 for each in settings.ks)
        shown = [VOTES.sized(values, 1 if _outcomes(k, classes) else classes - 1)]
    if settings.neighbours:
        shown.append(NEIGHBOURS.sized(2 * rows, k))
    return shown


def predict(
    engine: Engine, neighbours: Neighbours, training: TrainingSet, settings: KnnSettings
) -> Predictions | None:
    """Let the neighbours vote, for a single k, and open the outcome to the leader."""
    sizes, shown = training.class_sizes(settings.classes), disclosures(settings, training.rows)
    withheld = np.zeros(len(neighbours), np.bool_)

    def answer(secret: Shares | Bits, disclosure: Disclosure) -> Ints | None:
        opened, unanswered = engine.answer(secret, disclosure)
        if unanswered is not None:
            withheld[unanswered] = True
        return opened

    method = _by_votes if settings.probabilities and not settings.distance_weights else _by_class
    if settings.bands:
        method = _by_band
    classes, probabilities = method(engine, neighbours, sizes, settings, shown, answer)
    rows = answer(neighbours.rows[:, : settings.ks[0]], shown[-1]) if settings.neighbours else None
    if classes is None:
        return None
    rows = None if rows is None else rows >> 1
    return Predictions(classes, withheld, probabilities, rows, banded=bool(settings.bands))


def _by_band(
    engine: Engine,
    neighbours: Neighbours,
    sizes: Ints | None,
    settings: KnnSettings,
    shown: list[Disclosure],
    answer: _Answer,
) -> tuple[Ints | None, Floats | None]:
    def vote(engine: Engine, block: slice) -> Shares:
        tally = voting.tally(engine, neighbours[block], sizes, settings)
        return engine.to_ring(tally.above(engine, settings.bands)).sum(axis=0)

    bands = engine.schedule.map_blocks(vote, voting.blocks(neighbours, settings))
    return answer(snp.concatenate(bands), shown[0]), None


def _by_class(
    engine: Engine,
    neighbours: Neighbours,
    sizes: Ints | None,
    settings: KnnSettings,
    shown: list[Disclosure],
    answer: _Answer,
) -> tuple[Ints | None, Floats | None]:
    def vote(engine: Engine, block: slice) -> tuple[Bits, Shares]:
        tally = voting.tally(engine, neighbours[block], sizes, settings)
        winners = index_bits(tally.winners(engine)[..., 0])
        if not settings.probabilities:
            return winners, snp.zeros(0)
        steps = tally.probabilities(engine)[-shown[1].count :, :, 0].T
        if not settings.exact:
            half = engine.constant(1 << SURE_BITS - 1)
            steps = engine.truncate(steps * np.uint64(_STEPS) + half, SURE_BITS)
        return winners, steps

    winners, steps = zip(
        *engine.schedule.map_blocks(vote, voting.blocks(neighbours, settings)), strict=True
    )
    classes = answer(snp.hstack(winners), shown[0])
    opened = answer(snp.concatenate(steps), shown[1]) if settings.probabilities else None
    if opened is None:
        return classes, None
    if settings.classes == 2:
        opened = np.hstack([(1 << SURE_BITS if settings.exact else _STEPS) - opened, opened])
    return classes, normalised(opened.clip(0).astype(np.float64))


def _by_votes(
    engine: Engine,
    neighbours: Neighbours,
    sizes: Ints | None,
    settings: KnnSettings,
    shown: list[Disclosure],
    answer: _Answer,
) -> tuple[Ints | None, Floats | None]:
    """Open the running totals of the votes or, if it can, just their number among all such totals.

    That number is the sum of one binomial coefficient for each total, as in the combinatorial
    number system.
    """
    [k] = settings.ks
    numbered = _outcomes(k, settings.classes)
    terms = np.zeros((0, k + 1), np.int64)
    if numbered:
        table = [math.comb(t + c, c + 1) for c in range(settings.classes - 1) for t in range(k + 1)]
        terms = np.array(table, np.int64).reshape(-1, k + 1)

    def vote(engine: Engine, block: slice) -> Shares:
        totals = voting.count(engine, neighbours[block], settings)[:-1, :, 0].cumsum(axis=0).T
        if not numbered:
            return totals
        above = engine.negate(engine.is_below(totals, np.arange(1, k + 1), k.bit_length() + 1))
        steps = engine.to_ring(above).transpose(1, 2, 0).reshape(len(totals), -1)
        return steps @ words(np.diff(terms)).reshape(-1, 1)

    secret = snp.concatenate(engine.schedule.map_blocks(vote, voting.blocks(neighbours, settings)))
    totals = answer(secret, shown[0])
    if totals is None or sizes is None:
        return None, None
    if numbered:
        rest, totals = totals[:, 0], np.empty((len(totals), len(terms)), np.int64)
        for c in reversed(range(len(terms))):
            totals[:, c] = np.searchsorted(terms[c], rest, "right") - 1
            rest = rest - terms[c, totals[:, c]]
    votes, clear = np.diff(totals, prepend=0, append=k), ClearEngine()
    tally = Tally.of(clear, clear.constant(votes.T[..., None]), sizes, settings)
    classes = snp.addend(tally.winners(clear))[..., 0].argmax(axis=0)
    return classes, normalised(votes / (np.maximum(sizes, 1) if settings.balanced else 1))


def _outcomes(k: int, classes: int) -> int:
    """Return in how many ways the votes can fall, or 0 if numbering those would not help."""
    ways = math.comb(k + classes - 1, k)
    return ways if classes > 2 and ways < 1 << 62 else 0


def normalised(scores: Floats) -> Floats:
    shares: Floats = scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-300)
    return shares
