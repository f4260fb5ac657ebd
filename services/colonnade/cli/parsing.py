"""What the subcommands' parsers share. Nothing here loads a heavy module."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from colonnade.client.folders import default_home
from colonnade.tables import ReadOptions
from colonnade.tables.locations import without_urls

Commands: TypeAlias = "argparse._SubParsersAction[Any]"

# How a file is read. Every one repeats on the command line; these keep all their values.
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
    commands: Commands, name: str, summary: str, target: str | None
) -> argparse.ArgumentParser:
    """Add a subcommand that runs `target`, a "module:function" imported only then."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description
    )
    if target:
        parser.set_defaults(target=target)
    return parser


def add_home(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--home",
        metavar="DIR",
        type=Path,
        help="where state is kept (default: $COLONNADE_HOME, or ~/.colonnade)",
    )


def home_path(args: argparse.Namespace) -> Path:
    return Path(args.home).expanduser() if args.home else default_home()


def add_reading(parser: argparse.ArgumentParser, description: str | None = None) -> None:
    group = parser.add_argument_group("reading files", description)
    for name, (metavar, summary) in (SINGLE_READING | LISTED_READING).items():
        group.add_argument(flag(name), metavar=metavar, action="append", default=[], help=summary)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def reading_settings(given: Mapping[str, list[str]]) -> dict[str, Any]:
    """Return the fields of `ReadOptions` that were given. Of a single one, the last counts."""
    return {name: tuple(given[name]) for name in LISTED_READING if given[name]} | {
        name: given[name][-1] for name in SINGLE_READING if given[name]
    }


def reading_options(args: argparse.Namespace) -> ReadOptions:
    """Return how a command's one file is to be read."""
    return ReadOptions(**reading_settings(vars(args)))
