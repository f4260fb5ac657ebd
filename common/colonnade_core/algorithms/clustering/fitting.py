"""The best solution for each k: starts, iterations, and new starts for empty clusters.

A seed draws the same rows as it does in scikit-learn.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from colonnade_core.algorithms.clustering.assignment import (
    Assignment,
    Centres,
    empty_clusters,
    long_sum_shift,
    squared_gaps,
)
from colonnade_core.algorithms.clustering.method import Method
from colonnade_core.algorithms.clustering.sampling import Sample
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Floats, Words, slices
from colonnade_core.linalg.products import matmul
from colonnade_core.points.blocks import Block
from colonnade_core.points.point_table import Points
from colonnade_core.progress import Progress
from colonnade_core.sharing import Bits, Engine, Shares, selection, snp

_VALUES_IN_FLIGHT = 1 << 22  # Rows x clusters, which bounds the memory of passes side by side.
_MOST_LANES = 100

FELL_EMPTY = Disclosure(
    "whether a cluster fell empty and was started again", EVERYONE, "all rows", rare=True
)
_DRAW_BITS = 30
SPARE_ROWS = 128  # To replace repeated starts with. The cost grows with the square.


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
        return (-1, candidate_count(self.k)) if shared else (number, self.k)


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
        if self.settings.init == "saved":
            most = self.settings.max_iter
            report = partial(self._report, "clustering", most)
            return [Run(*self.method.resume(engine, self.sample.points, most, report))]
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
                return Start(k, uniform[random_rows(random, len(uniform), k)].tolist())
            first = uniform[random_rows(random, len(uniform), 1)].tolist()
            return Start(k, first, random.uniform(size=(k - 1, candidate_count(k))))

        return [draw() for _ in range(settings.n_init)]

    def _first_solution(self, engine: Engine, start: Start) -> Shares:
        method, points, uniform = self.method, self.sample.points, self.sample.uniform
        if start.draws is None:
            # The spares depend on the starts alone, so that given starts need no seed.
            order = np.random.RandomState(start.rows).permutation(len(uniform))
            spares = uniform[order[:SPARE_ROWS]].tolist()
            candidates = method.at(engine, start.rows + spares)
            return replace_repeats(engine, candidates, start.k, points.width)
        first = method.points.at(start.rows)
        on_centre = partial(self._report, "choosing starts", max(self.settings.ks))
        centres = kmeans_plus_plus(engine, points, first, start.draws, on_centre)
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
            point = uncovered_point(engine, points, [part.distances for part in assignments])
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


def random_rows(random: np.random.RandomState, rows: int, k: int) -> list[int]:
    return [int(row) for row in random.choice(rows, k, replace=False, p=np.full(rows, 1 / rows))]


def replace_repeats(engine: Engine, candidates: Shares, k: int, width: int) -> Shares:
    """Return the first k candidates, with each repeat replaced by the next new one of the rest.

    A repeat equals an earlier candidate in its first `width` columns, and stays if no new one is
    left. Nothing is opened, so nobody learns whether any start was replaced.
    """
    count = len(candidates)
    bits = count.bit_length() + 1
    equal = engine.is_negative(squared_gaps(engine, candidates[:, :width]) - engine.constant(1))
    copies = snp.zeros((count, count))
    copies[np.triu_indices(count, 1)] = engine.to_ring(equal, bits)
    repeated = engine.is_negative(-copies.sum(axis=0), bits)
    repeats = engine.to_ring(repeated, bits)
    needed, found = repeats[:k].cumsum(), (engine.constant(1) - repeats[k:]).cumsum()
    enough = engine.negate(engine.is_negative(found - needed[:, None], bits))
    reached = engine.to_ring(engine.and_(repeated[:k, None], enough))
    marks = snp.diff(reached, prepend=snp.zeros((k, 1)))
    kept = (engine.constant(1) - reached[:, -1]) * np.eye(k, dtype=np.uint64)
    return engine.multiply(snp.hstack([kept, marks]), candidates, matmul)


def uncovered_point(engine: Engine, points: Points, distances: list[Shares]) -> Shares:
    """Return a point that lies off every centre: the median one, by its distance from them."""
    shift = long_sum_shift(points)
    weights = engine.schedule.map_shards(
        lambda engine, part: engine.truncate(part, shift), distances
    )
    return _draw(engine, points, weights, np.array([0.5]))


def candidate_count(k: int) -> int:
    """Return how many rows k-means++ tries for each centre."""
    return 2 + int(math.log(k))


def kmeans_plus_plus(
    engine: Engine, points: Points, first: Shares, draws: Floats, on_centre: Callable[[int], None]
) -> Shares:
    """Return k centres by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    1. The seed picks the first centre. Nobody learns which rows the others are.
    2. Draw a few candidates, each row by its weight and squared distance from the centres so far.
    3. Keep the candidate that lowers the sum of those distances most, and repeat from 2.

    `draws` has a row of uniform fractions for each centre after the first, one for each candidate.
    """
    shift = long_sum_shift(points)
    bits = points.bounds.distance_bits - shift if points.weight == points.rows else 63

    def distances(engine: Engine, block: Block, centres: Centres) -> Shares:
        return block.weigh(
            engine, engine.truncate(centres.scores(engine, block) + block.norms, shift)
        )

    def add_centre(closest: list[Shares], draws: Floats) -> tuple[Shares, list[Shares]]:
        candidates = _draw(engine, points, closest, draws)
        prepared = Centres.prepare(engine, candidates)

        def gain(engine: Engine, block: Block, so_far: Shares) -> Shares:
            change = distances(engine, block, prepared) - so_far
            return engine.negative_part(change, bits)[1]

        def gained(engine: Engine, gains: Shares) -> Shares:
            return engine.product(best, engine.mask(gains)[0], matmul)[0]

        gains = points.map(engine, gain, closest)
        marks = selection.argmin(engine, snp.sum([part.sum(axis=1) for part in gains], axis=0))
        best, choices = engine.mask(engine.to_ring(marks)[None], candidates)
        lowered = list(map(add, closest, engine.schedule.map_shards(gained, gains)))
        return engine.product(best, choices, matmul), lowered

    centres = [first]
    if len(draws):
        prepared = Centres.prepare(engine, first)
        closest = points.map(engine, lambda e, block: distances(e, block, prepared)[0])
        for fractions in draws:
            on_centre(len(centres))
            centre, closest = add_centre(closest, fractions)
            centres.append(centre)
    return snp.concatenate(centres)


def _draw(engine: Engine, points: Points, weights: list[Shares], draws: Floats) -> Shares:
    """Return, for each draw, the first point whose running weight passes that share of the total.

    To spare a comparison a row, it first finds the run of rows, and then the row within it.
    """
    length = max(math.isqrt(points.rows // (points.width + 1)), 1)
    running, total = [], snp.zeros(1)
    for part in weights:
        running.append(snp.as_shares(_runs(snp.addend(total + part.cumsum()), length)))
        total = running[-1][-1, -1:]
    targets = _fraction_of(engine, total, draws)[:, None]

    def first_past(totals: Shares) -> Shares:
        """Return one-hot marks. The last is marked if none passes, as when all weights are zero."""
        past = engine.is_negative(targets - totals[..., :-1], 63)
        never = snp.zero_bits((len(targets), 1))
        return engine.to_ring(snp.hstack([never, past]) ^ snp.hstack([past, engine.negate(never)]))

    [in_run] = engine.mask(first_past(snp.hstack([part[:, -1] for part in running])), settled=True)

    def rows_of_run(marks: Words, columns: Words) -> Words:
        """Return draws by rows of the run by columns."""
        runs = _runs(columns, length)
        return np.einsum("tr,crl->tlc", marks, runs)  # type: ignore[no-any-return]

    def fetch(engine: Engine, block: Block, own_totals: Shares, own_runs: slice) -> Shares:
        marks = in_run.map(lambda all_runs: all_runs[:, own_runs])
        totals = engine.product(marks, engine.mask(own_totals)[0], matmul)
        return snp.dstack([totals, block.combine(engine, marks, rows_of_run)])

    run = points.sum(engine, fetch, running, slices(map(len, running)))
    return engine.multiply(first_past(run[..., 0])[..., None], run[..., 1:]).sum(axis=1)


def _runs(values: Words, length: int) -> Words:
    """Cut the last axis into runs, repeating the last value to fill the last run."""
    if spare := -values.shape[-1] % length:
        values = np.concatenate([values, np.repeat(values[..., -1:], spare, axis=-1)], axis=-1)
    return values.reshape(*values.shape[:-1], values.shape[-1] // length, length)


def _fraction_of(engine: Engine, total: Shares, fractions: Floats) -> Shares:
    """Return the floor of a secret total times each fraction, which only the holders know."""
    high = engine.truncate(total, _DRAW_BITS, exact=False)
    halves = engine.settle(snp.stack([high, total - (high << np.uint64(_DRAW_BITS))]))
    high, low = halves * np.ldexp(fractions, _DRAW_BITS).astype(np.uint64)
    return high + engine.truncate(low, _DRAW_BITS)
