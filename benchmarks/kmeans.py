"""k-means beside SecretFlow SPU: 100,000 x 20, k = 8, 10 iterations, two holders."""

from collections.abc import Iterator
from statistics import median as middle

import numpy as np
from sklearn.cluster import KMeans as PooledKMeans

from benchmarks.harness import REPEATS, Figure, blobs, federation, median, peer, row_ids
from colonnade import KMeans
from colonnade.v1.jobs_pb2 import Summary

ROWS, COLUMNS, K, ITERATIONS = 100_000, 20, 8, 10


def from_first_rows(iterations: int = ITERATIONS, k: int = K) -> KMeans:
    """Given starts fit every row, as the peer does."""
    return KMeans(k, init=row_ids(k).to_list(), max_iter=iterations, tol=0)


def run() -> Iterator[Figure]:
    points, _ = blobs(ROWS, COLUMNS, K)
    sizes = "--rows", ROWS, "--cols", COLUMNS, "-k", K, "--iters", ITERATIONS
    seeded = KMeans(K, max_iter=1, random_state=0, fit_rows="all")
    theirs, whole, single, with_seeding = [], [], [], []
    with federation() as bench:
        data = bench.add(points)
        bench.run(seeded, data)  # Loads the kernels.
        for _ in range(REPEATS):  # In turns, so that both meet the same noise.
            theirs.append(peer("spu_peer.py", "kmeans", *sizes))
            whole.append(bench.run(from_first_rows(), data))
            single.append(bench.run(from_first_rows(1), data))
            with_seeding.append(bench.run(seeded, data))
        predicted = bench.run(from_first_rows(), data, dry_run=True).summary.estimate
    ours, one, seeding = (median(runs).summary for runs in (whole, single, with_seeding))
    assert ours.cluster.iterations == ITERATIONS
    pooled = PooledKMeans(K, init=points[:K], n_init=1, max_iter=ITERATIONS, tol=0).fit(points)
    agreement = np.mean(whole[0].rows["cluster"].to_numpy() == pooled.labels_)
    peer_seconds = middle(report["seconds"] for report in theirs)
    iteration = (ours.seconds - one.seconds) / (ITERATIONS - 1)

    yield Figure("SPU", peer_seconds, "s")
    yield Figure("Colonnade", ours.seconds, "s")
    yield Figure("Colonnade's speed over SPU's", peer_seconds / ours.seconds, "x")
    yield Figure("labels equal to scikit-learn's", 100 * agreement, "%")
    yield Figure("SPU's traffic", theirs[0]["bytes_sent"] / 1e6, "MB")
    yield Figure("Colonnade's traffic", ours.bytes / 1e6, "MB")
    yield from _traffic("", one, ours)
    yield Figure("k-means++", (seeding.seconds - one.seconds) / iteration, "iterations")
    error = 100 * abs(predicted.bytes / ours.bytes - 1)
    yield Figure("error in the bytes that `--dry-run` predicts", error, "%")
    for holders in (3, 5):
        with federation(holders) as bench:
            data = bench.add(points)
            one, ours = (bench.run(from_first_rows(n), data).summary for n in (1, ITERATIONS))
        yield from _traffic(f", {holders} holders", one, ours)


def _traffic(name: str, one: Summary, whole: Summary) -> Iterator[Figure]:
    """Take the summaries of one iteration and of all."""
    passes = ITERATIONS + 1  # The last assigns the rows to the final centres.
    size = whole.bytes / (ROWS * K * passes)
    exchanges = (whole.rounds - one.rounds) / (ITERATIONS - 1)
    yield Figure(f"per row, cluster and pass{name}", size, "B")
    yield Figure(f"exchanges an iteration{name}", exchanges)
