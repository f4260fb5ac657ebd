"""`doctor`: test all that a job would depend on, and name what is in the way."""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from colonnade import tables
from colonnade.cli.common import open_home
from colonnade.home import Card, DataSet, Home, Role
from colonnade.home.folder import CONFIG, DATABASE, FOLDERS, KEYS
from colonnade.home.identity.keys import DAY
from colonnade.home.store.files import show_time
from colonnade.jobs.steps.own_data import lacking_columns
from colonnade.local.federation import DIALS
from colonnade.node.cluster.ray_cluster import RayCluster
from colonnade.node.cluster.ray_pool import RayPool
from colonnade.node.probes import check_attending, check_health, probe
from colonnade.tables.wording import unseen_notes
from colonnade_core.errors import ColonnadeError
from colonnade_core.pool import IN_PROCESS, Pool

EXPIRY_WARNING_DAYS = 90

# The roles that each role needs pinned.
_PARTNERS: dict[Role, tuple[Role, ...]] = {
    "business": ("client", "participant", "arbiter"),
    "participant": ("business", "arbiter"),
    "arbiter": ("business", "participant"),
    "client": ("business",),
}

# A check returns what it found, or raises: WarningFound if the fault stops no job yet.
Check = Callable[[], str]
Item = TypeVar("Item")


class WarningFound(ColonnadeError):
    pass


def run(args: argparse.Namespace) -> int:
    home, failed = open_home(args), False
    with ThreadPoolExecutor(8) as pool:  # A blocked path takes seconds to show itself.
        for verdict, text in pool.map(_judge, _checks(home)):
            print(f"{verdict:4}  {text}", flush=True)
            failed |= verdict == "FAIL"
    return int(failed)


def _judge(named: tuple[str, Check]) -> tuple[str, str]:
    subject, check = named
    try:
        verdict, text = "ok", check()
    except (ColonnadeError, OSError) as error:
        verdict, text = "warn" if isinstance(error, WarningFound) else "FAIL", str(error)
    return verdict, f"{subject}: {text}".replace("\n", "\n      ")


def _checks(home: Home) -> Iterator[tuple[str, Check]]:
    yield "files", partial(_files, home)
    yield "key", partial(_key, home)
    yield "audit log", lambda: f"intact up to entry {home.audit.verify().entries:,}"
    yield "pins", partial(_pins, home)
    if home.config.role != "client":
        yield "node", partial(_node, home)
    if home.config.role in ("business", "participant"):
        yield "stores", partial(_stores, home)
    pool = IN_PROCESS
    if home.config.ray:
        cluster = RayCluster(home.config.ray)
        pool = RayPool(cluster, lambda: None)
        yield "Ray cluster", cluster.check
    for dataset in _readable(home.datasets.list):
        yield f"data set {dataset.name}", partial(_dataset, home, dataset, pool)
    for card in _readable(home.trust.list):
        yield f"pin of {card.name}", partial(_lifetime, card)
        if (home.config.role, card.role) in DIALS:
            yield f"path to {card.name}", partial(_path, home, card)
        elif (home.config.role, card.role) == ("business", "participant"):
            yield f"path from {card.name}", partial(_attendance, home, card)


def _readable(listing: Callable[[], list[Item]]) -> list[Item]:
    try:
        return listing()
    except (ColonnadeError, OSError):
        return []  # The checks of pins and stores name the file.


def _files(home: Home) -> str:
    tops = [home.path / name for name in (CONFIG, KEYS, DATABASE, *FOLDERS)]
    paths = [path for top in tops if top.exists() for path in (top, *top.glob("[!.]*"))]
    if foreign := [path for path in paths if path.stat().st_uid != os.getuid()]:
        raise ColonnadeError(f"another user owns {_some(foreign)}. Fix it with chown.")
    if exposed := [path for path in paths if path.stat().st_mode & 0o077]:
        raise ColonnadeError(
            f"other users have access to {_some(exposed)}. Fix it with: chmod -R go-rwx {home.path}"
        )
    if home.config.open_policy:
        raise ColonnadeError(f"open_policy is set in {CONFIG}, so no policy applies. Remove it.")
    return "private to this user"


