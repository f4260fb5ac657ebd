"""`erase`: remove people from all that this home stores about them."""

import argparse
from pathlib import Path

import polars as pl

from colonnade.cli.admin.common import open_home, record_change, tell
from colonnade.cli.parsing import home_path
from colonnade.client.local_models import LocalModelStore
from colonnade.home.folder import CONFIG
from colonnade.jobs.erasure import erase_from_models
from colonnade.tables import ReadOptions, read_ids
from colonnade.tables.id_kinds import canonical_ids
from colonnade.tables.wording import counted
from colonnade_core.errors import InputError


def run(args: argparse.Namespace) -> None:
    given = pl.Series([text.strip() for text in args.ids], dtype=pl.String)
    if args.file:
        table = read_ids(Path(args.file).expanduser(), ReadOptions(id=args.id), joined=True)
        given = pl.concat([given, table.ids.alias("")])
    if given.is_empty():
        raise InputError("Name the IDs to erase, or a table of them with --from.")
    home = open_home(args) if (home_path(args) / CONFIG).exists() else None
    local = LocalModelStore(home_path(args))
    if home is None and not local.folder.exists():
        raise InputError(
            f"{home_path(args)} holds no models or results. Name the home with --home."
        )
    readings = [dataset.options for dataset in home.datasets.list()] if home else []
    ids = _in_every_spelling(given, [*readings, *local.readings()])

    if home:
        home.erasures.begin()
    stores = [*([home.models] if home else []), *local.stores()]
    found = [erase_from_models(store, ids) for store in stores]
    changed = {info.id: (info, rows) for each in found for info, rows in each.rows.items()}
    retired = {info.id: info for each in found for info in each.retired}
    for info in retired.values() if local.folder.exists() else ():
        local.delete(info)
    results = home.jobs.erase(ids) if home and home.config.role == "business" else 0
    if home:  # The log is kept for good, so it counts the people and names none.
        cause = {"people": len(given), "models": [*changed], "results": results}
        record_change(home, "people.erased", **cause, retired=[*retired])
    for info, rows in changed.values():
        tell(f"Erased {counted(rows, 'row')} from the model {info.name}.")
    for info in retired.values():
        tell(f"Retired the model {info.name}, as it cannot work without them.")
    tell(
        f"Changed {counted(len(changed) + len(retired), 'model')} and "
        f"{counted(results, 'stored result')}. Remove these people from the data sets' files "
        "too, or the next job will use them."
    )
    if unknown := sorted({info.name for each in found for info in each.unknown}):
        raise InputError(
            f"These models were saved by release 0.1 without their rows' IDs, and may still hold "
            f"these people: {', '.join(unknown)}. Remove each with: colonnade models delete NAME"
        )


def _in_every_spelling(ids: pl.Series, readings: list[ReadOptions]) -> pl.Series:
    """A model knows a person by the spelling that its data set's kind of ID gives."""
    kinds = {ReadOptions(id_kind=each.id_kind, region=each.region) for each in readings}
    spellings = (canonical_ids(ids, kind).alias("") for kind in {ReadOptions(), *kinds})
    found = pl.concat([ids, *spellings]).drop_nulls().unique()
    return found.filter(found != "")
