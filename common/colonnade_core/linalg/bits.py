"""Kernels that move bits about.

Those that transpose or pack see n values as 64 rows of ceil(n / 64) and work along the rows, which
vectorises. So in a *plane*, which holds one bit of every value, bit r of word w is that of value
r * words + w.
"""

import numpy as np

from colonnade_core.linalg.arrays import Words
from colonnade_core.linalg.compiled import INT, inlined, kernel, reads, writes

TILE = 64  # Words of each plane to work on at a time.
_ONE = np.uint64(1)


def plane_words(count: int) -> int:
    return -(-count // 64)


@inlined
def load_planes(values: Words, shift: int, start: int, width: int, tile: Words) -> None:
    """Fill `tile[b, :width]` with plane b of `values << shift`, from word `start` on."""
    stride = (len(values) + 63) // 64
    for row in range(64):
        source, target = values[row * stride + start : row * stride + start + width], tile[row]
        for w in range(len(source)):
            target[w] = source[w] << np.uint64(shift)
        for w in range(len(source), width):
            target[w] = 0
    gap, mask = 32, np.uint64(0xFFFFFFFF)
    while gap:  # Transpose each 64 x 64 bit matrix by swapping ever smaller corners.
        step = np.uint64(gap)
        for row in range(64):
            if not row & gap:
                low, high = tile[row], tile[row + gap]
                for w in range(width):
                    swapped = ((low[w] >> step) ^ high[w]) & mask
                    high[w] ^= swapped
                    low[w] ^= swapped << step
        gap >>= 1
        mask ^= mask << np.uint64(gap)


@kernel(reads(2), INT, writes(2))
def pack_low_bits(rows: Words, bits: int, packed: Words) -> None:
    """Pack the low `bits` bits of 64 rows into `bits` rows."""
    mask = (_ONE << np.uint64(bits)) - _ONE
    for row in range(64):
        word, offset = divmod(row * bits, 64)
        source, target = rows[row], packed[word]
        kept = ~np.uint64(0) if offset else np.uint64(0)
        for w in range(len(source)):
            target[w] = (target[w] & kept) | (source[w] & mask) << np.uint64(offset)
        if offset + bits > 64:
            target = packed[word + 1]
            for w in range(len(source)):
                target[w] = (source[w] & mask) >> np.uint64(64 - offset)


@kernel(reads(2), INT, writes(2))
def unpack_low_bits(packed: Words, bits: int, rows: Words) -> None:
    """Undo `pack_low_bits`, leaving arbitrary high bits."""
    for row in range(64):
        word, offset = divmod(row * bits, 64)
        low, high, target = packed[word], packed[min(word + 1, bits - 1)], rows[row]
        down, up = np.uint64(offset), np.uint64(63 - offset)
        for w in range(len(target)):
            target[w] = low[w] >> down | high[w] << up << _ONE


@kernel(reads(2), reads(1), reads(1), writes(1))
def xor_marked_entries(marks: Words, offsets: Words, table: Words, out: Words) -> None:
    """XOR together `table[(offsets[i] + 64 w + b) % len(table)]` where word w has bit b set."""
    last = len(table) - 1
    for i in range(len(marks)):
        total = np.uint64(0)
        for w, word in enumerate(marks[i]):
            first = (np.int64(offsets[i]) + 64 * w) & last
            if first + 63 <= last:
                entries = table[first:]
                for b in range(64):
                    total ^= entries[b] & -(word >> np.uint64(b) & _ONE)
            else:
                for b in range(64):
                    total ^= table[(first + b) & last] & -(word >> np.uint64(b) & _ONE)
        out[i] = total
