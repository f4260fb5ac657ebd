"""Tasks' options and checks, and finding a task. `--help` loads this, so it stays light."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules, resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

from colonnade.jobs.options import Option, Options
from colonnade.jobs.protocols import Protocol
from colonnade.jobs.values import require
from colonnade_core.errors import open_input_error

if TYPE_CHECKING:
    from argparse import Namespace

    from google.protobuf.message import Message

    from colonnade.v1.jobs_pb2 import JobSpec, Summary
    from colonnade_core.algorithms.inputs import ModelPart
    from colonnade_core.linalg.arrays import Ints


class Task:
    name: ClassVar[str]  # The name of its command, and of its models' algorithm.
    title: ClassVar[str]
    summary: ClassVar[str] = ""
    usage: ClassVar[str] = "DATA..."
    field: ClassVar[str] = "plugin"  # The field of `JobSpec.task` that holds its options.
    message_type: ClassVar[type[Message]]  # The message that holds a plugin's options.
    options: ClassVar[tuple[Option, ...]] = ()
    runners: ClassVar[Mapping[Protocol, str]] = {}  # As "module:class".
    report: ClassVar[str] = ""  # The package whose `report` module has `describe(spec, summary)`.
    has_page: ClassVar[bool] = False  # Whether that package also has `report.html` and `plots`.
    consents: ClassVar[tuple[str, ...]] = ()  # The consents that this task always needs.
    reads_columns: ClassVar[bool] = True
    saves_model: ClassVar[bool] = False
    keeps_people: ClassVar[bool] = False  # Whether its models hold single people's values.

    @property
    def private_options(self) -> set[str]:
        """Return the names of the options that stay with the business node."""
        return {option.name for option in self.options if "participant" not in option.told}

    def takes(self, spec: JobSpec) -> bool:
        return spec.HasField(self.field)  # type: ignore[arg-type]

    def check(self, options: Options) -> None:
        """Check how the options that every party is told go together."""

    def check_whole(self, options: Options, spec: JobSpec) -> None:
        """Check what only the business node is told."""

    def check_prediction(self, options: Options, model: str) -> None:
        """Check the options of a prediction with one of this task's models."""

    def amend_command(self, args: Namespace, values: dict[str, Any]) -> None:
        """Check and complete the values that a command line gives."""

    def needs_exact(self, options: Options) -> bool:
        """Return whether the job has no noisy form, by the options that participants are told."""
        return True

    def extras(self, options: Options) -> Iterable[str]:
        """Return the consents that add to the result, but that the job can do without."""
        return ()

    def draws(self, options: Options) -> bool:
        """Return whether the job draws rows at random, and so needs a seed."""
        return False

    def prints_rows(self, options: Options) -> bool:
        """Return whether the rows go to standard output if no file is named."""
        return True

    def extra_columns(self, spec: JobSpec) -> set[str]:
        """Return the business node's columns that the job reads even if they are dropped."""
        return set()

    def erase(self, arrays: ModelPart, rows: Ints) -> ModelPart | None:
        """Return a model's part without these of its people, or None if it must be retired."""
        return None

    def runner(self, protocol: Protocol) -> Any:
        """Import and return the task's subclass of `Runner` for this protocol."""
        return resolve_name(self.runners[protocol])

    def describe(self, spec: JobSpec, summary: Summary) -> Iterator[str]:
        """Yield the task's own lines of the summary in a terminal."""
        if self.report:
            yield from resolve_name(f"{self.report}.report").describe(spec, summary)

    def details(self, spec: JobSpec, summary: Summary) -> Iterator[str]:
        """Yield what the terminal shows only if no page is written."""
        return iter(())

    def job_spec(self, values: Options, *, by_parameter: bool = False) -> JobSpec:
        """Return a job with these values, or else the defaults. Errors name flags or parameters."""
        from colonnade.v1.jobs_pb2 import JobSpec

        spec = JobSpec()
        message = self._message(spec)
        for option in self.options:
            value = values.get(option.name)
            value = option.default if value is None else value
            if value is not None:
                name = option.parameter if by_parameter and option.parameter else option.label
                target = spec if option.in_job_spec else message
                option.kind.store(target, option.name, option.kind.check(name, value))
        if self.field == "plugin":
            spec.plugin.name, spec.plugin.options = self.name, message.SerializeToString()
        else:
            getattr(spec, self.field).SetInParent()
        return spec

    def read(self, spec: JobSpec) -> dict[str, Any]:
        """Return each option's value in a job, checked, or else its default."""
        message, values = self._message(spec), {}
        for option in self.options:
            value = option.kind.load(spec if option.in_job_spec else message, option.name)
            values[option.name] = (
                option.default if value is None else option.kind.check(option.label, value)
            )
        return values

    def _message(self, spec: JobSpec) -> Message:
        if self.field == "plugin":
            return self.message_type.FromString(spec.plugin.options)
        message: Message = getattr(spec, self.field)
        return message


_PACKAGE = "colonnade.tasks"  # Also the group of plugins' entry points.


@cache
def built_in() -> dict[str, Task]:
    """Return the `TASK` of each package in `colonnade.tasks` that has one."""
    found = iter_modules(import_module(_PACKAGE).__path__, f"{_PACKAGE}.")
    modules = (import_module(each.name) for each in found)
    return {module.TASK.name: module.TASK for module in modules if hasattr(module, "TASK")}


def task_named(name: str) -> Task:
    if name in built_in():
        return built_in()[name]
    from importlib.metadata import entry_points  # Slow to load.

    for entry in entry_points(group=_PACKAGE, name=name):
        task: Task = entry.load()
        return task
    raise open_input_error(f"There is no task named {name[:80]!r} here.")


def task_of(spec: JobSpec) -> Task:
    if spec.HasField("plugin"):
        require(spec.plugin.name not in built_in(), f"{spec.plugin.name} is no plugin.")
        return task_named(spec.plugin.name)
    for task in built_in().values():
        if task.takes(spec):
            return task
    fields = sorted({task.field for task in built_in().values()})
    raise open_input_error(f"The job has no task that is known here: give {', '.join(fields)}.")
