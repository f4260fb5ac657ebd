"""How well a clustering fits, and which k fits best, computed on shares.

Scores have SCORE_BITS bits after the point, and must be rounded to hundredths before being opened.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

from colonnade_core.algorithms.assignment import Assignment, Centres
from colonnade_core.algorithms.partition import cluster_means, squared_gaps
from colonnade_core.algorithms.points import Points
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Flags, Ints, spans, words
from colonnade_core.linalg.products import matmul
from colonnade_core.sharing import Bits, Engine, Shares, selection, snp
from colonnade_core.sharing.division import divide_by_counts
from colonnade_core.sharing.functions import POINT, divide, log2, square_root

SCORE_BITS = 20
WORST_OVERLAP = 10  # A Davies-Bouldin score is given as at most this, so that its range is small.
SILHOUETTE_ROWS = 500  # The size of its sample. The cost grows with the square.

CHOSEN_K = Disclosure("which k was chosen", EVERYONE, "all rows")

_FAR = (1 << 31) + 1024  # Beyond any distance.
_PIECE = 1 << 14  # Values to take roots or quotients of at a time.
_LEAST_DROP = 0.07  # In bits of inertia. Smaller drops, 5%, count as a flat curve.


def percent_explained(engine: Engine, within: Shares, total: Shares) -> Shares:
    """Return 1 - within / total in hundredths, and 0 if that is negative or nothing varies."""
    within, total = engine.truncate(snp.stack([within, total]), 8)
    passed = engine.is_negative(200 * within - words(np.arange(1, 200, 2)) * total)
    return engine.to_ring(passed).sum(keepdims=True)


def hundredths(engine: Engine, score: Shares) -> Shares:
    return engine.truncate(100 * score + engine.constant(1 << SCORE_BITS - 1), SCORE_BITS)


class Silhouette:
    """The mean silhouette (Rousseeuw, 1987) of sampled rows among themselves, for any clusters."""

    def __init__(self, engine: Engine, points: Points, rows: Ints) -> None:
        self._points, self._rows = points, rows
        roots = _in_pieces(engine, square_root, squared_gaps(engine, points.at(rows.tolist())))
        [self._distances] = engine.mask(_symmetric(roots, len(rows)))

    def score(self, engine: Engine, assignments: list[Assignment]) -> Shares:
        """A row scores 0 if it is alone in its cluster, or if there is no other cluster."""
        members = self._members(engine, assignments)
        counts = members.sum(axis=1, keepdims=True)
        [factor] = engine.mask(members, settled=True)
        sums = engine.product(factor, self._distances, matmul)
        own_sums, own_counts = (
            engine.product(factor, other).sum(axis=0) for other in engine.mask(sums, counts)
        )
        sizes = snp.vstack([own_counts - engine.constant(1), snp.broadcast_to(counts, sums.shape)])
        totals = snp.vstack([own_sums, sums])
        means, empty = _mean_distances(engine, totals, sizes, len(self._rows))

        inside = means[0]
        outside = selection.minimum(engine, means[1:] + (members + empty[1:]) * np.uint64(_FAR))
        larger = outside - engine.negative_part(outside - inside)[1]
        defined = engine.is_negative(outside + empty[0] * np.uint64(_FAR) - engine.constant(_FAR))
        gains = engine.multiply(engine.to_ring(defined), outside - inside)
        total = divide(engine, gains, larger, SCORE_BITS).sum(keepdims=True)
        return engine.truncate(total * np.uint64((1 << 32) // len(self._rows)), 32)

    def _members(self, engine: Engine, assignments: list[Assignment]) -> Shares:
        def pick(engine: Engine, number: int) -> Bits:
            span = self._points.blocks[number].span
            here: Flags = (span.start <= self._rows) & (self._rows < span.stop)
            marks = engine.settle(assignments[number].marks)  # The arbiter does not know the rows.
            return marks[:, (self._rows - span.start) * here] & here

        picked = engine.map_blocks(pick, range(len(assignments)))
        return engine.to_ring(snp.xor(picked))


def davies_bouldin(engine: Engine, points: Points, assignments: list[Assignment]) -> Shares:
    """Return the Davies-Bouldin score of all rows. Empty clusters are left out."""
    means, counts = cluster_means(engine, points, assignments)
    prepared = Centres.prepare(engine, means)

    def add_up(engine: Engine, number: int) -> Shares:
        block, marks = points.blocks[number], assignments[number].marks
        squares = prepared.scores(engine, block) + block.norms
        pieces = spans(block.rows, _PIECE)
        return reduce(add, (add_piece(engine, marks[:, p], squares[:, p]) for p in pieces))

    def add_piece(engine: Engine, marks: Bits, squares: Shares) -> Shares:
        [members] = engine.mask(engine.to_ring(marks), settled=True)
        roots = square_root(engine, engine.product(members, engine.mask(squares)[0]).sum(axis=0))
        return engine.product(members, engine.mask(roots)[0], np.matmul)

    sums = snp.sum(engine.map_blocks(add_up, range(len(assignments))), axis=0)
    spreads, empty = _mean_distances(engine, sums, counts, points.rows)

    def similarity(engine: Engine, pairs: Shares) -> Shares:
        spread, squared_gap, empties = pairs
        defined = engine.and_(*engine.is_negative(snp.stack([-squared_gap, empties])))
        spread = engine.multiply(engine.to_ring(defined), spread)
        return divide(engine, spread, square_root(engine, squared_gap), SCORE_BITS)

    first, second = np.triu_indices(len(means), 1)
    empties = empty[first] + empty[second] - engine.constant(1)
    pairs = snp.stack([spreads[first] + spreads[second], squared_gaps(engine, means), empties])
    similarities = _symmetric(_in_pieces(engine, similarity, pairs), len(means))
    total = -selection.minimum(engine, -similarities).sum(keepdims=True)
    score = divide(engine, total, engine.constant(len(means)) - empty.sum(), 0)
    return score + engine.negative_part(engine.constant(WORST_OVERLAP << SCORE_BITS) - score)[1]


def elbow_sharpness(engine: Engine, ks: Sequence[int], within: Shares, total: Shares) -> Shares:
    """Return the drop in log inertia that reaches each k, from 2 up, over the drop after it.

    The curve starts at the total, for k = 1. After its end, the least of its drops is assumed.
    """
    logs = log2(engine, snp.concatenate([total, within]))
    steps = np.diff(ks, prepend=1)
    drops = engine.truncate((logs[:-1] - logs[1:]) * words((1 << 16) // steps), 16)
    drops -= engine.negative_part(drops)[1]
    least = selection.minimum(engine, drops[:, None])
    after = snp.concatenate([drops[1:], least]) + engine.constant(round(_LEAST_DROP * 2**POINT))
    return divide(engine, drops, after, SCORE_BITS)


def announce_best(engine: Engine, merits: Shares) -> int:
    """Open to every party where the first of the greatest merits is."""
    digits = selection.index_bits(selection.argmin(engine, -merits[:, None]))
    best = engine.reveal(digits, CHOSEN_K.sized(len(merits)))
    assert best is not None
    return int(best.item())


def _mean_distances(
    engine: Engine, sums: Shares, counts: Shares, rows: int
) -> tuple[Shares, Shares]:
    """Return the means, and 1 where the count is zero."""
    return divide_by_counts(
        engine, sums, counts, max_total=rows * _FAR, max_count=rows, max_mean=_FAR
    )


def _in_pieces(
    engine: Engine, function: Callable[[Engine, Shares], Shares], values: Shares
) -> Shares:
    pieces = [values[..., piece] for piece in spans(values.shape[-1], _PIECE)]
    return snp.concatenate(engine.map_blocks(function, pieces))


def _symmetric(pairs: Shares, size: int) -> Shares:
    matrix = snp.zeros((size, size))
    matrix[np.triu_indices(size, 1)] = pairs
    return matrix + matrix.T
