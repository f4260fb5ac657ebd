"""The commands on a node itself: `init`, `serve`, `health`, `key` and `audit`."""

import argparse
import sys
from pathlib import Path

from colonnade.cli.common import open_home, record_change, tell
from colonnade.cli.parsing import home_path
from colonnade.home import Home
from colonnade.home.config import LISTENING_ROLES
from colonnade.home.identity.keys import DAY
from colonnade.home.names import split_address
from colonnade.home.store.files import PRIVATE_FILE, show_time
from colonnade.tables import atomic_file
from colonnade_core.errors import InputError

MAX_OVERLAP_DAYS = 365


def init(args: argparse.Namespace) -> None:
    if args.role in LISTENING_ROLES:
        _check_dialable(args.address)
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


def _check_dialable(address: str) -> None:
    if not address:
        raise InputError("Partners dial this node, so give its address: --address HOST:7400")
    host, port = split_address(address)
    if host in ("0.0.0.0", "::") or port == 0:
        raise InputError(
            f"Partners cannot dial {address}. Give --address the host and port that they see, "
            "and --listen what this node should bind."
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
    if args.export not in (None, "-") and _is_own_file(Path(args.export), home.path):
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


def _is_own_file(path: Path, home: Path) -> bool:
    return path.exists() and path.resolve().is_relative_to(home.resolve())
