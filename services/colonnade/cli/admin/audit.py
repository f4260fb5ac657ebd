"""`audit`: verify the log, and export it."""

import argparse
import sys
from pathlib import Path

from colonnade.cli.admin.common import open_home, tell
from colonnade.home.store.files import PRIVATE_FILE
from colonnade.tables import atomic_file
from colonnade_core.errors import InputError


def run(args: argparse.Namespace) -> None:
    home = open_home(args)
    if args.export not in (None, "-") and _is_own_file(Path(args.export), home.path):
        raise InputError(f"{args.export} is one of the node's own files. Export to another.")
    head = home.audit.verify(args.anchor)
    if args.export == "-":
        home.audit.export(sys.stdout.buffer)
    elif args.export:
        with atomic_file(args.export, mode=PRIVATE_FILE) as file:
            home.audit.export(file)
    verdict = (
        f"The audit log of {home.config.name} is intact up to entry {head.entries:,}.\n"
        f"Keep this hash elsewhere, to give to --anchor later: {head.hash}"
    )
    (tell if args.export == "-" else print)(verdict)


def _is_own_file(path: Path, home: Path) -> bool:
    return path.exists() and path.resolve().is_relative_to(home.resolve())
