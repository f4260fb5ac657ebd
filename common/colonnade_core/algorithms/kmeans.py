"""Lloyd's k-means on shares. Nothing is opened but one stop bit an iteration."""

from collections.abc import Callable

import numpy as np

from colonnade_core.algorithms.assignment import Assignment, Centres, assign_points
from colonnade_core.algorithms.clustering_types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.algorithms.method import ITERATIONS, Method, OnIteration
from colonnade_core.algorithms.models import KMeansModel
from colonnade_core.algorithms.partition import long_sum_shift, means_of, nearest_totals
from colonnade_core.algorithms.points import Points, fit_grid, mask_points
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.fixed_point import training_bounds
from colonnade_core.sharing import Bits, Engine, Masked, Shares, StopBits, snp

Lloyd = Callable[[Engine, Points, Shares, int, Shares, OnIteration], tuple[Shares, int]]


def lloyd(
    engine: Engine,
    points: Points,
    centres: Shares,
    max_iter: int,
    tolerance: Shares,
    on_iteration: OnIteration,
) -> tuple[Shares, int]:
    """Return the final centres and the number of iterations run.

    An empty cluster keeps its centre. As in scikit-learn, the loop ends once the centres' total
    squared shift is at most the tolerance; unchanged labels give a shift of exactly zero.
    """
    [present] = engine.mask(centres)
    stop = StopBits(ITERATIONS.sized(max_iter))
    for iteration in range(1, max_iter + 1):
        totals = nearest_totals(engine, points, Centres.of(engine, present))
        means, empty = means_of(engine, points, totals)
        centres = means + engine.product(engine.mask(empty)[0], present)
        previous, [present] = present, engine.mask(centres)
        on_iteration(iteration)
        shifts = present - previous
        if iteration == max_iter or stop.announce(engine, _converged(engine, shifts, tolerance)):
            break
    return centres, iteration


def _converged(engine: Engine, shifts: Masked, tolerance: Shares) -> Bits:
    moved = engine.is_negative(tolerance - engine.product(shifts, shifts).sum())
    return engine.negate(moved)


class KMeans(Method):
    def __init__(
        self,
        engine: Engine,
        columns: Columns,
        settings: ClusterSettings,
        sample: Ints | None,
        lloyd: Lloyd,
    ) -> None:
        grid, moments = fit_grid(engine, columns)
        bounds = training_bounds(columns.rows, columns.width)
        layout = columns.widths, grid, bounds, max(settings.ks)
        self.points = self.sample = mask_points(engine, columns.own, *layout)
        self.sum_shift = 0  # Lloyd's centres leave no more than the total, which fits a word.
        if sample is not None:
            self.sample = mask_points(engine, columns.own[sample], *layout)
            self.sum_shift = long_sum_shift(self.points)
        self.scale = scale = grid.scale
        self.blurred = grid.blurs(columns.own)
        self._grid, self._lloyd = grid, lloyd
        # Each holder adds its part of `tol` times the mean variance of all columns.
        terms = np.minimum(moments.variances * scale * scale * settings.tol, bounds.distance)
        terms = (terms / max(columns.width, 1)).astype(np.uint64)
        self._tolerance = snp.as_shares(terms.sum(keepdims=True))

    def refine(
        self, engine: Engine, solution: Shares, max_iter: int, on_iteration: OnIteration
    ) -> tuple[Shares, int]:
        return self._lloyd(engine, self.sample, solution, max_iter, self._tolerance, on_iteration)

    def assign(self, engine: Engine, points: Points, solution: Shares) -> list[Assignment]:
        return assign_points(engine, points, Centres.prepare(engine, solution))

    def model(self, engine: Engine, solution: Shares) -> ModelPart:
        return KMeansModel(self._grid, engine.settle(solution)).to_arrays()
