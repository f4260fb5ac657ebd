"""Margins that keep the rounding of projected points from deciding k-medoids' ties."""

from dataclasses import replace

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Assignment, Centres
from colonnade_core.algorithms.clustering.kmedoids.pca import COORDINATE_BITS
from colonnade_core.algorithms.clustering.partition import squared_gaps, squared_lengths
from colonnade_core.linalg.arrays import words
from colonnade_core.sharing import Engine, Shares, selection, snp

RESOLUTION_LOSS = 7  # Choosing among a cluster's rows takes this many more bits than a mean does.


def tie_margin(engine: Engine, centres: Shares) -> Shares:
    """Return by how much a centre must be nearer than the one before it, to win a point.

    The margin is 16 to 32 times the least gap between centres, and less if that would move their
    boundary noticeably.
    """
    if len(centres) == 1:
        return snp.zeros(1)
    powers = 1 << np.arange(31)
    margins = np.minimum(16 * powers, powers**2 // (len(centres) << 14))
    gaps = squared_gaps(engine, centres)
    bits = len(gaps).bit_length() + 2
    narrower = engine.to_ring(engine.is_negative(gaps[:, None] - engine.constant(powers**2)), bits)
    counts = narrower.sum(axis=0)  # The first is of equal centres, which have no boundary.
    reached = engine.negate(engine.is_negative(counts[:1] - counts, bits))
    return engine.to_ring(reached)[None] @ words(np.diff(margins, prepend=0))


def with_margin(engine: Engine, centres: Shares) -> tuple[Centres, Shares]:
    """Make each centre seem farther than the one before it by a margin, and return that too."""
    margin = tie_margin(engine, centres)
    prepared = Centres.prepare(engine, centres)
    return replace(prepared, norms=prepared.norms + margin * words(np.arange(len(centres)))), margin


def without_margin(engine: Engine, part: Assignment, margin: Shares) -> Assignment:
    """Return the true distances of an assignment to centres `with_margin`."""
    bits = engine.to_ring(selection.index_bits(part.marks))
    labels = words(1 << np.arange(len(bits))) @ bits
    return replace(part, distances=part.distances - engine.multiply(labels, margin))


def strictly_nearer_than(engine: Engine, offsets: Shares) -> Shares:
    """Return the squared distance below which a point is truly nearer than each offset is long.

    Rounding moves a squared distance by a few times the distance, which is still a tie.
    """
    magnitudes = offsets - 2 * engine.negative_part(offsets, COORDINATE_BITS + 1)[1]
    return squared_lengths(engine, offsets) - 8 * magnitudes.sum(axis=1)
