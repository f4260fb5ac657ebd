"""Digests by which the leader tells whether an earlier job's result still holds.

A holder's key never leaves it, so the others can tell only whether anything has changed. Nothing
is given for free on their strength, so a false one spoils only the leader's own result.
"""

import hmac
from functools import cache

import msgspec

from colonnade.home.policy.access import today
from colonnade.jobs.steps.own_data import OwnData


def of_inputs(own: OwnData) -> str:
    """Cover all that this holder alone knows and that can change an answer."""
    plan, model, labels = own.plan, own.model, ""
    if plan.options.get("labels_from_job") and own.table and own.table.labels is not None:
        labels = own.table.labels.to_frame("labels").write_csv()
    return _keyed(
        own,
        _release(),
        [
            (each.options.to_json(), each.schema)
            for each in (access.dataset for access in own.permissions.accesses)
            if each.name in dict(own.readings)
        ],
        [fingerprint for _, fingerprint in own.readings],
        own.erasure_mark,
        list(plan.spec.data[0].drop),
        own.column_weights,
        _scaled_on(own),
        labels,
        # A model that is restored from a backup can lack other people than it did.
        model.arrays["excluded"].tolist() if model and "excluded" in model.arrays else [],
    )


def _scaled_on(own: OwnData) -> str:
    """Return the fingerprint of the table that fixed a training job's scales, or that would."""
    training = own.permissions.training
    if own.model or training is None or training.dataset.schema is None:
        return ""
    scales = own.scales or training.dataset.scales
    return scales.source if scales else own.readings[0][1]


def of_limits(own: OwnData) -> str:
    """Cover the limits on matched rows and classes, which only a job that runs can check."""
    grants = (access.grant for access in own.permissions.accesses)
    limits = [
        (g.min_rows, g.max_ratio, g.rows_per_k, g.max_classes, g.min_class_rows) for g in grants
    ]
    return _keyed(own, limits)


def of_allowance(own: OwnData) -> str:
    """Cover all that could make this holder give more than it did, or consent to less."""
    renewed = own.home.ledger.account(own.permissions.leader).renewed
    grants = (access.grant for access in own.permissions.accesses)
    allowed = [
        (g.consents, g.bits_allowed(renewed), g.epsilon, g.predictions_per_id) for g in grants
    ]
    return _keyed(own, allowed, renewed, today() if own.model else None)


def _keyed(own: OwnData, *facts: object) -> str:
    key = hmac.digest(own.home.ledger.key, b"inputs", "sha256")
    message = msgspec.json.encode([own.permissions.leader, *facts], order="deterministic")
    return hmac.digest(key, message, "sha256").hex()[:32]


@cache
def _release() -> str:
    from importlib.metadata import version

    return version("colonnade")
