"""A participant's part in a job. It takes the leader's word on nothing that it can check."""

from colonnade.home import Consent, Home, Model, ModelInfo
from colonnade.home.names import is_id
from colonnade.jobs import saving
from colonnade.jobs.audit import Trail
from colonnade.jobs.holding import Files, Holding
from colonnade.jobs.invitations import expect, receive_invitation, receive_plan
from colonnade.jobs.session import Session
from colonnade.jobs.tasks import task_for
from colonnade.v1.session_pb2 import Acceptance, Done, Invitation, Plan, Report, Store
from colonnade_core.link import ARBITER, LEADER, Link


def take_part(
    link: Link, home: Home, job_id: str, leader_name: str, files: Files | None = None
) -> None:
    """Do what the leader asks, as far as this node's policy for that leader allows."""
    with Trail(home, job_id, leader_name) as trail:
        invitation = receive_invitation(link)
        if invitation.deleting:
            _settle_parts(link, home, job_id, leader_name)
            return
        parts = saving.list_parts(link, home, leader_name)

        spec = invitation.spec
        model = _check_invitation(link, home, leader_name, invitation)
        session = trail.session = Session(
            link, home, job_id, spec, given_starts=invitation.given_starts, model=model
        )
        holding = session.load(leader_name, files or {})
        task = task_for(spec, model.info.algorithm if model else "")
        session.agree(_accept(session, holding, parts))
        trail.accepted()

        task.run(session)
        report = _report(session, holding)

        if session.trained:
            link.receive_message(LEADER, Store)
            saving.store_part(session, (leader_name, home.config.name))
        trail.finished()
        link.send_message(LEADER, report)
        if session.trained:
            _settle_parts(link, home, job_id, leader_name)


def _settle_parts(link: Link, home: Home, job_id: str, leader: str) -> None:
    saving.apply_verdicts(link, home, job_id, saving.list_parts(link, home, leader))
    link.send_message(LEADER, Done())


def _check_invitation(link: Link, home: Home, leader: str, invitation: Invitation) -> Model | None:
    """Check that the invitation is this node's to follow, and return the model that it applies."""
    spec = invitation.spec
    model_ids = [spec.predict.model] if spec.HasField("predict") else []
    model_ids += [spec.save_as] if spec.save_as else []
    # A label would take one of this node's columns out of the job without its consent.
    leaders_own = (spec.label, spec.cluster.init_ids, spec.classify.rules)
    expect(all(map(is_id, model_ids)) and not any(leaders_own), LEADER, invitation)
    if not spec.HasField("predict"):
        return None
    model = home.models.load(spec.predict.model, leader)
    seat = (model.details["party"], len(model.details["widths"]))
    expect(seat == (link.party, link.holders), LEADER, invitation)
    saving.adopt_settings(spec, model)
    return model


def _accept(session: Session, holding: Holding, parts: dict[str, ModelInfo]) -> Plan:
    """Say what this node consents to, and return the plan if it keeps to that."""
    link, spec = session.link, session.spec
    assert session.table is not None
    acceptance = Acceptance(
        columns=session.table.schema.width,
        exact_inertia=spec.HasField("cluster") and holding.allows(Consent.INERTIA),
        profiles=spec.cluster.partner_profiles and holding.allows(Consent.PROFILES),
    )
    link.send_message(LEADER, acceptance)
    saving.apply_verdicts(link, session.home, session.job_id, parts)
    plan = receive_plan(link)
    expect(
        plan.widths[link.party] == acceptance.columns
        and (session.model is None or list(plan.widths) == session.model.details["widths"])
        and (acceptance.exact_inertia or not plan.exact_inertia)
        and (acceptance.profiles or link.party not in plan.profiled),
        LEADER,
        plan,
    )
    return plan


def _report(session: Session, holding: Holding) -> Report:
    cost = session.cost()
    report = Report(bytes_to_arbiter=cost.sent[ARBITER], bytes_from_arbiter=cost.received[ARBITER])
    if session.home.config.open_policy:
        report.rows_read = holding.rows_read
        report.notes.extend(holding.notes)
    return report
