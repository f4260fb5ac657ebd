"""The business node's part in a job."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import polars as pl

from colonnade.home import Home, Model, ModelInfo, check_name
from colonnade.jobs.job import JobContext
from colonnade.jobs.options import ANY_PROTOCOL
from colonnade.jobs.protocols import PROTOCOLS, SHARES
from colonnade.jobs.registry import task_of
from colonnade.jobs.roles import saving
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.invitations import expect, invitation_for
from colonnade.jobs.roles.summary import summarise
from colonnade.jobs.spec import check_spec, describe_model, protocol_of
from colonnade.jobs.steps import fingerprints
from colonnade.jobs.steps.own_data import Files
from colonnade.tables import MAX_COLUMNS
from colonnade.tables.wording import listed
from colonnade.v1 import jobs_pb2
from colonnade.v1.jobs_pb2 import JobSpec, Summary
from colonnade.v1.session_pb2 import Acceptance, Approved, Done, Invitation, Plan, Report, Store
from colonnade_core.errors import ColonnadeError, InputError, PolicyError
from colonnade_core.link import ARBITER, LEADER, Frame, Link
from colonnade_core.mailbox import Mailbox
from colonnade_core.progress import Progress, no_progress


@dataclass(frozen=True, repr=False)
class Outcome:
    summary: Summary
    rows: pl.DataFrame  # Ordered by ID, with columns named as the fields of `Rows`.


class _NoPeers(Mailbox):
    """The transport of a job with one holder, which sends and receives nothing."""

    receive, abort = Mailbox.take, Mailbox.fail

    def send(self, peer: int, frame: Frame) -> None:
        raise AssertionError("a job with one holder has no peer")


def solo_link() -> Link:
    return Link(_NoPeers(), LEADER, 1)


def needs_arbiter(spec: JobSpec, home: Home) -> bool:
    if spec.HasField("predict"):
        protocol = PROTOCOLS[home.models.find(spec.predict.model, home.config.name).protocol]
    else:
        protocol = protocol_of(spec)
    return protocol.has_arbiter(len(spec.data))


def lead(
    link: Link,
    home: Home,
    job_id: str,
    spec: JobSpec,
    client: str,
    progress: Progress = no_progress,
    files: Files | None = None,
    keep: Callable[[Outcome], None] = lambda outcome: None,
) -> Outcome:
    """Run a job in which party i holds `spec.data[i]`. Once `keep` returns, it has succeeded."""
    with keeping_names(), JobAudit(home, job_id, client) as audit:
        job = start_job(link, home, job_id, spec, audit, progress, files or {})
        result = job.run()
        cost = job.cost()

        with _staged(job) as staged:
            reports = _gather_reports(job)
            rows = pl.DataFrame(schema={"ids": pl.String}) if result.rows is None else result.rows
            outcome = Outcome(summarise(job, result, cost, reports), rows)
            with home.erasures.none_since(job.erasure_mark):
                audit.finished()
                keep(outcome)
    if staged:
        with suppress(ColonnadeError, OSError):  # Whatever is left undone, the next job does.
            home.commit_model(staged, client, late=False)
            _reconcile_parts(link, home)
    return outcome


def start_job(
    link: Link,
    home: Home,
    job_id: str,
    spec: JobSpec,
    audit: JobAudit,
    progress: Progress,
    files: Files,
    context: Callable[..., JobContext] = JobContext,
) -> JobContext:
    """Invite the partners, and return the job once all have accepted it."""
    check_spec(spec)
    home.finish_saves()
    mark, model = home.erasures.mark(), _check_against_home(spec, home)
    spec = _completed(spec, model)
    job = audit.job = context(link, home, job_id, Invitation(spec=spec), model, progress)
    applied = model.info if model else None
    if applied:
        job.algorithm.check_prediction(job.options, applied.name)
    model_id = applied.id if applied else job_id
    for party in _partners(job):
        link.send_message(party, invitation_for(party, spec, model_id, applied))
    while approvers := _agree_on_plan(job, files):
        _await_approvals(job, approvers)
        # People may have been erased during the wait, so nothing that was read before it is used.
        mark = home.erasures.mark()
        model = home.models.load(model_id, home.config.name) if applied else None
        job = audit.job = context(link, home, job_id, Invitation(spec=spec), model, progress)
    job.erasure_mark = mark
    audit.accepted()
    return job


def list_models(home: Home) -> list[jobs_pb2.Model]:
    home.finish_saves()
    return [describe_model(info) for info in home.models.list(home.config.name)]


def model_holders(home: Home, name: str) -> list[str]:
    home.finish_saves()
    return list(home.models.find(name, home.config.name).holders)


def delete_model(link: Link, home: Home, job_id: str, name: str, client: str) -> None:
    """Delete every part of a model. The leader's goes last, so that a failure can be retried."""
    with JobAudit(home, job_id, client):
        info = home.models.find(name, home.config.name)
        for participant in link.participants:
            link.send_message(participant, Invitation(deleting=True))
        _reconcile_parts(link, home, deleting=info.id)
        home.delete_model(info, job=job_id, asked_by=client)


