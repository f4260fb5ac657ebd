"""`init`, `serve` and `health`."""

import argparse

from colonnade.cli.admin.common import open_home, tell
from colonnade.cli.parsing import home_path
from colonnade.home import Home
from colonnade.home.config import LISTENING_ROLES
from colonnade.home.names import split_address
from colonnade_core.errors import InputError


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
