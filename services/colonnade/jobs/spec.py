"""What a job may ask for. Clients use this too, so it imports nothing heavy."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, cast

from google.protobuf.message import Message

from colonnade.v1 import jobs_pb2
from colonnade.v1.jobs_pb2 import ClassifyTask, ClusterTask, DataRef, JobSpec
from colonnade_core.errors import InputError, open_input_error

if TYPE_CHECKING:
    from colonnade.home import ModelInfo

MAX_SPEC_BYTES = 1 << 20
MAX_HOLDERS = 16
MAX_K = 1_000
MAX_K_VALUES = 100
MAX_STARTS = 100
MAX_ITERATIONS = 10_000
MAX_RULES = 1_000
MAX_P = 100

ProtocolName = Literal["shares", "paillier", "permuted"]
ScalingName = Literal["standard", "minmax", "none"]
PROTOCOLS: dict[ProtocolName, jobs_pb2.Protocol.ValueType] = {
    "shares": jobs_pb2.PROTOCOL_SHARES,
    "paillier": jobs_pb2.PROTOCOL_PAILLIER,
    "permuted": jobs_pb2.PROTOCOL_PERMUTED,
}
SCALINGS: dict[ScalingName, jobs_pb2.Scaling.ValueType] = {
    "standard": jobs_pb2.SCALING_STANDARD,
    "minmax": jobs_pb2.SCALING_MINMAX,
    "none": jobs_pb2.SCALING_NONE,
}


def protocol_of(spec: JobSpec) -> ProtocolName:
    return next((name for name, value in PROTOCOLS.items() if value == spec.protocol), "shares")


def scaling_of(spec: JobSpec) -> ScalingName:
    return next((name for name, value in SCALINGS.items() if value == spec.scaling), "standard")


def has_arbiter(holders: int, protocol: str) -> bool:
    return holders > 1 and protocol != "paillier"


def describe_model(info: ModelInfo) -> jobs_pb2.Model:
    model = jobs_pb2.Model(
        name=info.name,
        algorithm=info.algorithm,
        protocol=PROTOCOLS[cast(ProtocolName, info.protocol)],
        holders=info.holders,
        k=info.k,
    )
    model.create_time.FromSeconds(int(info.created))
    return model


def check_spec(spec: JobSpec) -> None:
    """Raise InputError unless the spec makes sense and is within the limits."""
    check_settings(spec)
    _check_data(spec.data)
    task = spec.WhichOneof("task")
    if task in ("align", "predict"):
        _require(not spec.save_as, f"--save does not apply to {task}, which trains no model.")
    if task == "predict":
        _require(bool(spec.predict.model), "Name the model to predict with.")
    if task == "cluster" and spec.cluster.init_ids:
        _check_start_ids(spec.cluster)
    if task == "classify":
        _check_labels_and_queries(spec)


def check_settings(spec: JobSpec) -> None:
    """Check the part of a spec that every party is told, as each does for itself."""
    _require(spec.ByteSize() <= MAX_SPEC_BYTES, f"A job's spec may have {MAX_SPEC_BYTES:,} bytes.")
    task = spec.WhichOneof("task")
    _require(task is not None, "The job has no task: give align, cluster, classify or predict.")
    _check_enums(spec, "protocol", "scaling")
    protocol = protocol_of(spec)
    if task == "cluster":
        _check_cluster(spec.cluster, protocol)
    if task == "classify":
        _check_classify(spec.classify)
        _require(protocol != "paillier", "--protocol paillier is for k-means, not kNN.")
        _require(
            protocol != "permuted" or not spec.classify.distance_weights,
            "--protocol permuted opens no distances, so it cannot do --weights distance.",
        )
    if task in ("align", "cluster"):
        _require(protocol != "permuted", "--protocol permuted is for kNN alone.")


def _check_data(data: Sequence[DataRef]) -> None:
    _within("The number of data sets, one a holder,", len(data), 1, MAX_HOLDERS)
    _require(
        all(ref.holder and ref.dataset for ref in data),
        "Each data set needs a holder and a name, as in telco:usage.",
    )
    holders = [ref.holder for ref in data]
    if repeated := [holder for holder in holders if holders.count(holder) > 1]:
        raise InputError(f"'{repeated[0]}' is named twice. A job takes one data set a holder.")


def _check_cluster(task: ClusterTask, protocol: ProtocolName) -> None:
    _check_enums(task, "method", "init", "choose")
    _check_ks(task.k)
    if task.HasField("n_init"):
        _within("--n-init", task.n_init, 1, MAX_STARTS)
    if task.HasField("max_iter"):
        _within("--max-iter", task.max_iter, 1, MAX_ITERATIONS)
    _require(0 <= task.tol < math.inf, f"--tol must be 0 or more, not {task.tol:g}.")
    if task.HasField("fit_rows"):
        _require(
            task.fit_rows >= max(task.k),
            f"--fit-rows {task.fit_rows} is too few for {max(task.k)} clusters.",
        )
    medoids = task.method == ClusterTask.METHOD_KMEDOIDS
    if kept := task.WhichOneof("components"):
        _require(medoids, "--components applies to k-medoids alone.")
        _require(
            task.component_count > 0 if kept == "component_count" else 0 < task.variance_share < 1,
            "--components takes a count of 1 or more, or a share of variance between 0 and 1.",
        )
    if protocol == "paillier":
        _require(not medoids, "--protocol paillier is for k-means, not k-medoids.")
    _require(task.key_bits in (0, 2048, 3072), f"A key has 2048 or 3072 bits, not {task.key_bits}.")


def _check_start_ids(task: ClusterTask) -> None:
    [(commonest, times)] = Counter(task.init_ids).most_common(1)
    if times > 1:
        raise InputError(
            f"The starting rows name the ID {commonest[:80]!r} more than once. Give --init-ids, or "
            "init= in Python, a different ID for each cluster."
        )
    given = len(task.init_ids)
    _require(
        list(task.k) == [given],
        f"--init-ids names {given} rows, one for each cluster, so -k must be {given}.",
    )
    _require(task.n_init <= 1, "--init-ids gives one start, so --n-init cannot be more than 1.")


def _check_classify(task: ClassifyTask) -> None:
    _check_ks(task.k)
    if task.HasField("p"):
        _within("-p", task.p, 1, MAX_P)
    _require(
        0 <= task.holdout < 1, f"--holdout is a share of the rows below 1, not {task.holdout:g}."
    )
    _require(len(task.k) == 1 or task.holdout > 0, "Choosing among several k needs --holdout.")


def _check_labels_and_queries(spec: JobSpec) -> None:
    task = spec.classify
    _require(
        sum(map(bool, (spec.label, task.rules, task.labels_from_job))) == 1,
        "kNN needs one source of classes: --label, rules, or a clustering job.",
    )
    _within("The number of rules", len(task.rules), 0, MAX_RULES)
    _require(
        bool(task.query or task.holdout or spec.save_as),
        "kNN has nothing to do: give --query, --holdout or --save.",
    )
    if task.query:
        _check_data(task.query)
        _require(
            [ref.holder for ref in task.query] == [ref.holder for ref in spec.data],
            "Give one --query for each holder, in the order of the training data.",
        )


def _check_ks(ks: Sequence[int]) -> None:
    _within("The number of values of -k", len(ks), 1, MAX_K_VALUES)
    for k in ks:
        _within("-k", k, 1, MAX_K)
    _require(len(set(ks)) == len(ks), "-k names one value twice.")


def _check_enums(message: Message, *fields: str) -> None:
    for field in fields:
        value, kind = getattr(message, field), message.DESCRIPTOR.fields_by_name[field].enum_type
        known = kind is not None and value in kind.values_by_number
        _require(known, f"This version knows no {field} number {value}.")


def _within(name: str, value: float, low: int, high: int) -> None:
    _require(low <= value <= high, f"{name} must be from {low} to {high:,}, not {value:,}.")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise open_input_error(message)
