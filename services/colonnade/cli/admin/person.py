"""`person`: what partners have been given about one person, and whether they are erased."""

import argparse

import polars as pl

from colonnade.cli.admin.erase import stated_reading
from colonnade.cli.common import local_time, open_home, print_list, tell
from colonnade.home import Home
from colonnade.tables import read_ids
from colonnade.tables.ids.kinds import canonical_keys
from colonnade.tables.ids.packing import packed
from colonnade.tables.ids.spellings import People, standard_keys
from colonnade.tables.wording import listed
from colonnade_core.alignment.ids import sorted_tags
from colonnade_core.errors import InputError


def run(args: argparse.Namespace) -> None:
    stated, given = stated_reading(args), pl.Series([args.id.strip()])
    if not given.item():
        raise InputError("Name the person's ID.")
    home = open_home(args)
    datasets, ledger = home.datasets.list(), home.ledger
    readings = [stated, *(each.options for each in datasets)]
    # The person may have left the tables, so each kind's spelling counts too.
    respelt = (canonical_keys(ids, r) for ids in (given, standard_keys(given)) for r in readings)
    spellings = pl.concat([given, *respelt, *_in_tables(home, People(given, stated))]).unique()
    hashes = sorted_tags(ledger.people_key, packed(spellings))[0][0]

    rows = [("partner", "bits in all", "since renewal", "renewed")]
    allowed = (partner for each in datasets for partner in each.policy.grants)
    for partner in sorted({*ledger.partners(), *allowed} - {home.config.name}):
        in_all, recent = ledger.bits_about(partner, hashes)
        renewed = ledger.account(partner).renewed
        when = local_time(renewed) if renewed else "never"
        rows.append((partner, f"{round(in_all, 3):g}", f"{round(recent, 3):g}", when))
    print_list(rows, "No partner has been given anything.")
    erased = any(home.erased.among(given, reading).any() for reading in readings)
    print(f"erased: {'yes' if erased else 'no'}")


def _in_tables(home: Home, person: People) -> list[pl.Series]:
    """Return the person's ID as each table spells it, which is how the ledger knows it."""
    found = []
    for dataset in home.datasets.list():
        try:
            ids = read_ids(dataset.path, dataset.options, joined=True).ids
        except InputError as error:
            tell(f"Any other spelling in {dataset.name} is not counted: {error}")
        else:
            found.append(ids.filter(person.among(ids, dataset.options)).alias(""))
    if person.similar:
        tell(
            f"Not counted, as it may be someone else's: {listed(person.similar.values())}. If it "
            "is this person's, ask in that spelling, or add --id-kind or --region."
        )
    return found
