"""What the commands share."""

import argparse
import os
import sys
from collections.abc import Sequence
from datetime import datetime

from colonnade.cli.commands import home_path
from colonnade.home import Config, Home
from colonnade.home.folder import CONFIG
from colonnade_core.errors import InputError


def open_home(args: argparse.Namespace) -> Home:
    path = home_path(args)
    # Files written under sudo would be closed to the node.
    if (path / CONFIG).exists() and (owner := (path / CONFIG).stat().st_uid) != os.getuid():
        raise InputError(f"{path} belongs to the user with ID {owner}. Run this as that user.")
    return Home(path)


def is_participant(args: argparse.Namespace) -> bool:
    """Return whether a command is meant for a participant's own home."""
    config = home_path(args) / CONFIG
    return not args.connect and config.exists() and Config.load(config).role == "participant"


def record_change(home: Home, event: str, **details: object) -> None:
    home.audit.record(event, uid=os.getuid(), **details)


def tell(*lines: str) -> None:
    """Report to the person, and leave standard output to what a script may read."""
    print(*lines, sep="\n", file=sys.stderr)


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def print_list(rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """Print a heading and the rows under it, or say that there are none."""
    from colonnade.report.text import table  # Loads protobuf, which few commands need.

    if rows[1:]:
        print(table(rows, indent="", numbers=False))
    else:
        tell(if_empty)
