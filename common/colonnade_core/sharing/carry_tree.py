"""The order in which the digits of a sum are joined to find its carry.

A group of digits has two signals: whether it generates a carry, and whether it passes one on. They
are rows d and digits + d of one array, where d is the group's highest digit. Two neighbours
generate if the high one does, or passes on what the low one generates. They pass if both do.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from colonnade_core.linalg.arrays import Ints


@dataclass(frozen=True)
class Level:
    """The ANDs of one round."""

    inputs: Ints  # The rows to open.
    unsettled: int  # So many of them, listed first, came out of earlier ANDs.
    gates: Ints  # Each AND's two places in `inputs`, its row, and whether it is XORed into that.


@cache
def plan(digits: int, *, lean: bool) -> list[Level]:
    """Return a balanced tree, or a lean one that is a little deeper and sends 7% less."""
    gates: defaultdict[int, list[tuple[int, int, int, bool]]] = defaultdict(list)
    joined: defaultdict[int, set[int]] = defaultdict(set)

    def join(first: int, last: int) -> int:
        """Plan the group of these digits, and return the rounds that it takes."""
        if first == last:
            return 0
        low = _end_of_lean_half(first, last) if lean else (first + last - 1) // 2
        depths = {low: join(first, low), last: join(low + 1, last)}
        depth = max(depths.values())
        joined[depth] |= {row for end in depths if depths[end] for row in (end, digits + end)}
        gates[depth].append((digits + last, low, last, True))
        if first:  # No carry enters the lowest group, so it has none to pass on.
            gates[depth].append((digits + last, digits + low, digits + last, False))
        return depth + 1

    return [_level(gates[depth], joined[depth]) for depth in range(join(0, digits - 1))]


def _end_of_lean_half(first: int, last: int) -> int:
    """Single digits are the cheapest to open, and the lowest group the cheapest to extend.

    So runs of 1, 2, 3, ... digits each grow by a digit a round, and are done just as the lowest
    group reaches them. The runs end at the triangular numbers.
    """
    runs = (math.isqrt(8 * last - 7) - 1) // 2
    return first or runs * (runs + 1) // 2


def _level(gates: list[tuple[int, int, int, bool]], joined: set[int]) -> Level:
    rows = {row for gate in gates for row in gate[:2]}
    inputs = sorted(rows & joined) + sorted(rows - joined)
    placed = [(inputs.index(x), inputs.index(y), *target) for x, y, *target in gates]
    return Level(np.array(inputs), len(rows & joined), np.array(placed, np.int64))
