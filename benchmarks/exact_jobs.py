"""The whole jobs as exact fits, with no ledger, and the searches that cost exact kNN the most."""

from collections.abc import Iterator

import numpy as np

from benchmarks import knn
from benchmarks.harness import Bench, Figure, blobs, federation
from benchmarks.whole_jobs import figures, jobs
from colonnade_core.linalg.arrays import Floats


def run() -> Iterator[Figure]:
    with federation() as bench:
        for name, spec in jobs(bench):
            yield from figures(bench, name, spec)
        yield from _harder_searches(bench)


def _harder_searches(bench: Bench) -> Iterator[Figure]:
    gaussian, labels = blobs(5_040, knn.COLUMNS, knn.CLASSES)

    def megabytes(points: Floats, k: int, *, weighted: bool) -> float:
        spec = knn.job_on(bench, points, labels[:5_000], k)
        spec.classify.distance_weights = weighted
        return bench.connection.run(spec).summary.bytes / 1e6

    many = megabytes(gaussian, 100, weighted=False)
    yield Figure("kNN, 5,000 x 20, k = 100, 40 queries", many, "MB")
    usual = megabytes(gaussian, 5, weighted=True)
    yield Figure("the same at k = 5, with `--weights distance`", usual, "MB")
    random = np.random.default_rng(0)
    money = random.lognormal(4, 2, gaussian.shape).round(2)
    skewed = {
        "log-normal money and flags": np.where(np.arange(knn.COLUMNS) % 2, money > 300, money),
        "mostly zeros": money * (random.random(money.shape) < 0.05),
    }
    for name, points in skewed.items():
        yield Figure(f"- on {name}", megabytes(points, 5, weighted=True) / usual, "x")
