"""Whole calls on tables that outgrow memory, under the default policy, file to file."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from pyarrow import csv, parquet

from benchmarks.harness import HOLDERS, Figure, federation, peak_mebibytes
from colonnade import KMeans, KMedoids, KNeighborsClassifier
from colonnade.client.estimator import Estimator
from colonnade.home import Consent, Grant, Policy
from colonnade.tables import write_table
from colonnade.v1.jobs_pb2 import DataRef

K, _QUERIES, _AT_ONCE = 8, 10, 250_000
_RULES = {"high": "column_0 > 0", "low": "otherwise"}
_WRITERS = {".csv": csv.CSVWriter, ".parquet": partial(parquet.ParquetWriter, use_dictionary=False)}


def run() -> Iterator[Figure]:
    seconds = {}
    for rows, columns in [(10**7, 20), (10**7, 10), (10**8, 10)]:
        seconds[rows, columns], memory = _call(KMeans(K, random_state=0), rows, columns)
        yield Figure(f"{rows:,} x {columns}", seconds[rows, columns], "s")
        yield Figure("- largest process", memory, "MiB")
    ratio = seconds[10**8, 10] / seconds[10**7, 10]
    yield Figure("time for ten times the rows", ratio, "x")
    for name, estimator, ending in [
        ("from CSV", KMeans(K, random_state=0), ".csv"),
        ("k-medoids", KMedoids(K, random_state=0), ".parquet"),
        (f"kNN, {_QUERIES} queries", KNeighborsClassifier(), ".parquet"),
    ]:
        took, memory = _call(estimator, 10**7, 20, ending)
        yield Figure(f"10,000,000 x 20, {name}", took, "s")
        yield Figure("- largest process", memory, "MiB")


def _call(
    estimator: Estimator, rows: int, columns: int, ending: str = ".parquet"
) -> tuple[float, float]:
    classifies = isinstance(estimator, KNeighborsClassifier)
    consents = frozenset([Consent.EXACT] if isinstance(estimator, KMedoids) else [])
    policy = Policy({"bank": Grant(consents)})
    with federation(open_policy=False) as bench:
        refs = {}
        for name, count in [("big", rows), *[("queries", _QUERIES)] * classifies]:
            paths = {each: bench.nodes.folder / f"{each}-{name}{ending}" for each in HOLDERS[:2]}
            _write_blobs(list(paths.values()), count, columns)
            for holder, path in paths.items():
                bench.nodes.homes[holder].datasets.add(name, path, policy=policy)
            refs[name] = [DataRef(holder=holder, dataset=name) for holder in paths]
        spec = estimator.job_spec(refs["big"], _RULES if classifies else None)
        if classifies:
            spec.classify.query.extend(refs["queries"])
        start = time.perf_counter()
        result = bench.connection.run(spec)
        write_table(result.rows, bench.nodes.folder / "result.parquet")
        seconds = time.perf_counter() - start
        assert result.rows.height == count and not result.rows.to_series(1).has_nulls()
        return seconds, max(bench.peak_mebibytes(), peak_mebibytes("self"))


def _write_blobs(paths: list[Path], rows: int, columns: int) -> None:
    """The IDs are scattered, and in another order in each file."""
    random = np.random.default_rng(0)
    centres = random.uniform(-1, 1, (K, columns))
    with ExitStack() as stack:
        writers = {}
        for start in range(0, rows, _AT_ONCE):
            points = centres[random.integers(K, size=min(rows, _AT_ONCE))]
            points += random.standard_normal(points.shape)
            ids = np.arange(start, start + len(points)) * 48_271 % rows
            for path, part, step in zip(paths, np.hsplit(points, 2), (1, -1), strict=True):
                table = pl.DataFrame(part, orient="row").with_columns(id=ids)[::step].to_arrow()
                if path not in writers:
                    writers[path] = stack.enter_context(_WRITERS[path.suffix](path, table.schema))
                writers[path].write_table(table)
