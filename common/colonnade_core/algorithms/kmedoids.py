"""k-medoids under squared distance, in time linear in the rows.

A member's total distance to a cluster of m rows is m |x - mean|^2 plus a constant, so the cheapest
member is the one nearest the mean. Nothing is opened but one stop bit an iteration.

Medoids are held as their coordinates, with their row numbers as a last column.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from colonnade_core.algorithms.assignment import Assignment, Centres, assign_points
from colonnade_core.algorithms.kmeans import ITERATIONS
from colonnade_core.algorithms.partition import (
    means_of,
    nearest_totals,
    squared_gaps,
    squared_lengths,
)
from colonnade_core.algorithms.points import Block, Points
from colonnade_core.algorithms.shared_points import in_runs
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.sharing import Bits, Engine, Shares, StopBits, selection, snp

_OUTSIDER_BIT = 61  # Added to the distance of a row that is no member, it outweighs any other.
_COORDINATE_BITS = 32

# For each block, the low bits of shares of 1 where a row is not in a cluster, clusters by rows.
Outsiders = dict[Block, NDArray[np.uint8]]


def alternate(
    engine: Engine,
    points: Points,
    numbers: Ints,
    medoids: Shares,
    max_iter: int,
    on_iteration: Callable[[int], None],
) -> tuple[Shares, int]:
    """Return the final medoids and the number of iterations run.

    `numbers` are the points' row numbers, which the arbiter need not know. The present medoid wins
    a tie, and otherwise the first row. An empty cluster keeps its medoid.
    """
    outside: Outsiders = {}
    stop = StopBits(ITERATIONS.sized(max_iter))

    def note_outsiders(block: Block, members: Shares) -> None:
        low = snp.addend(members).astype(np.uint8)
        in_others = low.sum(axis=0, dtype=np.uint8)
        outside[block] = np.vstack([in_others, np.uint8(engine.is_leader) - low])

    for iteration in range(1, max_iter + 1):
        centres = medoids[:, :-1]
        totals = nearest_totals(
            engine,
            points,
            _handicapped(engine, centres, tie_margin(engine, centres)),
            note_outsiders,
        )
        means, _ = means_of(engine, points, totals)
        offsets = centres - means
        # Rounding moves a squared distance by a few times the distance, which is still a tie.
        spans = (offsets - 2 * engine.negative_part(offsets, _COORDINATE_BITS + 1)[1]).sum(axis=1)
        to_beat = squared_lengths(engine, offsets) - 8 * spans
        search = _Search(engine, points, means, to_beat, outside)
        on_iteration(iteration)
        if iteration < max_iter and stop.announce(engine, _all_of(engine, search.unbeaten)):
            break
        stay = engine.to_ring(search.unbeaten)[:, None]
        medoids = engine.multiply(stay, medoids) + search.winners(engine, numbers)
    return medoids, iteration


def locate(engine: Engine, points: Points, numbers: Ints, centres: Shares) -> Shares:
    """Return as medoids centres that are points of unknown rows."""
    to_beat = engine.constant([1] * len(centres))
    return _Search(engine, points, centres, to_beat).winners(engine, numbers)


def assign_to_medoids(engine: Engine, points: Points, medoids: Shares) -> list[Assignment]:
    margin = tie_margin(engine, medoids[:, :-1])

    def without_margin(engine: Engine, part: Assignment) -> Assignment:
        bits = engine.to_ring(selection.index_bits(part.marks))
        labels = words(1 << np.arange(len(bits))) @ bits
        return replace(part, distances=part.distances - engine.multiply(labels, margin))

    centres = _handicapped(engine, medoids[:, :-1], margin)
    return engine.map_blocks(without_margin, assign_points(engine, points, centres))


def tie_margin(engine: Engine, centres: Shares) -> Shares:
    """Return by how much a centre must be nearer than the one before it, to win a point.

    Projection rounds the points, which would decide true ties at random. The margin is 16 to 32
    times the least gap between centres, and less if that would move their boundary noticeably.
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


def _all_of(engine: Engine, flags: Bits) -> Bits:
    return engine.negate(selection.any_of(engine, engine.negate(flags)))


def _handicapped(engine: Engine, centres: Shares, margin: Shares) -> Centres:
    """Make each centre seem farther, by the margin, than the one before it."""
    prepared = Centres.prepare(engine, centres)
    return replace(prepared, norms=prepared.norms + margin * words(np.arange(len(centres))))


class _Search:
    """For each target, the first of the nearest rows, if it beats a given squared distance.

    With `outside`, target j is offered only the members of cluster j.
    """

    def __init__(
        self,
        engine: Engine,
        points: Points,
        targets: Shares,
        to_beat: Shares,
        outside: Outsiders | None = None,
    ) -> None:
        self._points = points
        prepared = Centres.prepare(engine, targets)

        def search(engine: Engine, number: int) -> tuple[Bits, Shares]:
            block = points.blocks[number]
            distances = prepared.scores(engine, block) + block.norms
            if outside is not None:
                distances += snp.as_shares(
                    np.left_shift(outside[block], _OUTSIDER_BIT, dtype=np.uint64)
                )
            return selection.argmin_and_minimum(engine, in_runs(distances, points.rows), 63)

        self._in_run, least = zip(
            *engine.map_blocks(search, range(len(points.blocks))), strict=True
        )
        best = selection.argmin(engine, snp.column_stack([to_beat, *least]).T, 63)
        self.unbeaten = best[0]
        self._run = snp.split(best[1:].T, np.cumsum([runs.shape[1] for runs in least]), axis=1)

    def winners(self, engine: Engine, numbers: Ints) -> Shares:
        """Return the rows found as medoids, and zeros for the targets that are unbeaten."""

        def fetch(engine: Engine, number: int) -> Shares:
            block = self._points.blocks[number]
            marks = engine.and_(self._in_run[number], self._run[number]).transpose(1, 2, 0)
            chosen = engine.to_ring(
                marks.reshape(len(marks), -1)[:, : block.rows], _COORDINATE_BITS
            )
            [factor] = engine.mask(chosen, bits=_COORDINATE_BITS, settled=True)
            rows = chosen @ words(numbers[block.span])
            return snp.column_stack([block.combine(engine, factor), rows])

        found = snp.sum(engine.map_blocks(fetch, range(len(self._in_run))), axis=0)
        return engine.widen(found, _COORDINATE_BITS)
