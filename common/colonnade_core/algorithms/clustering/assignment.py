"""Each point's nearest centre, and sums over the secret clusters that result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from colonnade_core.algorithms.clustering.types import WITHHELD
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.products import inner
from colonnade_core.points.blocks import Block
from colonnade_core.points.point_table import Points, join_blocks, map_and_store
from colonnade_core.sharing import Bits, Engine, Masked, Shares, selection, snp
from colonnade_core.sharing.engine import bits_to_widen
from colonnade_core.sharing.functions import divide_by_counts

CLUSTERS = Disclosure("the cluster of each matched row", BUSINESS, "each row")


@dataclass(frozen=True, repr=False)
class Centres:
    """Secret centres, opened under a mask once for all blocks."""

    doubled: Masked  # -2c, centres by columns.
    norms: Shares

    @classmethod
    def prepare(cls, engine: Engine, centres: Shares) -> Centres:
        return cls.of(engine, *engine.mask(centres))

    @classmethod
    def of(cls, engine: Engine, factor: Masked) -> Centres:
        return cls(factor.map(lambda c: -(c + c)), engine.product(factor, factor).sum(axis=1))

    def scores(self, engine: Engine, block: Block) -> Shares:
        """Return |c|^2 - 2 x.c, centres by rows: the squared distance less the point's own norm."""
        return block.project(engine, self.doubled, self.norms[:, None].repeat(block.rows, 1))

    def nearest(self, engine: Engine, block: Block, bits: int) -> Bits:
        """Return one-hot marks, centres by rows. A tie goes to the lower centre."""
        return selection.argmin(engine, self.scores(engine, block), bits)


@dataclass(frozen=True, repr=False)
class Assignment:
    """The secret clusters of one block's points."""

    packed_marks: NDArray[np.uint8]
    distances: Shares  # Squared, to the nearest centre.

    @classmethod
    def to_least(cls, engine: Engine, scores: Shares, bits: int = 64) -> Assignment:
        """Give each row the cluster with the least score, which stands as its distance."""
        marks, least = selection.argmin_and_minimum(engine, scores, bits)
        return cls(np.packbits(snp.addend(marks), axis=1), least)

    @classmethod
    def without_distances(cls, engine: Engine, scores: Shares, bits: int = 64) -> Assignment:
        """As `to_least`, but a few rows take half the exchanges."""
        marks = selection.argmin(engine, scores, bits, short=2)
        zeros = snp.broadcast_to(snp.zeros(1), scores.shape[1:])
        return cls(np.packbits(snp.addend(marks), axis=1), zeros)

    @property
    def marks(self) -> Bits:
        marks = np.unpackbits(self.packed_marks, axis=1, count=len(self.distances))
        return snp.as_bits(marks.view(np.bool_))


def assign_points(engine: Engine, points: Points, centres: Centres) -> list[Assignment]:
    """Give each point its nearest centre."""

    def assign(engine: Engine, block: Block) -> Assignment:
        found = Assignment.to_least(engine, centres.scores(engine, block), bits)
        return replace(found, distances=found.distances + block.norms)

    bits = points.bounds.distance_bits
    return map_and_store(engine, assign, points.blocks)


def reveal_labels(engine: Engine, assignments: list[Assignment]) -> Ints | None:
    """Open each point's cluster to the leader."""
    k, rows = len(assignments[0].packed_marks), sum(len(part.distances) for part in assignments)
    parts = (selection.index_bits(part.marks) for part in assignments)
    digits = join_blocks(parts, (max((k - 1).bit_length(), 1), rows))
    labels, withheld = engine.answer(digits, CLUSTERS.sized(k))
    if labels is not None and withheld is not None:
        labels[withheld] = WITHHELD
    return labels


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
