"""One FATE site's part in a job: the same job code as a node's, under the same home."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from colonnade.client.folders import default_home
from colonnade.client.result import Result, name_columns
from colonnade.fate.job import FateJob, join_job
from colonnade.fate.pipe import Messaging, Party
from colonnade.home import Home
from colonnade.jobs.roles.arbiter import assist
from colonnade.jobs.roles.leader import lead, needs_arbiter
from colonnade.jobs.roles.participant import take_part
from colonnade.tables.wording import match_name
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core.errors import InputError
from colonnade_core.link import ARBITER, LEADER

_log = logging.getLogger(__name__)


class Rows(Protocol):
    """A holder's input."""

    label: str | None

    def save(self, path: Path, id_column: str) -> None: ...


def run_party(
    messaging: Messaging,
    dataset: str | None,
    read_input: Callable[[], Rows],
    make_spec: Callable[[FateJob, Rows], JobSpec],
) -> Result | None:
    """Run this party's side of the job. Only the guest makes the spec and gets a result."""
    # FATE forks its workers to read, which is unsafe once other threads run. So the input is read
    # first, and a failure is kept until the other parties can be told.
    reading: Future[Rows] = Future()
    if messaging.local_party[0] != "arbiter":
        try:
            reading.set_result(read_input())
        except Exception as error:
            reading.set_exception(error)

    with (
        join_job(messaging, lambda: _home(messaging.local_party), dataset or "") as job,
        TemporaryDirectory() as folder,
    ):
        link, home = job.link, job.home
        if link.party == ARBITER:
            assist(link, home, job.id, job.leader)
            return None
        rows = reading.result()
        if not dataset:
            raise InputError("Set `dataset` to the registered data set whose policy applies.")
        files = {dataset: Path(folder, "input.parquet")}
        registered = home.datasets.find(dataset)  # The job refuses, and records, an unknown one.
        rows.save(files[dataset], (registered and registered.options.id) or "id")
        if link.party != LEADER:
            take_part(link, home, job.id, job.leader, files)
            return None
        spec = make_spec(job, rows)
        _drop_label(spec, home, rows.label)
        _check_arbiter(job, spec)
        outcome = lead(link, home, job.id, spec, "FATE", _report, files)
    return Result(job.id, spec, outcome.summary, name_columns(outcome.rows, outcome.summary))


def _home(party: Party) -> Home:
    """Open the site's home. It is no parameter, since a job's submitter controls those."""
    own = os.environ.get("_".join(("COLONNADE_HOME", *party)).upper())
    return Home(Path(own) if own else default_home())


def _drop_label(spec: JobSpec, home: Home, label: str | None) -> None:
    """Keep the dataframe's label out of the features, even if the job does not use it."""
    if label and not spec.HasField("predict") and not match_name(spec.label, [label]):
        schema = home.datasets.get(spec.data[0].dataset).schema
        if schema is None or match_name(label, [column.name for column in schema.columns]):
            spec.data[0].drop.append(label)


def _check_arbiter(job: FateJob, spec: JobSpec) -> None:
    needed = needs_arbiter(spec, job.home)
    if needed and not job.has_arbiter:
        raise InputError("This job needs an arbiter. Add one to its parties.")
    if job.has_arbiter and not needed:
        raise InputError("This job uses no arbiter. Remove it from the parties.")


def _report(stage: str, done: int, total: int) -> None:
    _log.info("%s: %d of at most %d", stage, done, total)
