"""Whole jobs over links of 40 ms round trip and 100 Mbit/s."""

from collections.abc import Iterator

from benchmarks.harness import LABEL, Figure, blobs, federation
from benchmarks.kmeans import COLUMNS, ROWS, K
from benchmarks.relay import SlowLinks
from benchmarks.whole_jobs import jobs
from colonnade import KNeighborsClassifier

ROUND_TRIP, BYTES_PER_SECOND = 0.040, 100e6 / 8
QUERIES = 200


def run() -> Iterator[Figure]:
    points, labels = blobs(ROWS + QUERIES, COLUMNS, K)
    with SlowLinks(ROUND_TRIP, BYTES_PER_SECOND) as links, federation(route=links.route) as bench:
        summaries = dict(jobs(bench))
        spec = KNeighborsClassifier(5).job_spec(bench.add(points[:ROWS], labels[:ROWS]).refs, LABEL)
        spec.classify.query.extend(bench.add(points[ROWS:]).refs)
        summaries[f"kNN, {ROWS:,} x {COLUMNS}, {QUERIES} queries"] = bench.connection.run(
            spec
        ).summary
    for name, summary in summaries.items():
        # An exchange is one hop, so it needs half a round trip.
        needed = summary.rounds * ROUND_TRIP / 2 + summary.busiest_link_bytes / BYTES_PER_SECOND
        yield Figure(name, summary.seconds, "s")
        yield Figure("exchanges in sequence", summary.rounds)
        yield Figure("busiest link", summary.busiest_link_bytes / 1e6, "MB")
        yield Figure("time over what those need", summary.seconds / needed, "x", at_most=1.2)