def _reconcile_parts(link: Link, home: Home, deleting: str = "") -> None:
    saving.judge_parts(link, home, deleting)
    for participant in link.participants:
        link.receive_message(participant, Done)


@contextmanager
def keeping_names() -> Iterator[None]:
    """Keep from the partners the errors that name this node's data sets and models."""
    try:
        yield
    except (InputError, PolicyError) as error:
        error.public = None
        raise


def _check_against_home(spec: JobSpec, home: Home) -> Model | None:
    """Check what only the business node can, and return the model that the job applies."""
    own, holders = home.config.name, [ref.holder for ref in spec.data]
    if holders[0] != own:
        raise InputError(f"The first data set must be the business node's, as in {own}:NAME.")
    if spec.save_as:
        check_name(spec.save_as)
        for old in [] if home.config.open_policy else home.models.list(own):
            if old.name == spec.save_as and (absent := sorted({*old.holders} - {*holders})):
                raise InputError(
                    f"The model '{old.name}' has a part at {', '.join(absent)}, which this job "
                    "cannot replace. Delete the model first, or choose another name."
                )
    if not spec.HasField("predict"):
        return None
    info = home.models.find(spec.predict.model, own)
    if tuple(holders) != tuple(info.holders):
        raise InputError(
            f"The model '{info.name}' needs data from {', '.join(info.holders)}, in that order; "
            f"this job has {', '.join(holders)}."
        )
    return home.models.load(info.id, own)


def _completed(asked: JobSpec, model: Model | None) -> JobSpec:
    """Return the spec with all that the client left open decided."""
    spec = JobSpec()
    spec.CopyFrom(asked)
    task = task_of(spec)
    if not spec.HasField("seed") and task.draws(task.read(spec)):
        spec.seed = secrets.randbits(32)
    if model:
        saving.adopt_settings(spec, model)
    if len(spec.data) == 1:  # There is nobody to run a published protocol with.
        ANY_PROTOCOL.kind.store(spec, "protocol", SHARES.name)
    return spec


def _agree_on_plan(job: JobContext, files: Files) -> list[int]:
    """Read the data, gather the acceptances and send the plan. Return those yet to approve it."""
    link, approvers = job.link, []
    job.load(job.home.config.name, files)
    if not job.model:
        job.runner.prepare()
    saving.judge_parts(link, job.home)
    assert job.table is not None and job.own is not None
    plan = Plan(
        widths=[job.table.schema.width],
        names=[ref.holder for ref in job.spec.data],
        fingerprints=[fingerprints.of_inputs(job, job.own)] if link.holders > 1 else [],
        leaders_lists=job.own.list_sizes,
    )
    for participant in link.participants:
        acceptance = link.receive_message(participant, Acceptance)
        expect(acceptance.columns <= MAX_COLUMNS, participant, acceptance)
        if job.model:
            trained_on = job.model.setup.widths[participant]
            expect(acceptance.columns == trained_on, participant, acceptance)
        plan.widths.append(acceptance.columns)
        plan.extras.append(acceptance.extras)
        plan.fingerprints.append(acceptance.fingerprint)
        if acceptance.needs_approval:
            approvers.append(participant)
    if not any(plan.widths) and job.task.reads_columns:
        unused = [column.name for column in job.table.schema.columns]
        own = f" Constant or empty in {job.home.config.name}'s data: {listed(unused)}."
        raise InputError(
            "No holder has a column to work on, besides IDs, labels, dropped columns and columns "
            f"that are constant or empty.{own if unused else ''}"
        )
    plan.awaits_approval = bool(approvers)
    job.agree(plan)
    for participant in link.participants:
        link.send_message(participant, plan)
    if not approvers and ARBITER in _partners(job):
        link.send_message(ARBITER, Plan(widths=plan.widths, extras=plan.extras))
    return approvers


def _await_approvals(job: JobContext, approvers: list[int]) -> None:
    for participant in approvers:
        job.progress(f"waiting for {job.plan.names[participant]} to approve", 0, 0)
        job.link.receive_message(participant, Approved)
    for participant in job.link.participants:
        job.link.send_message(participant, Approved())


def _partners(job: JobContext) -> list[int]:
    link = job.link
    return [*link.participants, *([ARBITER] if job.protocol.has_arbiter(link.holders) else [])]


def _gather_reports(job: JobContext) -> list[Report]:
    link = job.link
    reports = [link.receive_message(participant, Report) for participant in link.participants]
    if ARBITER in _partners(job):
        link.receive_message(ARBITER, Done)
    return reports


@contextmanager
def _staged(job: JobContext) -> Iterator[ModelInfo | None]:
    """Have every holder stage its part of any model, and take back this one's on a failure."""
    if not job.trained:
        yield None
        return
    job.progress("saving", 0, 0)
    try:
        info = saving.store_part(job, (ref.holder for ref in job.spec.data))
        for participant in job.link.participants:
            job.link.send_message(participant, Store())
        yield info
    except BaseException:
        job.home.models.delete(job.job_id, job.home.config.name)
        raise
