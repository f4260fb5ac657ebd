"""k-medoids on weighted principal components, under squared distance, in time linear in the rows.

A solution holds each medoid's coordinates, with its row number as a last column.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from colonnade_core.algorithms.clustering.assignment import (
    Assignment,
    Centres,
    assign_points,
    cluster_means,
    long_sum_shift,
    squared_gaps,
    squared_lengths,
)
from colonnade_core.algorithms.clustering.kmedoids import pca
from colonnade_core.algorithms.clustering.method import ITERATIONS, Method, OnIteration, too_close
from colonnade_core.algorithms.clustering.models import SLOPE_BITS, KMedoidsModel
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.disclosure import BUSINESS, HOLDERS, Disclosure
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.linalg.products import matmul
from colonnade_core.points.blocks import Block, in_runs
from colonnade_core.points.point_table import Points, fit_grid
from colonnade_core.progress import Progress
from colonnade_core.sharing import Bits, Engine, Shares, StopBits, selection, snp
from colonnade_core.sharing.functions import wide_product

MEDOIDS = Disclosure("which rows are the medoids", BUSINESS, "all rows")
SAVED_MEDOIDS = replace(MEDOIDS, to=HOLDERS)
COMPONENTS = Disclosure("how many principal components were kept", BUSINESS, "all rows")
_OUTSIDER_BIT = 61  # Added to the distance of a row that is no member, it outweighs any other.
RESOLUTION_LOSS = 7  # Choosing among a cluster's rows takes this many more bits than a mean does.


class KMedoids(Method):
    def __init__(
        self,
        engine: Engine,
        columns: Columns,
        settings: ClusterSettings,
        progress: Progress,
    ) -> None:
        grid, self.moments = fit_grid(engine, columns)
        self._projection = pca.fit(
            engine, columns, grid, self.moments, settings.components, progress
        )
        self._medoids = SAVED_MEDOIDS if settings.saved else MEDOIDS
        self.points = self._projection.points(engine, columns.stored, max(settings.ks))
        # Where an outlier fills the range, the points are about as coarse as this grid.
        coarser = replace(grid, scale=grid.scale / 2**RESOLUTION_LOSS)
        self.blurred = coarser.blurs(columns.stored)
        self.scale, self.sum_shift = 2.0**pca.POINT_BITS, long_sum_shift(self.points)

    def refine(
        self,
        engine: Engine,
        points: Points,
        solution: Shares,
        max_iter: int,
        on_iteration: OnIteration,
    ) -> tuple[Shares, int]:
        """Alternate two steps. Nothing is opened but one stop bit an iteration.

        1. Every point joins its nearest medoid.
        2. The member with the least total distance to the others becomes the medoid. For m members
           that total is m |x - mean|^2 plus a constant, so it is the member nearest the mean. The
           present medoid wins a tie, and otherwise the first row does.
        3. Stop when no medoid changes.
        """
        stop = StopBits(ITERATIONS.sized(max_iter))
        for iteration in range(1, max_iter + 1):
            medoids = solution[:, :-1]
            clusters = assign_points(engine, points, with_margin(engine, medoids)[0])

            means, _ = cluster_means(engine, points, clusters)
            limits = strictly_nearer_than(engine, medoids - means)
            better = NearestRows(engine, points, means, limits, clusters)
            on_iteration(iteration)

            if iteration < max_iter:
                changed = selection.any_of(engine, better.found)
                if stop.announce(engine, engine.negate(changed)):
                    break
            stays = engine.to_ring(engine.negate(better.found))[:, None]
            solution = engine.multiply(stays, solution) + better.fetch(engine)
        return solution, iteration

    def at(self, engine: Engine, rows: list[int]) -> Shares:
        return snp.column_stack([self.points.at(rows), engine.constant(rows)])

    def locate(self, engine: Engine, points: Points, centres: Shares) -> Shares:
        equal = NearestRows(engine, points, centres, engine.constant([1] * len(centres)))
        return equal.fetch(engine)

    def assign(self, engine: Engine, points: Points, solution: Shares) -> list[Assignment]:
        medoids, margin = with_margin(engine, solution[:, :-1])
        clusters = assign_points(engine, points, medoids)
        return engine.schedule.map_shards(partial(without_margin, margin=margin), clusters)

    def within(
        self, engine: Engine, solution: Shares, assignments: list[Assignment], inertia: Shares
    ) -> Shares:
        """Return the inertia less each cluster's size times |medoid - mean|^2."""
        means, counts = cluster_means(engine, self.points, assignments)
        offsets = squared_lengths(engine, solution[:, :-1] - means)
        beside = wide_product(engine, counts[None], offsets, self.sum_shift, np.matmul)
        return inertia - beside - engine.negative_part(inertia - beside)[1]

    def too_close(self, engine: Engine, solution: Shares) -> Bits:
        coarser = engine.truncate(solution[:, :-1], RESOLUTION_LOSS)
        return too_close(engine, coarser, self.blurred)

    def model(self, engine: Engine, solution: Shares) -> ModelPart:
        """The model loses as many bits as the farthest new row that the grid admits could need."""
        projection, medoids = self._projection, solution[:, :-1]
        reach = max(self.points.rows, 4096) * (math.isqrt(sum(projection.widths)) + 1)
        lost = pca.AXIS_BITS + reach.bit_length() - SLOPE_BITS
        slopes = wide_product(engine, -(medoids + medoids), projection.axes, lost, matmul)
        norms = with_margin(engine, medoids)[0].norms
        planes = snp.column_stack([slopes, engine.truncate(norms, reach.bit_length())])
        return KMedoidsModel(projection.grid, engine.settle(planes)).to_arrays()

    def reveal(self, engine: Engine, solution: Shares) -> tuple[Ints | None, int | None]:
        """Open the medoids' rows, and to the leader alone the number of components."""
        projection = self._projection
        rows = engine.reveal(solution[:, -1], self._medoids.sized(self.points.rows))
        kept = engine.reveal(projection.kept, COMPONENTS.sized(sum(projection.widths) + 1))
        return rows, None if kept is None else kept.item()


