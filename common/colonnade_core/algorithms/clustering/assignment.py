"""Each point's nearest centre: the step that k-means, k-medoids and prediction share."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from colonnade_core.algorithms.clustering.types import WITHHELD
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Flags, Ints
from colonnade_core.points.blocks import Block
from colonnade_core.points.point_table import Points, join_blocks, map_and_store
from colonnade_core.sharing import Bits, Engine, Masked, Shares, selection, snp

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
    def without_distances(cls, engine: Engine, scores: Shares) -> Assignment:
        """As `to_least`, but a few rows take half the exchanges."""
        marks = selection.argmin(engine, scores, short=2)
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


def reveal_labels(engine: Engine, assignments: list[Assignment]) -> tuple[Ints | None, Flags]:
    """Open each point's cluster to the leader. Also return the holders which rows got an answer."""
    k, rows = len(assignments[0].packed_marks), sum(len(part.distances) for part in assignments)
    parts = (selection.index_bits(part.marks) for part in assignments)
    digits = join_blocks(parts, (max((k - 1).bit_length(), 1), rows))
    labels, withheld = engine.answer(digits, CLUSTERS.sized(k))
    if withheld is None:
        return labels, np.ones(rows, np.bool_)
    if labels is not None:
        labels[withheld] = WITHHELD
    return labels, ~withheld
