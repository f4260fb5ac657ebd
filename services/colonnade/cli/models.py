"""`colonnade models`: a business node's saved models, or those of one-machine runs."""

import argparse

from colonnade.cli.commands import home_path
from colonnade.cli.common import is_participant, local_time, open_home, print_list, tell
from colonnade.client.connection import connect
from colonnade.client.local_models import LocalModelStore
from colonnade.home import Home
from colonnade.jobs.description import task_named
from colonnade.jobs.spec import protocol_of
from colonnade_core.errors import InputError


def list_models(args: argparse.Namespace) -> None:
    if is_participant(args) and not args.local:
        _list_parts(open_home(args))
        return
    if _is_local(args):
        models = LocalModelStore(home_path(args)).describe()
    else:
        with connect(args.connect, home=home_path(args)) as federation:
            models = federation.models()
    rows = [["name", "algorithm", "k", "protocol", "privacy", "holders", "saved"]]
    for model in models:
        settings = [model.algorithm, str(model.k), protocol_of(model).name, _privacy(model.noisy)]
        saved = local_time(model.create_time.seconds)
        rows.append([model.name, *settings, ", ".join(model.holders), saved])
    print_list(rows, "No models yet. Save one with --save NAME.")


def delete_model(args: argparse.Namespace) -> None:
    if is_participant(args) and not args.local:
        _delete_part(open_home(args), args.model)
    elif _is_local(args):
        store = LocalModelStore(home_path(args))
        store.delete(store.find(args.model))
    else:
        with connect(args.connect, home=home_path(args)) as federation:
            federation.delete_model(args.model)
    tell(f"Deleted the model {args.model}.")


def _list_parts(home: Home) -> None:
    """A participant knows a model by the ID of the job that trained it."""
    rows = [["id", "partner", "algorithm", "k", "privacy", "data set", "people held", "saved"]]
    for info in [*home.models.list(), *home.models.staged()]:
        ids = home.models.load(info.id, info.leader).ids
        keeps_people = task_named(info.algorithm).keeps_people and not info.noisy
        unknown = "not recorded" if keeps_people else "0"
        held = unknown if ids is None else f"{(ids != '').sum():,}"
        facts = [info.leader, info.algorithm, str(info.k), _privacy(info.noisy), info.dataset, held]
        rows.append([info.id, *facts, local_time(info.created)])
    print_list(rows, "No partner has saved a model here.")


def _privacy(noisy: bool) -> str:
    return "noisy" if noisy else "exact"


def _delete_part(home: Home, start: str) -> None:
    parts = [*home.models.list(), *home.models.staged()]
    found = [info for info in parts if start and info.id.startswith(start)]
    if len(found) != 1:
        raise InputError(f"No one model has the ID {start[:80]!r}. See: colonnade models list")
    home.delete_model(found[0], asked_by=home.config.name)


def _is_local(args: argparse.Namespace) -> bool:
    if args.local and args.connect:
        raise InputError("give --local or --connect, not both")
    return bool(args.local or not (args.connect or (home_path(args) / "config.toml").exists()))
