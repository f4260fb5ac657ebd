"""The commands on a node itself: `init`, `serve`, `health`, `key`, `audit` and `trust`."""

import argparse
import sys
from pathlib import Path

from colonnade.cli.commands import home_path
from colonnade.cli.common import open_home, record_change, tell
from colonnade.home import Card, Home
from colonnade.home.config import LISTENING_ROLES
from colonnade.home.identity.keys import DAY
from colonnade.home.names import split_address
from colonnade.home.store.files import PRIVATE_FILE, show_time
from colonnade.tables import atomic_file
from colonnade.tables.files import file_errors
from colonnade_core.errors import InputError

MAX_OVERLAP_DAYS = 365


def init(args: argparse.Namespace) -> None:
    if args.role in LISTENING_ROLES:
        if not args.address:
            raise InputError("Partners dial this node, so give its address: --address HOST:7400")
        host, port = split_address(args.address)
        if host in ("0.0.0.0", "::") or port == 0:
            raise InputError(
                f"Partners cannot dial {args.address}. Give --address the host and port that they "
                "see, and --listen what this node should bind."
            )
    elif args.address or args.listen:
        raise InputError(f"A {args.role} only dials out. Leave out --address and --listen.")
    home = Home.create(
        home_path(args),
        args.name,
        args.role,
        address=args.address,
        listen=args.listen,
        metrics=args.metrics,
    )
    tell(
        f"Made {args.name} ({args.role}) in {home.path}.",
        f"Send {home.card_path} to its partners, and confirm this fingerprint by another route:",
        f"  {home.card.fingerprint}",
    )


def serve(args: argparse.Namespace) -> None:
    from colonnade.serve import serve

    serve(_open_node(args))


def health(args: argparse.Namespace) -> None:
    from colonnade.node.probes import check_health

    home = _open_node(args)
    check_health(home)
    print(f"{home.config.name} is serving.")


def _open_node(args: argparse.Namespace) -> Home:
    home = open_home(args)
    if home.config.role == "client":
        raise InputError(f"{home.path} is a client's home, and a client runs no node.")
    return home


def rotate(args: argparse.Namespace) -> None:
    home = open_home(args)
    if args.finish:
        home.identity.finish_rotation()
        record_change(home, "key.switched", fingerprint=home.write_card().fingerprint)
        tell(
            "The new key is in use, and the old one is deleted.",
            f"Partners that pin {home.card_path} again stop accepting the old key at once.",
        )
        return
    if not 0 <= args.overlap <= MAX_OVERLAP_DAYS:
        raise InputError(f"--overlap is a number of days from 0 to {MAX_OVERLAP_DAYS}.")
    home.identity.rotate(args.overlap * DAY)
    card, switch = home.write_card(), home.identity.switch_time()
    record_change(home, "key.rotated", fingerprint=card.fingerprint, overlap_days=args.overlap)
    tell(f"Made a new key, {card.fingerprint}.", f"Send {home.card_path} to every partner.")
    if switch:
        tell(
            f"Nothing stops if they run `colonnade trust {home.card_path.name}` by "
            f"{show_time(switch)}, when the new key takes over.",
            "Once they all have, you may end the overlap with: colonnade key rotate --finish",
        )
    else:
        tell(
            "The old key is deleted. Each partner refuses this node until it runs: "
            f"colonnade trust {home.card_path.name} --replace"
        )


def card(args: argparse.Namespace) -> None:
    home = open_home(args)
    written = home.write_card()
    sys.stdout.buffer.write(home.card_path.read_bytes())
    tell(f"Fingerprint: {written.fingerprint}")


def audit(args: argparse.Namespace) -> None:
    home = open_home(args)
    path = None if args.export in (None, "-") else Path(args.export)
    if path and path.exists() and path.resolve().is_relative_to(home.path.resolve()):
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


def trust(args: argparse.Namespace) -> None:
    home = open_home(args)
    match args.words:
        case ["list"]:
            cards = home.trust.list()
            if not cards:
                tell("No card is pinned. Pin one with: colonnade trust NAME.card")
            for card in cards:
                print(_describe_pin(home, card))
        case ["add"] | ["remove"] | ["list", *_]:
            raise InputError("Write `trust CARD...`, `trust list` or `trust remove NAME...`.")
        case ["remove", *names]:
            _unpin(home, names)
        case ["add", *files] | [*files]:
            _pin(home, [_read_card(Path(file)) for file in files], args)


def _read_card(path: Path) -> Card:
    with file_errors("read", path):
        return Card.load(path)


def _pin(home: Home, cards: list[Card], args: argparse.Namespace) -> None:
    address, replace = args.address, args.replace
    named = [name.strip() for names in args.score_only for name in names.split(",")]
    models = named if named or args.unlimited else None
    # `colonnade trust *.card` may well take in this node's own.
    own = home.card.fingerprint
    cards = [card for card in cards if card.fingerprint != own] or cards
    if address and len(cards) > 1:
        raise InputError("--address goes with a single card.")
    for card in cards:
        home.trust.check(card, replace=replace, score_only=models)
    for card in cards:
        home.trust.add(card, address=address, replace=replace, score_only=models)
        record_change(
            home,
            "trust.added",
            name=card.name,
            role=card.role,
            address=address or card.address,
            fingerprints=[each.fingerprint for each in card.certificates],
            score_only=home.trust.score_only(card.name),
        )
        tell(f"Pinned {_describe_pin(home, home.trust.get(card.name))}")


def _unpin(home: Home, names: list[str]) -> None:
    for name in names:
        home.trust.remove(name)
        record_change(home, "trust.removed", name=name)
        tell(f"Removed {name}.")
        if granted := [each.name for each in home.datasets.list() if name in each.policy.grants]:
            tell(
                f"A new card of that name would still be allowed {', '.join(granted)}. To end "
                f"that: colonnade dataset update NAME --deny {name}"
            )


def _describe_pin(home: Home, card: Card) -> str:
    models = ", ".join(home.trust.score_only(card.name))
    return _describe_card(card) + (f"\n  only live scoring, with: {models}" if models else "")


def _describe_card(card: Card) -> str:
    place = f" at {card.address}" if card.address else ""
    keys = (f"\n  {each.fingerprint} until {show_time(each.until)}" for each in card.certificates)
    return f"{card.name} ({card.role}){place}{''.join(keys)}"
