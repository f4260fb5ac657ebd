"""`trust`: pin, list and remove cards."""

import argparse
from pathlib import Path

from colonnade.cli.common import open_home, record_change, tell
from colonnade.home import Card, Home
from colonnade.home.store.files import show_time
from colonnade.tables.files import file_errors
from colonnade_core.errors import InputError


def run(args: argparse.Namespace) -> None:
    home = open_home(args)
    match args.words:
        case ["list"]:
            _show(home)
        case ["add"] | ["remove"] | ["list", *_]:
            raise InputError("Write `trust CARD...`, `trust list` or `trust remove NAME...`.")
        case ["remove", *names]:
            _remove(home, names)
        case ["add", *files] | [*files]:
            _add(home, [_read(Path(file)) for file in files], args.address, args.replace)


def _read(path: Path) -> Card:
    with file_errors("read", path):
        return Card.load(path)


def _add(home: Home, cards: list[Card], address: str, replace: bool) -> None:
    # `colonnade trust *.card` may well take in this node's own.
    own = home.card.fingerprint
    cards = [card for card in cards if card.fingerprint != own] or cards
    if address and len(cards) > 1:
        raise InputError("--address goes with a single card.")
    for card in cards:
        home.trust.check(card, replace=replace)
    for card in cards:
        home.trust.add(card, address=address, replace=replace)
        record_change(
            home,
            "trust.added",
            name=card.name,
            role=card.role,
            address=address or card.address,
            fingerprints=[each.fingerprint for each in card.certificates],
        )
        tell(f"Pinned {_describe(home.trust.get(card.name))}")


def _remove(home: Home, names: list[str]) -> None:
    for name in names:
        home.trust.remove(name)
        record_change(home, "trust.removed", name=name)
        tell(f"Removed {name}.")
        if granted := [each.name for each in home.datasets.list() if name in each.policy.grants]:
            tell(
                f"A new card of that name would still be allowed {', '.join(granted)}. To end "
                f"that: colonnade dataset update NAME --deny {name}"
            )


def _show(home: Home) -> None:
    cards = home.trust.list()
    if not cards:
        tell("No card is pinned. Pin one with: colonnade trust NAME.card")
    for card in cards:
        print(_describe(card))


def _describe(card: Card) -> str:
    place = f" at {card.address}" if card.address else ""
    keys = (f"\n  {each.fingerprint} until {show_time(each.until)}" for each in card.certificates)
    return f"{card.name} ({card.role}){place}{''.join(keys)}"
