"""The order in which the digits of a sum are joined to find its carry.

A group of digits has two signals: whether it generates a carry, and whether it passes one on. They
are rows d and digits + d of one array, where d is the group's highest digit. Two or three
neighbours generate if one does and all above it pass. They pass if all do.

Joining three saves rounds, but the arbiter must deal the products of pairs of their masks.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, combinations

import numpy as np

from colonnade_core.linalg.arrays import Ints

_Gate = tuple[int, bool, list[int]]  # Its row, whether it is XORed into that, and the rows to AND.


@dataclass(frozen=True)
class Level:
    """The ANDs of one round."""

    inputs: Ints  # The rows to open.
    unsettled: int  # So many of them, listed first, came out of earlier ANDs.
    pairs: Ints  # The places in `inputs` of each two whose masks' product is dealt.
    # Each AND's row, whether it is XORed into that, and its places in `inputs`. One of three has
    # then its places in `pairs`; one of two is padded with -1.
    gates: Ints


@cache
def plan(digits: int, opening_bits: int, round_bits: int) -> list[Level]:
    """Return the cheapest tree, given the bits that a signal takes to open and a round is worth."""
    depth = min(
        range(7), key=lambda d: _cheapest(digits, d, True, opening_bits)[0] + d * round_bits
    )
    gates: defaultdict[int, list[_Gate]] = defaultdict(list)
    joined: defaultdict[int, set[int]] = defaultdict(set)

    def join(first: int, count: int, allowed: int) -> int:
        """Plan the group of these digits, and return the rounds that it takes."""
        if count == 1:
            return 0
        sizes = _cheapest(count, allowed, not first, opening_bits)[1]
        parts = dict(zip(accumulate(sizes, initial=first - 1), (0, *sizes), strict=True))
        tops = [*parts][1:]
        level = max(join(top + 1 - parts[top], parts[top], allowed - 1) for top in tops)
        passes = [digits + top for top in tops]
        joined[level] |= {row for top in tops if parts[top] > 1 for row in (top, digits + top)}
        gates[level] += [(tops[-1], True, [top, *passes[n:]]) for n, top in enumerate(tops[:-1], 1)]
        if first:  # No carry enters the lowest group, so it has none to pass on.
            gates[level].append((passes[-1], False, passes))
        return level + 1

    return [_level(gates[level], joined[level]) for level in range(join(0, digits, depth))]


@cache
def _cheapest(count: int, depth: int, lowest: bool, opening: int) -> tuple[float, tuple[int, ...]]:
    """Return the bits that joining digits in `depth` rounds takes, and the sizes of the parts."""
    if count == 1 or count > 3**depth:
        return 0 if count == 1 else np.inf, ()

    def cost(sizes: tuple[int, ...]) -> float:
        opened = (2 - lowest, *[2] * (len(sizes) - 2), 1)  # Signals of each part.
        return (len(sizes) == 3) * (3 if lowest else 5) + sum(
            _cheapest(size, depth - 1, lowest and not n, opening)[0]
            + signals * (opening + (size > 1))
            for n, (size, signals) in enumerate(zip(sizes, opened, strict=True))
        )

    twos = [(a, count - a) for a in range(1, count)]
    threes = [(a, b - a, count - b) for a, b in combinations(range(1, count), 2)]
    return min((cost(sizes), sizes) for sizes in twos + threes)


def _level(gates: list[_Gate], joined: set[int]) -> Level:
    rows = {row for *_, operands in gates for row in operands}
    inputs = sorted(rows & joined) + sorted(rows - joined)
    pairs: dict[tuple[int, int], int] = {}
    placed = np.full((len(gates), 8), -1)
    for gate, (row, kept, operands) in zip(placed, gates, strict=True):
        places = [inputs.index(operand) for operand in operands]
        if len(places) == 3:
            places += [pairs.setdefault(pair, len(pairs)) for pair in combinations(places, 2)]
        gate[: 2 + len(places)] = row, kept, *places
    return Level(np.array(inputs), len(rows & joined), np.array([*pairs], np.int64), placed)
