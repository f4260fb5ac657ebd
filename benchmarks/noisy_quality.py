"""Noisy k-means with two holders, beside scikit-learn's default, over five seeds."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.cluster import KMeans as PooledKMeans

from benchmarks.harness import Bench, federation, table_heading, table_row
from benchmarks.labelled_tables import encoded, tables
from benchmarks.quality import inertia
from colonnade import KMeans
from colonnade_core.errors import InputError

KS, SEEDS = (4, 8, 16), range(5)
HEADING = table_heading("Table", *(f"k = {k}" for k in KS), "Error of variance explained")


def _compare(bench: Bench, table: pl.DataFrame, k: int) -> tuple[str, float]:
    """Return the excess inertia, and the mean error of the variance explained."""
    data, points = bench.add(table), encoded(table)
    try:
        jobs = [bench.run(KMeans(k, random_state=seed), data) for seed in SEEDS]
    except InputError:  # The table is too small for this k.
        return "refused", 0
    own = np.mean([inertia(points, job.rows["cluster"].to_numpy()) for job in jobs])
    pooled = np.mean([PooledKMeans(k, random_state=seed).fit(points).inertia_ for seed in SEEDS])
    told = np.mean([job.summary.cluster.scores[0].variance_explained for job in jobs])
    achieved = 1 - own / (len(points) * points.var(axis=0).sum())
    return f"{own / pooled - 1:+.1%}", float(told - achieved)


def run() -> Iterator[str]:
    with federation(open_policy=False) as bench:
        for name, table, _ in tables():
            excesses, errors = zip(*(_compare(bench, table, k) for k in KS), strict=True)
            yield table_row(name, *excesses, f"{max(errors, key=abs):+.3f}")
