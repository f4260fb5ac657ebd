"""The business node's part in a job."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import polars as pl

from colonnade.home import Home, Model, ModelInfo, check_name
from colonnade.home.store.jobs import Provenance
from colonnade.jobs.description import task_of
from colonnade.jobs.job import Job
from colonnade.jobs.options import ANY_PROTOCOL
from colonnade.jobs.protocols import PROTOCOLS, SHARES
from colonnade.jobs.roles import saving
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.reuse import Reuse
from colonnade.jobs.roles.summary import summarise
from colonnade.jobs.spec import check_spec, describe_model, model_named, protocol_of
from colonnade.jobs.steps import fingerprints
from colonnade.jobs.steps.budget import blank_withheld
from colonnade.jobs.steps.own_data import Files, OwnData
from colonnade.jobs.steps.plan import JobPlan, invitation_for
from colonnade.jobs.task import Result, run_task
from colonnade.tables import MAX_COLUMNS
from colonnade.tables.wording import listed
from colonnade.v1 import jobs_pb2
from colonnade.v1.jobs_pb2 import JobSpec, Summary
from colonnade.v1.session_pb2 import Acceptance, Approved, Done, Invitation, Plan, Report, Store
from colonnade_core.errors import ColonnadeError, InputError, PolicyError
from colonnade_core.link import ARBITER, LEADER, Frame, Link, Mailbox, expect
from colonnade_core.progress import Progress, no_progress


@dataclass(frozen=True, repr=False)
class Outcome:
    summary: Summary
    rows: pl.DataFrame  # Ordered by ID, with columns named as the fields of `Rows`.
    provenance: Provenance | None = None  # If later jobs may reuse it.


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
    keep: Callable[[Outcome], None] | None = None,
) -> Outcome:
    """Run a job in which party i holds `spec.data[i]`. Once its result is stored, it has succeeded.

    A caller that keeps its own record of the job stores the result itself, in `keep`.
    """
    record = jobs_pb2.Job(id=job_id, spec=spec, client=client, state=jobs_pb2.Job.STATE_SUCCEEDED)
    record.create_time.GetCurrentTime()

    def store(outcome: Outcome) -> None:
        record.end_time.GetCurrentTime()
        home.jobs.put_result(record, outcome.summary, outcome.rows, outcome.provenance)

    def read(own: OwnData) -> None:
        own.read(files or {}, link.pool)
        if not own.model:
            own.plan.runner.prepare(own)

    with keeping_names(), JobAudit(home, job_id, client) as audit:
        plan, own = start_job(link, home, spec, audit, progress, read, reuse := Reuse())
        job = audit.accepted(Job(link, home, plan, own))
        job.budget.stored = reuse.rows
        saving.take_up_kept(job)
        result = run_task(job)
        cost = job.meter.since_alignment()
        saving.keep_part(job, plan.terms.names)
        with _staged(job) as staged:
            summary = summarise(job, result, cost, _gather_reports(job))
            reuse.complete(job, summary)
            outcome = Outcome(summary, _rows_of(job, result), reuse.provenance(job, summary))
            with home.erasures.none_since(own.erasure_mark):
                audit.finished()
                (keep or store)(outcome)
    if staged:
        with suppress(ColonnadeError, OSError):  # Whatever is left undone, the next job does.
            home.commit_model(staged, client, late=False)
            _reconcile_parts(link, home)
    return outcome


def start_job(
    link: Link,
    home: Home,
    spec: JobSpec,
    audit: JobAudit,
    progress: Progress,
    read: Callable[[OwnData], None],
    reuse: Reuse | None = None,
    *,
    live: bool = False,
) -> tuple[JobPlan, OwnData]:
    """Invite the partners and `read` this node's data, and return once all have accepted."""
    check_spec(spec)
    home.finish_saves()
    name, model = home.config.name, _check_against_home(spec, home)
    spec = _with_marked_label(spec, home)
    spec, applied = _completed(spec, model), model.info if model else None
    plan = JobPlan.of(link, home.config, audit.job_id, Invitation(spec=spec), applied, live=live)
    audit.plan = plan
    if applied and plan.predicts:
        plan.algorithm.check_prediction(plan.options, applied.name)
    model_id = applied.id if applied and plan.predicts else plan.id
    for party in (*link.participants, ARBITER) if plan.has_arbiter else link.participants:
        link.send_message(party, invitation_for(party, spec, model_id, applied))
    while True:
        own = audit.own = OwnData(home, name, plan, model, progress)
        read(own)
        kept = saving.judge_parts(link, home)
        acceptances = [link.receive_message(each, Acceptance) for each in link.participants]
        terms, approvers = _terms_of(own, acceptances)
        agreed = audit.plan = plan.agreed(terms, home.config)
        if reuse and not (approvers or agreed.unrounded):  # Open policies charge nothing.
            reuse.look_up(own, terms, acceptances, kept)
        for participant in link.participants:
            link.send_message(participant, terms)
        if not approvers:
            break
        _await_approvals(link, own, terms, approvers)
        # People may have been erased during the wait, so nothing that was read before it is used.
        model = home.models.load(applied.id, name) if applied else None
    if plan.has_arbiter:
        told = Plan(widths=terms.widths, spreads=terms.spreads, extras=terms.extras)
        told.repeats, told.kept = terms.repeats, terms.kept
        link.send_message(ARBITER, told)
    return agreed, own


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
    """Check what only the business node can, and return the model that the job uses."""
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
    if not model_named(spec):
        return None
    info = home.models.find(model_named(spec), own)
    if tuple(holders) != tuple(info.holders):
        raise InputError(
            f"The model '{info.name}' needs data from {', '.join(info.holders)}, in that order; "
            f"this job has {', '.join(holders)}."
        )
    return home.models.load(info.id, own)


