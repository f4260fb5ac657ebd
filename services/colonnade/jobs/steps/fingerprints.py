"""Digests that say whether a job's settings and inputs are those of an earlier one."""

from __future__ import annotations

import hashlib
import hmac
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from colonnade.jobs.roles.invitations import invitation_for
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core.link import ARBITER

if TYPE_CHECKING:
    from colonnade.home import Model
    from colonnade.jobs.job import JobContext
    from colonnade.jobs.steps.own_data import OwnData


def of_inputs(job: JobContext, own: OwnData) -> str:
    """Cover all that this holder alone knows and that can change an answer.

    The key never leaves the holder, so the others can tell only whether anything has changed.
    """
    model, labels = job.model, ""
    if job.options.get("labels_from_job") and own.table and own.table.labels is not None:
        labels = own.table.labels.to_frame("labels").write_csv()
    private = job.task.private_options - {"labels_from_job"}  # Erasures can change its labels.
    inputs = [
        _release(),
        own.leader,
        [
            (each.options.to_json(), each.schema, each.bounds)
            for each in (access.dataset for access in own.accesses)
            if each.name in own.fingerprints
        ],
        [fingerprint for _, fingerprint in own.readings],
        list(job.spec.data[0].drop),
        own.column_weights,
        {name: str(job.options[name]) for name in private},
        labels,
        model and (model.info.id, _people_of(model)),
    ]
    return _keyed(job, "inputs", msgspec.json.encode(inputs, order="deterministic")).hex()[:32]


def of_job(job: JobContext) -> str:
    """Cover the settings that this party is told, and every holder's inputs."""
    return _with_inputs(job, "receipt", job.spec).hex()


def secret_seed(job: JobContext) -> bytes:
    """At the leader, return a seed that stays the same while any participant's `of_job` does.

    So it rests on the settings that every party is told, and not on the leader's own.
    """
    return _with_inputs(job, "seed", invitation_for(ARBITER, job.spec, "", None).spec)


def _people_of(model: Model) -> str:
    """Cover who was erased. How many is not enough, as a restored model could lose others."""
    return hashlib.sha256(model.arrays["ids"].data).hexdigest() if "ids" in model.arrays else ""


def _with_inputs(job: JobContext, purpose: str, told: JobSpec) -> bytes:
    spec = JobSpec()
    spec.CopyFrom(told)
    for no_effect in ("save_as", "dry_run", "purpose"):
        spec.ClearField(no_effect)
    settings = (message.SerializeToString(deterministic=True) for message in (spec, job.plan))
    return _keyed(job, purpose, msgspec.json.encode([*settings]))


def _keyed(job: JobContext, purpose: str, message: bytes) -> bytes:
    key = hmac.digest(job.home.ledger.key, purpose.encode(), "sha256")
    return hmac.digest(key, message, "sha256")


@cache
def _release() -> str:
    from importlib.metadata import version

    return version("colonnade")
