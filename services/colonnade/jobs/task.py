"""What a task's package defines: a `Task` that describes it, and a `Runner` that does the work."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from colonnade.jobs.description import Task as Task

if TYPE_CHECKING:
    import polars as pl
    from google.protobuf.message import Message

    from colonnade.home import Model
    from colonnade.jobs.job import Job
    from colonnade.jobs.steps.aligning import Matched
    from colonnade.jobs.steps.own_data import OwnData
    from colonnade.v1.jobs_pb2 import Estimate
    from colonnade_core.algorithms.inputs import Columns
    from colonnade_core.disclosure import Disclosure


@dataclass(frozen=True, repr=False)
class Result:
    """What a task gives the leader. It is empty at every other party."""

    detail: Message | None = None  # The task's part of the summary.
    rows: pl.DataFrame | None = None


class Predictor:
    """One party's part of a saved model, as batch jobs and live scoring both apply it."""

    def disclosures(self, rows: int) -> list[Disclosure]:
        raise NotImplementedError

    def estimate(self, rows: int) -> Estimate:
        raise NotImplementedError

    def check_rows(self, columns: Columns) -> None:
        """Refuse new rows that this holder can tell, by itself, are beyond the model."""

    def predict(self, rows: Matched, columns: Columns) -> Result:
        raise NotImplementedError


class Runner:
    """A task under one protocol. Every party runs the same code."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @staticmethod
    def prepare(own: OwnData) -> None:
        """At the leader, find the faults in its own table, before the job costs anything."""

    def run(self) -> Result:
        raise NotImplementedError

    def restore(self, kept: Model) -> None:
        """At a holder, save the model whose part an earlier job kept, with no message."""
        self.job.save(kept.info.k, kept.arrays, kept.details)

    def predictor(self) -> Predictor:
        """Load the job's saved model."""
        raise NotImplementedError


def run_task(job: Job) -> Result:
    """Train or apply a saved model, unless the leader has the result."""
    runner: Runner = job.plan.runner(job)
    with job.counted():
        if job.plan.terms.repeats:
            if job.kept and job.plan.spec.save_as:
                runner.restore(job.kept)
            return Result()
        if not job.plan.predicts:
            return runner.run()
        rows, predictor = job.align(), runner.predictor()
        job.declare(*predictor.disclosures(rows.count))
        if job.plan.spec.dry_run:
            return Result(predictor.estimate(rows.count) if job.plan.leads else None)
        columns = job.encode(rows, predictor.check_rows)
        rows.release()
        return predictor.predict(rows, columns)
