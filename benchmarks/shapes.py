"""Every method's traffic on many shapes, with the error in the bytes that a dry run predicts."""

from collections.abc import Iterator

from benchmarks.harness import LABEL, Bench, blobs, federation, table_heading, table_row
from colonnade import KMeans, KMedoids, KNeighborsClassifier
from colonnade.v1.jobs_pb2 import JobSpec

# Rows, columns, k and holders.
SHAPES = [
    (1_000, 2, 2, 2),
    (1_000, 500, 8, 2),
    (20_000, 500, 8, 2),
    (20_000, 20, 64, 2),
    (100_000, 20, 8, 2),
    (100_000, 20, 8, 3),
    (100_000, 20, 8, 5),
    (1_000_000, 2, 2, 2),
]
QUERIES = 20
HEADING = table_heading(
    "Rows x columns", "k", "Holders", "k-means", "with `--scores`", "k-medoids", "kNN", "Dry run"
)


def run() -> Iterator[str]:
    for rows, columns, k, holders in SHAPES:
        points, labels = blobs(rows + QUERIES, columns, k)
        estimators = [
            KMeans(k, random_state=0),
            KMeans(k, all_scores=True, random_state=0),
            KMedoids(k, n_components=2, random_state=0),
            KNeighborsClassifier(k),
        ]
        with federation(holders) as bench:
            data, queries = bench.add(points[:rows], labels[:rows] % 8), bench.add(points[rows:])
            specs = [estimator.job_spec(data.refs, LABEL) for estimator in estimators]
            specs[-1].classify.query.extend(queries.refs)
            costs, errors = zip(*(_cost(bench, spec) for spec in specs), strict=True)
        yield table_row(f"{rows:,} x {columns}", k, holders, *costs, f"{max(errors):.1%}")


def _cost(bench: Bench, spec: JobSpec) -> tuple[str, float]:
    summary = bench.connection.run(spec).summary
    spec.dry_run = True
    if spec.HasField("cluster"):
        spec.cluster.max_iter = summary.cluster.iterations
    error = abs(bench.connection.run(spec).summary.estimate.bytes / summary.bytes - 1)
    return f"{summary.bytes / 1e6:,.0f} MB", error
