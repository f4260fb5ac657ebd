"""Sums over the secret clusters of an assignment."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

from colonnade_core.algorithms.assignment import Assignment, Centres
from colonnade_core.algorithms.points import Block, OwnedBlock, Points
from colonnade_core.linalg.arrays import Flags, Words, slices, spans
from colonnade_core.linalg.products import inner
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.division import divide_by_counts
from colonnade_core.sharing.engine import bits_to_widen

_PIECE_VALUES = 1 << 17  # Of a block at a time, as tables may take several times their memory.


def nearest_totals(engine: Engine, points: Points, centres: Centres) -> Shares:
    """Return the sum of each centre's nearest points, and their count as a last column."""
    distance_bits, bits = points.bounds.distance_bits, _total_bits(points)

    def add_up(engine: Engine, block: Block) -> Shares:
        return _block_totals(engine, block, centres.nearest(engine, block, distance_bits), bits)

    return _totals(engine, points, engine.map_shards(add_up, points.blocks))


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

    def add_up(engine: Engine, number: int) -> Shares:
        marks = assignments[number].marks
        return _block_totals(engine, points.blocks[number], marks, _total_bits(points))

    totals = _totals(engine, points, engine.map_blocks(add_up, range(len(assignments))))
    return means_of(engine, points, totals)[0], totals[:, -1]


def cluster_sums(
    engine: Engine,
    assignments: list[Assignment],
    counted: Flags,
    widths: Sequence[int],
    tables: Callable[[slice], list[Words]],
) -> Shares:
    """Return the count of rows and then each table's sums, all as clusters by columns.

    Each holder's `tables` gives its own integers for a span of rows, as columns by rows. Only the
    rows that the holders have as `counted` are summed.
    """
    blocks = slices(len(part.distances) for part in assignments)

    def add_piece(engine: Engine, marks: Bits, rows: slice) -> Shares:
        members = engine.to_ring(marks) * counted[rows]
        [factor] = engine.mask(members, settled=True)
        sums = [
            OwnedBlock(engine, rows, own * counted[rows], widths).combine(engine, factor)
            for own in tables(rows)
        ]
        return snp.stack([snp.broadcast_to(members.sum(axis=1)[:, None], sums[0].shape), *sums])

    def add_up(engine: Engine, number: int) -> Shares:
        marks, start = assignments[number].marks, blocks[number].start
        pieces = spans(marks.shape[1], max(_PIECE_VALUES // max(sum(widths), 1), 1024))
        sums = (
            add_piece(engine, marks[:, piece], slice(start + piece.start, start + piece.stop))
            for piece in pieces
        )
        return reduce(add, sums)

    return snp.sum(engine.map_blocks(add_up, range(len(assignments))), axis=0)


def empty_clusters(engine: Engine, points: Points, assignments: list[Assignment]) -> Bits:
    bits = points.rows.bit_length() + 1

    def count(engine: Engine, part: Assignment) -> Shares:
        # An OR costs less than turning a bit into a number, so pairs of rows are joined first.
        marks, half = part.marks, -(-len(part.distances) // 2)
        first, second = marks[:, :half], marks[:, -half:]
        return engine.to_ring(first ^ second ^ engine.and_(first, second), bits).sum(axis=1)

    counts = snp.stack(engine.map_shards(count, assignments)).sum(axis=0)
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


def sum_rows(engine: Engine, points: Points, blocks: list[Shares], shift: int) -> Shares:
    """Return the weighted sum of a value for each point, rounded down by `shift` bits."""

    def add_up(engine: Engine, number: int) -> Shares:
        high = engine.truncate(blocks[number], shift, exact=False)
        halves = snp.stack([high, blocks[number] - (high << np.uint64(shift))])
        return points.blocks[number].weigh(engine, halves).sum(axis=1)

    sums = snp.sum(engine.map_blocks(add_up, range(len(blocks))), axis=0)
    return sums[:1] + engine.truncate(sums[1:], shift)


def _total_bits(points: Points) -> int:
    return bits_to_widen(max(points.bounds.column_total, points.weight))


def _block_totals(engine: Engine, block: Block, marks: Bits, bits: int) -> Shares:
    """Leave out the first cluster, which saves its row of traffic."""
    return block.totals(engine, engine.to_ring(marks[1:], bits), bits)


def _totals(engine: Engine, points: Points, blocks: list[Shares]) -> Shares:
    """The first cluster has whatever the others lack."""
    others = engine.widen(snp.sum(blocks, axis=0), _total_bits(points))
    everything = snp.sum([block.total for block in points.blocks], axis=0)
    return snp.vstack([everything - others.sum(axis=0), others])
