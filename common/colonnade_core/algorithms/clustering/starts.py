"""First centres. A seed draws the same rows as it does in scikit-learn."""

import math
from collections.abc import Callable
from operator import add

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Centres
from colonnade_core.algorithms.clustering.partition import long_sum_shift, squared_gaps
from colonnade_core.linalg.arrays import Floats, Words, slices
from colonnade_core.linalg.products import matmul
from colonnade_core.points.blocks import Block
from colonnade_core.points.point_table import Points
from colonnade_core.sharing import Engine, Shares, selection, snp

_DRAW_BITS = 30
SPARE_ROWS = 128  # To replace repeated starts with. The cost grows with the square.


def random_rows(random: np.random.RandomState, rows: int, k: int) -> list[int]:
    return [int(row) for row in random.choice(rows, k, replace=False, p=np.full(rows, 1 / rows))]


def spare_rows(rows: int, starts: list[int]) -> list[int]:
    """Return random rows that depend on the starts alone, so that given starts need no seed."""
    return [int(row) for row in np.random.RandomState(starts).permutation(rows)[:SPARE_ROWS]]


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
