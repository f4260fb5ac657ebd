"""Weighted k-medoids on principal components."""

from __future__ import annotations

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from colonnade.jobs.options import Option, protocol_option
from colonnade.jobs.protocols import SHARES
from colonnade.jobs.values import MAX_WHOLE, Number, require
from colonnade.tasks.clustering import OPTIONS, ClusteringTask, init_option, method_option
from colonnade_core.disclosure import EVERYONE

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from colonnade.v1.jobs_pb2 import JobSpec


class CountOrShare(Number):
    """Kept in one of two fields."""

    def parse(self, name: str, text: str) -> Any:
        return int(text) if text.isdecimal() else super().parse(name, text)

    def check(self, name: str, value: Any) -> int | float:
        count = isinstance(value, Integral) and 0 < int(value) <= MAX_WHOLE
        require(
            count or (isinstance(value, Real) and 0 < float(value) < 1),
            f"{name}: {value!r} is neither a count (5) nor a share of the variance below 1 (0.9).",
        )
        return int(value) if count else float(value)

    def store(self, message: Message, field: str, value: Any) -> None:
        super().store(message, "component_count" if value >= 1 else "variance_share", value)

    def load(self, message: Message, field: str) -> Any:
        given = message.WhichOneof(field)
        return given and getattr(message, given)


class KMedoids(ClusteringTask):
    name, title = "kmedoids", "k-medoids"
    summary = "cluster by weighted k-medoids on principal components"
    options = (
        *OPTIONS,
        method_option(name),
        init_option("how to start (default: random, or k-means++ for a range of k)"),
        Option(
            "components",
            "--components",
            CountOrShare(),
            "principal components to keep: a count, or a share of the variance (default: all)",
            told=EVERYONE,
            parameter="n_components",
            metavar="N",
        ),
        protocol_option(help="k-medoids has only this one", parameter=""),
    )
    runners = {SHARES: "colonnade.tasks.clustering.runner:ClusterRunner"}  # noqa: RUF012
    keeps_people = True

    def takes(self, spec: JobSpec) -> bool:
        return spec.cluster.method == spec.cluster.METHOD_KMEDOIDS


TASK = KMedoids()
