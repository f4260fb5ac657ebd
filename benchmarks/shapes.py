"""Every method on many shapes, and one job through each interface. It finds the gaps to fix."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import LABEL, Bench, Figure, blobs, command_seconds, federation, split
from colonnade import KMeans, KMedoids, KNeighborsClassifier, local_federation
from colonnade.client.federation import Joined
from colonnade.v1.jobs_pb2 import JobSpec

# Rows, columns, k and holders.
SHAPES = [
    (1_000, 2, 2, 2),
    (1_000, 500, 8, 2),
    (20_000, 500, 8, 2),
    (20_000, 20, 64, 2),
    (100_000, 20, 8, 3),
    (100_000, 20, 8, 5),
    (1_000_000, 2, 2, 2),
]
ITERATIONS, QUERIES = 5, 20


def run() -> Iterator[Figure]:
    for rows, columns, k, holders in SHAPES:
        points, labels = blobs(rows + QUERIES, columns, k)
        with federation(holders) as bench:
            data, queries = bench.add(points[:rows], labels[:rows] % 8), bench.add(points[rows:])
            for name, spec in _jobs(data, queries, k).items():
                shape = f"{rows:,} x {columns}, k = {k}, {holders} holders"
                yield _cost(f"{name}, {shape}", bench, spec)
    for rows in (1_000, 1_000_000):
        yield from _through_each_interface(rows)


def _jobs(data: Joined, queries: Joined, k: int) -> dict[str, JobSpec]:
    options = {"max_iter": ITERATIONS, "random_state": 0}
    estimators = {
        "k-means": KMeans(k, tol=0, **options),
        "k-means with scores": KMeans(k, tol=0, all_scores=True, **options),
        "k-medoids": KMedoids(k, n_components=2, **options),
        "kNN": KNeighborsClassifier(k),
    }
    jobs = {name: estimator.job_spec(data.refs, LABEL) for name, estimator in estimators.items()}
    jobs["kNN"].classify.query.extend(queries.refs)
    return jobs


def _cost(name: str, bench: Bench, spec: JobSpec) -> Figure:
    summary = bench.connection.run(spec).summary
    traffic = f"{summary.bytes / 1e6:,.0f} MB, {summary.rounds:,} exchanges"
    return Figure(name, summary.seconds, f"s, {traffic}")


def _through_each_interface(rows: int) -> Iterator[Figure]:
    """Time a whole call: reading, aligning, clustering and handing over the result."""
    points, _ = blobs(rows, 20, 8)
    frames, model = split(points, 2), KMeans(8, max_iter=ITERATIONS, tol=0, random_state=0)

    def in_python() -> None:
        with local_federation(**frames) as nodes:
            model.fit(nodes.join(*frames))

    with TemporaryDirectory() as folder:
        files = [Path(folder) / f"{holder}.csv" for holder in frames]
        for frame, path in zip(frames.values(), files, strict=True):
            frame.write_csv(path)
        options = "-k", 8, "--max-iter", ITERATIONS, "--tol", 0, "--seed", 0
        yield Figure(
            f"command line, {rows:,} rows", command_seconds("kmeans", *files, *options), "s"
        )
    yield Figure(f"Python, {rows:,} rows", _seconds(in_python), "s")
    with federation() as bench:
        data = bench.add(points)
        yield Figure(f"gRPC, {rows:,} rows", _seconds(lambda: bench.run(model, data)), "s")


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
