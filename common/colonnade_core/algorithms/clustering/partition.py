"""Sums over the secret clusters of an assignment."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade_core.algorithms.clustering.assignment import Assignment, Centres
from colonnade_core.algorithms.inputs import Rows
from colonnade_core.linalg.arrays import Flags, Words, slices, spans
from colonnade_core.linalg.products import inner
from colonnade_core.points.blocks import Block, OwnedBlock
from colonnade_core.points.point_table import Points
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.division import divide_by_counts
from colonnade_core.sharing.engine import bits_to_widen

_PIECE_VALUES = 1 << 17  # Of a block at a time, as tables may take several times their memory.


def nearest_totals(engine: Engine, points: Points, centres: Centres) -> Shares:
    """Return the sum of each centre's nearest points, and their count as a last column."""
    distance_bits, bits = points.bounds.distance_bits, _total_bits(points)

    def add_up(engine: Engine, block: Block) -> Shares:
        return _block_totals(engine, block, centres.nearest(engine, block, distance_bits), bits)

    return _totals(engine, points, points.sum(engine, add_up))


def means_of(engine: Engine, points: Points, totals: Shares) -> tuple[Shares, Shares]:
    """Return each cluster's mean, zero if it is empty, and 1 where it is."""
    return divide_by_counts(
        engine,
        totals[:, :-1],
        totals[:, -1:],
        max_total=points.bounds.column_total,
        max_count=points.weight,
        max_mean=points.bounds.coordinate,
    )


def cluster_means(
    engine: Engine, points: Points, assignments: list[Assignment]
) -> tuple[Shares, Shares]:
    """Return each cluster's mean, zero if it is empty, and its count of rows."""
    bits = _total_bits(points)

    def add_up(engine: Engine, block: Block, part: Assignment) -> Shares:
        return _block_totals(engine, block, part.marks, bits)

    totals = _totals(engine, points, points.sum(engine, add_up, assignments))
    return means_of(engine, points, totals)[0], totals[:, -1]


def cluster_sums(
    engine: Engine,
    assignments: list[Assignment],
    counted: Flags,
    widths: Sequence[int],
    own: Rows,
    tables: Callable[[NDArray[Any]], list[Words]],
) -> Shares:
    """Return the count of rows and then each table's sums, all as clusters by columns.

    Each holder's `tables` gives integers for some of its `own` rows, as columns by rows. Only the
    rows that the holders have as `counted` are summed.
    """

    def add_piece(engine: Engine, marks: Bits, counted: Flags, rows: Rows) -> Shares:
        members = engine.to_ring(marks) * counted
        [factor] = engine.mask(members, settled=True)
        sums = [
            OwnedBlock(engine, slice(0, len(rows)), table * counted, widths).combine(engine, factor)
            for table in tables(np.asarray(rows))
        ]
        return snp.stack([snp.broadcast_to(members.sum(axis=1)[:, None], sums[0].shape), *sums])

    def add_up(engine: Engine, part: Assignment, counted: Flags, rows: Rows) -> Shares:
        marks = part.marks
        pieces = spans(len(rows), max(_PIECE_VALUES // max(sum(widths), 1), 1024))
        return reduce(add, (add_piece(engine, marks[:, p], counted[p], rows[p]) for p in pieces))

    cuts = slices(len(part.distances) for part in assignments)
    blocks = assignments, [counted[span] for span in cuts], [own[span] for span in cuts]
    return reduce(add, engine.schedule.map_shards(add_up, *blocks))


def empty_clusters(engine: Engine, points: Points, assignments: list[Assignment]) -> Bits:
    bits = points.rows.bit_length() + 1

    def count(engine: Engine, part: Assignment) -> Shares:
        # An OR costs less than turning a bit into a number, so pairs of rows are joined first.
        marks, half = part.marks, -(-len(part.distances) // 2)
        first, second = marks[:, :half], marks[:, -half:]
        return engine.to_ring(first ^ second ^ engine.and_(first, second), bits).sum(axis=1)

    counts = snp.stack(engine.schedule.map_shards(count, assignments)).sum(axis=0)
    return engine.is_negative(counts - engine.constant(1), bits)


def squared_lengths(engine: Engine, vectors: Shares) -> Shares:
    [factor] = engine.mask(vectors)
    return engine.product(factor, factor).sum(axis=1)


def squared_gaps(engine: Engine, vectors: Shares) -> Shares:
    """Return the squared distance of each pair, in the order of `np.triu_indices`."""
    [factor] = engine.mask(vectors)
    gram = engine.product(factor, factor, inner)
    first, second = np.triu_indices(len(vectors), 1)
    return gram[first, first] + gram[second, second] - 2 * gram[first, second]


def long_sum_shift(points: Points) -> int:
    """Return how many low bits a sum of any distances, one a row, must lose to stay under 2^62."""
    return max((points.weight * points.bounds.distance).bit_length() - 62, 0)


def sum_rows(engine: Engine, points: Points, blocks: Sequence[Shares | None], shift: int) -> Shares:
    """Return the weighted sum of a value for each point, rounded down by `shift` bits.

    None stands for a block's own norms.
    """

    def add_up(engine: Engine, block: Block, given: Shares | None) -> Shares:
        values = block.norms if given is None else given
        high = engine.truncate(values, shift, exact=False)
        halves = snp.stack([high, values - (high << np.uint64(shift))])
        return block.weigh(engine, halves).sum(axis=1)

    sums = points.sum(engine, add_up, blocks)
    return sums[:1] + engine.truncate(sums[1:], shift)


def _total_bits(points: Points) -> int:
    return bits_to_widen(max(points.bounds.column_total, points.weight))


def _block_totals(engine: Engine, block: Block, marks: Bits, bits: int) -> Shares:
    """Leave out the first cluster, which saves its row of traffic."""
    return block.totals(engine, engine.to_ring(marks[1:], bits), bits)


def _totals(engine: Engine, points: Points, others: Shares) -> Shares:
    """Add the first cluster, which has whatever the `others` lack."""
    others = engine.widen(others, _total_bits(points))
    everything = snp.sum([block.total for block in points.blocks], axis=0)
    return snp.vstack([everything - others.sum(axis=0), others])
