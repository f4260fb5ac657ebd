"""Digests that say whether a job's settings and inputs are those of an earlier one."""

import hashlib
import hmac
from functools import cache

import msgspec

from colonnade.home import Home, Model
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import JobPlan
from colonnade.v1.jobs_pb2 import JobSpec


def of_inputs(own: OwnData) -> str:
    """Cover all that this holder alone knows and that can change an answer.

    The key never leaves the holder, so the others can tell only whether anything has changed.
    """
    plan, model, labels = own.plan, own.model, ""
    if plan.options.get("labels_from_job") and own.table and own.table.labels is not None:
        labels = own.table.labels.to_frame("labels").write_csv()
    private = plan.task.private_options - {"labels_from_job"}  # Erasures can change its labels.
    inputs = [
        _release(),
        own.permissions.leader,
        [
            (each.options.to_json(), each.schema)
            for each in (access.dataset for access in own.permissions.accesses)
            if each.name in dict(own.readings)
        ],
        [fingerprint for _, fingerprint in own.readings],
        list(plan.spec.data[0].drop),
        own.column_weights,
        {name: str(plan.options[name]) for name in private},
        labels,
        model and (model.info.id, _people_of(model)),
    ]
    return _keyed(own.home, "inputs", msgspec.json.encode(inputs, order="deterministic")).hex()[:32]


def of_job(plan: JobPlan, home: Home) -> str:
    """Cover the settings that this party is told, and every holder's inputs."""
    return _with_inputs(plan, home, "receipt", plan.spec).hex()


def secret_seed(plan: JobPlan, home: Home) -> bytes:
    """At the leader, return a seed that stays the same while any participant's `of_job` does.

    So it rests on the settings that every party is told, and not on the leader's own.
    """
    told = {
        each.name: plan.options[each.name] for each in plan.task.options if "arbiter" in each.told
    }
    return _with_inputs(plan, home, "seed", plan.task.job_spec(told))


def _people_of(model: Model) -> str:
    """Cover who was erased. How many is not enough, as a restored model could lose others."""
    return hashlib.sha256(model.arrays["ids"].data).hexdigest() if "ids" in model.arrays else ""


def _with_inputs(plan: JobPlan, home: Home, purpose: str, told: JobSpec) -> bytes:
    spec = JobSpec()
    spec.CopyFrom(told)
    for no_effect in ("save_as", "dry_run", "purpose"):
        spec.ClearField(no_effect)
    settings = (message.SerializeToString(deterministic=True) for message in (spec, plan.terms))
    return _keyed(home, purpose, msgspec.json.encode([*settings]))


def _keyed(home: Home, purpose: str, message: bytes) -> bytes:
    key = hmac.digest(home.ledger.key, purpose.encode(), "sha256")
    return hmac.digest(key, message, "sha256")


@cache
def _release() -> str:
    from importlib.metadata import version

    return version("colonnade")
