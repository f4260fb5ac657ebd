"""k-medoids beside our own k-means: 100,000 x 20, k = 8, two holders."""

from collections.abc import Iterator

from benchmarks.harness import REPEATS, Figure, blobs, federation, median, row_ids
from benchmarks.kmeans import COLUMNS, ITERATIONS, ROWS, K, from_first_rows
from colonnade import KMedoids


def run() -> Iterator[Figure]:
    starts = row_ids(K).to_list()
    estimators = [from_first_rows(1), from_first_rows()]
    estimators += [KMedoids(K, init=starts, max_iter=count) for count in (1, ITERATIONS)]
    with federation() as bench:
        data = bench.add(blobs(ROWS, COLUMNS, K)[0])
        # In turns, so that all meet the same noise.
        turns = [[bench.run(estimator, data) for estimator in estimators] for _ in range(REPEATS)]
    summaries = [median(list(runs)).summary for runs in zip(*turns, strict=True)]
    means_count, medoids_count = (summary.cluster.iterations for summary in summaries[1::2])

    for field, cost, unit, size in ("seconds", "time", "s", 1), ("bytes", "traffic", "MB", 1e6):
        one_mean, all_means, one_medoid, all_medoids = (getattr(s, field) / size for s in summaries)
        mean = (all_means - one_mean) / (means_count - 1)
        medoid = (all_medoids - one_medoid) / (medoids_count - 1)
        # What a job costs outside its iterations, beyond what a k-means job does.
        components = (one_medoid - medoid) - (one_mean - mean)
        yield Figure(f"{cost} of a k-means iteration", mean, unit)
        yield Figure(f"{cost} of a k-medoids iteration", medoid / mean, "x", at_most=3)
        yield Figure(f"{cost} of PCA with normalising", components / mean, "x", at_most=10)
