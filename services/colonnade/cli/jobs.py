"""`jobs` and `catalogue`: what a business node runs, and what it can run on."""

import argparse

from google.protobuf.text_format import MessageToString

from colonnade.cli.admin import partner_jobs
from colonnade.cli.common import is_participant, local_time, print_list, tell
from colonnade.cli.outputs import Outputs
from colonnade.cli.parsing import home_path
from colonnade.client.connection import Connection, connect
from colonnade.jobs.registry import task_of
from colonnade.jobs.values import Whole
from colonnade.report.text import table
from colonnade.v1.jobs_pb2 import Job
from colonnade_core.errors import InputError, NodeError


def list_jobs(args: argparse.Namespace) -> None:
    Whole().check("--limit", args.limit)
    if is_participant(args):
        partner_jobs.list_jobs(args)
        return
    with _connect(args) as federation:
        jobs = [_facts(job) for job in federation.jobs(args.limit)]
    columns = ("id", "state", "task", "data", "client", "submitted")
    print_list([columns, *([job[column] for column in columns] for job in jobs)], "No jobs yet.")


def show_job(args: argparse.Namespace) -> None:
    if is_participant(args):
        partner_jobs.show_job(args)
        return
    with _connect(args) as federation:
        job = federation.job(args.job)
    settings = MessageToString(job.spec, as_one_line=True, as_utf8=True)
    facts = _facts(job) | {"failure": job.failure.message, "settings": settings}
    print(table([fact for fact in facts.items() if fact[1]], indent="", numbers=False))


def watch_job(args: argparse.Namespace) -> None:
    with _connect(args) as federation:
        federation.wait(args.job)
    tell(f"Succeeded. `colonnade jobs result {args.job}` fetches it.")


def fetch_result(args: argparse.Namespace) -> None:
    outputs = Outputs.checked(args)
    with _connect(args) as federation:
        if outputs.report and not task_of(federation.job(args.job).spec).has_page:
            raise InputError("--report is for clustering and kNN jobs")
        result = federation.result(args.job)
    outputs.deliver(result)


def cancel_job(args: argparse.Namespace) -> None:
    if is_participant(args):
        partner_jobs.cancel_job(args)
        return
    with _connect(args) as federation:
        job = federation.cancel(args.job)
    if job.state in (Job.STATE_SUCCEEDED, Job.STATE_FAILED):
        tell(f"Job {job.id} had already {_facts(job)['state']}.")
    else:
        tell(f"Cancelled job {job.id}.")


def delete_job(args: argparse.Namespace) -> None:
    with _connect(args) as federation:
        federation.delete_job(args.job)
    tell(f"Deleted job {args.job}.")


def show_catalogue(args: argparse.Namespace) -> None:
    with _connect(args) as federation:
        catalogue = federation.catalogue(*args.holders)
    print(catalogue)
    if catalogue.unreachable:
        raise NodeError(f"The list lacks the data sets of {', '.join(catalogue.unreachable)}.")


def _connect(args: argparse.Namespace) -> Connection:
    return connect(args.connect, home=home_path(args))


def _facts(job: Job) -> dict[str, str]:
    progress = job.progress
    steps = f" {progress.done}/{progress.total}" if progress.total else ""
    return {
        "id": job.id,
        "state": Job.State.Name(job.state).removeprefix("STATE_").lower(),
        "progress": progress.stage + steps if job.state == Job.STATE_RUNNING else "",
        "task": task_of(job.spec).title,
        "data": " ".join(f"{ref.holder}:{ref.dataset}" for ref in job.spec.data),
        "client": job.client,
        "submitted": local_time(job.create_time.seconds),
        "ended": local_time(job.end_time.seconds) if job.HasField("end_time") else "",
    }
