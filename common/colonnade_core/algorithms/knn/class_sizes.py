"""Lets each participant hold the labelled rows to its own limits, without seeing a count."""

from dataclasses import replace
from typing import Literal

import numpy as np

from colonnade_core.disclosure import BUSINESS, EVERYONE, Disclosure
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import ARBITER, LEADER, Link, party_name
from colonnade_core.sharing import snp, start_engine

_VERDICT = "class verdict"

TOO_FEW = Disclosure(
    "whether the labelled rows and each class are as many as the policies require",
    EVERYONE,
    rare=True,
)


def disclosures(holders: int) -> list[Disclosure]:
    """Return all that `shortfall` shows. None of it depends on a participant's values."""
    return [TOO_FEW.sized(2, 2 * (holders - 1))]


def shortfall(
    link: Link, rows: int, sizes: Ints | None, least_rows: int, least_class: int
) -> Literal["rows", "class"] | None:
    """Return, at the first participant with a limit that the leader's class `sizes` miss, which.

    Counts and limits are compared on shares. The other parties wait until that one ends the job.
    """
    if link.holders == 1:
        return None
    engine = start_engine(link)
    margins = np.zeros((link.holders - 1, 2), np.int64)
    if sizes is not None:
        margins += sizes.sum(), sizes.min()
    elif link.party != ARBITER:
        margins[link.party - 1] -= min(least_rows, rows + 1), min(least_class, rows + 1)
    missed = engine.is_negative(snp.as_shares(margins.view(np.uint64)), (rows + 1).bit_length() + 1)
    short = engine.reveal(missed[None], replace(TOO_FEW, to=BUSINESS))
    if short is None:
        verdict = int(link.receive_array(LEADER, _VERDICT, (), np.uint8))
        return None if not verdict else "rows" if verdict == 1 else "class"
    if short.any():
        place, limit = divmod(int(short.argmax()), 2)
        objector = link.participants[place]
        link.send(objector, _VERDICT, bytes([1 + limit]))
        link.receive(objector, "refusal", 0)  # The owner ends the job, in its own words.
        raise ProtocolError(f"In place of its refusal, {party_name(objector)} sent a message.")
    for peer in (*link.participants, ARBITER):
        link.send(peer, _VERDICT, b"\0")
    return None
