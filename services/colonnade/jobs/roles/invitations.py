"""What each party is told of a job: the options that are declared as told to its role."""

from colonnade.home import ModelInfo
from colonnade.home.names import is_id, is_name
from colonnade.jobs.registry import task_of
from colonnade.jobs.spec import MAX_SPEC_BYTES, protocol_of
from colonnade.jobs.weights import is_valid_part
from colonnade.v1.jobs_pb2 import DataRef, JobSpec
from colonnade.v1.session_pb2 import Invitation, Plan
from colonnade_core.disclosure import Role
from colonnade_core.link import ARBITER, LEADER, Link, expect


def role_of(party: int) -> Role:
    return "business" if party == LEADER else "arbiter" if party == ARBITER else "participant"


def invitation_for(
    party: int, spec: JobSpec, model_id: str, applied: ModelInfo | None
) -> Invitation:
    """Return what `party` may know. The job saves or applies the model `model_id`, if any."""
    task, holds = task_of(spec), party != ARBITER
    options, told, invitation = task.read(spec), {}, Invitation()
    holders = [ref.holder for ref in spec.data]
    for option in task.options:
        value = options[option.name]
        if role_of(party) in option.told and option.name not in protocol_of(spec).hides:
            told[option.name] = option.kind.told_to(party, value, holders) if value else value
        elif option.consent_for(value):
            invitation.hidden_options.append(option.name)
    view = invitation.spec
    view.CopyFrom(task.job_spec(told))
    view.dry_run, view.purpose = spec.dry_run, spec.purpose if holds else ""
    view.data.append(spec.data[party] if holds else DataRef())
    if spec.save_as:
        view.save_as = model_id if holds else "unnamed"
    if spec.HasField("predict") and holds:
        view.predict.model = model_id
    elif applied:
        invitation.algorithm, invitation.k = applied.algorithm, applied.k
    return invitation


def receive_invitation(link: Link) -> Invitation:
    invitation = link.receive_message(LEADER, Invitation, 2 * MAX_SPEC_BYTES)
    if link.party == ARBITER or not (invitation.deleting or invitation.listing):
        spec = invitation.spec
        expect(len(spec.data) == 1, LEADER, invitation)
        task = task_of(spec)
        options = task.read(spec)
        # A label, say, would take one of this node's columns out of the job without its consent.
        not_told = {each.name for each in task.options if role_of(link.party) not in each.told}
        expect(
            not any(options[name] for name in not_told)
            and set(invitation.hidden_options) <= not_told
            and len(options.get("query", ())) <= 1
            and is_valid_part(options.get("feature_weights") or {}, spec.data[0].holder),
            LEADER,
            invitation,
        )
    return invitation


def receive_plan(link: Link) -> Plan:
    plan = link.receive_message(LEADER, Plan)
    told = 0 if link.party == ARBITER else link.holders
    expect(
        len(plan.widths) == len(plan.extras) + 1 == link.holders
        and len(plan.names) == len(plan.fingerprints) == told
        and len(plan.leaders_lists) <= 2
        and all(map(is_name, plan.names))
        and all(map(is_id, plan.fingerprints)),
        LEADER,
        plan,
    )
    return plan
