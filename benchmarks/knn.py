"""kNN beside SecretFlow SPU, whole jobs, growth with rows and queries, and both protocols."""

from collections.abc import Iterator
from statistics import median as middle

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import LABEL, REPEATS, Bench, Figure, blobs, federation, median, peer
from benchmarks.public_data import default_credit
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
    yield from _whole_jobs()
    yield from _growth_with_rows()
    yield from _growth_with_queries()
    yield from _both_protocols()


def _beside_the_peer() -> Iterator[Figure]:
    sizes = "--rows", ROWS, "--cols", COLUMNS, "-k", K, "--queries", QUERIES
    theirs, runs = [], []
    with federation() as bench:
        spec = job(bench, ROWS)
        for _ in range(REPEATS):  # In turns, so that both meet the same noise.
            theirs.append(peer("spu_peer.py", "knn", *sizes))
            runs.append(bench.connection.run(spec))
        spec.dry_run = True
        predicted = bench.connection.run(spec).summary.estimate
    ours, peer_seconds = median(runs).summary, middle(report["seconds"] for report in theirs)
    points, labels = blobs(ROWS + QUERIES, COLUMNS, CLASSES)
    points /= points[:ROWS].std(axis=0)
    expected = KNeighborsClassifier(K).fit(points[:ROWS], labels[:ROWS]).predict(points[ROWS:])
    agreement = float(np.mean(runs[0].rows["prediction"].cast(int).to_numpy() == expected))

    yield Figure("SPU", peer_seconds, "s")
    yield Figure("Colonnade", ours.seconds, "s")
    yield Figure("Colonnade's speed over SPU's", peer_seconds / ours.seconds, "x", at_least=30)
    yield Figure("predictions equal to scikit-learn's", 100 * agreement, "%", at_least=100)
    yield Figure("SPU's traffic", theirs[0]["bytes_sent"] / 1e6, "MB")
    yield Figure("Colonnade's traffic", ours.bytes / 1e6, "MB")
    yield Figure("per row and query", ours.bytes / (ROWS * QUERIES), "B")
    yield Figure("exchanges", ours.rounds)
    error = 100 * abs(predicted.bytes / ours.bytes - 1)
    yield Figure("error in the bytes that --dry-run predicts", error, "%", at_most=10)


def _whole_jobs() -> Iterator[Figure]:
    random, (gaussian, labels) = np.random.default_rng(0), blobs(5_040, COLUMNS, CLASSES)
    money = random.lognormal(4, 2, gaussian.shape).round(2)
    skewed = {
        "log-normal money and flags": np.where(np.arange(COLUMNS) % 2, money > 300, money),
        "mostly zeros": money * (random.random(money.shape) < 0.05),
    }
    with federation() as bench:

        def weighted_megabytes(points: Floats) -> float:
            spec = job_on(bench, points, labels[:5_000])
            spec.classify.distance_weights = True
            return bench.connection.run(spec).summary.bytes / 1e6

        if (credit := default_credit()) is not None:
            spec = job_on(bench, credit, np.arange(20_000) % 2, 15)  # Labels change no cost.
            summary = bench.connection.run(spec).summary
            yield Figure(
                "default credit, 20,000 rows, 10,000 queries, k = 15", summary.seconds, "s"
            )
            yield Figure("traffic", summary.bytes / 1e9, "GB", at_most=9)
        summary = bench.connection.run(job_on(bench, gaussian, labels[:5_000], 100)).summary
        yield Figure("5,000 rows, 40 queries, k = 100", summary.bytes / 1e6, "MB", at_most=75)
        usual = weighted_megabytes(gaussian)
        yield Figure("the same at k = 5 with distance weights", usual, "MB")
        for name, points in skewed.items():
            yield Figure(f"on {name}", weighted_megabytes(points) / usual, "x", at_most=2)


def _growth_with_rows() -> Iterator[Figure]:
    seconds = []
    with federation() as bench:
        for rows in (ROWS, 10 * ROWS):
            spec = job(bench, rows)
            seconds.append(median([bench.connection.run(spec) for _ in range(3)]).summary.seconds)
        peak = bench.peak_mebibytes()
    yield Figure("a million rows", seconds[1], "s")
    yield Figure("time for ten times the rows", seconds[1] / seconds[0], "x", at_most=11)
    yield Figure("a node's memory at a million rows", peak, "MiB", at_most=1024)


def _growth_with_queries() -> Iterator[Figure]:
    for queries in (200, 2_000):
        with federation() as bench:
            summary = bench.connection.run(job(bench, ROWS, queries)).summary
            yield Figure(f"{queries:,} queries", summary.seconds, "s")
            yield Figure("per row and query", summary.bytes / (ROWS * queries), "B", at_most=24)
            yield Figure(f"a node's memory at {queries:,} queries", bench.peak_mebibytes(), "MiB")


def _both_protocols() -> Iterator[Figure]:
    with federation() as bench:
        for rows in (1_000, 5_000):
            spec = job(bench, rows)
            on_shares = median([bench.connection.run(spec) for _ in range(REPEATS)])
            spec.protocol = PROTOCOL_PERMUTED
            permuted = median([bench.connection.run(spec) for _ in range(3)])
            assert permuted.rows.equals(on_shares.rows)
            for name, result in (("shares", on_shares), ("permuted", permuted)):
                yield Figure(f"{name}, {rows:,} rows", result.summary.seconds, "s")
                yield Figure(f"{name}, {rows:,} rows: traffic", result.summary.bytes / 1e6, "MB")
