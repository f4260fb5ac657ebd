"""The best solution for one k: starts, iterations, and new starts for empty clusters."""

import numpy as np

from colonnade_core.algorithms import starts
from colonnade_core.algorithms.assignment import Assignment
from colonnade_core.algorithms.clustering_types import ClusterSettings
from colonnade_core.algorithms.method import Method
from colonnade_core.algorithms.partition import empty_clusters
from colonnade_core.algorithms.points import Points
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.products import matmul
from colonnade_core.progress import Progress
from colonnade_core.sharing import Engine, Shares, selection, snp

FELL_EMPTY = Disclosure(
    "whether a cluster fell empty and was started again", EVERYONE, "all rows", rare=True
)


def sample_rows(rows: int, settings: ClusterSettings) -> Ints:
    """Return the rows to fit on, ascending."""
    return draw_rows(rows, settings.fit_rows or rows, settings.seed)


def draw_rows(rows: int, count: int, seed: int) -> Ints:
    if count >= rows:
        return np.arange(rows)
    # Unlike numpy's newer generators, this one draws alike in every version that a holder may run.
    return np.sort(np.random.RandomState([seed, count]).choice(rows, count, replace=False))


def fit(
    engine: Engine,
    method: Method,
    sample: Ints,
    k: int,
    settings: ClusterSettings,
    progress: Progress,
) -> tuple[Shares, list[Assignment], int]:
    """Return the best solution of all starts, its clusters, and the iterations of all together."""
    stage = "clustering" if len(settings.ks) == 1 else f"clustering with k = {k}"
    random = np.random.RandomState(settings.seed)  # So that a range gives what each k does alone.
    solutions, inertias, iterations = [], [], 0
    for _ in range(1 if settings.init == "given" else settings.n_init):
        solution, count = _start(engine, method, sample, k, settings, random, progress), 0
        for _ in range(2):  # Once more, if a cluster fell empty.
            solution, done = method.refine(
                engine,
                solution,
                settings.max_iter - count,
                lambda done: progress(stage, done, settings.max_iter),
            )
            count += done
            solution, assignments, moved = _fill_empty(engine, method, method.sample, solution)
            if not moved or count == settings.max_iter:
                break
        solutions.append(solution)
        inertias.append(method.inertia(engine, assignments))
        iterations += count
    if len(solutions) > 1:  # Nobody learns which start was best.
        best = engine.to_ring(selection.argmin(engine, snp.hstack(inertias)))
        flat = snp.stack(solutions).reshape(len(solutions), -1)
        solution = engine.multiply(best[None], flat, matmul).reshape(solution.shape)
    if len(solutions) > 1 or method.sample is not method.points:
        solution, assignments, _ = _fill_empty(engine, method, method.points, solution)
    method.check_resolution(engine, solution)
    return solution, assignments, iterations


def _start(
    engine: Engine,
    method: Method,
    sample: Ints,
    k: int,
    settings: ClusterSettings,
    random: np.random.RandomState,
    progress: Progress,
) -> Shares:
    if settings.init == "k-means++":
        centres = starts.kmeans_plus_plus(engine, method.sample, k, random, progress)
        return method.locate(engine, method.sample, centres)
    if settings.init == "given":
        rows = list(settings.start_rows) or [0] * k
    else:
        rows = sample[starts.random_rows(random, len(sample), k)].tolist()
    spares = sample[starts.spare_rows(len(sample), rows)].tolist()
    return starts.replace_repeats(engine, method.at(engine, rows + spares), k, method.points.width)


def _fill_empty(
    engine: Engine, method: Method, points: Points, solution: Shares
) -> tuple[Shares, list[Assignment], bool]:
    """Assign the points, and move the centres of empty clusters to points that lie off all centres.

    Such a centre keeps its point, so there are fewer than k moves. Also return whether any was.
    """
    for moves in range(len(solution)):
        assignments = method.assign(engine, points, solution)
        if moves == len(solution) - 1:
            break
        empty = empty_clusters(engine, points, assignments)
        spread = engine.is_negative(-method.inertia(engine, assignments))
        if not engine.announce(engine.and_(selection.any_of(engine, empty), spread), FELL_EMPTY):
            break
        point = starts.uncovered_point(engine, points, [part.distances for part in assignments])
        first = engine.to_ring(selection.argmin(engine, -engine.to_ring(empty)[:, None]))
        solution = solution + engine.multiply(
            first, method.locate(engine, points, point) - solution
        )
    return solution, assignments, moves > 0
