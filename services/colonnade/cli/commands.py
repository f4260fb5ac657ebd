"""Every subcommand and option. This runs for `--help`, so it loads nothing heavy."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from colonnade.client.folders import default_home
from colonnade.home.config import ROLES
from colonnade.home.policy.grants import LIMITS, Consent
from colonnade.jobs.description import built_in
from colonnade.jobs.options import Option
from colonnade.jobs.task import Task
from colonnade.jobs.values import Choice
from colonnade.tables.locations import without_urls

_EXAMPLES = """examples:
  colonnade demo
  colonnade kmeans bank.csv telco.csv -k 4 --out segments.csv
  colonnade knn bank.csv telco.csv --label y -k 1..15 --holdout 0.2 --save risk
  colonnade predict risk bank_new.csv telco_new.csv --out classes.csv
  colonnade kmeans bank:customers telco:usage -k 4 --connect bank.example:7400"""

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Group: TypeAlias = "argparse._ActionsContainer"  # A parser, or a group of its arguments.

# The options for reading a file. Any may be repeated, and the listed ones keep all their values.
LISTED_READING = {
    "drop": ("COLUMN", "leave a column out"),
    "categorical": ("COLUMN", "treat a column's codes as categories"),
    "numeric": ("COLUMN", "treat a column as quantities, though it looks like codes or IDs"),
    "log": ("COLUMN", "scale a column's logarithm, as suits money"),
    "robust": ("COLUMN", "clip a column's outliers before scaling it"),
    "na": ("[COLUMN=]TEXT", "a marker of missing values, besides blank and NA"),
}
SINGLE_READING = {
    "id": ("COLUMN", "the ID column (default: id), or several as A,B; IDs are text"),
    "id_kind": ("KIND", "match IDs in any spelling: number, email, phone, uuid, hash or caseless"),
    "region": ("CODE", "the country of phone numbers without a country code, such as GB"),
    "sql": ("TABLE|QUERY", "what to read from a PostgreSQL or SQLite database"),
    "encoding": ("NAME", "the text encoding (default: utf-8), such as cp1252 or gbk"),
    "decimal": ("MARK", "the decimal mark, where numbers such as 1,234 are ambiguous"),
    "date_format": ("FORMAT", "the spelling of ambiguous dates, such as %%d/%%m/%%Y"),
    "last_year": ("YEAR", "the latest year that two digits can stand for"),
    "totals": ("check|none", "none keeps a first or last row that looks like totals"),
    "sheet": ("NAME", "the sheet of an xlsx file"),
}


class Parser(argparse.ArgumentParser):
    """A parser whose errors are two lines, and whose options cannot be shortened."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {without_urls(message)}\nSee `{self.prog} --help`.\n")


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
    summary = "see what a made-up bank and telco gain together"
    demo = add_command(commands, "demo", summary, "demo:demo")
    add(demo, "--write DIR", "only write the demo's files", type=Path)
    for task in built_in().values():
        _task(commands, task)
    for add_commands in (_inspect, _catalogue, _jobs, _models, _init, _trust, _dataset):
        add_commands(commands)
    _admin(commands, "serve", "run this node until it is stopped", "node:serve")
    for add_commands in (_key, _audit, _erase, _person):
        add_commands(commands)
    _admin(commands, "doctor", "test the set-up and each path to a partner", "doctor:run")
    _admin(commands, "health", "exit 0 if this home's node is serving", "node:health")
    return parser


