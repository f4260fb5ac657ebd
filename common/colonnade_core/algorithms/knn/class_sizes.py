"""Lets each participant hold the labels to its own least class size, without seeing a count."""

import numpy as np

from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import Ints, spans, words
from colonnade_core.link import ARBITER, LEADER, Link, party_name
from colonnade_core.sharing import Engine, Shares, start_engine
from colonnade_core.sharing.rehearsal import Cost, rehearse

_BLOCK_COMPARISONS = 1 << 18
_VERDICT = "class verdict"


def must_refuse(link: Link, rows: int, labels: Ints | None, classes: int, least: int) -> bool:
    """Return True at the first participant whose `least` some class falls short of, if any.

    The classes are counted on shares of the labels. Only that participant and the leader learn who
    it is: the others wait until it ends the job. All learn whether any participant has a limit.
    """
    if link.holders == 1:
        return False
    engine = start_engine(link)
    limits = np.zeros((link.holders - 1, 1), np.uint64)
    if link.party in link.participants and least > 1:
        limits[link.party - 1] = min(least, rows + 1)
    bits = _count_bits(rows, link.holders)
    if not engine.announce(engine.is_negative(-limits.sum(axis=0), bits)):
        if limits.any():
            message = "The business node skipped the check of class sizes."
            raise ProtocolError(message, public=message)
        return False

    short = engine.is_negative(_count(engine, rows, labels, classes, bits) - limits, bits)
    bits = short.size.bit_length() + 1
    # Running totals hide whether anyone after the first would object too.
    so_far = engine.to_ring(short, bits).sum(axis=1).cumsum()
    objected = engine.reveal(engine.is_negative(-so_far, bits))
    if objected is None:
        return bool(link.receive_array(LEADER, _VERDICT, (), np.uint8))
    if objected.any():
        objector = link.participants[int(objected.argmax())]
        link.send(objector, _VERDICT, b"\1")
        link.receive(objector, "refusal", 0)  # The owner ends the job, in its own words.
        raise ProtocolError(f"In place of its refusal, {party_name(objector)} sent a message.")
    for peer in (*link.participants, ARBITER):
        link.send(peer, _VERDICT, b"\0")
    return False


def estimate(rows: int, classes: int, holders: int) -> Cost:
    """Return the cost of `must_refuse` if some participant has a limit."""
    bits = _count_bits(rows, holders)
    return rehearse(lambda engine: _count(engine, rows, None, classes, bits), holders)


def _count_bits(rows: int, holders: int) -> int:
    return (holders * (rows + 1)).bit_length() + 1


def _count(engine: Engine, rows: int, labels: Ints | None, classes: int, bits: int) -> Shares:
    shared = np.zeros(rows, np.uint64) if labels is None else words(labels)
    bounds = engine.constant(np.arange(1, classes)[:, None])

    def count_below(engine: Engine, block: slice) -> Shares:
        below = engine.is_negative(shared[block] - bounds, classes.bit_length() + 1)
        counts: Shares = engine.to_ring(below, bits).sum(axis=1)
        return counts

    blocks = spans(rows, _BLOCK_COMPARISONS // classes) if classes > 1 else []
    below = sum(engine.map_blocks(count_below, blocks), np.zeros(classes - 1, np.uint64))
    return np.diff(np.concatenate([engine.constant(0), below, engine.constant(rows)]))
