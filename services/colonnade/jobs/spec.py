"""What a job may ask for, and the API's form of models and columns. It imports nothing heavy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from colonnade.jobs.description import Task, task_of
from colonnade.jobs.options import ANY_PROTOCOL, Options
from colonnade.jobs.protocols import PROTOCOLS, SHARES, Protocol
from colonnade.jobs.values import require
from colonnade.jobs.weights import check_weights
from colonnade.tables.schema import MISSING, Schema
from colonnade.v1 import jobs_pb2
from colonnade.v1.jobs_pb2 import DataRef, Feature, JobSpec
from colonnade_core.errors import InputError

if TYPE_CHECKING:
    from colonnade.home import ModelInfo


MAX_SPEC_BYTES = 1 << 20
MAX_HOLDERS = 16
MAX_PURPOSE = 500


def protocol_of(message: JobSpec | jobs_pb2.Summary | jobs_pb2.Model) -> Protocol:
    return PROTOCOLS[ANY_PROTOCOL.kind.load(message, "protocol") or SHARES.name]


def model_named(spec: JobSpec) -> str:
    """Return the saved model that the job applies or starts from, if any."""
    return spec.predict.model or spec.cluster.start_from


def describe_model(info: ModelInfo) -> jobs_pb2.Model:
    model = jobs_pb2.Model(name=info.name, algorithm=info.algorithm, holders=info.holders, k=info.k)
    ANY_PROTOCOL.kind.store(model, "protocol", info.protocol)
    model.noisy = info.noisy
    model.create_time.FromSeconds(int(info.created))
    return model


def check_spec(spec: JobSpec) -> Options:
    """Return the job's options, or raise InputError unless it makes sense within the limits."""
    task, options = check_settings(spec)
    _check_data(spec.data)
    require(
        task.saves_model or not spec.save_as,
        f"--save does not apply to {task.name}, which trains no model.",
    )
    require(spec.predict.model or not spec.HasField("predict"), "Name the model to predict with.")
    _check_link(spec)
    task.check_whole(options, spec)
    check_weights(options.get("feature_weights") or {}, [ref.holder for ref in spec.data])
    if queries := options.get("query"):
        _check_data(queries)
        require(
            [ref.holder for ref in queries] == [ref.holder for ref in spec.data],
            "Give one --query for each holder, in the order of the training data.",
        )
    return options


def check_settings(spec: JobSpec) -> tuple[Task, dict[str, Any]]:
    """Check the part of a spec that every party is told, as each does for itself."""
    require(spec.ByteSize() <= MAX_SPEC_BYTES, f"A job's spec may have {MAX_SPEC_BYTES:,} bytes.")
    require(len(spec.purpose) <= MAX_PURPOSE, f"--purpose may have {MAX_PURPOSE} characters.")
    task, protocol = task_of(spec), protocol_of(spec)
    require(
        protocol in task.runners,
        f"--protocol {protocol.name} is for {protocol.meant_for}, not {task.title}.",
    )
    options = task.read(spec)
    task.check(options)
    require(
        options.get("privacy") != "noisy" or not (protocol.published or task.needs_exact(options)),
        f"With these options, {task.title} has no noisy form. It needs an exact fit.",
    )
    require(
        options.get("privacy") != "exact" or options.get("fit_bits") is None,
        "--fit-bits is for a noisy fit, so it does not go with --privacy exact.",
    )
    return task, options


def _check_link(spec: JobSpec) -> None:
    link = spec.link
    require(
        spec.dry_run or not spec.HasField("link"),
        "--round-trip and --bandwidth describe the link for --dry-run, which is not given.",
    )
    require(0 <= link.round_trip_ms <= 60_000, "--round-trip must be from 0 to 60,000 ms.")
    require(
        1e-3 <= link.megabits_per_second <= 1e6 or not link.HasField("megabits_per_second"),
        "--bandwidth must be from 0.001 to 1,000,000 Mbit/s.",
    )


def _check_data(data: Sequence[DataRef]) -> None:
    require(
        1 <= len(data) <= MAX_HOLDERS,
        f"The number of data sets, one a holder, must be from 1 to {MAX_HOLDERS}, not {len(data)}.",
    )
    require(
        all(ref.holder and ref.dataset for ref in data),
        "Each data set needs a holder and a name, as in telco:usage.",
    )
    holders = [ref.holder for ref in data]
    if repeated := [holder for holder in holders if holders.count(holder) > 1]:
        raise InputError(f"'{repeated[0]}' is named twice. A job takes one data set a holder.")


_KINDS = {
    "number": Feature.KIND_NUMBER,
    "date": Feature.KIND_DATE,
    "category": Feature.KIND_CATEGORY,
}


def describe_columns(schema: Schema) -> list[Feature]:
    """Describe the columns that a job trains on."""
    return [
        Feature(
            name=column.name,
            kind=_KINDS[column.kind],
            categories=[value or MISSING for value in column.categories],
        )
        for column in schema.columns
        if column.encoded_names
    ]


def encoded_names(column: Feature) -> list[str]:
    return [f"{column.name}={value}" for value in column.categories] or [column.name]
