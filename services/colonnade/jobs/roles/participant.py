"""A participant's part in a job. It takes the leader's word on nothing that it can check."""

import time
from collections.abc import Callable

from colonnade.home import Consent, Home, Model
from colonnade.home.names import is_id
from colonnade.home.policy.ledger import Charge
from colonnade.jobs.job import Job
from colonnade.jobs.roles import saving
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.catalogue import list_data_sets
from colonnade.jobs.spec import model_named
from colonnade.jobs.steps import fingerprints
from colonnade.jobs.steps.own_data import Files, OwnData
from colonnade.jobs.steps.plan import UNROUNDED, JobPlan, receive_invitation, receive_plan
from colonnade.jobs.task import run_task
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
from colonnade_core.link import ARBITER, LEADER, Link, expect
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
        plan, own = accept_job(
            link, home, invitation, audit, progress, lambda own: own.read(files or {}, link.pool)
        )
        job, holders = audit.accepted(Job(link, home, plan, own)), (leader_name, home.config.name)
        saving.take_up_kept(job)
        run_task(job)
        report = _report(job, own)
        saving.keep_part(job, holders)
        if job.trained:
            link.receive_message(LEADER, Store)
            saving.store_part(job, holders)
        audit.finished()
        link.send_message(LEADER, report)
        if job.trained:
            _reconcile_parts(link, home, job_id, leader_name)


def accept_job(
    link: Link,
    home: Home,
    invitation: Invitation,
    audit: JobAudit,
    progress: Progress,
    read: Callable[[OwnData], None],
    *,
    live: bool = False,
) -> tuple[JobPlan, OwnData]:
    """Check the policy and `read` the data, and return once the plan is agreed.

    After any wait for an owner's approval it starts afresh, as people may have been erased.
    """
    job_id, leader, approved = audit.job_id, audit.asked_by, None
    for _ in range(link.holders):  # Each wait is for at least one more owner.
        parts = saving.list_parts(link, home, leader)
        model = _model_to_apply(link, home, leader, invitation)
        applied = model.info if model else None
        plan = audit.plan = JobPlan.of(link, home.config, job_id, invitation, applied, live=live)
        own = audit.own = OwnData(home, leader, plan, model, progress)
        own.permissions.check_room(jobs=int(not live))
        read(own)
        link.send_message(LEADER, acceptance := _acceptance(own, approved is not None))
        saving.apply_verdicts(link, home, job_id, leader, parts)
        plan = audit.plan = plan.agreed(_checked_terms(link, own, acceptance), home.config)
        if not plan.terms.awaits_approval:
            break
        if acceptance.needs_approval:
            approved = _await_approval(link, plan, own, audit)
            link.send_message(LEADER, Approved())
        link.receive_message(LEADER, Approved)
    expect(not plan.terms.awaits_approval, LEADER, plan.terms)
    own.approved = approved
    return plan, own


def _reconcile_parts(link: Link, home: Home, job_id: str, leader: str) -> None:
    saving.apply_verdicts(link, home, job_id, leader, saving.list_parts(link, home, leader))
    link.send_message(LEADER, Done())


def _model_to_apply(link: Link, home: Home, leader: str, invitation: Invitation) -> Model | None:
    spec = invitation.spec
    expect(is_id(spec.save_as) or not spec.save_as, LEADER, invitation)
    if not (spec.HasField("predict") or spec.cluster.start_from):
        return None
    expect(is_id(model_named(spec)), LEADER, invitation)
    model = home.models.load(model_named(spec), leader)
    place = (model.setup.party, len(model.setup.widths))
    expect(place == (link.party, link.holders), LEADER, invitation)
    saving.adopt_settings(spec, model)
    return model


def _acceptance(own: OwnData, approved: bool) -> Acceptance:
    assert own.table is not None
    permissions, extras = own.permissions, own.permissions.extras
    return Acceptance(
        spread=own.spread() if _may_fit_noisily(own) else 0,
        columns=own.table.schema.width,
        extras=Extras(consents=[*extras, UNROUNDED] if own.home.config.open_policy else extras),
        fingerprint=fingerprints.of_inputs(own),
        limits=fingerprints.of_limits(own),
        allowance=fingerprints.of_allowance(own),
        needs_approval=not approved and any(each.grant.approval for each in permissions.accesses),
    )


def _may_fit_noisily(own: OwnData) -> bool:
    """With two holders, this one's consent settles it."""
    plan, insists = own.plan, own.plan.options.get("privacy") == "noisy"
    settled = plan.holders == 2 and Consent.EXACT in own.permissions.extras and not insists
    return plan.may_be_noisy and not (plan.predicts or settled)


def _await_approval(link: Link, plan: JobPlan, own: OwnData, audit: JobAudit) -> Charge:
    """Return the most that the job may cost, which the owner was shown."""
    from colonnade.jobs.roles.quote import quote  # It loads kNN, which most jobs do without.

    quoted, permissions = quote(link, plan, own), own.permissions
    consents = sorted({*map(str, permissions.facts.consents), *permissions.extras})
    if plan.noisy:
        consents = [each for each in consents if each not in (Consent.EXACT, Consent.INERTIA)]
    deadline = time.monotonic() + APPROVAL_HOURS * 3600
    with own.home.approvals.requested(audit.job_id) as decision:
        audit.waiting(most=quoted.most._asdict(), discloses=quoted.discloses, consents=consents)
        while (approved := decision()) is None and time.monotonic() < deadline:
            own.progress("waiting for approval", 0, 0)  # It raises if the job has ended.
            time.sleep(_POLL_SECONDS)
    if not approved:
        late = f"nobody approved it in {APPROVAL_HOURS} hours"
        why = late if approved is None else "its owner rejected it"
        message = f"{own.home.config.name} refuses this job: {why}."
        raise PolicyError(message, public=message)
    return quoted.most


def _checked_terms(link: Link, own: OwnData, acceptance: Acceptance) -> Plan:
    terms, party, model = receive_plan(link), link.party, own.model or own.start
    expect(
        terms.widths[party] == acceptance.columns
        and (model is None or tuple(terms.widths) == model.setup.widths)
        and (not terms.spreads or terms.spreads[party : party + 1] == [acceptance.spread])
        and terms.extras[party - 1] == acceptance.extras
        and terms.fingerprints[party] == acceptance.fingerprint
        and (terms.awaits_approval or not acceptance.needs_approval),
        LEADER,
        terms,
    )
    return terms


def _report(job: Job, own: OwnData) -> Report:
    cost = job.meter.since_alignment()
    report = Report(
        bytes_to_arbiter=cost.sent[ARBITER],
        bytes_from_arbiter=cost.received[ARBITER],
        charge=job.account.describe(),
    )
    if job.home.config.open_policy:
        report.rows_read = own.list_sizes[0]
        report.notes.extend(own.notes)
    return report
