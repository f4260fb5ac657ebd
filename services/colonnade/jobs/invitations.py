"""What each party is told of a job.

A view is built from lists of the fields that may travel, so a new field stays with the leader
until someone adds it here.
"""

from google.protobuf.message import Message

from colonnade.home import ModelInfo
from colonnade.jobs.spec import MAX_SPEC_BYTES, check_settings, protocol_of
from colonnade.v1.jobs_pb2 import DataRef, JobSpec
from colonnade.v1.session_pb2 import Invitation, Plan
from colonnade_core.errors import ProtocolError
from colonnade_core.link import ARBITER, LEADER, Link, party_name

_SETTINGS = {
    "JobSpec": {"protocol", "scaling", "dry_run", "align", "cluster", "classify", "predict"},
    "AlignTask": set(),
    "ClusterTask": {
        *("method", "k", "init", "n_init", "max_iter", "tol", "fit_rows", "component_count"),
        *("variance_share", "choose", "all_scores", "partner_profiles", "key_bits"),
    },
    "ClassifyTask": {
        *("k", "p", "distance_weights", "balanced", "holdout", "probabilities", "neighbours"),
    },
    "PredictTask": {"probabilities", "neighbours"},
}


def invitation_for(
    party: int, spec: JobSpec, model_id: str, applied: ModelInfo | None
) -> Invitation:
    """Return what `party` may know. The job saves or applies the model `model_id`, if any."""
    view = JobSpec()
    _copy_settings(spec, view)
    told = party != ARBITER
    view.data.append(spec.data[party] if told else DataRef())
    if spec.classify.query:
        view.classify.query.append(spec.classify.query[party] if told else DataRef())
    if spec.save_as:
        view.save_as = model_id if told else "unnamed"
    if told and spec.HasField("predict"):
        view.predict.model = model_id
    # With shares, each holder picks the same start rows, which a seed would betray elsewhere.
    starts = spec.HasField("cluster") and protocol_of(spec) == "shares"
    if told and (starts or spec.classify.holdout):
        view.seed = spec.seed
    invitation = Invitation(spec=view, given_starts=bool(spec.cluster.init_ids))
    if applied and not told:
        invitation.algorithm, invitation.k = applied.algorithm, applied.k
    return invitation


def receive_invitation(link: Link) -> Invitation:
    invitation = link.receive_message(LEADER, Invitation, 2 * MAX_SPEC_BYTES)
    if link.party == ARBITER or not invitation.deleting:
        spec = invitation.spec
        expect(len(spec.data) == 1 >= len(spec.classify.query), LEADER, invitation)
        check_settings(spec)
    return invitation


def receive_plan(link: Link) -> Plan:
    plan = link.receive_message(LEADER, Plan)
    profiled = [party for party in link.participants if party in plan.profiled]
    expect(len(plan.widths) == link.holders and list(plan.profiled) == profiled, LEADER, plan)
    return plan


def expect(holds: bool, peer: int, message: Message) -> None:
    """Refuse a message that is well formed but cannot be right."""
    if not holds:
        text = f"The message '{message.DESCRIPTOR.name}' from {party_name(peer)} is not valid."
        raise ProtocolError(text, public=text)


def _copy_settings(source: Message, target: Message) -> None:
    for field, value in source.ListFields():
        if field.name not in _SETTINGS[source.DESCRIPTOR.name]:
            continue
        if isinstance(value, Message):
            getattr(target, field.name).SetInParent()
            _copy_settings(value, getattr(target, field.name))
        elif isinstance(value, int | float):
            setattr(target, field.name, value)
        else:
            getattr(target, field.name).extend(value)
