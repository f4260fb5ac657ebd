"""Whole k-means calls on tables that outgrow memory, under the default policy, file to file."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as parquet

from benchmarks.harness import HOLDERS, Figure, federation, peak_mebibytes
from colonnade import KMeans
from colonnade.client.federation import Joined
from colonnade.home import Grant, Policy
from colonnade.tables import write_table
from colonnade.v1.jobs_pb2 import DataRef

K, _AT_ONCE = 8, 250_000


def run() -> Iterator[Figure]:
    seconds = {}
    for rows, columns, most in [(10**7, 20, 1024), (10**7, 10, 1024), (10**8, 10, 2048)]:
        seconds[rows, columns], memory = _call(rows, columns)
        yield Figure(f"{rows:,} x {columns}", seconds[rows, columns], "s")
        yield Figure("- largest process", memory, "MiB", at_most=most)
    ratio = seconds[10**8, 10] / seconds[10**7, 10]
    yield Figure("time for ten times the rows", ratio, "x", at_most=12)


def _call(rows: int, columns: int) -> tuple[float, float]:
    with federation(open_policy=False) as bench:
        paths = {holder: bench.nodes.folder / f"{holder}.parquet" for holder in HOLDERS[:2]}
        _write_blobs(list(paths.values()), rows, columns)
        for holder, path in paths.items():
            bench.nodes.homes[holder].datasets.add("big", path, policy=Policy({"bank": Grant()}))
        data = Joined(bench.connection, tuple(DataRef(holder=h, dataset="big") for h in paths))
        start = time.perf_counter()
        result = bench.run(KMeans(K, random_state=0), data)
        write_table(result.rows, bench.nodes.folder / "segments.parquet")
        seconds = time.perf_counter() - start
        assert result.rows.height == sum(result.summary.cluster.sizes) == rows
        return seconds, max(bench.peak_mebibytes(), peak_mebibytes("self"))


def _write_blobs(paths: list[Path], rows: int, columns: int) -> None:
    """The IDs are scattered, and in another order in each file."""
    random = np.random.default_rng(0)
    centres = random.uniform(-1, 1, (K, columns))
    with ExitStack() as stack:
        writers = {}
        for start in range(0, rows, _AT_ONCE):
            points = centres[random.integers(K, size=_AT_ONCE)]
            points += random.standard_normal(points.shape)
            ids = np.arange(start, start + _AT_ONCE) * 48_271 % rows
            for path, part, step in zip(paths, np.hsplit(points, 2), (1, -1), strict=True):
                table = pl.DataFrame(part, orient="row").with_columns(id=ids)[::step].to_arrow()
                if path not in writers:
                    writer = parquet.ParquetWriter(path, table.schema, use_dictionary=False)
                    writers[path] = stack.enter_context(writer)
                writers[path].write_table(table)
