"""`colonnade catalogue`."""

import argparse

from colonnade.cli.parsing import home_path
from colonnade.client.connection import connect
from colonnade_core.errors import NodeError


def show(args: argparse.Namespace) -> None:
    with connect(args.connect, home=home_path(args)) as federation:
        catalogue = federation.catalogue(*args.holders)
    print(catalogue)
    if catalogue.unreachable:
        raise NodeError(f"The list lacks the data sets of {', '.join(catalogue.unreachable)}.")
