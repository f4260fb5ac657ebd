"""What k-means and k-medoids each bring to a clustering, and what their saved models hold."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from colonnade_core.algorithms import kmeans, kmedoids, pca
from colonnade_core.algorithms.assignment import Assignment, Centres, assign_points
from colonnade_core.algorithms.clustering_types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.algorithms.partition import cluster_means, long_sum_shift, squared_lengths
from colonnade_core.algorithms.points import Points, among_all_columns, fit_grid, mask_points
from colonnade_core.algorithms.shared_points import block_spans
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.linalg.fixed_point import Bounds, Grid, training_bounds
from colonnade_core.linalg.products import matmul
from colonnade_core.progress import Progress
from colonnade_core.sharing import Engine, Shares, selection, snp
from colonnade_core.sharing.functions import wide_product

OnIteration = Callable[[int], None]
Lloyd = Callable[[Engine, Points, Shares, int, Shares, OnIteration], tuple[Shares, int]]

MEDOIDS = Disclosure("which rows are the medoids", BUSINESS, "all rows")
COMPONENTS = Disclosure("how many principal components were kept", BUSINESS, "all rows")

_SLOPE_BITS = 30
_CHOICE_BITS = 7  # Choosing among a cluster's rows takes this much more resolution than a mean.


class Method(ABC):
    """A method's points, masked once, and the steps that differ between methods.

    A solution has a row for each cluster, which starts with the centre's coordinates.
    """

    points: Points
    sample: Points  # The points to fit on, which may be all.
    scale: float  # Of the points' coordinates.
    sum_shift: int  # Low bits that sums of distances lose.

    def at(self, rows: list[int]) -> Shares:
        """Return the solution whose centres are these rows."""
        return self.points.at(rows)

    def locate(self, points: Points, centres: Shares) -> Shares:
        """Return the solution whose centres are these of the points, at unknown rows."""
        return centres

    @abstractmethod
    def refine(
        self, solution: Shares, max_iter: int, on_iteration: OnIteration
    ) -> tuple[Shares, int]:
        """Return a better solution, and the iterations that it took."""

    @abstractmethod
    def check_resolution(self, solution: Shares) -> None:
        """Refuse a solution that rounding may have decided."""

    @abstractmethod
    def assign(self, points: Points, solution: Shares) -> list[Assignment]: ...

    @abstractmethod
    def within(self, solution: Shares, assignments: list[Assignment], inertia: Shares) -> Shares:
        """Return the sum of squares that the clusters leave unexplained."""

    @abstractmethod
    def model(self, solution: Shares) -> ModelPart: ...

    def reveal_medoids(self, solution: Shares) -> tuple[Ints | None, int | None]:
        """Open to the leader the medoids' rows and the number of components, if there are any."""
        return None, None


class KMeans(Method):
    def __init__(
        self,
        engine: Engine,
        columns: Columns,
        settings: ClusterSettings,
        sample: Ints | None,
        lloyd: Lloyd,
    ) -> None:
        self._engine, self._lloyd = engine, lloyd
        grid, moments = fit_grid(engine, columns)
        bounds = training_bounds(columns.rows, columns.width)
        layout = columns.widths, grid, bounds, max(settings.ks)
        self.points = self.sample = mask_points(engine, columns.own, *layout)
        self.sum_shift = 0  # Lloyd's centres leave no more than the total, which fits a word.
        if sample is not None:
            self.sample = mask_points(engine, columns.own[sample], *layout)
            self.sum_shift = long_sum_shift(self.points)
        self._grid, self.scale, self._blurred = grid, grid.scale, grid.blurs(columns.own)
        self._tolerance = kmeans.scaled_tolerance(
            settings.tol, moments, grid.scale, columns.width, bounds
        )

    def refine(
        self, solution: Shares, max_iter: int, on_iteration: OnIteration
    ) -> tuple[Shares, int]:
        return self._lloyd(
            self._engine, self.sample, solution, max_iter, self._tolerance, on_iteration
        )

    def check_resolution(self, solution: Shares) -> None:
        kmeans.check_resolution(self._engine, solution, self._blurred)

    def assign(self, points: Points, solution: Shares) -> list[Assignment]:
        return assign_points(self._engine, points, Centres.prepare(self._engine, solution))

    def within(self, solution: Shares, assignments: list[Assignment], inertia: Shares) -> Shares:
        return inertia

    def model(self, solution: Shares) -> ModelPart:
        return {"centres": snp.addend(self._engine.settle(solution)), **self._grid.to_arrays()}


