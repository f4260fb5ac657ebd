"""`erase`: remove people from all that this home stores about them."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from colonnade.cli.commands import home_path
from colonnade.cli.common import open_home, record_change, tell
from colonnade.client.local_models import LocalModelStore
from colonnade.home import Home
from colonnade.home.folder import CONFIG
from colonnade.home.store.migrations import explain_missing_ids
from colonnade.jobs.erasure import Erased, erase_from_models
from colonnade.tables import ReadOptions, read_ids
from colonnade.tables.ids.kinds import canonical_ids
from colonnade.tables.ids.spellings import People
from colonnade.tables.wording import counted, listed
from colonnade_core.errors import InputError


def stated_reading(args: argparse.Namespace) -> ReadOptions:
    # Refuse an unknown region before any change.
    canonical_ids(pl.Series(dtype=pl.String), ReadOptions(id_kind="phone", region=args.region))
    return ReadOptions(id_kind=args.id_kind or (args.region and "phone"), region=args.region)


def run(args: argparse.Namespace) -> None:
    stated = stated_reading(args)
    given = pl.Series([text.strip() for text in args.ids], dtype=pl.String)
    if args.file:
        table = read_ids(Path(args.file).expanduser(), ReadOptions(id=args.id), joined=True)
        given = pl.concat([given, table.ids.alias("")])
    if given.is_empty():
        raise InputError("Name the IDs to erase, or a table of them with --from.")
    if args.undo:
        _undo(open_home(args), given, stated)
        return
    home = open_home(args) if (home_path(args) / CONFIG).exists() else None
    local = LocalModelStore(home_path(args))
    if home is None and not local.folder.exists():
        raise InputError(
            f"{home_path(args)} holds no models or results. Name the home with --home."
        )
    people = People(given, stated)
    if home:
        home.erased.add(given, stated, [*_readings(home).values()])

    found = [erase_from_models(store, people, local.readings(store)) for store in local.stores()]
    if home:
        readings, parts = _readings(home), home.models.staged() + home.models.list()
        by_model = {info.id: readings[info.dataset] for info in parts if info.dataset in readings}
        found.append(erase_from_models(home.models, people, by_model))
    changed = {info.id: (info, rows) for each in found for info, rows in each.rows.items()}
    retired = {info.id: info for each in found for info in each.retired}
    for info in retired.values() if local.folder.exists() else ():
        local.delete(info)
    is_business = home and home.config.role == "business"
    results = home.jobs.erase(people, _readings(home)) if home and is_business else 0
    if home:  # The log is kept for good, so it counts the people and names none.
        cause = {"people": len(given), "models": [*changed], "results": results}
        record_change(home, "people.erased", **cause, retired=[*retired])
    for info, rows in changed.values():
        tell(f"Erased {counted(rows, 'row')} from the model {info.name}.")
    for info in retired.values():
        tell(f"Retired the model {info.name}, as it cannot work without them.")
    later = "Remove these people from your files too, or the next job will use them."
    if home and home.config.role in ("business", "participant"):
        later = "This node leaves these people out of every later job. Your files are unchanged."
    tell(
        f"Changed {counted(len(changed) + len(retired), 'model')} and "
        f"{counted(results, 'stored result')}. {later}"
    )
    if absent := people.not_found:
        count = counted(len(absent), "ID")
        tell(f"Found no trace of {count} in models or results: {listed(absent)}.")
    if remaining := [*_what_remains(people, found)]:
        raise InputError("\n".join(remaining))


def _undo(home: Home, given: pl.Series, stated: ReadOptions) -> None:
    readings = [stated, *_readings(home).values()]
    found = home.erased.remove(given, readings)
    record_change(home, "people.restored", people=int(found.sum()))
    tell(f"Undid the erasure of {counted(int(found.sum()), 'ID')}. Models and results stay erased.")
    if not found.all():
        tell(f"These were not erased: {listed(given.filter(~found))}.")
    if left := {i for each in readings for i in given.filter(home.erased.among(given, each))}:
        raise InputError(
            f"These were also erased in another spelling, and still are: {listed(sorted(left))}. "
            "Run this again to undo that too."
        )


def _readings(home: Home) -> dict[str, ReadOptions]:
    return {dataset.name: dataset.options for dataset in home.datasets.list()}


def _what_remains(people: People, found: list[Erased]) -> Iterator[str]:
    if people.similar:
        yield (
            f"These stored IDs were not erased, as they may be other people's: "
            f"{listed(people.similar.values())}. They resemble {listed(people.similar)}. If they "
            "are the same people, erase them as they are spelt here, or add --id-kind number or "
            "caseless, or name a phone number's country with --region."
        )
    if unknown := sorted({info.name for each in found for info in each.unknown}):
        yield explain_missing_ids(unknown)
