"""Whole calls of every task through each interface, on tables like a business's own.

A call starts its nodes, reads CSV files or frames, aligns, fits with noise where it can, saves a
model and hands over the rows. Over gRPC the nodes are already running.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil

from benchmarks.harness import HOLDERS, LABEL, command_seconds, federation, table_heading, table_row
from colonnade import KMeans, KMedoids, KNeighborsClassifier, local_federation
from colonnade.node.transport.network import open_channel
from colonnade.tables import ReadOptions
from colonnade.v1 import jobs_pb2 as api
from colonnade.v1.jobs_pb2_grpc import JobsStub

SIZES, K, HELD_OUT = (2_000, 100_000), 6, 100
TASKS = "align", "kmeans", "kmedoids", "knn", "predict"
HEADING = table_heading("Rows", "Holders", *(f"`{task}`" for task in TASKS))
Times = dict[str, float]  # By task.


def customers(rows: int, holders: int) -> dict[str, pl.DataFrame]:
    """Give each holder money, a count, a flag and a category, for most rows, in its own order."""
    rng = np.random.default_rng(rows)
    segment, frames = rng.integers(K, size=rows), {}
    for holder in HOLDERS[:holders]:
        level = rng.normal(size=(3, K))[:, segment]
        columns = {
            "id": pl.int_range(rows, eager=True).cast(pl.String).str.pad_start(9, "c"),
            "amount": rng.lognormal(5 + level[0] / 2).round(2),
            "visits": rng.poisson(np.exp(1 + level[1] / 2)),
            "active": rng.random(rows) < 1 / (1 + np.exp(level[2])),
            "plan": rng.choice(["basic", "plus", "max"], rows, p=[0.7, 0.2, 0.1]),
        }
        labels = {LABEL: segment % 2} if holder == HOLDERS[0] else {}
        frames[holder] = pl.DataFrame(columns | labels).sample(fraction=0.98, shuffle=True, seed=0)
    return frames


def run() -> Iterator[str]:
    for rows in SIZES:
        for holders in (2, 3, 5):
            frames = customers(rows, holders)
            with TemporaryDirectory() as name:
                folder = Path(name)
                files = {holder: folder / f"{holder}.csv" for holder in frames}
                for holder, path in files.items():
                    frames[holder].write_csv(path)
                times = [
                    _by_command(list(files.values()), folder, HELD_OUT / rows),
                    _in_python(frames, folder, HELD_OUT / rows),
                    _over_grpc(files, HELD_OUT / rows),
                ]
            cells = (" / ".join(f"{each[task]:.1f}" for each in times) for task in TASKS)
            yield table_row(f"{rows:,}", holders, *cells)


def _estimators(holdout: float) -> dict[str, KMeans | KMedoids | KNeighborsClassifier]:
    return {
        "kmeans": KMeans(K, random_state=0, privacy="noisy"),
        "kmedoids": KMedoids(K, random_state=0),
        "knn": KNeighborsClassifier(K, holdout=holdout, random_state=0, privacy="noisy"),
    }


def _by_command(files: list[Path], folder: Path, holdout: float) -> Times:
    common = *files, "--out", folder / "out.csv", "--home", folder / "home"
    times = {"align": _seconds(command_seconds, "align", *common)}
    for task in _estimators(holdout):
        options = ["-k", K, "--seed", 0, "--label", LABEL, "--save", task]
        if task != "kmedoids":
            options += ["--privacy", "noisy"]
        if task == "knn":
            options += ["--holdout", holdout]
        times[task] = _seconds(command_seconds, task, *common, *options)
    return times | {"predict": _seconds(command_seconds, "predict", "kmeans", *common)}


def _in_python(frames: dict[str, pl.DataFrame], folder: Path, holdout: float) -> Times:
    def call(task: str) -> None:
        with local_federation(home=folder / "home", progress=False, **frames) as nodes:
            data = nodes.join(*frames)
            if task == "align":
                nodes.align(data)
            elif task == "predict":
                nodes.predict("kmeans", data)
            else:
                _estimators(holdout)[task].fit(data, LABEL, save_as=task)

    return {task: _seconds(call, task) for task in TASKS}


def _over_grpc(files: dict[str, Path], holdout: float) -> Times:
    """Use the generated stub and `Rows` messages alone, as a client in another language would."""
    refs = [api.DataRef(holder=holder, dataset="customers") for holder in files]
    specs = {"align": api.JobSpec(data=refs, align=api.AlignTask())}
    for task, estimator in _estimators(holdout).items():
        specs[task] = estimator.job_spec(refs, LABEL)
        specs[task].save_as = task
    specs["predict"] = api.JobSpec(data=refs, predict=api.PredictTask(model="kmeans"))

    def call(stub: JobsStub, spec: api.JobSpec) -> None:
        job = stub.SubmitJob(api.SubmitJobRequest(spec=spec)).job
        list(stub.WatchJob(api.WatchJobRequest(id=job.id)))
        assert sum(len(page.rows.ids) for page in stub.GetResult(api.GetResultRequest(id=job.id)))

    with federation(len(files)) as bench:
        nodes = bench.nodes
        for holder, path in files.items():
            nodes.homes[holder].datasets.add("customers", path, ReadOptions())
        with open_channel(nodes.client, nodes.homes[HOLDERS[0]].card, nodes.address) as channel:
            stub = JobsStub(channel)
            call(stub, specs["align"])  # Waits for the nodes to start.
            return {task: _seconds(call, stub, spec) for task, spec in specs.items()}


def _seconds(call: Callable[..., object], *arguments: object) -> float:
    """Return the processor time of the client and all nodes, which outnumber the cores."""

    def used() -> float:
        running = psutil.Process().children(recursive=True)
        return sum(os.times()[:4]) + sum(sum(each.cpu_times()[:4]) for each in running)

    before = used()
    call(*arguments)
    return used() - before
