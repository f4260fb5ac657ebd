"""Default k-means, k = 8, on 100,000 and a million rows x 20. `large_tables` goes on from there."""

from collections.abc import Iterator

from benchmarks.harness import Figure, blobs, federation
from benchmarks.kmeans import COLUMNS, K
from colonnade import KMeans


def run() -> Iterator[Figure]:
    model = KMeans(K, random_state=0)
    for rows in (100_000, 1_000_000):
        with federation() as bench:
            bench.run(model, bench.add(blobs(1_000, COLUMNS, K)[0]))  # Loads the kernels.
            summary = bench.run(model, bench.add(blobs(rows, COLUMNS, K)[0])).summary
            memory = bench.peak_mebibytes()
        yield Figure(f"{rows:,} rows", summary.seconds, "s")
        yield Figure("- traffic", summary.bytes / 1e6, "MB")
        yield Figure("- largest node", memory, "MiB")
