"""Saving a model on all its holders or on none, together with its job's result.

1. Each holder stages its part under the job's ID, the leader first.
2. The leader stores the job as succeeded. This one step decides: the model now has its name.
3. The leader commits its part, or does so at its next chance if it crashes first.
4. Each participant lists its parts, and the leader says which to keep and which to discard.

Step 4 is repeated at the start of every job and deletion, so a participant that missed it catches
up, and holds no part for long that its leader lacks. The same goes for the parts that jobs keep
without saving, which last as long as the leader stores a result of that fit.
"""

from collections.abc import Iterable

import msgspec

from colonnade.home import Home, Model, ModelInfo, ModelSetup
from colonnade.jobs.job import Job, Trained
from colonnade.jobs.options import ANY_PROTOCOL, PRIVACY, SCALING
from colonnade.jobs.values import require
from colonnade.tables import Encoder
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade.v1.session_pb2 import ModelParts, ModelVerdicts
from colonnade_core.link import LEADER, Link, expect


def store_part(job: Job, holders: Iterable[str]) -> ModelInfo:
    """Stage this holder's part. `holders` are those that it knows by name, the leader first."""
    assert job.trained is not None and job.own is not None
    model = _model(job, job.trained, job.plan.spec.save_as, holders)
    with job.home.erasures.none_since(job.own.erasure_mark):
        job.home.models.stage(model)
    return model.info


def keep_part(job: Job, holders: Iterable[str]) -> None:
    if job.to_keep:
        model = _model(job, job.to_keep, job.plan.id, holders)
        model.details["inputs"] = job.plan.terms.fingerprints[job.link.party]
        job.home.kept(model.info.leader).stage(model)


def take_up_kept(job: Job) -> None:
    """Load the kept part that the plan names, if this job could have made it and may use it."""
    own, plan = job.own, job.plan
    if own is None or not plan.terms.kept:
        return
    leader = own.permissions.leader
    kept = job.home.kept(leader).load(plan.terms.kept, leader)
    info, setup = kept.info, kept.setup
    expect(
        kept.details.pop("inputs") == plan.terms.fingerprints[plan.party]
        and (info.algorithm, info.protocol) == (plan.task.name, plan.protocol.name)
        and info.noisy == plan.noisy
        and (setup.party, setup.widths, setup.scaling) == (plan.party, plan.widths, plan.scaling),
        LEADER,
        plan.terms,
    )
    # The policy is checked on what the training needed, besides what this job asks.
    consents = setup.facts.consents | own.permissions.facts.consents
    job.permit(**vars(setup.facts) | {"consents": consents})
    job.kept, own.encoder = kept, Encoder.from_json(setup.encoder)


def _model(job: Job, trained: Trained, name: str, holders: Iterable[str]) -> Model:
    own, plan = job.own, job.plan
    assert own is not None and own.encoder is not None
    leader, *others = holders
    info = ModelInfo(
        id=plan.id,
        name=name,
        leader=leader,
        algorithm=plan.task.name,
        protocol=plan.protocol.name,
        holders=(leader, *others),
        k=trained.k,
        dataset=plan.spec.data[0].dataset,
        noisy=plan.noisy,
    )
    setup = ModelSetup(
        job.link.party, plan.widths, plan.scaling, own.encoder.to_json(), own.permissions.facts
    )
    return Model(info, trained.details | msgspec.to_builtins(setup), trained.arrays)


def adopt_settings(spec: JobSpec, model: Model) -> None:
    """Make a prediction's protocol, scaling and privacy the model's, whatever was asked."""
    if not spec.HasField("predict"):
        _adopt_start(spec, model)
        return
    ANY_PROTOCOL.kind.store(spec, "protocol", model.info.protocol)
    SCALING.kind.store(spec, "scaling", model.setup.scaling)
    PRIVACY.kind.store(spec, "privacy", "noisy" if model.info.noisy else "exact")


def _adopt_start(spec: JobSpec, model: Model) -> None:
    """Give a refit its model's ID, k and scaling, or refuse it."""
    info, scaling = model.info, model.setup.scaling
    require(
        (info.algorithm, info.protocol) == ("kmeans", "shares"),
        f"--start-from needs a k-means model on shares, and '{info.name}' is {info.algorithm} on "
        f"{info.protocol}.",
    )
    require(
        list(spec.cluster.k) in ([], [info.k]),
        f"The model '{info.name}' has {info.k} clusters, so leave out -k or give {info.k}.",
    )
    require(
        SCALING.kind.load(spec, "scaling") in (None, SCALING.default, scaling),
        f"The model '{info.name}' keeps its scaling, {scaling}, so leave out --scale.",
    )
    if not info.noisy:
        require(
            PRIVACY.kind.load(spec, "privacy") != "noisy" and not spec.HasField("fit_bits"),
            f"The model '{info.name}' is exact, so a fit that starts from it cannot be noisy.",
        )
        PRIVACY.kind.store(spec, "privacy", "exact")
    SCALING.kind.store(spec, "scaling", scaling)
    spec.cluster.start_from, spec.cluster.k[:] = info.id, [info.k]


def judge_parts(link: Link, home: Home, deleting: str = "") -> set[str]:
    """At the leader, tell each participant which of its parts belong to a model or a stored job.

    Return the jobs of which every holder keeps a part.
    """
    name, by_all = home.config.name, set[str]()
    if link.participants:
        by_all = home.kept(name).staged_ids()
        _forget(home, name, by_all - home.jobs.fits())
    for participant in link.participants:
        parts = link.receive_message(participant, ModelParts)
        held, kept = set(parts.ids), set(parts.kept)
        # In this order, a model that is committed between the reads is in both, not in neither.
        staged = {info.id for info in home.models.staged(name)}
        saved = {info.id for info in home.models.list(name)} - {deleting}
        verdicts = ModelVerdicts(
            keep=held & saved, discard=held - saved - staged, forget=kept - home.jobs.fits()
        )
        link.send_message(participant, verdicts)
        by_all &= kept
    return by_all


def list_parts(link: Link, home: Home, leader: str) -> dict[str, ModelInfo]:
    """At a participant, tell the leader the parts that it holds of that leader's models."""
    parts = {info.id: info for info in home.models.staged(leader) + home.models.list(leader)}
    link.send_message(LEADER, ModelParts(ids=parts, kept=home.kept(leader).staged_ids()))
    return parts


def apply_verdicts(
    link: Link, home: Home, job_id: str, leader: str, parts: dict[str, ModelInfo]
) -> None:
    verdicts = link.receive_message(LEADER, ModelVerdicts)
    expect({*verdicts.keep, *verdicts.discard} <= parts.keys(), LEADER, verdicts)
    for model_id in verdicts.discard:
        home.delete_model(parts[model_id], job=job_id, asked_by=leader)
    for model_id in verdicts.keep:
        home.commit_model(parts[model_id], leader, late=model_id != job_id)
    _forget(home, leader, verdicts.forget)


def _forget(home: Home, leader: str, jobs: Iterable[str]) -> None:
    for job_id in jobs:
        home.kept(leader).delete(job_id, leader)
