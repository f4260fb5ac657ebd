"""kNN beside SecretFlow SPU, its growth with rows and holders, and both protocols."""

from collections.abc import Iterator
from statistics import median as middle

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import LABEL, REPEATS, Bench, Figure, blobs, federation, median, peer
from colonnade.v1.jobs_pb2 import PROTOCOL_PERMUTED, ClassifyTask, JobSpec
from colonnade_core.linalg.arrays import Floats, Ints

ROWS, COLUMNS, K, QUERIES, CLASSES = 100_000, 20, 5, 20, 4


def job(bench: Bench, rows: int, queries: int = QUERIES) -> JobSpec:
    points, labels = blobs(rows + queries, COLUMNS, CLASSES)
    return job_on(bench, points, labels[:rows])


def job_on(bench: Bench, points: Floats, labels: Ints, k: int = K) -> JobSpec:
    """The rows beyond the labels are the queries."""
    training, asked = bench.add(points[: len(labels)], labels), bench.add(points[len(labels) :])
    return JobSpec(data=training.refs, label=LABEL, classify=ClassifyTask(k=[k], query=asked.refs))


def run() -> Iterator[Figure]:
    yield from _beside_the_peer()
    yield from _growth()
    yield from _both_protocols()


def _beside_the_peer() -> Iterator[Figure]:
    sizes = "--rows", ROWS, "--cols", COLUMNS, "-k", K, "--queries", QUERIES
    theirs, runs = [], []
    with federation() as bench:
        spec = job(bench, ROWS)
        for _ in range(REPEATS):  # In turns, so that both meet the same noise.
            theirs.append(peer("spu_peer.py", "knn", *sizes))
            runs += [bench.connection.run(spec) for _ in range(REPEATS)]
        spec.dry_run = True
        predicted = bench.connection.run(spec).summary.estimate
    ours, peer_seconds = median(runs).summary, middle(report["seconds"] for report in theirs)
    points, labels = blobs(ROWS + QUERIES, COLUMNS, CLASSES)
    points /= points[:ROWS].std(axis=0)
    expected = KNeighborsClassifier(K).fit(points[:ROWS], labels[:ROWS]).predict(points[ROWS:])
    agreement = float(np.mean(runs[0].rows["prediction"].cast(int).to_numpy() == expected))

    yield Figure("SPU", peer_seconds, "s")
    yield Figure("Colonnade", ours.seconds, "s")
    yield Figure("Colonnade's speed over SPU's", peer_seconds / ours.seconds, "x")
    yield Figure("predictions equal to scikit-learn's", 100 * agreement, "%")
    yield Figure("SPU's traffic", theirs[0]["bytes_sent"] / 1e6, "MB")
    yield Figure("Colonnade's traffic", ours.bytes / 1e6, "MB")
    yield Figure("per row and query", ours.bytes / (ROWS * QUERIES), "B")
    yield Figure("exchanges", ours.rounds)
    error = 100 * abs(predicted.bytes / ours.bytes - 1)
    yield Figure("error in the bytes that `--dry-run` predicts", error, "%")


def _growth() -> Iterator[Figure]:
    with federation() as bench:
        spec = job(bench, 10 * ROWS)
        summary = median([bench.connection.run(spec) for _ in range(REPEATS)]).summary
        yield Figure("1,000,000 rows", summary.seconds, "s")
        yield Figure("- largest node", bench.peak_mebibytes(), "MiB")
    for holders in (3, 5):
        with federation(holders) as bench:
            size = bench.connection.run(job(bench, ROWS)).summary.bytes / (ROWS * QUERIES)
        yield Figure(f"per row and query, {holders} holders", size, "B")


def _both_protocols() -> Iterator[Figure]:
    with federation() as bench:
        spec = job(bench, 2_000)
        on_shares = median([bench.connection.run(spec) for _ in range(REPEATS)])
        spec.protocol = PROTOCOL_PERMUTED
        permuted = median([bench.connection.run(spec) for _ in range(REPEATS)])
    assert permuted.rows.equals(on_shares.rows)
    for name, result in (("shares", on_shares), ("permuted", permuted)):
        yield Figure(f"2,000 rows, `{name}`", result.summary.seconds, "s")
        yield Figure("- traffic", result.summary.bytes / 1e6, "MB")
