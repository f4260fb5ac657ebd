"""The best solution for each k: starts, iterations, and new starts for empty clusters."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from colonnade_core.algorithms.clustering import starts
from colonnade_core.algorithms.clustering.assignment import Assignment
from colonnade_core.algorithms.clustering.method import Method
from colonnade_core.algorithms.clustering.partition import empty_clusters
from colonnade_core.algorithms.clustering.sampling import Sample
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Floats
from colonnade_core.linalg.products import matmul
from colonnade_core.progress import Progress
from colonnade_core.sharing import Bits, Engine, Shares, selection, snp

_VALUES_IN_FLIGHT = 1 << 22  # Rows x clusters, which bounds the memory of passes side by side.
_MOST_LANES = 100

FELL_EMPTY = Disclosure(
    "whether a cluster fell empty and was started again", EVERYONE, "all rows", rare=True
)


@dataclass(frozen=True, repr=False)
class Start:
    """What the seed decides about one start."""

    k: int
    rows: list[int]  # Of the table. k-means++ has only its first.
    draws: Floats | None = None  # For the rest of k-means++.

    def group(self, number: int) -> tuple[int, int]:
        """Return a key that is equal where the start for one k is the beginning of another's.

        That holds for each k's first start by k-means++, if they draw equally many candidates.
        """
        shared = self.draws is not None and number == 0
        return (-1, starts.candidate_count(self.k)) if shared else (number, self.k)


@dataclass(frozen=True, repr=False)
class Run:
    """Where one start leads on the sample."""

    solution: Shares
    iterations: int


@dataclass(frozen=True, repr=False)
class Fit:
    """The solution for one k, with the clusters of all rows."""

    solution: Shares
    iterations: int  # Of all starts together.
    assignments: list[Assignment]
    inertia: Shares


@dataclass(frozen=True, repr=False)
class Fitter:
    method: Method
    sample: Sample
    settings: ClusterSettings
    progress: Progress

    def run_all(self, engine: Engine) -> list[Run]:
        """Run every start of every k, side by side as far as memory allows."""
        ks = sorted(self.settings.ks)
        lanes = lanes_for(self.sample.points.rows * ks[-1])
        planned = [(start.group(n), start) for k in ks for n, start in enumerate(self._starts(k))]
        longest = dict(planned)
        found = engine.schedule.map_side_by_side(
            self._first_solution, list(longest.values()), lanes
        )
        by_group = dict(zip(longest, found, strict=True))
        solutions = [by_group[group][: start.k] for group, start in planned]
        refine = partial(self._refine, max_iter=self.settings.max_iter)
        return engine.schedule.map_side_by_side(refine, solutions, lanes)

    def finish(self, engine: Engine, runs: list[Run]) -> Fit:
        """Assign all rows by the best of one k's runs."""
        iterations = sum(run.iterations for run in runs)
        fit, restarted = self._fill_empty(engine, self._best(engine, runs), iterations)
        left = min(self.settings.max_iter * len(runs) - iterations, self.settings.max_iter)
        if restarted and left:
            run = self._refine(engine, fit.solution, left)
            fit, _ = self._fill_empty(engine, run.solution, iterations + run.iterations)
        return fit

    def _starts(self, k: int) -> list[Start]:
        settings, uniform = self.settings, self.sample.uniform
        if settings.init == "given":
            return [Start(k, list(settings.start_rows) or [0] * k)]
        # Each k starts from the seed, so it gives the same result alone as among several.
        random = np.random.RandomState(settings.seed)

        def draw() -> Start:
            if settings.init == "random":
                return Start(k, uniform[starts.random_rows(random, len(uniform), k)].tolist())
            first = uniform[starts.random_rows(random, len(uniform), 1)].tolist()
            return Start(k, first, random.uniform(size=(k - 1, starts.candidate_count(k))))

        return [draw() for _ in range(settings.n_init)]

    def _first_solution(self, engine: Engine, start: Start) -> Shares:
        method, points, uniform = self.method, self.sample.points, self.sample.uniform
        if start.draws is None:
            spares = uniform[starts.spare_rows(len(uniform), start.rows)].tolist()
            candidates = method.at(engine, start.rows + spares)
            return starts.replace_repeats(engine, candidates, start.k, points.width)
        first = method.points.at(start.rows)
        on_centre = partial(self._report, "choosing starts", max(self.settings.ks))
        centres = starts.kmeans_plus_plus(engine, points, first, start.draws, on_centre)
        return method.locate(engine, points, centres)

    def _refine(self, engine: Engine, solution: Shares, max_iter: int) -> Run:
        report = partial(self._report, "clustering", self.settings.max_iter)
        return Run(*self.method.refine(engine, self.sample.points, solution, max_iter, report))

    def _report(self, stage: str, total: int, done: int) -> None:
        self.progress(stage, done, total)

    def _best(self, engine: Engine, runs: list[Run]) -> Shares:
        """Return the solution with the least inertia, without opening which it is."""
        if len(runs) == 1:
            return runs[0].solution
        method, points = self.method, self.sample.points

        def inertia(engine: Engine, run: Run) -> Shares:
            return method.inertia(engine, points, method.assign(engine, points, run.solution))

        lanes = lanes_for(points.rows * sum(self.settings.ks))
        inertias = snp.hstack(engine.schedule.map_side_by_side(inertia, runs, lanes))
        best = engine.to_ring(selection.argmin(engine, inertias))
        flat = snp.stack([run.solution for run in runs]).reshape(len(runs), -1)
        return engine.multiply(best[None], flat, matmul).reshape(runs[0].solution.shape)

    def _fill_empty(self, engine: Engine, solution: Shares, iterations: int) -> tuple[Fit, bool]:
        """Assign all rows, and move the centres of empty clusters to rows that lie off all centres.

        Such a centre keeps its row, so there are fewer than k moves. Also return whether any was.
        """
        method, points = self.method, self.method.points
        for moves in range(len(solution)):
            assignments = method.assign(engine, points, solution)
            inertia, empty = engine.schedule.side_by_side(
                partial(method.inertia, points=points, assignments=assignments),
                partial(empty_clusters, points=points, assignments=assignments),
            )
            if moves == len(solution) - 1 or not _can_fill(engine, empty, inertia):
                break
            point = starts.uncovered_point(engine, points, [part.distances for part in assignments])
            first = engine.to_ring(selection.argmin(engine, -engine.to_ring(empty)[:, None]))
            moved = method.locate(engine, points, point) - solution
            solution = solution + engine.multiply(first, moved)
        return Fit(solution, iterations, assignments, inertia), moves > 0


def _can_fill(engine: Engine, empty: Bits, inertia: Shares) -> bool:
    """Announce whether a cluster is empty although some row lies off its centre."""
    both = engine.schedule.side_by_side(
        lambda e: selection.any_of(e, empty), lambda e: e.is_negative(-inertia)
    )
    return bool(engine.announce(engine.and_(*both), FELL_EMPTY))


def lanes_for(values: int) -> int:
    """Return how many passes, each over this many rows times clusters, may run side by side."""
    return min(max(_VALUES_IN_FLIGHT // values, 1), _MOST_LANES)
