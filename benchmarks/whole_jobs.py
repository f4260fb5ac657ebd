"""Whole jobs, from submission to result, under the default policy and with two holders."""

from collections.abc import Iterator

import numpy as np

from benchmarks import knn
from benchmarks.harness import REPEATS, Bench, Figure, federation
from benchmarks.public_data import default_credit
from colonnade import KMeans
from colonnade.v1.jobs_pb2 import JobSpec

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


def many_queries(bench: Bench) -> Iterator[tuple[str, JobSpec]]:
    if (credit := default_credit()) is not None:
        spec = knn.job_on(bench, credit, np.arange(20_000) % 2, 15)  # Labels change no cost.
        yield "kNN, default credit, 20,000 rows, k = 15, 10,000 queries", spec
    yield "kNN, 100,000 x 20, k = 5, 100,000 queries", knn.job(bench, knn.ROWS, knn.ROWS)


def figures(bench: Bench, name: str, spec: JobSpec) -> Iterator[Figure]:
    runs = []
    for seed in range(REPEATS):
        spec.seed = seed  # With the same one, the stored result would be returned.
        runs.append(bench.timed(spec))
    seconds, summary = sorted(runs, key=lambda run: run[0])[REPEATS // 2]
    yield Figure(name, seconds, "s")
    yield Figure("- after alignment", summary.seconds, "s")
    yield Figure("- traffic", summary.bytes / 1e6, "MB")
    yield Figure("- exchanges", summary.rounds)


def run() -> Iterator[Figure]:
    with federation(open_policy=False) as bench:
        for name, spec in (*jobs(bench), *many_queries(bench)):
            yield from figures(bench, name, spec)
