"""A prediction's summary for people to read."""

from collections.abc import Iterator

from colonnade.report.wording import counted
from colonnade.tasks.clustering.report import describe_sizes
from colonnade.tasks.knn.report import describe_bands
from colonnade.v1.jobs_pb2 import JobSpec, Summary


def describe(spec: JobSpec, summary: Summary) -> Iterator[str]:
    yield f"Applied the model {spec.predict.model} to {counted(summary.rows, 'row')}."
    if spec.predict.bands:
        yield describe_bands(spec.predict.bands, summary.classify)
    if summary.HasField("cluster"):
        yield describe_sizes(summary.cluster)
