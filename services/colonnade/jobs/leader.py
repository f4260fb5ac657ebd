"""The business node's part in a job."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import polars as pl

from colonnade.home import Home, Model, ModelInfo, check_name
from colonnade.jobs import saving
from colonnade.jobs.audit import Trail
from colonnade.jobs.holding import Files
from colonnade.jobs.invitations import expect, invitation_for
from colonnade.jobs.session import Session
from colonnade.jobs.spec import check_spec, describe_model, has_arbiter, protocol_of
from colonnade.jobs.summary import summarise
from colonnade.jobs.tasks import task_for
from colonnade.tables import MAX_COLUMNS
from colonnade.tables.wording import listed
from colonnade.v1 import jobs_pb2
from colonnade.v1.jobs_pb2 import JobSpec, Summary
from colonnade.v1.session_pb2 import Acceptance, Done, Invitation, Plan, Report, Store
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
        protocol = home.models.find(spec.predict.model, home.config.name).protocol
    else:
        protocol = protocol_of(spec)
    return has_arbiter(len(spec.data), protocol)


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
    with _keeping_names(), Trail(home, job_id, client) as trail:
        check_spec(spec)
        home.finish_saves()
        model = _check_against_home(spec, home)
        spec = _settled(spec, model)
        given_starts = bool(spec.cluster.init_ids)
        session = trail.session = Session(
            link, home, job_id, spec, given_starts=given_starts, model=model, progress=progress
        )
        applied = model.info if model else None
        model_id = applied.id if applied else job_id
        for party in _partners(session):
            link.send_message(party, invitation_for(party, spec, model_id, applied))
        session.load(home.config.name, files or {})
        task = task_for(spec, applied.algorithm if applied else "")
        task.prepare(session)

        saving.judge_parts(link, home)
        plan = _plan(session)
        session.agree(plan)
        for party in _partners(session):
            link.send_message(party, plan)
        trail.accepted()

        result = task.run(session)
        cost = session.cost()

        with _staged(session) as staged:
            reports = _gather_reports(session)
            rows = pl.DataFrame(schema={"ids": pl.String}) if result.rows is None else result.rows
            outcome = Outcome(summarise(session, result, cost, reports), rows)
            trail.finished()
            keep(outcome)
    if staged:
        with suppress(ColonnadeError, OSError):  # Whatever is left undone, the next job does.
            home.commit_model(staged, client, late=False)
            _settle_parts(link, home)
    return outcome


def list_models(home: Home) -> list[jobs_pb2.Model]:
    home.finish_saves()
    return [describe_model(info) for info in home.models.list(home.config.name)]


def model_holders(home: Home, name: str) -> list[str]:
    home.finish_saves()
    return list(home.models.find(name, home.config.name).holders)


def delete_model(link: Link, home: Home, job_id: str, name: str, client: str) -> None:
    """Delete every part of a model. The leader's goes last, so that a failure can be retried."""
    with Trail(home, job_id, client):
        info = home.models.find(name, home.config.name)
        for participant in link.participants:
            link.send_message(participant, Invitation(deleting=True))
        _settle_parts(link, home, deleting=info.id)
        home.delete_model(info, job=job_id, asked_by=client)


def _settle_parts(link: Link, home: Home, deleting: str = "") -> None:
    saving.judge_parts(link, home, deleting)
    for participant in link.participants:
        link.receive_message(participant, Done)


@contextmanager
def _keeping_names() -> Iterator[None]:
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
    if info.algorithm != "knn" and (spec.predict.probabilities or spec.predict.neighbours):
        raise InputError(f"--proba and --neighbours are for kNN models, and '{info.name}' is not.")
    return home.models.load(info.id, own)


def _settled(asked: JobSpec, model: Model | None) -> JobSpec:
    """Return the spec with all that the client left open decided."""
    spec = JobSpec()
    spec.CopyFrom(asked)
    if not spec.HasField("seed"):
        spec.seed = secrets.randbits(32)
    if model:
        saving.adopt_settings(spec, model)
    if len(spec.data) == 1:  # There is nobody to run a published protocol with.
        spec.protocol = jobs_pb2.PROTOCOL_SHARES
    return spec


def _plan(session: Session) -> Plan:
    """Gather the acceptances, and plan for the extras that they consent to."""
    link, spec = session.link, session.spec
    assert session.table is not None
    plan = Plan(widths=[session.table.schema.width], exact_inertia=spec.HasField("cluster"))
    for participant in link.participants:
        acceptance = link.receive_message(participant, Acceptance)
        expect(acceptance.columns <= MAX_COLUMNS, participant, acceptance)
        if session.model:
            trained_on = session.model.details["widths"][participant]
            expect(acceptance.columns == trained_on, participant, acceptance)
        plan.widths.append(acceptance.columns)
        plan.exact_inertia &= acceptance.exact_inertia
        if spec.cluster.partner_profiles and acceptance.profiles:
            plan.profiled.append(participant)
    if not any(plan.widths) and not spec.HasField("align"):
        unused = [column.name for column in session.table.schema.columns]
        own = f" Constant or empty in {session.home.config.name}'s data: {listed(unused)}."
        raise InputError(
            "No holder has a column to work on, besides IDs, labels, dropped columns and columns "
            f"that are constant or empty.{own if unused else ''}"
        )
    return plan


def _partners(session: Session) -> list[int]:
    link = session.link
    return [*link.participants, *([ARBITER] if has_arbiter(link.holders, session.protocol) else [])]


def _gather_reports(session: Session) -> list[Report]:
    link = session.link
    reports = [link.receive_message(participant, Report) for participant in link.participants]
    if ARBITER in _partners(session):
        link.receive_message(ARBITER, Done)
    return reports


@contextmanager
def _staged(session: Session) -> Iterator[ModelInfo | None]:
    """Have every holder stage its part of any model, and take back this one's on a failure."""
    if not session.trained:
        yield None
        return
    session.progress("saving", 0, 0)
    try:
        info = saving.store_part(session, (ref.holder for ref in session.spec.data))
        for participant in session.link.participants:
            session.link.send_message(participant, Store())
        yield info
    except BaseException:
        session.home.models.delete(session.job_id, session.home.config.name)
        raise
