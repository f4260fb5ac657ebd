"""What a job gives back."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from colonnade.jobs.options import PRIVACY
from colonnade.jobs.spec import protocol_of
from colonnade.v1.jobs_pb2 import JobSpec, Summary

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Result:
    """A job that succeeded."""

    job_id: str
    spec: JobSpec = field(repr=False)
    summary: Summary = field(repr=False)
    rows: "pl.DataFrame"  # The ID, then `cluster` or `prediction` and so on; ordered by ID.


def name_columns(rows: "pl.DataFrame", summary: Summary) -> "pl.DataFrame":
    """Turn the columns of the `Rows` message into those that users see."""
    import polars as pl

    from colonnade.tables.ids.keys import split_key

    def spread(source: str, names: list[str]) -> dict[str, pl.Expr]:
        lists = pl.col(source)
        if isinstance(rows.schema[source], pl.Array):
            lists = lists.arr.to_list()
        return {name: lists.list.get(place) for place, name in enumerate(names)}

    columns = {}
    if "clusters" in rows:
        columns["cluster"] = pl.col("clusters").cast(pl.Int64)
    if "predictions" in rows:
        columns["prediction"] = pl.col("predictions")
    if "bands" in rows:
        columns["band"] = pl.col("bands").cast(pl.Int64)
    if "probabilities" in rows:
        names = [f"probability_{label}" for label in summary.classify.classes]
        columns |= spread("probabilities", names)
    if "neighbours" in rows:
        names = [f"neighbour_{rank + 1}" for rank in range(summary.classify.k)]
        columns |= spread("neighbours", names)
    key = split_key(rows["ids"].alias(summary.id_column))
    if any(part.name in ("", *columns) for part in key):
        key = [rows["ids"].alias("id")]
    return rows.select(*key, **columns)


def summary_dict(result: Result) -> dict[str, Any]:
    """Return the summary as JSON values, with the task's own figures at the top level."""
    summary = result.summary
    values = plain(summary)
    values.update(job=result.job_id, protocol=protocol_of(summary).name)
    values["privacy"] = PRIVACY.kind.load(summary, "privacy") or None
    del values["plugin"]
    for detail in ("cluster", "classify"):
        values |= values.pop(detail) or {}
    if summary.HasField("cluster"):
        chosen = [plain(scores) for scores in summary.cluster.scores if scores.k == values["k"]]
        values = {"inertia": None, **(chosen[0] if chosen else {}), **values}
    return values


def plain(message: Message) -> dict[str, Any]:
    """Return every field as a JSON value. Protobuf's own mapping would quote large integers."""

    def convert(value: Any) -> Any:
        if isinstance(value, Message):
            return plain(value)
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        return value if isinstance(value, int | str) else [convert(item) for item in value]

    def absent(described: Any) -> bool:
        return described.has_presence and not message.HasField(described.name)

    return {
        described.name: None if absent(described) else convert(getattr(message, described.name))
        for described in message.DESCRIPTOR.fields
    }
