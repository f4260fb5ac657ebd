"""The report: one web page that needs no other file and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from colonnade.report import grids, plots, wording
from colonnade.v1.jobs_pb2 import JobSpec, Summary


def render(spec: JobSpec, summary: Summary) -> str:
    """Return the report of a clustering or a kNN job."""
    environment = Environment(
        loader=PackageLoader("colonnade.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(grids=grids, plots=plots, wording=wording)
    name = "clustering.html" if summary.HasField("cluster") else "classifying.html"
    return environment.get_template(name).render(spec=spec, summary=summary)
