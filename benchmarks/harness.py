"""What the benchmarks share: data, a federation, the peers and the table's rows."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from colonnade.client.connection import Connection
from colonnade.client.estimator import Estimator
from colonnade.client.federation import Joined
from colonnade.client.result import Result
from colonnade.home import Grant, Policy
from colonnade.local import LocalFederation
from colonnade.local.federation import Route
from colonnade.tables import ReadOptions
from colonnade.v1.jobs_pb2 import DataRef, JobSpec, Summary
from colonnade_core.linalg.arrays import Floats, Ints

HOLDERS = ("bank", "telco", "insurer", "retailer", "utility")
LABEL = "y"
REPEATS = 3
_PROGRAMS = Path(sys.executable).parent


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""

    def __str__(self) -> str:
        value = f"{self.value:,.0f}" if self.value >= 999.5 else f"{self.value:.3g}"
        return table_row(self.name, f"{value} {self.unit}".rstrip())


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def table_heading(*names: str) -> str:
    return f"{table_row(*names)}\n{'|---' * len(names)}|\n"


def blobs(rows: int, columns: int, groups: int, seed: int = 0) -> tuple[Floats, Ints]:
    """Return the overlapping, standardised blobs that the peer draws too, and each row's blob."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(groups, size=rows)
    points = rng.uniform(-1, 1, (groups, columns))[labels] + rng.normal(size=(rows, columns))
    return (points - points.mean(axis=0)) / points.std(axis=0), labels


def row_ids(rows: int) -> pl.Series:
    """Return IDs that sort in row order."""
    return pl.int_range(rows, eager=True).cast(pl.String).str.zfill(8).alias("id")


def split(
    points: Floats | pl.DataFrame, holders: int, labels: Ints | None = None
) -> dict[str, pl.DataFrame]:
    """Deal the columns out evenly. The first holder has the labels."""
    ids = row_ids(len(points))
    parts = zip(HOLDERS, np.array_split(np.arange(points.shape[1]), holders), strict=False)
    frames = {
        name: pl.DataFrame(points[:, own], orient="row").with_columns(ids) for name, own in parts
    }
    if labels is not None:
        frames[HOLDERS[0]] = frames[HOLDERS[0]].with_columns(pl.Series(LABEL, labels))
    return frames


class Bench:
    """A process for each node, joined by gRPC with mutual TLS."""

    def __init__(self, nodes: LocalFederation, connection: Connection, holders: int) -> None:
        self.nodes, self.connection, self._holders = nodes, connection, holders
        self._added = 0

    def add(self, points: Floats | pl.DataFrame, labels: Ints | None = None) -> Joined:
        self._added += 1
        name, refs = f"data-{self._added}", []
        for holder, frame in split(points, self._holders, labels).items():
            frame.write_parquet(path := self.nodes.folder / f"{holder}-{name}.parquet")
            policy = Policy({HOLDERS[0]: Grant(bits_per_person=1_000, queries_per_day=10**7)})
            self.nodes.homes[holder].datasets.add(name, path, ReadOptions(), policy=policy)
            refs.append(DataRef(holder=holder, dataset=name))
        return Joined(self.connection, tuple(refs))

    def run(self, estimator: Estimator, data: Joined, *, dry_run: bool = False) -> Result:
        """Run an estimator's job as the command line would, saving no model."""
        spec = estimator.job_spec(data.refs)
        spec.dry_run = dry_run
        return self.connection.run(spec)

    def timed(self, spec: JobSpec) -> tuple[float, Summary]:
        """Return the seconds from submitting a job to having its whole result, and its summary."""
        start = time.perf_counter()
        summary = self.connection.run(spec).summary
        return time.perf_counter() - start, summary

    def peak_mebibytes(self) -> float:
        """Return the most memory that any node has held."""
        return max(map(peak_mebibytes, self.nodes.pids.values()))


def peak_mebibytes(process: int | str) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


@contextmanager
def federation(
    holders: int = 2, *, arbiter: bool = True, route: Route | None = None, open_policy: bool = True
) -> Iterator[Bench]:
    with LocalFederation(
        HOLDERS[:holders], arbiter=arbiter, route=route, open_policy=open_policy
    ) as nodes:
        card = nodes.homes[HOLDERS[0]].card
        with Connection(nodes.client, card, nodes.address, "polars", False) as connection:
            yield Bench(nodes, connection, holders)


def median(results: list[Result]) -> Result:
    return sorted(results, key=lambda result: result.summary.seconds)[len(results) // 2]


def peer(script: str, *arguments: object) -> dict[str, Any]:
    """Run a script of `peers/` in the environment that its header asks for."""
    command = [_PROGRAMS / "uv", "run", "--quiet", Path(__file__).parent / "peers" / script]
    done = subprocess.run([*command, *map(str, arguments)], check=True, stdout=subprocess.PIPE)
    [report] = (line for line in done.stdout.splitlines() if line.startswith(b"{"))
    return json.loads(report)


def command_seconds(*arguments: object) -> float:
    """Return the wall time of one `colonnade` command."""
    start = time.perf_counter()
    subprocess.run([_PROGRAMS / "colonnade", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start
