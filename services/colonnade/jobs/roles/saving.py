"""Saving a model on all its holders or on none, together with its job's result.

1. Each holder stages its part under the job's ID, the leader first.
2. The leader stores the job as succeeded. This one step decides: the model now has its name.
3. The leader commits its part, or does so at its next chance if it crashes first.
4. Each participant lists its parts, and the leader says which to keep and which to discard.

Step 4 is repeated at the start of every job and deletion, so a participant that missed it catches
up, and holds no part for long that its leader lacks.
"""

from collections.abc import Iterable

import msgspec

from colonnade.home import Home, Model, ModelInfo, ModelSetup
from colonnade.jobs.job import Job
from colonnade.jobs.options import ANY_PROTOCOL, SCALING
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade.v1.session_pb2 import ModelParts, ModelVerdicts
from colonnade_core.link import LEADER, Link, expect


def store_part(job: Job, holders: Iterable[str]) -> ModelInfo:
    """Stage this holder's part. `holders` are those that it knows by name, the leader first."""
    trained, own, plan = job.trained, job.own, job.plan
    assert trained is not None and own is not None and own.encoder is not None
    leader, *others = holders
    info = ModelInfo(
        id=plan.id,
        name=plan.spec.save_as,
        leader=leader,
        algorithm=plan.task.name,
        protocol=plan.protocol.name,
        holders=(leader, *others),
        k=trained.k,
        dataset=plan.spec.data[0].dataset,
    )
    setup = ModelSetup(
        job.link.party, plan.widths, plan.scaling, own.encoder.to_json(), own.permissions.facts
    )
    details = trained.details | msgspec.to_builtins(setup)
    with job.home.erasures.none_since(own.erasure_mark):
        job.home.models.stage(Model(info, details, trained.arrays))
    return info


def adopt_settings(spec: JobSpec, model: Model) -> None:
    """Make a prediction's protocol and scaling the model's, whatever was asked."""
    ANY_PROTOCOL.kind.store(spec, "protocol", model.info.protocol)
    SCALING.kind.store(spec, "scaling", model.setup.scaling)


def judge_parts(link: Link, home: Home, deleting: str = "") -> None:
    """At the leader, tell each participant which of its parts belong to a model."""
    for participant in link.participants:
        held = set(link.receive_message(participant, ModelParts).ids)
        # In this order, a model that is committed between the reads is in both, not in neither.
        staged = {info.id for info in home.models.staged(home.config.name)}
        saved = {info.id for info in home.models.list(home.config.name)} - {deleting}
        verdicts = ModelVerdicts(keep=held & saved, discard=held - saved - staged)
        link.send_message(participant, verdicts)


def list_parts(link: Link, home: Home, leader: str) -> dict[str, ModelInfo]:
    """At a participant, tell the leader the parts that it holds of that leader's models."""
    parts = {info.id: info for info in home.models.staged(leader) + home.models.list(leader)}
    link.send_message(LEADER, ModelParts(ids=parts))
    return parts


def apply_verdicts(link: Link, home: Home, job_id: str, parts: dict[str, ModelInfo]) -> None:
    verdicts = link.receive_message(LEADER, ModelVerdicts)
    expect({*verdicts.keep, *verdicts.discard} <= parts.keys(), LEADER, verdicts)
    for model_id in verdicts.discard:
        info = parts[model_id]
        home.delete_model(info, job=job_id, asked_by=info.leader)
    for model_id in verdicts.keep:
        info = parts[model_id]
        home.commit_model(info, info.leader, late=model_id != job_id)
