"""Default k-means, k = 8, beside scikit-learn's default on the pooled table, over five seeds."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.cluster import KMeans as PooledKMeans
from sklearn.preprocessing import scale

from benchmarks.harness import Figure, blobs, federation
from benchmarks.public_data import default_credit, read
from colonnade import KMeans
from colonnade_core.linalg.arrays import Floats, Ints

K, SEEDS, ROWS = 8, range(5), 100_000
PLANTED = "30 far rows in 1,000,000"
_FAR_ROWS = np.arange(500_000, 500_030)


def _encoded(frame: pl.DataFrame) -> Floats:
    """Return standardised numbers and 0-or-1 categories, as a holder would make them."""
    numbers = frame.select(cs.numeric()).fill_null(strategy="mean").to_numpy()
    return np.hstack([scale(numbers), frame.select(cs.string()).to_dummies().to_numpy()])


def _tables() -> Iterator[tuple[str, Floats]]:
    if (credit := default_credit()) is not None:
        yield "default credit", scale(credit)
    if (churn := read("Telco-Customer-Churn.csv")) is not None:
        yield "Telco churn", _encoded(churn.drop("customerID", "Churn"))
    if (marketing := read("bank.csv", ";")) is not None:
        yield "bank marketing", _encoded(marketing.drop("y"))
    rng = np.random.default_rng(0)
    yield "log-normal", scale(rng.lognormal(size=(ROWS, 20)))
    yield "Student's t, 3 degrees of freedom", scale(rng.standard_t(3, (ROWS, 20)))
    categories = [rng.choice(n, ROWS, p=rng.dirichlet(np.ones(n))) for n in (2, 3, 5, 8) * 2]
    yield "all categories", np.hstack([np.eye(c.max() + 1)[c] for c in categories])
    planted = blobs(1_000_000, 20, K - 1)[0]
    planted[_FAR_ROWS, 15:] += 300  # Far in the partner's columns alone.
    yield PLANTED, scale(planted)


def inertia(points: Floats, labels: Ints) -> float:
    groups = (points[labels == cluster] for cluster in np.unique(labels))
    return sum(len(group) * group.var(axis=0).sum() for group in groups)


def _finds_the_far_rows(labels: Ints) -> bool:
    return np.array_equal(np.flatnonzero(labels == labels[_FAR_ROWS[0]]), _FAR_ROWS)


def run() -> Iterator[Figure]:
    with federation() as bench:
        for name, points in _tables():
            data = bench.add(points)
            jobs = (bench.run(KMeans(K, random_state=seed, scale="none"), data) for seed in SEEDS)
            ours = [job.rows["cluster"].to_numpy() for job in jobs]
            theirs = [PooledKMeans(K, random_state=seed).fit(points).labels_ for seed in SEEDS]
            own, pooled = (sum(inertia(points, x) for x in runs) for runs in (ours, theirs))
            excess = 100 * (own / pooled - 1)
            yield Figure(f"{name}: inertia above scikit-learn's", excess, "%")
            if name == PLANTED:
                found, pooled_found = (
                    sum(map(_finds_the_far_rows, runs)) for runs in (ours, theirs)
                )
                yield Figure("seeds that give those rows their own cluster", found)
                yield Figure("- in scikit-learn", pooled_found)
