"""Every subcommand and option for running jobs."""

import argparse
from pathlib import Path
from typing import Any

from colonnade.cli import admin
from colonnade.cli.parsing import Commands, Parser, add_command, add_home, add_reading
from colonnade.jobs import registry
from colonnade.jobs.options import Option
from colonnade.jobs.task import Task
from colonnade.jobs.values import Choice

_EXAMPLES = """examples:
  colonnade demo
  colonnade kmeans bank.csv telco.csv -k 4 --out segments.csv
  colonnade knn bank.csv telco.csv --label y -k 1..15 --holdout 0.2 --save risk
  colonnade predict risk bank_new.csv telco_new.csv --out classes.csv
  colonnade kmeans bank:customers telco:usage -k 4 --connect bank.example:7400"""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # Too slow to load for every command.

        print("colonnade", version("colonnade"))
        parser.exit()


def build_parser() -> Parser:
    parser = Parser(
        prog="colonnade",
        description="Cluster and classify on several organisations' columns, each keeping its own.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _demo(commands)
    for task in registry.built_in().values():
        _task(commands, task)
    for add in (_inspect, _catalogue, _jobs, _models):
        add(commands)
    admin.register(commands)
    return parser


def _demo(commands: Commands) -> None:
    summary = "see what a made-up bank and telco gain together"
    parser = add_command(commands, "demo", summary, "colonnade.cli.demo:demo")
    parser.add_argument("--write", metavar="DIR", type=Path, help="only write the demo's files")


def _task(commands: Commands, task: Task) -> None:
    parser = add_command(commands, task.name, task.summary, "colonnade.cli.tasks:run")
    parser.usage = f"%(prog)s {task.usage} [options]"
    parser.set_defaults(task=task, report=None, save=None)
    group = parser.add_argument_group(task.title)
    for option in task.options:
        if option.flag:
            _add_option(group, option)
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help="a file for each holder, the business node's first; with --connect, HOLDER:DATASET",
    )
    group = _add_outputs(parser)
    if task.has_page:
        _add_report(group)
    if task.saves_model:
        group.add_argument("--save", metavar="NAME", help="keep the model, for `predict`")
    group.add_argument(
        "--dry-run", action="store_true", help="check files and policies, and estimate the cost"
    )
    group.add_argument(
        "--round-trip", metavar="MS", type=float, help="of the link that --dry-run assumes"
    )
    group.add_argument(
        "--bandwidth", metavar="MBITS", type=float, help="of that link, in Mbit/s each way"
    )
    add_reading(
        parser,
        "Each repeats, and may be meant for one holder, named after its file: --id telco:msisdn.",
    )
    group = _add_connection(parser)
    group.add_argument("--purpose", metavar="TEXT", default="", help="tell the partners why")
    group.add_argument(
        "--detach", action="store_true", help="print the job's ID and leave it running"
    )


def _add_option(group: "argparse._ArgumentGroup", option: Option) -> None:
    kind, default = option.kind, option.default
    settings: dict[str, Any] = {"action": kind.action, "help": option.help}
    if default:
        settings["help"] += f" (default: {default[0] if isinstance(default, list) else default})"
    if option.flag.startswith("-"):
        settings.update(dest=option.name, required=option.required)
    if isinstance(kind, Choice):
        settings["choices"] = list(map(str, kind.stored))
    elif option.metavar:
        settings["metavar"] = option.metavar
    group.add_argument(*option.flag.split(), **settings)


def _inspect(commands: Commands) -> None:
    summary = "show how a file is read, column by column"
    parser = add_command(commands, "inspect", summary, "colonnade.cli.inspection:inspect")
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV, Parquet or xlsx file")
    parser.add_argument("--label", metavar="COLUMN", help="the label column")
    add_reading(parser)


def _catalogue(commands: Commands) -> None:
    summary = "list the data sets open to you, with their consents and the bits left"
    parser = add_command(commands, "catalogue", summary, "colonnade.cli.catalogue:show")
    parser.add_argument("holders", metavar="HOLDER", nargs="*", help="only theirs (default: all)")
    _add_connection(parser)


def _jobs(commands: Commands) -> None:
    parser = add_command(
        commands, "jobs", "follow your jobs or, at a participant, partners' jobs", None
    )
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, function, summary in (
        ("list", "list_jobs", "list jobs, newest first"),
        ("show", "show_job", "show a job's settings and state"),
        ("watch", "watch_job", "follow a job until it ends; Ctrl-C leaves it running"),
        ("result", "fetch_result", "wait for a job and write its result"),
        ("cancel", "cancel_job", "stop a job on every node; at a participant, a partner's job"),
        ("delete", "delete_job", "delete a job that has ended, with its result"),
    ):
        action = add_command(actions, name, summary, f"colonnade.cli.jobs:{function}")
        if name == "list":
            action.add_argument(
                "--limit", metavar="N", type=int, default=100, help="at most this many"
            )
        else:
            action.add_argument("job", metavar="JOB", help="the job's ID")
        if name == "result":
            _add_report(_add_outputs(action))
        _add_connection(action)
    for name in ("approve", "reject"):
        summary = f"at a participant, {name} a job that waits"
        action = add_command(actions, name, summary, "colonnade.cli.admin.partner_jobs:decide")
        action.add_argument("job", metavar="JOB", help="the job's ID, or its start")
        action.set_defaults(approve=name == "approve")
        add_home(action)


def _models(commands: Commands) -> None:
    parser = add_command(commands, "models", "list and delete saved models", None)
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    listing = add_command(actions, "list", "list saved models", "colonnade.cli.models:list_models")
    summary = "delete every holder's part of a model"
    delete = add_command(actions, "delete", summary, "colonnade.cli.models:delete_model")
    delete.add_argument("model", metavar="MODEL", help="the name given to --save")
    for action in (listing, delete):
        _add_connection(action).add_argument(
            "--local",
            action="store_true",
            help="those saved from files; the default, unless the home is a client's",
        )


def _add_outputs(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out", metavar="FILE", type=Path, help="CSV or Parquet (default: CSV on standard output)"
    )
    group.add_argument(
        "--summary", metavar="FILE", type=Path, help="figures and disclosures, as JSON"
    )
    return group


def _add_report(group: "argparse._ActionsContainer") -> None:
    group.add_argument("--report", metavar="FILE.html", type=Path, help="a page with plots")


def _add_connection(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("across organisations")
    group.add_argument("--connect", metavar="HOST:PORT", help="the business node")
    add_home(group)
    return group
