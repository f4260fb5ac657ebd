"""Lloyd's k-means on shares. Nothing is opened but one stop bit an iteration."""

from collections.abc import Callable

import numpy as np

from colonnade_core.algorithms.clustering.assignment import (
    Assignment,
    Centres,
    assign_points,
    means_of,
    nearest_totals,
)
from colonnade_core.algorithms.clustering.method import ITERATIONS, Method, OnIteration
from colonnade_core.algorithms.clustering.models import KMeansModel
from colonnade_core.algorithms.clustering.sampling import SampleSize
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.linalg.fixed_point import training_bounds
from colonnade_core.points.point_table import Points, fit_grid, own_points
from colonnade_core.sharing import Engine, Shares, StopBits, snp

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
    stop = StopBits(ITERATIONS.sized(max_iter))

    def next_totals(engine: Engine) -> Shares:
        return nearest_totals(engine, points, Centres.of(engine, present))

    def has_converged(engine: Engine) -> bool:
        shifts = present - previous
        moved = engine.is_negative(tolerance - engine.product(shifts, shifts).sum())
        return bool(stop.announce(engine, engine.negate(moved)))

    [present] = engine.mask(centres)
    totals = next_totals(engine)
    for iteration in range(1, max_iter + 1):
        means, empty = means_of(engine, points, totals)
        centres = means + engine.product(engine.mask(empty)[0], present)
        on_iteration(iteration)
        if iteration == max_iter:
            break
        previous, [present] = present, engine.mask(centres)
        # A short pass is mostly waiting, so it starts before it is known to be needed.
        if not points.is_long:
            totals, converged = engine.schedule.side_by_side(next_totals, has_converged)
        elif not (converged := has_converged(engine)):
            totals = next_totals(engine)
        if converged:
            break
    return centres, iteration


class KMeans(Method):
    def __init__(
        self, engine: Engine, columns: Columns, settings: ClusterSettings, lloyd: Lloyd = lloyd
    ) -> None:
        grid, self.moments = fit_grid(engine, columns, may_drift=settings.init == "saved")
        bounds = training_bounds(columns.rows, columns.width)
        # With one k and a weighted sample, only the last pass multiplies all the rows.
        size = SampleSize.of(settings, columns.rows, columns.widths)
        reused = len(settings.ks) > 1 or not size.extremes
        self.points = own_points(engine, columns, grid, bounds, max(settings.ks), reused=reused)
        self.sum_shift = 0  # The inertia is at most the total sum of squares, which fits a word.
        self.scale = scale = grid.scale
        self.blurred = grid.blurs(columns.stored)
        self._grid, self._lloyd = grid, lloyd
        # Each holder adds its part of `tol` times the mean variance of all columns.
        terms = np.minimum(self.moments.variances * scale * scale * settings.tol, bounds.distance)
        terms = (terms / max(columns.width, 1)).astype(np.uint64)
        self._tolerance = snp.as_shares(terms.sum(keepdims=True))

    def refine(
        self,
        engine: Engine,
        points: Points,
        solution: Shares,
        max_iter: int,
        on_iteration: OnIteration,
    ) -> tuple[Shares, int]:
        return self._lloyd(engine, points, solution, max_iter, self._tolerance, on_iteration)

    def assign(self, engine: Engine, points: Points, solution: Shares) -> list[Assignment]:
        return assign_points(engine, points, Centres.prepare(engine, solution))

    def model(self, engine: Engine, solution: Shares) -> ModelPart:
        return KMeansModel(self._grid, engine.settle(solution)).to_arrays()
