"""A participant's part in a job. It takes the leader's word on nothing that it can check."""

import time
from collections.abc import Callable

from colonnade.home import Home, Model
from colonnade.home.names import is_id
from colonnade.jobs.job import EXACT, JobContext
from colonnade.jobs.roles import saving
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.catalogue import list_data_sets
from colonnade.jobs.roles.invitations import expect, receive_invitation, receive_plan
from colonnade.jobs.steps import fingerprints
from colonnade.jobs.steps.own_data import Files, OwnData
from colonnade.v1.session_pb2 import (
    Acceptance,
    Approved,
    Done,
    Extras,
    Invitation,
    Listing,
    Plan,
    Report,
    Store,
)
from colonnade_core.errors import PolicyError
from colonnade_core.link import ARBITER, LEADER, Link
from colonnade_core.progress import Progress, no_progress

APPROVAL_HOURS = 24
_POLL_SECONDS = 0.2


def take_part(
    link: Link,
    home: Home,
    job_id: str,
    leader_name: str,
    files: Files | None = None,
    progress: Progress = no_progress,
) -> None:
    """Do what the leader asks, as far as this node's policy for that leader allows."""
    with JobAudit(home, job_id, leader_name) as audit:
        invitation = receive_invitation(link)
        if invitation.deleting:
            _reconcile_parts(link, home, job_id, leader_name)
            return
        if invitation.listing:
            data_sets = list_data_sets(home, leader_name)
            listed = [each.name for each in data_sets]
            home.audit.record("datasets.listed", asked_by=leader_name, names=listed)
            link.send_message(LEADER, Listing(data_sets=data_sets))
            return
        job = accept_job(link, home, job_id, leader_name, invitation, audit, progress, files or {})
        job.run()
        assert job.own is not None
        report = _report(job, job.own)
        if job.trained:
            link.receive_message(LEADER, Store)
            saving.store_part(job, (leader_name, home.config.name))
        audit.finished()
        link.send_message(LEADER, report)
        if job.trained:
            _reconcile_parts(link, home, job_id, leader_name)


def accept_job(
    link: Link,
    home: Home,
    job_id: str,
    leader_name: str,
    invitation: Invitation,
    audit: JobAudit,
    progress: Progress,
    files: Files,
    context: Callable[..., JobContext] = JobContext,
) -> JobContext:
    """Check the policy and read the data, and return the job once its plan is agreed.

    After any wait for an owner's approval it starts afresh, as people may have been erased.
    """
    approved = False
    for _ in range(link.holders):  # Each wait is for at least one more owner.
        parts = saving.list_parts(link, home, leader_name)
        mark, model = home.erasures.mark(), _model_to_apply(link, home, leader_name, invitation)
        job = audit.job = context(link, home, job_id, invitation, model, progress)
        job.erasure_mark = mark
        acceptance = _acceptance(job, job.load(leader_name, files), approved)
        link.send_message(LEADER, acceptance)
        saving.apply_verdicts(link, home, job_id, parts)
        job.agree(_checked_plan(job, acceptance))
        if not job.plan.awaits_approval:
            break
        if acceptance.needs_approval:
            _await_approval(job, audit)
            approved = True
        link.receive_message(LEADER, Approved)
    expect(not job.plan.awaits_approval, LEADER, job.plan)
    audit.accepted()
    return job


def _reconcile_parts(link: Link, home: Home, job_id: str, leader: str) -> None:
    saving.apply_verdicts(link, home, job_id, saving.list_parts(link, home, leader))
    link.send_message(LEADER, Done())


def _model_to_apply(link: Link, home: Home, leader: str, invitation: Invitation) -> Model | None:
    spec = invitation.spec
    expect(is_id(spec.save_as) or not spec.save_as, LEADER, invitation)
    if not spec.HasField("predict"):
        return None
    expect(is_id(spec.predict.model), LEADER, invitation)
    model = home.models.load(spec.predict.model, leader)
    place = (model.setup.party, len(model.setup.widths))
    expect(place == (link.party, link.holders), LEADER, invitation)
    saving.adopt_settings(spec, model)
    return model


def _acceptance(job: JobContext, own: OwnData, approved: bool) -> Acceptance:
    assert job.table is not None
    own.extras = [*filter(own.allows, job.task.extras(job.options))]
    extras = [*own.extras, EXACT] if job.home.config.open_policy else own.extras
    return Acceptance(
        columns=job.table.schema.width,
        extras=Extras(consents=extras),
        fingerprint=fingerprints.of_inputs(job, own),
        needs_approval=not approved and any(access.grant.approval for access in own.accesses),
    )


def _await_approval(job: JobContext, audit: JobAudit) -> None:
    deadline = time.monotonic() + APPROVAL_HOURS * 3600
    with job.home.approvals.requested(job.job_id) as decision:
        audit.waiting()
        while (approved := decision()) is None and time.monotonic() < deadline:
            job.progress("waiting for approval", 0, 0)  # It raises if the job has ended.
            time.sleep(_POLL_SECONDS)
    if not approved:
        late = f"nobody approved it in {APPROVAL_HOURS} hours"
        why = late if approved is None else "its owner rejected it"
        message = f"{job.home.config.name} refuses this job: {why}."
        raise PolicyError(message, public=message)
    job.link.send_message(LEADER, Approved())


def _checked_plan(job: JobContext, acceptance: Acceptance) -> Plan:
    plan, party = receive_plan(job.link), job.link.party
    expect(
        plan.widths[party] == acceptance.columns
        and (job.model is None or tuple(plan.widths) == job.model.setup.widths)
        and plan.extras[party - 1] == acceptance.extras
        and plan.fingerprints[party] == acceptance.fingerprint
        and plan.awaits_approval >= acceptance.needs_approval,
        LEADER,
        plan,
    )
    return plan


def _report(job: JobContext, own: OwnData) -> Report:
    cost = job.cost()
    report = Report(bytes_to_arbiter=cost.sent[ARBITER], bytes_from_arbiter=cost.received[ARBITER])
    if job.account:
        report.charge.CopyFrom(job.account.describe())
    if job.home.config.open_policy:
        report.rows_read = own.rows_read
        report.notes.extend(own.notes)
    return report