class KMedoids(Method):
    def __init__(
        self,
        engine: Engine,
        columns: Columns,
        settings: ClusterSettings,
        sample: Ints | None,
        progress: Progress,
    ) -> None:
        self._engine = engine
        grid, moments = fit_grid(engine, columns)
        self._projection = pca.fit(engine, columns, grid, moments, settings.components, progress)
        k = max(settings.ks)
        self.points = self.sample = self._projection.points(engine, columns.own, k)
        self._numbers = np.arange(columns.rows) if sample is None else sample
        if sample is not None:
            self.sample = self._projection.points(engine, columns.own[sample], k)
        # Where an outlier fills the range, the points are about as coarse as this grid.
        self._blurred = replace(grid, scale=grid.scale / 2**_CHOICE_BITS).blurs(columns.own)
        self.scale, self.sum_shift = 2.0**pca.POINT_BITS, long_sum_shift(self.points)

    def at(self, rows: list[int]) -> Shares:
        return snp.column_stack([self.points.at(rows), self._engine.constant(rows)])

    def locate(self, points: Points, centres: Shares) -> Shares:
        numbers = self._numbers if points is self.sample else np.arange(points.rows)
        return kmedoids.locate(self._engine, points, numbers, centres)

    def refine(
        self, solution: Shares, max_iter: int, on_iteration: OnIteration
    ) -> tuple[Shares, int]:
        engine, sample, numbers = self._engine, self.sample, self._numbers
        return kmedoids.alternate(engine, sample, numbers, solution, max_iter, on_iteration)

    def check_resolution(self, solution: Shares) -> None:
        coarser = self._engine.truncate(solution[:, :-1], _CHOICE_BITS)
        kmeans.check_resolution(self._engine, coarser, self._blurred)

    def assign(self, points: Points, solution: Shares) -> list[Assignment]:
        return kmedoids.assign_to_medoids(self._engine, points, solution)

    def within(self, solution: Shares, assignments: list[Assignment], inertia: Shares) -> Shares:
        """Take off what is due to the medoids' lying beside their clusters' means."""
        engine = self._engine
        means, counts = cluster_means(engine, self.points, assignments)
        offsets = squared_lengths(engine, solution[:, :-1] - means)
        beside = wide_product(engine, counts[None], offsets, self.sum_shift, np.matmul)
        return inertia - beside - engine.negative_part(inertia - beside)[1]

    def model(self, solution: Shares) -> ModelPart:
        """Return, for each medoid c, |c|^2 - 2 c.x as a linear function of the holders' columns.

        It loses as many bits as the farthest new row that the grid admits could need.
        """
        engine, projection, centres = self._engine, self._projection, solution[:, :-1]
        margins = kmedoids.tie_margin(engine, centres) * words(np.arange(len(centres)))
        shift = (
            max(self.points.rows, 4096) * (math.isqrt(sum(projection.widths)) + 1)
        ).bit_length()
        lost = pca.AXIS_BITS + shift - _SLOPE_BITS
        slopes = wide_product(engine, -(centres + centres), projection.axes, lost, matmul)
        intercepts = engine.truncate(squared_lengths(engine, centres) + margins, shift)
        planes = engine.settle(snp.column_stack([slopes, intercepts]))
        return {"planes": snp.addend(planes), **projection.grid.to_arrays()}

    def reveal_medoids(self, solution: Shares) -> tuple[Ints | None, int | None]:
        engine, projection = self._engine, self._projection
        rows = engine.reveal(solution[:, -1], MEDOIDS.sized(self.points.rows))
        kept = engine.reveal(projection.kept, COMPONENTS.sized(sum(projection.widths) + 1))
        return rows, None if kept is None else kept.item()


def assign_by_model(
    engine: Engine, columns: Columns, model: ModelPart, k: int, method: str
) -> list[Assignment]:
    """Place new rows. The arbiter has no model, and is told only which method made it."""
    by_planes = method == "kmedoids"
    if engine.is_arbiter:
        grid = Grid(np.empty(0), np.empty(0), 1, 0)
        shares = snp.zeros((k, columns.width + by_planes))
    else:
        grid = Grid.from_arrays(model)
        shares = snp.as_shares(model["planes" if by_planes else "centres"])
    grid.check(columns.own)
    if not by_planes:
        anything = (1 << 63) - 1
        bounds = Bounds(anything, anything, anything)
        points = mask_points(engine, columns.own, columns.widths, grid, bounds, k)
        return assign_points(engine, points, Centres.prepare(engine, shares))

    def assign(engine: Engine, span: slice) -> Assignment:
        values = among_all_columns(engine.party, grid.encode(columns.own[span]), columns.widths)
        scores = wide_product(engine, shares[:, :-1], values, _SLOPE_BITS, matmul) + shares[:, -1:]
        marks, least = selection.argmin_and_minimum(engine, scores)
        return Assignment(np.packbits(snp.addend(marks), axis=1), least)

    return engine.map_blocks(assign, block_spans(columns.rows, 4 * max(k, columns.width)))
