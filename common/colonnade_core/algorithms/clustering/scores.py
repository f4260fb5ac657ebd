"""How well a clustering fits, and which k fits best, computed on shares.

Ratios have SCORE_BITS bits after the point. Only hundredths, within a fixed range, may be opened.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from colonnade_core.algorithms.clustering.assignment import (
    Assignment,
    Centres,
    cluster_means,
    squared_gaps,
)
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Flags, Ints, Words, spans, words
from colonnade_core.linalg.products import matmul
from colonnade_core.points.blocks import Block
from colonnade_core.points.point_table import Points
from colonnade_core.sharing import Bits, Engine, Masked, Shares, selection, snp
from colonnade_core.sharing.functions import (
    POINT,
    divide,
    divide_by_counts,
    log2,
    rough_square_root,
)

SCORE_BITS = 20
WORST_OVERLAP = 10  # A Davies-Bouldin score is given as at most this, so that its range is small.
SILHOUETTE_ROWS = 500  # The size of its sample. The cost grows with the square.

CHOSEN_K = Disclosure("which k was chosen", EVERYONE, "all rows")

_FAR = (1 << 31) + (1 << 22)  # Beyond any distance.
_PIECE = 1 << 14  # Values to take roots or quotients of at a time.
_LEAST_DROP = 0.07  # In bits of inertia. Smaller drops, 5%, count as a flat curve.


def percent_explained(engine: Engine, within: Shares, total: Shares) -> Shares:
    """Return 1 - within / total in hundredths, and 0 if that is negative or nothing varies."""
    within, total = engine.truncate(snp.stack([within, total]), 8)
    return _hundredths(engine, total - within, total, 1)


class Silhouette:
    """The mean silhouette (Rousseeuw, 1987) of sampled rows among themselves, for any clusters."""

    def __init__(self, engine: Engine, points: Points, rows: Ints) -> None:
        self._points, self._rows = points, rows
        roots = _in_pieces(engine, rough_square_root, squared_gaps(engine, points.at(rows)))
        self._distances = engine.mask(roots)[0].map(partial(symmetric, size=len(rows)))

    def total(self, engine: Engine, assignments: list[Assignment]) -> Shares:
        """Return the sum over the rows."""
        members = self._members(engine, assignments)
        [factor] = engine.mask(members, settled=True)
        sums, counts = engine.product(factor, self._distances, matmul), members.sum(axis=1)
        each = _silhouettes(engine, members, factor, sums, counts, len(self._rows))
        return each.sum(keepdims=True)

    def hundredths(self, engine: Engine, total: Shares) -> Shares:
        return _mean_silhouette(engine, total, engine.constant(len(self._rows)))

    def _members(self, engine: Engine, assignments: list[Assignment]) -> Shares:
        def pick(engine: Engine, part: Assignment, rows: Ints) -> Bits:
            here: Flags = (rows >= 0) & (rows < len(part.distances))
            marks = engine.settle(part.marks)  # The arbiter does not know the rows.
            return marks[:, rows * here] & here

        rows = [self._rows - block.span.start for block in self._points.blocks]
        picked = engine.schedule.map_shards(pick, assignments, rows)
        return engine.to_ring(snp.xor(picked))


class CellSilhouette:
    """The mean silhouette of rows that lie round weighted cells, all with one variance."""

    def __init__(
        self, engine: Engine, gaps: Shares, counts: Shares, variance: Shares, max_count: int
    ) -> None:
        self._counts, self._max_count = counts, max_count
        squares = snp.concatenate([snp.zeros(1), gaps]) + 2 * variance
        roots = _in_pieces(engine, rough_square_root, squares)
        distances = snp.as_shares(symmetric(snp.addend(roots[1:]), len(counts)))
        distances += roots[:1] * np.eye(len(counts), dtype=np.uint64)
        weighted = engine.multiply(distances, counts[:, None])
        [self._table] = engine.mask(snp.column_stack([weighted, counts]))

    def total(self, engine: Engine, members: Shares) -> Shares:
        """Return the sum over the rows, for clusters of cells that 1s mark."""
        [factor] = engine.mask(members)
        sums = engine.product(factor, self._table, matmul)
        each = _silhouettes(engine, members, factor, sums[:, :-1], sums[:, -1], self._max_count)
        return engine.multiply(each, self._counts).sum(keepdims=True)

    def hundredths(self, engine: Engine, total: Shares) -> Shares:
        return _mean_silhouette(engine, total, self._counts.sum(keepdims=True))


def _silhouettes(
    engine: Engine, members: Shares, factor: Masked, sums: Shares, counts: Shares, rows: int
) -> Shares:
    """Return each point's silhouette, from its sum of distances to each cluster's rows.

    `factor` is the masked `members`. A point that is alone, or has no other cluster, scores 0.
    """
    counts = counts[:, None]
    inside, own_counts = (
        engine.product(factor, other).sum(axis=0) for other in engine.mask(sums, counts)
    )
    means, empty = _mean_distances(engine, sums, counts, rows)
    nearest = selection.minimum(engine, means + (members + empty) * np.uint64(_FAR), 35)

    # Both mean distances are taken times the count of other members, which saves a division.
    outside = engine.multiply(nearest, own_counts - engine.constant(1))
    larger, defined = engine.schedule.side_by_side(
        lambda e: outside - e.negative_part(outside - inside)[1],
        lambda e: e.to_ring(e.is_negative(nearest - e.constant(_FAR))),
    )
    return divide(engine, engine.multiply(defined, outside - inside), larger, SCORE_BITS)


def _mean_silhouette(engine: Engine, total: Shares, rows: Shares) -> Shares:
    """Return the mean plus 1, which is never negative, in hundredths."""
    rows = rows * (1 << SCORE_BITS)
    return _hundredths(engine, total + rows, rows, 2)


def davies_bouldin(
    engine: Engine, points: Points, assignments: list[Assignment], variance: Shares | None = None
) -> Shares:
    """Return the Davies-Bouldin score in hundredths. Empty clusters are left out.

    With a `variance`, each point stands for rows that lie round it.
    """
    scatter = snp.zeros(1) if variance is None else variance
    means, counts = cluster_means(engine, points, assignments)
    by_cluster, gaps = engine.schedule.side_by_side(
        lambda e: _mean_distances(
            e, _spreads(e, points, assignments, means, scatter), counts, points.weight
        ),
        lambda e: _in_pieces(e, rough_square_root, squared_gaps(e, means)),
    )

    def similarity(engine: Engine, pairs: Shares) -> Shares:
        spread, gap, empties = pairs
        ratio, defined = engine.schedule.side_by_side(
            lambda e: divide(e, spread, gap, SCORE_BITS),
            lambda e: e.to_ring(e.and_(*e.is_negative(snp.stack([-gap, empties])))),
        )
        return engine.multiply(defined, ratio)

    (spreads, empty), (first, second) = by_cluster, np.triu_indices(len(means), 1)
    empties = empty[first] + empty[second] - engine.constant(1)
    pairs = snp.stack([spreads[first] + spreads[second], gaps, empties])
    similarities = symmetric(snp.addend(_in_pieces(engine, similarity, pairs)), len(means))
    total = -selection.minimum(engine, -snp.as_shares(similarities)).sum(keepdims=True)
    filled = engine.constant(len(means)) - empty.sum()
    return _hundredths(engine, total, filled * (1 << SCORE_BITS), WORST_OVERLAP)


def _spreads(
    engine: Engine, points: Points, assignments: list[Assignment], means: Shares, scatter: Shares
) -> Shares:
    """Return each cluster's weighted sum of distances to its mean."""
    prepared = Centres.prepare(engine, means)

    def add_up(engine: Engine, block: Block, part: Assignment) -> Shares:
        [members] = engine.mask(engine.to_ring(part.marks), settled=True)
        scores = engine.product(members, engine.mask(prepared.scores(engine, block))[0])
        squares = scores.sum(axis=0) + block.norms + scatter
        roots = [rough_square_root(engine, squares[piece]) for piece in spans(block.rows, _PIECE)]
        [weighted] = engine.mask(block.weigh(engine, snp.concatenate(roots)))
        return engine.product(members, weighted, np.matmul)

    return points.sum(engine, add_up, assignments)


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
    return snp.concatenate(engine.schedule.map_blocks(function, pieces))


def _hundredths(engine: Engine, numerator: Shares, denominator: Shares, most: int) -> Shares:
    """Return a quotient in hundredths, held between 0 and `most`. A half is rounded down."""
    passed = engine.is_negative(words(np.arange(1, 200 * most, 2)) * denominator - 200 * numerator)
    return engine.to_ring(passed).sum(keepdims=True)


def symmetric(pairs: Words, size: int) -> Words:
    """Return the matrix with these values for each pair, and zeros on its diagonal."""
    matrix = np.zeros((size, size), np.uint64)
    matrix[np.triu_indices(size, 1)] = pairs
    return matrix + matrix.T
