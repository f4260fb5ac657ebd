"""k-medoids on weighted principal components, under squared distance, in time linear in the rows.

A solution holds each medoid's coordinates, with its row number as a last column.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Assignment, assign_points
from colonnade_core.algorithms.clustering.kmedoids import margins, pca
from colonnade_core.algorithms.clustering.kmedoids.nearest_rows import NearestRows
from colonnade_core.algorithms.clustering.method import ITERATIONS, Method, OnIteration, too_close
from colonnade_core.algorithms.clustering.models import SLOPE_BITS, KMedoidsModel
from colonnade_core.algorithms.clustering.partition import (
    cluster_means,
    long_sum_shift,
    squared_lengths,
)
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.disclosure import BUSINESS, HOLDERS, Disclosure
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.products import matmul
from colonnade_core.points.point_table import Points, fit_grid
from colonnade_core.progress import Progress
from colonnade_core.sharing import Bits, Engine, Shares, StopBits, selection, snp
from colonnade_core.sharing.functions import wide_product

MEDOIDS = Disclosure("which rows are the medoids", BUSINESS, "all rows")
SAVED_MEDOIDS = replace(MEDOIDS, to=HOLDERS)
COMPONENTS = Disclosure("how many principal components were kept", BUSINESS, "all rows")


class KMedoids(Method):
    def __init__(
        self,
        engine: Engine,
        columns: Columns,
        settings: ClusterSettings,
        progress: Progress,
        secret: bytes | None,
    ) -> None:
        grid, self.moments = fit_grid(engine, columns)
        self._projection = pca.fit(
            engine, columns, grid, self.moments, settings.components, progress, secret
        )
        self._medoids = SAVED_MEDOIDS if settings.saved else MEDOIDS
        self.points = self._projection.points(engine, columns.stored, max(settings.ks))
        # Where an outlier fills the range, the points are about as coarse as this grid.
        coarser = replace(grid, scale=grid.scale / 2**margins.RESOLUTION_LOSS)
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
            clusters = assign_points(engine, points, margins.with_margin(engine, medoids)[0])

            means, _ = cluster_means(engine, points, clusters)
            limits = margins.strictly_nearer_than(engine, medoids - means)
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
        medoids, margin = margins.with_margin(engine, solution[:, :-1])
        clusters = assign_points(engine, points, medoids)
        return engine.schedule.map_shards(partial(margins.without_margin, margin=margin), clusters)

    def within(
        self, engine: Engine, solution: Shares, assignments: list[Assignment], inertia: Shares
    ) -> Shares:
        """Return the inertia less each cluster's size times |medoid - mean|^2."""
        means, counts = cluster_means(engine, self.points, assignments)
        offsets = squared_lengths(engine, solution[:, :-1] - means)
        beside = wide_product(engine, counts[None], offsets, self.sum_shift, np.matmul)
        return inertia - beside - engine.negative_part(inertia - beside)[1]

    def too_close(self, engine: Engine, solution: Shares) -> Bits:
        coarser = engine.truncate(solution[:, :-1], margins.RESOLUTION_LOSS)
        return too_close(engine, coarser, self.blurred)

    def model(self, engine: Engine, solution: Shares) -> ModelPart:
        """The model loses as many bits as the farthest new row that the grid admits could need."""
        projection, medoids = self._projection, solution[:, :-1]
        reach = max(self.points.rows, 4096) * (math.isqrt(sum(projection.widths)) + 1)
        lost = pca.AXIS_BITS + reach.bit_length() - SLOPE_BITS
        slopes = wide_product(engine, -(medoids + medoids), projection.axes, lost, matmul)
        norms = margins.with_margin(engine, medoids)[0].norms
        planes = snp.column_stack([slopes, engine.truncate(norms, reach.bit_length())])
        return KMedoidsModel(projection.grid, engine.settle(planes)).to_arrays()

    def reveal(self, engine: Engine, solution: Shares) -> tuple[Ints | None, int | None]:
        """Open the medoids' rows, and to the leader alone the number of components."""
        projection = self._projection
        rows = engine.reveal(solution[:, -1], self._medoids.sized(self.points.rows))
        kept = engine.reveal(projection.kept, COMPONENTS.sized(sum(projection.widths) + 1))
        return rows, None if kept is None else kept.item()
