"""A job's files: checked before it runs, and written whole or not at all."""

import argparse
import json
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Self

from colonnade.cli.common import tell
from colonnade.client.result import Result, summary_dict
from colonnade.jobs.description import task_of
from colonnade.report import text
from colonnade.tables import atomic_file, check_output
from colonnade_core.errors import InputError


@dataclass(frozen=True)
class Outputs:
    out: Path | None = None
    summary: Path | None = None
    report: Path | None = None

    @classmethod
    def checked(cls, args: argparse.Namespace, inputs: Iterable[str] = ()) -> Self:
        """Return the outputs asked for, if each can be written and harms no other file."""
        taken = {Path(name).expanduser(): f"the input {name}" for name in inputs}
        paths = {}
        for option in ("out", "summary", "report"):
            path = getattr(args, option, None)
            if path is None or (option == "out" and str(path) == "-"):
                continue
            path = path.expanduser()
            paths[option] = path
            if path.is_char_device() or path.is_fifo():  # Such as /dev/null: nothing to harm.
                continue
            for other, what in taken.items():
                if _same_file(path, other):
                    raise InputError(f"--{option} {path} would overwrite {what}: pick another name")
            _check_writable(option, path)
            taken[path] = f"--{option}"
        return cls(**paths)

    def deliver(self, result: Result) -> None:
        if self.write(result):
            self.describe(result)

    def write(self, result: Result) -> bool:
        """Return False if standard output's reader stopped early, which is no failure."""
        from colonnade.tables import write_table  # Loads polars, which must not delay the nodes.

        task = task_of(result.spec)
        has_rows = not result.spec.dry_run and task.prints_rows(task.read(result.spec))
        with ExitStack() as files:  # A failure in any of them leaves none.
            if self.summary:
                figures = json.dumps(summary_dict(result), indent=2, ensure_ascii=False) + "\n"
                files.enter_context(atomic_file(self.summary)).write(figures.encode())
            if self.report and not result.spec.dry_run:
                from colonnade.report.page import render

                page = render(result.spec, result.summary)
                files.enter_context(atomic_file(self.report)).write(page.encode())
            if self.out and not result.spec.dry_run:
                write_table(result.rows, self.out)
        if has_rows and not self.out:
            try:
                write_table(result.rows, None)
                sys.stdout.flush()
            except BrokenPipeError:
                return False
        return True

    def describe(self, result: Result) -> None:
        """Tell the user what happened."""
        files = [self.summary] if result.spec.dry_run else [self.out, self.summary, self.report]
        tell(text.describe(result.spec, result.summary))
        if not self.report:
            for table in task_of(result.spec).details(result.spec, result.summary):
                tell(f"\n{table}")
        if written := list(filter(None, files)):
            tell(f"Wrote {', '.join(map(str, written))}.")


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _check_writable(option: str, path: Path) -> None:
    folder = path.resolve().parent
    if path.is_dir():
        raise InputError(f"--{option} {path} is a folder: give a file's name")
    if not folder.is_dir():
        raise InputError(f"--{option} {path}: there is no folder {path.parent}")
    if not os.access(folder, os.W_OK):
        raise InputError(f"--{option} {path}: no permission to write in {folder}")
    if option == "out":
        check_output(path)
    if option == "report" and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {path}: the report is a web page, so end its name in .html")
