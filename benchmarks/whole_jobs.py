"""Whole jobs, from submission to result, under the default settings and with two holders."""

from collections.abc import Iterator

import numpy as np

from benchmarks import knn
from benchmarks.harness import REPEATS, Bench, Figure, blobs, federation
from benchmarks.public_data import default_credit
from colonnade import KMeans
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core.linalg.arrays import Floats

LOG_NORMAL = "k-means, 1,000,000 x 20 log-normal, k = 8"
CREDIT = "k-means, default credit, `-k 2..8 --report`"
QUERIES = 200
NEIGHBOURS = f"kNN, 100,000 x 20, k = 5, {QUERIES} queries"


def jobs(bench: Bench) -> Iterator[tuple[str, JobSpec]]:
    """Yield the jobs that also run over a slow link."""
    points = np.random.default_rng(0).lognormal(size=(1_000_000, 20))
    yield LOG_NORMAL, KMeans(8, random_state=0).job_spec(bench.add(points).refs)
    if (credit := default_credit()) is not None:
        explore = KMeans(range(2, 9), random_state=0, all_scores=True, partner_profiles=True)
        yield CREDIT, explore.job_spec(bench.add(credit).refs)
    yield NEIGHBOURS, knn.job(bench, knn.ROWS, QUERIES)


def run() -> Iterator[Figure]:
    with federation() as bench:
        for name, spec in jobs(bench):
            runs = sorted((bench.timed(spec) for _ in range(REPEATS)), key=lambda run: run[0])
            seconds, summary = runs[REPEATS // 2]
            yield Figure(name, seconds, "s")
            yield Figure("- after alignment", summary.seconds, "s")
            yield Figure("- traffic", summary.bytes / 1e6, "MB")
            yield Figure("- exchanges", summary.rounds)
        yield Figure("- per row and query", summary.bytes / (knn.ROWS * QUERIES), "B")
        yield from _harder_searches(bench)


def _harder_searches(bench: Bench) -> Iterator[Figure]:
    if (credit := default_credit()) is not None:
        spec = knn.job_on(bench, credit, np.arange(20_000) % 2, 15)  # Labels change no cost.
        seconds, summary = bench.timed(spec)
        name = "kNN, default credit, 20,000 rows, k = 15, 10,000 queries"
        yield Figure(name, seconds, "s")
        yield Figure("- after alignment", summary.seconds, "s")
        yield Figure("- traffic", summary.bytes / 1e9, "GB")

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
