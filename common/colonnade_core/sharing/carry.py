"""The carry out of a sum whose one addend the holders know, and the other the arbiter.

Comparison, truncation and widening all come down to this. The addends are cut into three-bit
digits. For each digit the arbiter deals whether its own is at least 1, 2, ... 7, from which the
holders pick, with no traffic, shares of whether the digit generates a carry and whether it passes
one on. A tree of ANDs then joins the digits. 63 bits take about 34 bytes and 5 or 6 rounds.
"""

import numpy as np

from colonnade_core.linalg.arrays import Flags, Ints, Words
from colonnade_core.linalg.bits import TILE, load_planes, plane_words
from colonnade_core.linalg.compiled import INT, inlined, kernel, reads, writes
from colonnade_core.sharing.carry_tree import plan
from colonnade_core.sharing.domains import PLANES
from colonnade_core.sharing.masking import Masking, total

# A digit's seven thresholds are stored in the order 1, 3, 5, 7, 2, 6, 4. The lowest digit may
# start with one or two zeros for padding, and then has no use for the first four or six.
_UNUSED_ROWS = (0, 4, 6)
_MANY = 1 << 13  # From this many values on, bytes count for more than rounds.


def carry(masking: Masking, addend: Words, bits: int, *, plus_next: bool = False) -> Flags:
    """Return shares of whether adding the addends' low `bits` bits (1 to 63) carries.

    With `plus_next`, this party XORs its addend's next bit into its share.
    """
    flat = np.ascontiguousarray(addend).reshape(-1)
    digits, padding = -(-bits // 3), -bits % 3
    shape = 7 * digits - _UNUSED_ROWS[padding], plane_words(len(flat))

    def thresholds() -> Words:
        table = np.empty((7 * digits, shape[1]), np.uint64)
        _fill_thresholds(flat, padding, table)
        return table[_UNUSED_ROWS[padding] :]

    table = masking.deal(PLANES, shape, thresholds)
    signals = (np.zeros if masking.is_arbiter else np.empty)((2 * digits, shape[1]), np.uint64)
    if not masking.is_arbiter:
        generates, passes = signals[:digits], signals[digits:]
        _pick_thresholds(flat, padding, table, masking.is_leader, generates, passes)

    for level in plan(digits, lean=len(flat) >= _MANY):
        inputs = signals[level.inputs]
        if level.unsettled:
            inputs[: level.unsettled] = masking.settle(PLANES, inputs[: level.unsettled])
        wires = masking.open(PLANES, inputs)
        masks = total(PLANES, wires.masks.values())
        roles = masking.is_leader, masking.is_arbiter
        _apply_gates(level.gates, wires.opened, masks, *roles, signals)

    carries = np.empty(len(flat), np.bool_)
    _spread_carries(signals[digits - 1], flat, bits, plus_next, carries)
    return carries.reshape(addend.shape)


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


@kernel(reads(2, "int64"), reads(2), reads(2), INT, INT, writes(2))
def _apply_gates(
    gates: Ints, opened: Words, masks: Words, leader: int, arbiter: int, signals: Words
) -> None:
    leads, deals = _fill(leader, 0), _fill(arbiter, 0)
    for gate in gates:
        x, x_mask, y, y_mask = opened[gate[0]], masks[gate[0]], opened[gate[1]], masks[gate[1]]
        target, kept = signals[gate[2]], _fill(gate[3], 0)
        for w in range(len(target)):  # `Masking.product`, fused.
            both = x[w] & (y_mask[w] ^ y[w] & leads) ^ x_mask[w] & (y[w] ^ y_mask[w] & deals)
            target[w] = target[w] & kept ^ both


@kernel(reads(1), reads(1), INT, INT, writes(1, "bool_"))
def _spread_carries(plane: Words, addend: Words, bits: int, plus_next: int, out: Flags) -> None:
    stride, place, counted = len(plane), np.uint64(bits), np.uint64(plus_next)
    for row in range(64):
        own, target = addend[row * stride :], out[row * stride : (row + 1) * stride]
        for w in range(len(target)):
            target[w] = (plane[w] >> np.uint64(row)) & np.uint64(1) ^ (own[w] >> place) & counted
