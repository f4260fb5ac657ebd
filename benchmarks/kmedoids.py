"""k-medoids beside our own k-means: 100,000 x 20, k = 8, two holders."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import REPEATS, Figure, federation, median, row_ids
from benchmarks.kmeans import COLUMNS, ITERATIONS, ROWS, K, from_first_rows
from colonnade import KMedoids
from colonnade_core.linalg.arrays import Floats


def _slow_to_settle() -> Floats:
    """Return points near a plane. The cost of an iteration does not depend on the data, but among
    blobs in 20 dimensions the medoids settle in two iterations, too few to time."""
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(ROWS, 2)) @ rng.normal(size=(2, COLUMNS))
    return plane + rng.normal(scale=1e-3, size=plane.shape)


def run() -> Iterator[Figure]:
    starts = row_ids(K).to_list()
    estimators = [from_first_rows(1), from_first_rows()]
    estimators += [KMedoids(K, init=starts, max_iter=count) for count in (1, ITERATIONS)]
    with federation() as bench:
        data = bench.add(_slow_to_settle())
        # In turns, so that all meet the same noise.
        turns = [[bench.run(estimator, data) for estimator in estimators] for _ in range(REPEATS)]
    summaries = [median(list(runs)).summary for runs in zip(*turns, strict=True)]
    assert [summary.cluster.iterations for summary in summaries] == [1, ITERATIONS] * 2

    for field, cost, unit, size in ("seconds", "time", "s", 1), ("bytes", "traffic", "MB", 1e6):
        one_mean, all_means, one_medoid, all_medoids = (getattr(s, field) / size for s in summaries)
        mean = (all_means - one_mean) / (ITERATIONS - 1)
        medoid = (all_medoids - one_medoid) / (ITERATIONS - 1)
        # What a job costs outside its iterations, beyond what a k-means job does.
        components = (one_medoid - medoid) - (one_mean - mean)
        yield Figure(f"{cost} of a k-means iteration", mean, unit)
        yield Figure(f"{cost} of a k-medoids iteration", medoid / mean, "x")
        yield Figure(f"{cost} of PCA with normalising", components / mean, "x")
