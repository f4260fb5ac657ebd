"""Whole jobs over links of 40 ms round trip and 100 Mbit/s, beside what a dry run predicts."""

from collections.abc import Iterator

from benchmarks.harness import Figure, federation
from benchmarks.relay import SlowLinks
from benchmarks.whole_jobs import jobs
from colonnade.v1.jobs_pb2 import LinkSpeed

LINK = LinkSpeed(round_trip_ms=40, megabits_per_second=100)


def run() -> Iterator[Figure]:
    links = SlowLinks(LINK.round_trip_ms / 1000, LINK.megabits_per_second * 1e6 / 8)
    with links, federation(route=links.route, open_policy=False) as bench:
        for name, spec in jobs(bench):
            seconds, summary = bench.timed(spec)
            spec.dry_run, spec.seed = True, 1  # No stored job has this seed.
            spec.link.CopyFrom(LINK)
            estimate = bench.connection.run(spec).summary.estimate
            yield Figure(name, seconds, "s")
            yield Figure("- after alignment", summary.seconds, "s")
            yield Figure("- as `--dry-run` predicts", estimate.seconds, "s")
            yield Figure("- busiest link", summary.busiest_link_bytes / 1e6, "MB")
