"""How well each k classifies known rows, scored on shares. Only rounded scores are opened.

The leader alone knows the true classes, and so how many rows each score is over. It enters one
over that count as a secret weight, which makes every score a sum of products.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from colonnade_core.algorithms.knn import voting
from colonnade_core.algorithms.knn.types import UNLABELLED, KnnSettings, Neighbours
from colonnade_core.algorithms.knn.voting import SURE_BITS
from colonnade_core.disclosure import BUSINESS, EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Flags, Floats, Ints, spans
from colonnade_core.linalg.products import inner
from colonnade_core.sharing import Engine, Shares, snp
from colonnade_core.sharing.engine import SHUFFLED_ORDER
from colonnade_core.sharing.functions import divide
from colonnade_core.sharing.selection import index_bits

STEPS = 100  # Of a rounded score.
# With more classes than these, the rounded figures would take too much of a budget.
MAX_CONFUSED_CLASSES, MAX_SCORED_CLASSES = 6, 32
GAIN_CUT_OFFS = 0.05, 0.1, 0.2, 0.3, 0.5, 0.7

POINT = 54  # Fraction bits of a score.
_TIE_BITS = 32  # Scores that agree to this many bits are tied.
_SORTED_AT_ONCE = 1 << 18

SCORES = Disclosure("validation scores, as fractions rounded to 0.01", BUSINESS, "all rows")
EXACT_SCORES = Disclosure("exact validation scores", BUSINESS, "all rows", consent="open_policy")
CHOSEN_K = Disclosure("which k was chosen", EVERYONE, "all rows")


@dataclass(frozen=True, repr=False)
class Truth:
    """The leader's classes, or UNLABELLED. The other parties know only the arrays' lengths."""

    held_out: Ints
    sample: Ints  # Of training rows.

    def marks(self, classes: int) -> Flags:
        """Return classes by rows, the held-out ones first."""
        marks: Flags = np.concatenate([self.held_out, self.sample]) == np.arange(classes)[:, None]
        return marks

    def supports(self, classes: int) -> Ints:
        return np.bincount(self.held_out[self.held_out != UNLABELLED], minlength=classes)


@dataclass(frozen=True, repr=False)
class Scores:
    """What the leader learns. The first three are by k, and the rest for the chosen k."""

    accuracies: Floats
    training_accuracies: Floats
    measures: Floats
    auc: float | None  # Each class against the rest, averaged. It needs two held-out classes.
    recalls: Floats | None
    precisions: Floats | None
    confusion: Ints | None  # True by predicted. Unless exact, it is made of rounded shares.
    above: Floats | None  # Of two classes, the share of each that is above each of GAIN_CUT_OFFS.


def disclosures(settings: KnnSettings) -> list[Disclosure]:
    """Return all that `validate` shows."""
    count = sum(_figures(settings))
    scores = (
        EXACT_SCORES.sized(2 << POINT, count) if settings.exact else SCORES.sized(STEPS + 1, count)
    )
    chosen = [CHOSEN_K.sized(len(settings.ks))] if len(settings.ks) > 1 else []
    return [scores, *chosen] if settings.noisy else [scores, SHUFFLED_ORDER, *chosen]


def validate(
    engine: Engine, neighbours: Neighbours, truth: Truth, sizes: Ints | None, settings: KnnSettings
) -> tuple[int, Scores | None]:
    """Return the least k with the best measure and, at the leader, the scores.

    `neighbours` are those of the held-out rows, and then those of the sample.
    """
    held_out = neighbours[: len(truth.held_out)]
    accuracy, training, measure = _accuracies(engine, neighbours, truth, sizes, settings)
    if settings.measure != "balanced-accuracy":
        by_auc = settings.measure == "auc"
        measure = _areas(engine, held_out, truth, sizes, settings) if by_auc else accuracy

    best = choose(engine, measure)
    chosen = replace(settings, ks=(settings.ks[best],))

    area = snp.zeros(0)
    if settings.measure != "auc":
        area = _areas(engine, held_out, truth, sizes, chosen)
    by_class = _by_class(engine, held_out, truth, sizes, chosen)
    above = _above(engine, held_out, truth, sizes, chosen)
    figures = accuracy, training, measure, area, *by_class, above
    return chosen.ks[0], open_scores(engine, figures, truth, best, settings)


def choose(engine: Engine, measures: Shares) -> int:
    """Open the place of the first of the best."""
    if len(measures) == 1:
        return 0
    marks = voting.first_of_the_greatest(engine, measures[:, None], _TIE_BITS)
    place = engine.reveal(index_bits(marks), CHOSEN_K.sized(len(measures)))
    assert place is not None
    return int(place[0])


def open_scores(
    engine: Engine, figures: Sequence[Shares], truth: Truth, best: int, settings: KnnSettings
) -> Scores | None:
    """Open to the leader as many of each kind of figure as `_figures` lists."""
    lengths = _figures(settings)
    secret = snp.concatenate([each[:length] for each, length in zip(figures, lengths, strict=True)])
    if not settings.exact:
        half = engine.constant(1 << POINT - 1)
        secret = engine.truncate(secret * np.uint64(STEPS) + half, POINT)
    opened = engine.reveal(secret, disclosures(settings)[0])
    if opened is None:
        return None
    fractions = (opened / (2**POINT if settings.exact else STEPS)).round(11)
    return _read(np.split(fractions, np.cumsum(lengths)[:-1]), truth, best, settings)


def _figures(settings: KnnSettings) -> tuple[int, ...]:
    """Return how many of each kind are opened, leaving out those that others give.

    The kinds: accuracy, training accuracy, measure, AUC, confusion, recall, precision and gains.
    """
    ks, classes = len(settings.ks), settings.classes
    confused = settings.exact or classes <= MAX_CONFUSED_CLASSES
    scored = not settings.exact and classes <= MAX_SCORED_CLASSES
    area = settings.measure != "auc" and (scored or not settings.noisy)
    curves = ks, 0 if settings.noisy else ks, ks * (settings.measure != "accuracy"), int(area)
    by_class = classes**2 * confused, classes * (scored and not confused), classes * scored
    return *curves, *by_class, 2 * len(GAIN_CUT_OFFS) if classes == 2 else 0


def _read(figures: list[Floats], truth: Truth, best: int, settings: KnnSettings) -> Scores:
    accuracies, training, measures, area, shares, recalls, precisions, above = figures
    supports, confusion = truth.supports(settings.classes), None
    if len(shares):
        shares = shares.reshape(settings.classes, -1)
        recalls, confusion = shares.diagonal(), np.rint(shares * supports[:, None]).astype(np.int64)
    if settings.exact and confusion is not None:
        precisions = confusion.diagonal() / np.maximum(confusion.sum(axis=0), 1)
    areas = measures[best:] if settings.measure == "auc" else area
    return Scores(
        accuracies,
        training if len(training) else np.ones_like(accuracies),
        measures if len(measures) else accuracies,
        float(areas[0]) if len(areas) and np.count_nonzero(supports) > 1 else None,
        recalls if len(recalls) else None,
        precisions if len(precisions) else None,
        confusion,
        # Noise could make a share rise with the cut-off.
        np.minimum.accumulate(above.reshape(2, -1), axis=1) if len(above) else None,
    )


def one_over(engine: Engine, counts: Ints, point: int = POINT) -> Shares:
    """Return the reciprocals of the leader's counts, and 0 for a count of 0."""
    return engine.constant(((2 << point) // np.maximum(counts, 1) + 1) // 2 * (counts > 0))


def _accuracies(
    engine: Engine, neighbours: Neighbours, truth: Truth, sizes: Ints | None, settings: KnnSettings
) -> Shares:
    """Return, each by k: the accuracy, that on the sample, and the mean of the classes' recalls."""
    marks, supports = truth.marks(settings.classes), truth.supports(settings.classes)
    held = np.arange(len(neighbours)) < len(truth.held_out)
    counts = [
        held * supports.sum(),
        ~held * marks[:, ~held].sum(),
        held * (supports @ marks) * np.count_nonzero(supports),
    ]
    weights = one_over(engine, np.array(counts))

    def score(engine: Engine, block: slice) -> Shares:
        winners = voting.tally(engine, neighbours[block], sizes, settings).winners(engine)
        right = snp.xor(engine.and_(winners, snp.as_bits(marks[:, block, None])))
        return engine.multiply(weights[:, block], engine.to_ring(right), np.matmul)

    return snp.sum(engine.schedule.map_blocks(score, voting.blocks(neighbours, settings)), axis=0)


def _by_class(
    engine: Engine, held_out: Neighbours, truth: Truth, sizes: Ints | None, settings: KnnSettings
) -> tuple[Shares, Shares, Shares]:
    """Return the confusion matrix as shares of each true class, the recalls and the precisions."""
    classes, marks = settings.classes, truth.marks(settings.classes)
    if classes > MAX_SCORED_CLASSES and not settings.exact:
        return snp.zeros(0), snp.zeros(0), snp.zeros(0)

    def count(engine: Engine, block: slice) -> Shares:
        winners = voting.tally(engine, held_out[block], sizes, settings).winners(engine)
        return engine.multiply(
            engine.constant(marks[:, block]), engine.to_ring(winners[..., 0]), inner
        )

    blocks = voting.blocks(held_out, settings)
    if classes > MAX_SCORED_CLASSES:  # Each block's matrix would outweigh its votes.
        blocks = spans(len(held_out), 4 * classes)
    confusion = snp.sum(engine.schedule.map_blocks(count, blocks), axis=0)
    shares = engine.multiply(confusion, one_over(engine, truth.supports(classes))[:, None])
    diagonal, precisions = np.diag_indices(classes), snp.zeros(0)
    if not settings.exact:
        precisions = divide(engine, confusion[diagonal], confusion.sum(axis=0), POINT)
    return shares.ravel(), shares[diagonal], precisions


def _above(
    engine: Engine, held_out: Neighbours, truth: Truth, sizes: Ints | None, settings: KnnSettings
) -> Shares:
    """Return, for each of two classes, the share of its rows above each of GAIN_CUT_OFFS."""
    if settings.classes != 2:
        return snp.zeros(0)
    weights = one_over(engine, truth.marks(2) * truth.supports(2)[:, None])

    def count(engine: Engine, block: slice) -> Shares:
        above = voting.tally(engine, held_out[block], sizes, settings).above(engine, GAIN_CUT_OFFS)
        return engine.multiply(weights[:, block], engine.to_ring(above), inner)

    blocks = voting.blocks(held_out, settings)
    return snp.sum(engine.schedule.map_blocks(count, blocks), axis=0).ravel()


def _areas(
    engine: Engine, held_out: Neighbours, truth: Truth, sizes: Ints | None, settings: KnnSettings
) -> Shares:
    """Return the AUC by k, from the ranks of each class's rows when sorted by its probability.

    A tie counts half, so the rows are sorted twice: with the class's own first among equals, and
    then last. Unlabelled rows come after all.
    """
    rows, supports = len(held_out), truth.supports(settings.classes)
    scored = slice(1 if settings.classes == 2 else 0, None)  # Of two, each gives the other's.
    own, positives = truth.marks(settings.classes)[scored, :rows], supports[scored]
    plain = not (settings.distance_weights or settings.balanced)
    key_bits = max(settings.ks).bit_length() if plain else SURE_BITS + 1

    def probabilities(engine: Engine, block: slice) -> Shares:
        tally = voting.tally(engine, held_out[block], sizes, settings)
        return (tally.scores if plain else tally.probabilities(engine))[scored]

    keys = snp.hstack(engine.schedule.map_blocks(probabilities, voting.blocks(held_out, settings)))
    keys += engine.constant((truth.held_out[:, None] == UNLABELLED) << key_bits)
    key_stop = (2 << key_bits) * 2 * rows  # Room for the unlabelled rows, and for breaking ties.
    bits = (key_stop - 1).bit_length() + 1  # A difference of keys has a sign too.
    sorts = np.array(list(np.ndindex(2, len(own), len(settings.ks))))

    def rank_sums(engine: Engine, block: slice) -> Shares:
        own_first, c, k = sorts[block].T
        ties = (own[c] ^ own_first[:, None]) * rows + np.arange(rows)
        key = keys[c, :, k] * np.uint64(2 * rows) + engine.constant(ties)
        _, ranked = engine.least([key, engine.constant(own[c])], [bits, 64], rows)
        return ranked @ np.arange(rows, dtype=np.uint64)

    blocks = spans(len(sorts), max(_SORTED_AT_ONCE // rows, 1))
    sums = snp.concatenate(engine.schedule.map_blocks(rank_sums, blocks)).reshape(2, len(own), -1)
    wins = sums.sum(axis=0) - engine.constant(positives * (positives - 1))[:, None]
    pairs = 2 * positives * (supports.sum() - positives) * np.count_nonzero(positives)
    return engine.multiply(wins, one_over(engine, pairs)[:, None]).sum(axis=0)
