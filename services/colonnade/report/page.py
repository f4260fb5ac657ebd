"""The report: one web page that needs no other file and runs no script."""

from importlib import import_module

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from colonnade.jobs.description import task_of
from colonnade.jobs.spec import protocol_of
from colonnade.report import plots, text, wording
from colonnade.v1.jobs_pb2 import JobSpec, Summary


def render(spec: JobSpec, summary: Summary) -> str:
    """Fill in the task's `report.html`, which may call its modules `report` and `plots`."""
    task = task_of(spec)
    environment = Environment(
        loader=ChoiceLoader([PackageLoader("colonnade.report"), PackageLoader(task.report, "")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    own = {name: import_module(f"{task.report}.{name}") for name in ("report", "plots")}
    environment.globals.update(own, drawing=plots, text=text, wording=wording)
    page = environment.get_template("report.html")
    return page.render(task=task, spec=spec, summary=summary, protocol=protocol_of(summary))
