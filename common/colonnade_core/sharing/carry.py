"""The carry out of a sum whose one addend the holders know, and the other the arbiter.

Comparison, truncation and widening all come down to this. The addends are cut into three-bit
digits. For each digit the arbiter deals whether its own is at least 1, 2, ... 7, from which the
holders pick, with no traffic, shares of whether the digit generates a carry and whether it passes
one on. A tree of ANDs then joins the digits. 63 bits take about 35 bytes and 5 to 10 rounds.
"""

import numpy as np

from colonnade_core.linalg.arrays import Words
from colonnade_core.linalg.bits import TILE, load_planes, plane_words, spread_plane
from colonnade_core.linalg.compiled import INT, inlined, kernel, reads, writes
from colonnade_core.sharing.domains import PLANES
from colonnade_core.sharing.engine import Bits
from colonnade_core.sharing.masking import Masking, total

# A digit's seven thresholds are stored in the order 1, 3, 5, 7, 2, 6, 4. The lowest digit may
# start with one or two zeros for padding, and then has no use for the first four or six.
_UNUSED_ROWS = (0, 4, 6)
# Joining the lowest group is cheapest, so a deeper tree sends less. That pays for many values.
_MANY = 1 << 15
_DEPTH_FOR_MANY = 10


def carry(masking: Masking, addend: Words, bits: int) -> Bits:
    """Return shares of whether adding the addends' low `bits` bits (1 to 63) carries."""
    flat = np.ascontiguousarray(addend).reshape(-1)
    digits, padding = -(-bits // 3), -bits % 3
    shape = 7 * digits - _UNUSED_ROWS[padding], plane_words(len(flat))

    def thresholds() -> Words:
        table = np.empty((7 * digits, shape[1]), np.uint64)
        _fill_thresholds(flat, padding, table)
        return table[_UNUSED_ROWS[padding] :]

    table = masking.deal(PLANES, shape, thresholds)
    # By group of digits: whether it generates a carry, and whether it passes one on.
    groups = (np.zeros if masking.is_arbiter else np.empty)((2, digits, shape[1]), np.uint64)
    if not masking.is_arbiter:
        _pick_thresholds(flat, padding, table, masking.is_leader, groups[0], groups[1])

    spare_rounds = _DEPTH_FOR_MANY if len(flat) >= _MANY else 0
    while (count := groups.shape[1]) > 1:
        pairs = max(min(count // 2, count - spare_rounds), 1)
        groups = _join(masking, groups, pairs, settled=count == digits)
        spare_rounds -= 1

    carries = np.empty(len(flat), np.bool_)
    spread_plane(groups[0, 0], carries)
    return carries.reshape(addend.shape)


def _join(masking: Masking, groups: Words, pairs: int, settled: bool) -> Words:
    """Join the lowest pairs of neighbouring groups, in one round."""
    generates, passes = groups[:, : 2 * pairs]
    # No carry enters the lowest group, so whether it would pass one on is never needed.
    inputs = np.concatenate([passes[1::2], generates[::2], passes[2::2]])
    wires = masking.open(PLANES, inputs if settled else masking.settle(PLANES, inputs))
    joined = np.empty((2, groups.shape[1] - pairs, groups.shape[2]), np.uint64)
    masks = total(PLANES, wires.masks.values())
    _join_opened(groups, wires.opened, masks, masking.is_leader, masking.is_arbiter, joined)
    return joined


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


@kernel(reads(3), reads(2), reads(2), INT, INT, writes(3))
def _join_opened(
    groups: Words, opened: Words, masks: Words, leader: int, arbiter: int, joined: Words
) -> None:
    """A pair generates if its high group does or passes the low one's on; it passes if both do."""
    pairs = groups.shape[1] - joined.shape[1]
    leads, deals = _fill(leader, 0), _fill(arbiter, 0)
    for kind in range(2):
        for group in range(joined.shape[1]):
            target, high = joined[kind, group], groups[kind, min(2 * group + 1, group + pairs)]
            if group >= pairs or (kind, group) == (1, 0):
                for w in range(len(target)):
                    target[w] = high[w]
                continue
            low = (kind + 1) * pairs + group - kind
            x, x_mask, y, y_mask = opened[group], masks[group], opened[low], masks[low]
            kept = _fill(1 - kind, 0)
            for w in range(len(target)):  # `Masking.product`, fused.
                both = x[w] & (y_mask[w] ^ y[w] & leads) ^ x_mask[w] & (y[w] ^ y_mask[w] & deals)
                target[w] = high[w] & kept ^ both