def _task(commands: Commands, task: Task) -> None:
    parser = add_command(commands, task.name, task.summary, "tasks:run")
    parser.usage = f"%(prog)s {task.usage} [options]"
    parser.set_defaults(task=task, report=None, save=None)
    group: Group = parser.add_argument_group(task.title)
    for option in task.options:
        if option.flag:
            _add_option(group, option)
    summary = "a file for each holder, the business node's first; with --connect, HOLDER:DATASET"
    add(parser, "data DATA", summary, nargs="+")
    group = _add_outputs(parser, report=task.has_page)
    if task.saves_model:
        add(group, "--save NAME", "keep the model, for `predict`")
    add(group, "--dry-run", "check files and policies, and estimate the cost")
    add(group, "--round-trip MS", "of the link that --dry-run assumes", type=float)
    add(group, "--bandwidth MBITS", "of that link, in Mbit/s each way", type=float)
    add_reading(
        parser,
        "Each repeats, and may be meant for one holder, named after its file: --id telco:msisdn.",
    )
    group = _add_connection(parser)
    add(group, "--purpose TEXT", "tell the partners why", default="")
    add(group, "--detach", "print the job's ID and leave it running")


def _add_option(group: Group, option: Option) -> None:
    kind, default = option.kind, option.default
    settings: dict[str, Any] = {"action": kind.action, "help": option.help}
    if default:
        settings["help"] += f" (default: {default[0] if isinstance(default, list) else default})"
    if option.flag.startswith("-"):
        settings["dest"] = option.name
    if isinstance(kind, Choice):
        settings["choices"] = list(map(str, kind.stored))
    elif option.metavar:
        settings["metavar"] = option.metavar
    group.add_argument(*option.flag.split(), **settings)


def _inspect(commands: Commands) -> None:
    summary = "show how a file is read, column by column"
    parser = add_command(commands, "inspect", summary, "holders:inspect")
    add(parser, "file FILE", "a CSV, TSV, Parquet or xlsx file")
    add(parser, "--label COLUMN", "the label column")
    add_reading(parser)


def _catalogue(commands: Commands) -> None:
    summary = "list the data sets open to you, with their consents and the bits left"
    parser = add_command(commands, "catalogue", summary, "jobs:show_catalogue")
    add(parser, "holders HOLDER", "only theirs (default: all)", nargs="*")
    _add_connection(parser)


def _jobs(commands: Commands) -> None:
    actions = add_actions(commands, "jobs", "follow your jobs or, at a participant, partners' jobs")
    for name, function, summary in (
        ("list", "list_jobs", "list jobs, newest first"),
        ("show", "show_job", "show a job's settings and state"),
        ("watch", "watch_job", "follow a job until it ends; Ctrl-C leaves it running"),
        ("result", "fetch_result", "wait for a job and write its result"),
        ("cancel", "cancel_job", "stop a job on every node; at a participant, a partner's job"),
        ("delete", "delete_job", "delete a job that has ended, with its result"),
    ):
        action = add_command(actions, name, summary, f"jobs:{function}")
        if name == "list":
            add(action, "--limit N", "at most this many", type=int, default=100)
        else:
            add(action, "job JOB", "the job's ID")
        if name == "result":
            _add_outputs(action, report=True)
        _add_connection(action)
    for name in ("approve", "reject"):
        summary = f"at a participant, {name} a job that waits"
        action = add_command(actions, name, summary, "jobs:decide")
        add(action, "job JOB", "the job's ID, or its start")
        action.set_defaults(approve=name == "approve")
        add_home(action)


def _models(commands: Commands) -> None:
    actions = add_actions(commands, "models", "list and delete saved models")
    listing = add_command(actions, "list", "list saved models", "models:list_models")
    summary = "delete every holder's part of a model"
    delete = add_command(actions, "delete", summary, "models:delete_model")
    add(delete, "model MODEL", "the name given to --save")
    summary = "those saved from files; the default, unless the home is a client's"
    for action in (listing, delete):
        add(_add_connection(action), "--local", summary)


def _add_outputs(parser: Parser, *, report: bool) -> Group:
    group = parser.add_argument_group("output")
    add(group, "--out FILE", "CSV or Parquet (default: CSV on standard output)", type=Path)
    add(group, "--summary FILE", "figures and disclosures, as JSON", type=Path)
    if report:
        add(group, "--report FILE.html", "a page with plots", type=Path)
    return group


