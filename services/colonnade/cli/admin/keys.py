"""`key rotate` and `key card`."""

import argparse
import sys

from colonnade.cli.admin.common import open_home, record_change, tell
from colonnade.home.identity.keys import DAY
from colonnade.home.store.files import show_time
from colonnade_core.errors import InputError

MAX_OVERLAP_DAYS = 365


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
