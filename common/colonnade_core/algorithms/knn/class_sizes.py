"""Lets each participant hold the labels to its own least class size, without seeing a count."""

import numpy as np

from colonnade_core.linalg.arrays import Ints, spans, words
from colonnade_core.sharing import Engine, Shares
from colonnade_core.sharing.rehearsal import Cost, rehearse
from colonnade_core.sharing.selection import any_of

_BLOCK_COMPARISONS = 1 << 18


def objector(
    engine: Engine, rows: int, labels: Ints | None, classes: int, least: int
) -> int | None:
    """Return the first participant whose `least` some class falls short of, if there is one.

    The classes are counted on shares of the labels. Every party learns the answer, as it would a
    refusal, and whether any participant has a limit at all.
    """
    limits = np.zeros((engine.holders - 1, 1), np.uint64)
    if engine.party > 0 and least > 1:
        limits[engine.party - 1] = min(least, rows + 1)
    bits = _count_bits(rows, engine.holders)
    if engine.holders == 1 or not engine.announce(engine.is_negative(-limits.sum(axis=0), bits)):
        return None
    short = engine.is_negative(_count(engine, rows, labels, classes, bits) - limits, bits)
    return next((p for p, own in enumerate(short, 1) if engine.announce(any_of(engine, own))), None)


def estimate(rows: int, classes: int, holders: int) -> Cost:
    """Return the cost of `objector` if some participant has a limit."""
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
