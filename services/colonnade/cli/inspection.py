"""`colonnade inspect`."""

import argparse
from dataclasses import replace

from colonnade.cli.holders import holder_names, training_sources
from colonnade.tables import ReadOptions, describe, read_table


def inspect(args: argparse.Namespace) -> None:
    args.data = [args.file]
    (source,) = training_sources(args, holder_names(args.data)).values()
    options = replace(ReadOptions(**source.reading), label=args.label)
    print(describe(read_table(args.file, options)))
