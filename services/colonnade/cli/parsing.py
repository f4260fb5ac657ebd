"""What the subcommands' parsers share. Nothing here loads a heavy module."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from colonnade.client.folders import default_home
from colonnade.tables.locations import without_urls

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


def add_command(
    commands: Commands, name: str, summary: str, target: str = ""
) -> argparse.ArgumentParser:
    """Add a subcommand that runs `target`, a "module:function" of this package."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description
    )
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


def add_reading(parser: argparse.ArgumentParser, description: str | None = None) -> None:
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