def _some(paths: list[Path]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else "")


def _key(home: Home) -> str:
    card = home.card
    found = _lifetime(card)
    if home.card_path.exists() and Card.load(home.card_path).signed_text() != card.signed_text():
        raise WarningFound(
            f"{home.card_path} is out of date. Write it again with: colonnade key card"
        )
    if home.identity.next_key():
        return f"{found}; it takes over on {show_time(home.identity.switch_time())}"
    return found


def _lifetime(card: Card) -> str:
    days_left, fix = (card.expires - time.time()) / DAY, "must run `colonnade key rotate`"
    if days_left <= 0:
        raise ColonnadeError(f"expired on {show_time(card.expires)}. {card.name} {fix}.")
    if days_left < EXPIRY_WARNING_DAYS:
        raise WarningFound(f"expires on {show_time(card.expires)}. Before then {card.name} {fix}.")
    return f"{card.fingerprint} until {show_time(card.expires)}"


def _pins(home: Home) -> str:
    cards, wanted = home.trust.list(), _PARTNERS[home.config.role]
    missing = [role for role in wanted if all(card.role != role for card in cards)]
    if missing:
        # Without the first nothing runs. Some jobs need no arbiter, and some no participant.
        kind = ColonnadeError if missing[0] == wanted[0] else WarningFound
        raise kind(f"no {' or '.join(missing)} card is pinned. Run: colonnade trust NAME.card")
    return ", ".join(card.name for card in cards)


def _node(home: Home) -> str:
    try:
        check_health(home)
    except ColonnadeError as error:
        raise WarningFound(f"{error} Start it with: colonnade serve") from error
    return "serving"


def _stores(home: Home) -> str:
    home.jobs.list(1)
    models, datasets = home.models.list(), home.datasets.list()
    for info in models:
        home.models.load(info.id, info.leader)
    return f"the database, data sets ({len(datasets)}) and models ({len(models)}) can be opened"


def _dataset(home: Home, dataset: DataSet, pool: Pool) -> str:
    from colonnade.tables.sources.parts import NOT_SHARED

    is_partner = home.config.role == "participant"
    read = partial(tables.read_table, dataset.path, dataset.options, joined=is_partner, pool=pool)
    table = read(schema=dataset.schema)
    found = [NOT_SHARED] if NOT_SHARED in table.notes else []
    if notes := unseen_notes(table.count_unseen()):
        fix = f"colonnade dataset update {dataset.name} FILE"
        found += [*notes, f"Restore the registered spellings, or register the new ones: {fix}"]
    for info in _readable(home.models.list):
        model = home.models.load(info.id, info.leader)
        schema = tables.Encoder.from_json(model.setup.encoder).schema
        categorical = tuple(column for column in schema.columns if column.kind == "category")
        # A prediction may name any data set that has the model's columns.
        if not categorical or lacking_columns(schema, table.schema):
            continue
        if notes := unseen_notes(read(schema=replace(schema, columns=categorical)).count_unseen()):
            found += [f"For the model {info.name}, {note}" for note in notes]
            found.append(f"Restore the model's spellings, or have {info.leader} train it again.")
    if is_partner and not any(map(home.trust.find, dataset.policy.grants)):
        fix = f"colonnade dataset update {dataset.name} --allow PARTNER"
        found.append(f"no pinned partner may use it. Allow one with: {fix}")
    if found:
        raise WarningFound("\n".join(found))
    return f"{table.rows:,} rows"


def _attendance(home: Home, card: Card) -> str:
    """A participant has no port to dial, so only the running node knows of it."""
    try:
        check_health(home)
    except ColonnadeError as error:
        raise WarningFound("cannot be checked until this node is serving.") from error
    check_attending(home, card.name)
    return "connected"


def _path(home: Home, card: Card) -> str:
    probe(home, card)
    if next_key := home.identity.next_key():
        try:
            probe(home, card, key=next_key)
        except ColonnadeError as error:
            switch = show_time(home.identity.switch_time())
            raise WarningFound(
                f"open, but it must pin this node's new card by {switch}."
            ) from error
    return f"{card.address} accepts this key, and runs the same release"
