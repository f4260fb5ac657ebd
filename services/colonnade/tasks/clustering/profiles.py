"""Each cluster's means in original units: the leader's always, a partner's by its consent."""

import numpy as np

from colonnade.jobs.context import JobContext, Matched
from colonnade.jobs.invitations import expect
from colonnade.v1.jobs_pb2 import Profile
from colonnade.v1.session_pb2 import ColumnNames
from colonnade_core.algorithms.clustering_types import WITHHELD, Clustering
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.link import LEADER

_BLOCK_CELLS = 1 << 16


def offer(job: JobContext, matched: Matched) -> Floats | None:
    """At a consenting participant, name its columns and return them in original units."""
    if job.link.party not in job.consenting("profiles"):
        return None
    assert job.encoder is not None and matched.table is not None
    job.link.send_message(LEADER, ColumnNames(names=job.encoder.names))
    return job.encoder.originals(matched.table)


def receive_names(job: JobContext) -> dict[int, list[str]]:
    """At the leader, return the consenting participants' column names."""
    names = {}
    for participant in job.consenting("profiles") if job.leads else ():
        message = job.link.receive_message(participant, ColumnNames)
        expect(len(message.names) == job.widths[participant], participant, message)
        names[participant] = list(message.names)
    return names


def own_transformed_columns(job: JobContext, matched: Matched) -> dict[int, Floats]:
    """At the leader, return the columns whose means do not follow from their scaled values."""
    if not job.leads:
        return {}
    assert job.encoder is not None and matched.table is not None
    return job.encoder.transformed_columns(matched.table)


def gather(
    job: JobContext,
    columns: Columns,
    found: Clustering,
    names: dict[int, list[str]],
    transformed: dict[int, Floats],
) -> list[Profile]:
    assert job.encoder is not None and found.labels is not None
    own = job.encoder.unscale(_cluster_means(columns.own, found.labels, found.k))
    for position, values in transformed.items():
        own[:, [position]] = _cluster_means(values[:, None], found.labels, found.k)
    means = {LEADER: own, **found.profiles}
    return [
        Profile(holder=job.spec.data[holder].holder, column=name, means=column.tolist())
        for holder, column_names in {LEADER: list(job.encoder.names), **names}.items()
        for name, column in zip(column_names, means[holder].T, strict=True)
    ]


def _cluster_means(points: Floats, labels: Ints, k: int) -> Floats:
    width, groups = points.shape[1], np.where(labels == WITHHELD, k, labels)
    sums = np.zeros((k + 1) * width)
    step = max(_BLOCK_CELLS // max(width, 1), k)
    for start in range(0, len(points), step):
        cells = groups[start : start + step, None] * width + np.arange(width)
        sums += np.bincount(cells.ravel(), points[start : start + step].ravel(), len(sums))
    with np.errstate(invalid="ignore"):  # An empty cluster has no mean.
        return sums.reshape(k + 1, width)[:k] / np.bincount(groups, minlength=k)[:k, None]
