"""`colonnade models`: a business node's saved models, or those of one-machine runs."""

import argparse
import sys

from colonnade.cli.jobs import local_time
from colonnade.cli.parsing import home_path
from colonnade.client.connection import connect
from colonnade.client.local_models import LocalModelStore
from colonnade.jobs.spec import protocol_of
from colonnade.report.text import table
from colonnade_core.errors import InputError


def list_models(args: argparse.Namespace) -> None:
    if _is_local(args):
        models = LocalModelStore(home_path(args)).describe()
    else:
        with connect(args.connect, home=home_path(args)) as federation:
            models = federation.models()
    if not models:
        print("No models yet. Save one with --save NAME.", file=sys.stderr)
        return
    rows = [["name", "algorithm", "k", "protocol", "holders", "saved"]]
    for model in models:
        settings = [model.algorithm, str(model.k), protocol_of(model).name]
        saved = local_time(model.create_time.seconds)
        rows.append([model.name, *settings, ", ".join(model.holders), saved])
    print(table(rows, indent="", numbers=False))


def delete_model(args: argparse.Namespace) -> None:
    if _is_local(args):
        store = LocalModelStore(home_path(args))
        store.delete(store.find(args.model))
    else:
        with connect(args.connect, home=home_path(args)) as federation:
            federation.delete_model(args.model)
    print(f"Deleted the model {args.model}.", file=sys.stderr)


def _is_local(args: argparse.Namespace) -> bool:
    if args.local and args.connect:
        raise InputError("give --local or --connect, not both")
    return bool(args.local or not (args.connect or (home_path(args) / "config.toml").exists()))
