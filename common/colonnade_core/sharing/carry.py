"""The carry out of a sum whose one addend the holders know, and the other the arbiter.

Comparison, truncation and widening all come down to this. The addends are cut into three-bit
digits. For each digit the arbiter deals whether its own is at least 1, 2, ... 7, from which the
holders pick, with no traffic, shares of whether the digit generates a carry and whether it passes
one on. A tree of ANDs then joins the digits. 63 bits take about 35 bytes and 3 to 5 rounds.

A group of digits has two signals: whether it generates a carry, and whether it passes one on. They
are rows d and digits + d of one array, where d is the group's highest digit. Two or three
neighbours generate if one does and all above it pass. They pass if all do.

Joining three saves rounds, but the arbiter must deal the products of pairs of their masks.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, combinations

import numpy as np

from colonnade_core.linalg.arrays import Flags, Ints, Words
from colonnade_core.linalg.bits import TILE, load_planes, pack_low_bits, plane_words
from colonnade_core.linalg.compiled import INT, inlined, kernel, reads, writes
from colonnade_core.sharing.domains import PLANES
from colonnade_core.sharing.masking import Masking, total

# A digit's seven thresholds are stored in the order 1, 3, 5, 7, 2, 6, 4. The lowest digit may
# start with one or two zeros for padding, and then has no use for the first four or six.
_UNUSED_ROWS = (0, 4, 6)
MANY_VALUES = 1 << 13  # From this many values on, bytes count for more than rounds.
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


def carry(masking: Masking, addends: Words, bits: int, *, plus_next: bool = False) -> Flags:
    """Return shares of whether adding the addends' low `bits` bits (1 to 63) carries.

    The first axis holds sums for which the arbiter's addend is the same, and is dealt once.
    With `plus_next`, this party XORs its addend's next bit into its share.
    """
    flat = np.ascontiguousarray(addends).reshape(len(addends), -1)
    planes = _join_digits(masking, _digit_signals(masking, flat, bits), flat.size)
    carries = np.empty(flat.shape, np.bool_)
    for plane, addend, out in zip(planes.reshape(len(flat), -1), flat, carries, strict=True):
        _spread_carries(plane, addend, bits, plus_next, out)
    return carries.reshape(addends.shape)


def precedes(masking: Masking, gaps: Sequence[Words], bits: Sequence[int]) -> Flags:
    """Return shares of whether one record is less than another, by their first unequal fields.

    `gaps` are flat addends of the second's fields less the first's, and `bits` are 1 more than a
    multiple of 3. The first is less unless its gap - 1, plus whether its later fields are less, is
    negative. So that bit is the carry into a field, and one tree joins all the fields' digits.
    """
    counts = masking.is_leader or masking.is_arbiter
    addends = [gap if masking.is_arbiter else gap - np.uint64(1) for gap in gaps]
    signals = [_digit_signals(masking, x[None], b - 1) for x, b in zip(addends, bits, strict=True)]
    for addend, width, digits in zip(addends[1:], bits[1:], signals[1:], strict=True):
        sign = _plane(addend >> np.uint64(width - 1))
        dealt = masking.deal(PLANES, sign.shape, sign.copy)
        if not masking.is_arbiter:
            digits[0, -1] ^= dealt ^ ~sign if masking.is_leader else dealt
    negative = np.empty(len(addends[0]), np.bool_)
    plane = _join_digits(masking, np.concatenate(signals[::-1], axis=1), len(negative))
    _spread_carries(plane, addends[0], bits[0] - 1, counts, negative)
    return ~negative if masking.is_leader else negative


def _digit_signals(masking: Masking, flat: Words, bits: int) -> Words:
    """Return settled planes: whether each digit generates a carry, and whether it passes one."""
    digits, padding, width = -(-bits // 3), -bits % 3, plane_words(flat.shape[1])

    def thresholds() -> Words:
        table = np.empty((7 * digits, width), np.uint64)
        _fill_thresholds(flat[0], padding, table)
        return table[_UNUSED_ROWS[padding] :]

    table = masking.deal(PLANES, (7 * digits - _UNUSED_ROWS[padding], width), thresholds)
    make = np.zeros if masking.is_arbiter else np.empty
    picked = make((len(flat), 2 * digits, width), np.uint64)
    if not masking.is_arbiter:
        for addend, own in zip(flat, picked, strict=True):
            _pick_thresholds(addend, padding, table, masking.is_leader, own[:digits], own[digits:])
    return np.ascontiguousarray(picked.swapaxes(0, 1)).reshape(2, digits, len(flat) * width)


def _join_digits(masking: Masking, signals: Words, values: int) -> Words:
    digits, opening_bits = signals.shape[1], 2 * (masking.link.holders - 1)
    signals = signals.reshape(2 * digits, signals.shape[2])
    # A round is worth about two opened signals of many values, and any number of few.
    for level in plan(
        digits, opening_bits, 2 * opening_bits - 1 if values >= MANY_VALUES else 1000
    ):
        _join(masking, level, signals)
    plane: Words = signals[digits - 1]
    return plane


def _plane(values: Words) -> Words:
    """Return the plane of the values' lowest bits."""
    plane = np.empty((1, plane_words(len(values))), np.uint64)
    pack_low_bits(np.resize(values, (64, plane.size)), 1, plane)
    return plane.reshape(-1)


