"""k-means and kNN at 100,000 x 20 over links of 40 ms round trip and 100 Mbit/s."""

from collections.abc import Iterator

from benchmarks.harness import LABEL, Figure, blobs, federation
from benchmarks.kmeans import COLUMNS, ROWS, K, from_first_rows
from benchmarks.relay import SlowLinks
from colonnade import KNeighborsClassifier

ROUND_TRIP, BYTES_PER_SECOND = 0.040, 100e6 / 8
QUERIES = 100


def run() -> Iterator[Figure]:
    points, labels = blobs(ROWS + QUERIES, COLUMNS, K)
    with SlowLinks(ROUND_TRIP, BYTES_PER_SECOND) as links, federation(route=links.route) as bench:
        clustered = bench.run(from_first_rows(), bench.add(points[:ROWS]))
        spec = KNeighborsClassifier(5).job_spec(bench.add(points[:ROWS], labels[:ROWS]).refs, LABEL)
        spec.classify.query.extend(bench.add(points[ROWS:]).refs)
        classified = bench.connection.run(spec)
    for name, result in [("k-means", clustered), (f"kNN, {QUERIES} queries", classified)]:
        summary = result.summary
        # An exchange is one hop, so it needs half a round trip.
        needed = summary.rounds * ROUND_TRIP / 2 + summary.busiest_link_bytes / BYTES_PER_SECOND
        yield Figure(name, summary.seconds, "s")
        yield Figure("exchanges in sequence", summary.rounds)
        yield Figure("busiest link", summary.busiest_link_bytes / 1e6, "MB")
        yield Figure("time over what those need", summary.seconds / needed, "x", at_most=1.2)