def _with_marked_label(spec: JobSpec, home: Home) -> JobSpec:
    """A classifier that names no source of classes takes the label that its data set marks."""
    task = spec.classify
    if not spec.HasField("classify") or spec.label or task.rules or task.labels_from_job:
        return spec
    dataset = home.datasets.find(spec.data[0].dataset)
    labelled = JobSpec(label=(dataset.options.label or "") if dataset else "")
    labelled.MergeFrom(spec)
    return labelled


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


def _terms_of(own: OwnData, acceptances: list[Acceptance]) -> tuple[Plan, list[int]]:
    """Return the plan that they make, and the participants whose owners have yet to approve it."""
    assert own.table is not None
    terms, approvers = Plan(widths=[own.table.schema.width], leaders_lists=own.list_sizes), []
    terms.names.extend(ref.holder for ref in own.plan.spec.data)
    if acceptances:
        terms.fingerprints.append(fingerprints.of_inputs(own))
    for participant, acceptance in enumerate(acceptances, start=1):
        expect(acceptance.columns <= MAX_COLUMNS, participant, acceptance)
        if model := own.model or own.start:
            trained_on = model.setup.widths[participant]
            expect(acceptance.columns == trained_on, participant, acceptance)
        terms.widths.append(acceptance.columns)
        terms.extras.append(acceptance.extras)
        terms.fingerprints.append(acceptance.fingerprint)
        if acceptance.needs_approval:
            approvers.append(participant)
    if not any(terms.widths) and own.plan.task.reads_columns:
        unused = [column.name for column in own.table.schema.columns]
        named = f" Constant or empty in {own.home.config.name}'s data: {listed(unused)}."
        raise InputError(
            "No holder has a column to work on, besides IDs, labels, dropped columns and columns "
            f"that are constant or empty.{named if unused else ''}"
        )
    if replace(own.plan, terms=terms).noisy and not own.model:
        terms.spreads.extend([own.spread(), *(each.spread for each in acceptances)])
    terms.awaits_approval = bool(approvers)
    return terms, approvers


def _await_approvals(link: Link, own: OwnData, terms: Plan, approvers: list[int]) -> None:
    for participant in approvers:
        own.progress(f"waiting for {terms.names[participant]} to approve", 0, 0)
        link.receive_message(participant, Approved)
    for participant in link.participants:
        link.send_message(participant, Approved())


def _gather_reports(job: Job) -> list[Report]:
    link = job.link
    reports = [link.receive_message(participant, Report) for participant in link.participants]
    if job.plan.has_arbiter:
        link.receive_message(ARBITER, Done)
    return reports


def _rows_of(job: Job, result: Result) -> pl.DataFrame:
    withheld, ids = job.budget.withheld, job.budget.answered.ids
    if job.plan.terms.repeats and job.budget.stored is not None:
        return job.budget.stored
    if result.rows is None:
        return pl.DataFrame(schema={"ids": pl.String})
    rows = job.budget.with_known(result.rows)
    if withheld is None or not withheld.any() or ids is None:
        return rows
    return blank_withheld(rows, ids, withheld)


@contextmanager
def _staged(job: Job) -> Iterator[ModelInfo | None]:
    """Have every holder stage its part of any model, and take back this one's on a failure."""
    if not job.trained:
        yield None
        return
    job.progress("saving", 0, 0)
    try:
        info = saving.store_part(job, job.plan.terms.names)
        for participant in job.link.participants:
            job.link.send_message(participant, Store())
        yield info
    except BaseException:
        job.home.models.delete(job.plan.id, job.home.config.name)
        raise