def _add_connection(parser: Parser) -> Group:
    group = parser.add_argument_group("across organisations")
    add(group, "--connect HOST:PORT", "the business node")
    add_home(group)
    return group


def _admin(commands: Commands, name: str, summary: str, target: str) -> Parser:
    """Add a command with which an organisation looks after its own home."""
    parser = add_command(commands, name, summary, f"admin.{target}")
    add_home(parser)
    return parser


def _init(commands: Commands) -> None:
    parser = _admin(commands, "init", "make a node's or client's key, config and card", "node:init")
    add(parser, "--role", required=True, choices=ROLES)
    add(parser, "--name NAME", "what partners will call this node", required=True)
    for option, summary in {
        "--address": "where partners reach a business node or an arbiter",
        "--listen": "what to bind (default: every interface, at the port of --address)",
        "--metrics": "serve Prometheus metrics here (default: nowhere)",
    }.items():
        add(parser, f"{option} HOST:PORT", summary, default="")


def _trust(commands: Commands) -> None:
    parser = _admin(commands, "trust", "pin, list or remove partners' cards", "node:trust")
    parser.usage = (
        "%(prog)s [add] CARD... [--address HOST:PORT] [--replace]\n"
        "       %(prog)s [add] CARD... --score-only MODEL[,MODEL] | --unlimited\n"
        "       %(prog)s list\n"
        "       %(prog)s remove NAME..."
    )
    add(parser, "words CARD", "a partner's NAME.card", nargs="+")
    add(parser, "--address HOST:PORT", "dial this, not the card's address", default="")
    add(parser, "--replace", "take a card that the pinned key has not signed")
    limit = parser.add_mutually_exclusive_group()
    add_repeated(limit, "--score-only MODEL", "limit a client to live scoring with these models")
    add(limit, "--unlimited", "lift that limit, which pinning a name again otherwise keeps")


def _dataset(commands: Commands) -> None:
    actions = add_actions(commands, "dataset", "register data sets and say who may use them")
    parser = _admin(actions, "add", "register a file", "datasets:add")
    add(parser, "name NAME")
    add(parser, "file FILE", "a file, a folder or a postgresql:// URL")
    add(parser, "--replace", "discard any entry of this name")
    parser.set_defaults(deny=[], withdraw=[], renew=False)
    _add_sharing(parser)
    add_reading(parser)

    _admin(actions, "list", "show each data set, its policy and the budgets used", "datasets:show")

    parser = _admin(actions, "update", "change a data set's file or policy", "datasets:update")
    add(parser, "name NAME")
    add(parser, "file FILE", "register this file's columns afresh", nargs="?")
    policy = _add_sharing(parser)
    add_repeated(policy, "--deny PARTNER", "take away all that a partner was allowed")
    add_repeated(policy, "--withdraw CONSENT", "take back a consent")
    add(policy, "--renew", "give a partner its budgets afresh")
    add_reading(parser, "An option that is given replaces its registered value.")

    parser = _admin(actions, "remove", "forget a data set; its file stays", "datasets:remove")
    add(parser, "name NAME")


def _add_sharing(parser: Parser) -> Group:
    """Add a data set's description and policy, and return the policy's group."""
    add(parser, "--description TEXT", "shown to all who may use it")
    add(parser, "--label COLUMN", "never a feature, and kNN's classes by default; '' for none")
    group = parser.add_argument_group(
        "policy", "Each option repeats. Consents and limits go to the partners named by --allow."
    )
    add_repeated(group, "--allow PARTNER", "a business node that may run `shares` jobs on it")
    add_repeated(group, "--consent CONSENT", f"allow more: {', '.join(Consent)}")
    add_repeated(group, "--limit LIMIT=N", f"set one of {', '.join(LIMITS).replace('_', '-')}")
    add_repeated(group, "--algorithm NAME", "allow only these, such as kmeans,knn; or all")
    add(group, "--until DATE", "the grant's last day, or never")
    summary = "whether each job waits for `jobs approve`"
    add(group, "--approval", summary, choices=("required", "none"))
    add_repeated(group, "--scale SCALING", "allow only standard or minmax (default: both)")
    return group


