"""k-means from 100,000 to ten million rows x 20, with all three nodes on this machine."""

from collections.abc import Iterator

from benchmarks.harness import Figure, blobs, federation, median
from benchmarks.kmeans import COLUMNS, ITERATIONS, K, from_first_rows


def run() -> Iterator[Figure]:
    before = None
    for rows, repeats in [(100_000, 5), (1_000_000, 3), (10_000_000, 1)]:
        with federation() as bench:
            data = bench.add(blobs(rows, COLUMNS, K)[0])
            summary = median([bench.run(from_first_rows(), data) for _ in range(repeats)]).summary
            memory = bench.peak_mebibytes()
        assert summary.cluster.iterations == ITERATIONS
        yield Figure(f"{rows:,} rows", summary.seconds, "s")
        if before:
            yield Figure("over a tenth of the rows", summary.seconds / before, "x", at_most=11)
        yield Figure("largest node", memory, "MiB", at_most=1024 if rows == 1_000_000 else None)
        yield Figure("exchanges in sequence", summary.rounds)
        before = summary.seconds
