"""Whole clustering jobs under the default settings, with two holders."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Figure, federation
from benchmarks.public_data import default_credit
from colonnade import KMeans
from colonnade.v1.jobs_pb2 import Summary

LOG_NORMAL = "k-means, 1,000,000 x 20 log-normal, k = 8"
CREDIT = "default credit, k = 2..8 with a report"


def jobs(bench: Bench) -> Iterator[tuple[str, Summary]]:
    points = np.random.default_rng(0).lognormal(size=(1_000_000, 20))
    yield LOG_NORMAL, bench.run(KMeans(8, random_state=0), bench.add(points)).summary
    if (credit := default_credit()) is not None:
        explore = KMeans(range(2, 9), random_state=0, all_scores=True, partner_profiles=True)
        yield CREDIT, bench.run(explore, bench.add(credit)).summary


def run() -> Iterator[Figure]:
    targets = {LOG_NORMAL: (1500, None), CREDIT: (800, 2500)}
    with federation() as bench:
        for name, summary in jobs(bench):
            megabytes, exchanges = targets[name]
            yield Figure(name, summary.seconds, "s")
            yield Figure("traffic", summary.bytes / 1e6, "MB", at_most=megabytes)
            yield Figure("exchanges in sequence", summary.rounds, at_most=exchanges)