class NearestRows:
    """For each target, the first of the nearest rows, if its squared distance is below a limit.

    With `clusters`, target j is offered only the members of cluster j.
    """

    def __init__(
        self,
        engine: Engine,
        points: Points,
        targets: Shares,
        limits: Shares,
        clusters: list[Assignment] | None = None,
    ) -> None:
        self._points = points
        prepared, all_rows = Centres.prepare(engine, targets), points.rows

        def search(engine: Engine, block: Block, members: Assignment | None) -> tuple[Bits, Shares]:
            distances = prepared.scores(engine, block) + block.norms
            if members is not None:
                outsiders = engine.negate(members.marks)
                distances += engine.to_ring(outsiders, 64 - _OUTSIDER_BIT) * (1 << _OUTSIDER_BIT)
            return selection.argmin_and_minimum(engine, in_runs(distances, all_rows), 63)

        found = points.map(engine, search, clusters or [None] * len(points.blocks))
        self._in_run, least = zip(*found, strict=True)
        best = selection.argmin(engine, snp.column_stack([limits, *least]).T, 63)
        self.found = engine.negate(best[0])
        self._run = snp.split(
            best[1:].T, np.cumsum([runs.shape[1] for runs in least[:-1]], dtype=int), axis=1
        )

    def fetch(self, engine: Engine) -> Shares:
        """Return each point's coordinates and row in the table, and zeros where none was found."""

        def fetch(engine: Engine, block: Block, in_run: Bits, run: Bits) -> Shares:
            marks = engine.and_(in_run, run).transpose(1, 2, 0)
            chosen = engine.to_ring(
                marks.reshape(len(marks), -1)[:, : block.rows], pca.COORDINATE_BITS
            )
            return block.fetch(engine, chosen, pca.COORDINATE_BITS)

        found = self._points.sum(engine, fetch, self._in_run, self._run)
        return engine.widen(found, pca.COORDINATE_BITS)


def tie_margin(engine: Engine, centres: Shares) -> Shares:
    """Return by how much a centre must be nearer than the one before it, to win a point.

    It keeps the rounding of projected points from deciding ties.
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
    magnitudes = offsets - 2 * engine.negative_part(offsets, pca.COORDINATE_BITS + 1)[1]
    return squared_lengths(engine, offsets) - 8 * magnitudes.sum(axis=1)