def _join(masking: Masking, level: Level, signals: Words) -> None:
    inputs = signals[level.inputs]
    if level.unsettled:
        inputs[: level.unsettled] = masking.settle(PLANES, inputs[: level.unsettled])
    wires = masking.open(PLANES, inputs)
    masks = pairs = total(PLANES, wires.masks.values())
    if len(level.pairs):
        first, second = level.pairs.T
        shape = len(first), signals.shape[1]
        pairs = masking.deal(PLANES, shape, lambda: masks[first] & masks[second])
    roles = masking.is_leader, masking.is_arbiter
    _apply_gates(level.gates, wires.opened, masks, pairs, *roles, signals)


@inlined
def _fill(number: int, bit: int) -> np.uint64:
    return np.uint64(0) - np.uint64(number >> bit & 1)


@inlined
def _majority(a: np.uint64, b: np.uint64, c: np.uint64) -> np.uint64:
    return a & b | c & (a | b)


@inlined
def _mux(choice: np.uint64, if_clear: np.uint64, if_set: np.uint64) -> np.uint64:
    return if_clear ^ choice & (if_clear ^ if_set)


@kernel(reads(1), INT, writes(2))
def _fill_thresholds(addend: Words, padding: int, table: Words) -> None:
    tile = np.empty((64, TILE), np.uint64)
    for start in range(0, table.shape[1], TILE):
        stop = min(start + TILE, table.shape[1])
        load_planes(addend, padding, start, stop - start, tile)
        for digit in range(len(table) // 7):
            ones, twos, fours = tile[3 * digit], tile[3 * digit + 1], tile[3 * digit + 2]
            for row, threshold in enumerate((1, 3, 5, 7, 2, 6, 4)):
                # A digit reaches the threshold when adding 8 - threshold to it carries.
                a, b, c = _fill(8 - threshold, 0), _fill(8 - threshold, 1), _fill(8 - threshold, 2)
                target = table[7 * digit + row, start:stop]
                for w in range(len(target)):
                    target[w] = _majority(fours[w], c, _majority(twos[w], b, ones[w] & a))


@kernel(reads(1), INT, reads(2), INT, writes(2), writes(2))
def _pick_thresholds(
    addend: Words, padding: int, table: Words, leader: int, generates: Words, passes: Words
) -> None:
    """Pick for each digit x the shares of: the other is at least 8 - x; it is exactly 7 - x."""
    tile = np.empty((64, TILE), np.uint64)
    unused = 7 * len(generates) - len(table)
    t0 = _fill(leader, 0)
    for start in range(0, table.shape[1], TILE):
        stop = min(start + TILE, table.shape[1])
        load_planes(addend, padding, start, stop - start, tile)
        for digit in range(len(generates)):
            ones, twos, fours = tile[3 * digit], tile[3 * digit + 1], tile[3 * digit + 2]
            row = 7 * digit - unused
            t1, t3 = table[max(row, 0), start:stop], table[max(row + 1, 0), start:stop]
            t5, t7 = table[max(row + 2, 0), start:stop], table[max(row + 3, 0), start:stop]
            t2, t6 = table[max(row + 4, 0), start:stop], table[max(row + 5, 0), start:stop]
            t4 = table[row + 6, start:stop]
            generated, passed = generates[digit, start:stop], passes[digit, start:stop]
            for w in range(len(generated)):
                x, y, z = ones[w], twos[w], fours[w]
                odd = _mux(z, _mux(y, t7[w], t5[w]), _mux(y, t3[w], t1[w]))
                above = _mux(z, y & t6[w], _mux(y, t4[w], t2[w]))
                below = _mux(z, _mux(y, t6[w], t4[w]), _mux(y, t2[w], t0))
                generated[w] = _mux(x, above, odd)
                passed[w] = odd ^ _mux(x, above, below)


@kernel(reads(2, "int64"), reads(2), reads(2), reads(2), INT, INT, writes(2))
def _apply_gates(
    gates: Ints,
    opened: Words,
    masks: Words,
    pairs: Words,
    leader: int,
    arbiter: int,
    signals: Words,
) -> None:
    """Multiply out (opened ^ mask) for each operand. The product of all masks is the arbiter's."""
    leads, deals = _fill(leader, 0), _fill(arbiter, 0)
    for gate in gates:
        target, kept = signals[gate[0]], _fill(gate[1], 0)
        x, x_mask, y, y_mask = opened[gate[2]], masks[gate[2]], opened[gate[3]], masks[gate[3]]
        if gate[4] < 0:
            for w in range(len(target)):
                both = x[w] & (y_mask[w] ^ y[w] & leads) ^ x_mask[w] & (y[w] ^ y_mask[w] & deals)
                target[w] = target[w] & kept ^ both
            continue
        z, z_mask = opened[gate[4]], masks[gate[4]]
        xy, xz, yz = pairs[gate[5]], pairs[gate[6]], pairs[gate[7]]
        for w in range(len(target)):
            last_two = y[w] & (z_mask[w] ^ z[w] & leads) ^ y_mask[w] & z[w] ^ yz[w]
            first_masked = y[w] & (x_mask[w] & z[w] ^ xz[w]) ^ xy[w] & (z[w] ^ z_mask[w] & deals)
            target[w] = target[w] & kept ^ x[w] & last_two ^ first_masked


@kernel(reads(1), reads(1), INT, INT, writes(1, "bool_"))
def _spread_carries(plane: Words, addend: Words, bits: int, plus_next: int, out: Flags) -> None:
    stride, place, counted = len(plane), np.uint64(bits), np.uint64(plus_next)
    for row in range(64):
        own, target = addend[row * stride :], out[row * stride : (row + 1) * stride]
        for w in range(len(target)):
            target[w] = (plane[w] >> np.uint64(row)) & np.uint64(1) ^ (own[w] >> place) & counted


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