def _key(commands: Commands) -> None:
    actions = add_actions(commands, "key", "change this node's key, or print its card")
    parser = _admin(actions, "rotate", "make a new key and card, with no outage", "node:rotate")
    when = parser.add_mutually_exclusive_group()
    summary = "how long partners have to pin the new card (default: 30); 0 for a stolen key"
    add(when, "--overlap DAYS", summary, type=float, default=30)
    add(when, "--finish", "end the overlap now")
    _admin(actions, "card", "write NAME.card afresh from the config, and print it", "node:card")


def _audit(commands: Commands) -> None:
    parser = _admin(commands, "audit", "verify the audit log, and export it", "node:audit")
    summary = "copy the log, as JSON lines, to FILE or to standard output"
    add(parser, "--export FILE", summary, nargs="?", const="-")
    add(parser, "--anchor HASH", "a hash from an earlier run, which the log must contain")


def _erase(commands: Commands) -> None:
    parser = _admin(commands, "erase", "remove people from models, results and jobs", "erase:run")
    add(parser, "ids ID", nargs="*")
    add(parser, "--from FILE", "a table of IDs", dest="file")
    add(parser, "--id COLUMN", "its ID column, or A,B (default: id)")
    add(parser, "--undo", "let later jobs use these people again", action="store_true")
    _spellings(parser)


def _person(commands: Commands) -> None:
    parser = _admin(commands, "person", "show the bits given about one person", "person:run")
    add(parser, "id ID")
    _spellings(parser)


def _spellings(parser: Parser) -> None:
    add(parser, "--id-kind KIND", "also match as this kind of ID does, such as number or hash")
    add(parser, "--region COUNTRY", "for phone numbers, such as GB")


def add_command(commands: Commands, name: str, summary: str, target: str = "") -> Parser:
    """Add a subcommand that runs `target`, a "module:function" of this package."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: Parser = commands.add_parser(name, help=summary, description=description)
    parser.set_defaults(target=target)
    return parser


def add_actions(commands: Commands, name: str, summary: str) -> Commands:
    """Add a subcommand that has subcommands of its own."""
    return add_command(commands, name, summary).add_subparsers(metavar="ACTION", required=True)


def add(group: Group, usage: str, summary: str | None = None, **settings: Any) -> None:
    """Add an argument as its usage writes it: "--flag", "--option VALUE" or "name VALUE"."""
    name, _, metavar = usage.partition(" ")
    if metavar:
        settings["metavar"] = metavar
    elif "choices" not in settings:
        settings["action"] = "store_true"
    group.add_argument(name, help=summary, **settings)


def add_repeated(group: Group, usage: str, summary: str) -> None:
    add(group, usage, summary, action="append", default=[])


def add_home(group: Group) -> None:
    summary = "where state is kept (default: $COLONNADE_HOME, or ~/.colonnade)"
    add(group, "--home DIR", summary, type=Path)


def home_path(args: argparse.Namespace) -> Path:
    return Path(args.home).expanduser() if args.home else default_home()


def add_reading(parser: Parser, description: str | None = None) -> None:
    group = parser.add_argument_group("reading files", description)
    for name, (metavar, summary) in (SINGLE_READING | LISTED_READING).items():
        add_repeated(group, f"{flag(name)} {metavar}", summary)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def reading_settings(given: Mapping[str, list[str]]) -> dict[str, Any]:
    """Return the fields of `ReadOptions` that were given. A single one takes its last value."""
    return {name: tuple(given[name]) for name in LISTED_READING if given[name]} | {
        name: given[name][-1] for name in SINGLE_READING if given[name]
    }
