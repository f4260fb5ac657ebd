"""The tasks: each package in `colonnade.tasks` that has a `TASK`, and any that is plugged in."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from colonnade.jobs.description import Task
from colonnade.jobs.values import require
from colonnade_core.errors import open_input_error

if TYPE_CHECKING:
    from colonnade.v1.jobs_pb2 import JobSpec

_PACKAGE = "colonnade.tasks"  # Also the group of plugins' entry points.


@cache
def built_in() -> dict[str, Task]:
    found = pkgutil.iter_modules(import_module(_PACKAGE).__path__, f"{_PACKAGE}.")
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
