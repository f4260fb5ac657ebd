"""A secret order of the n x n pairs of rows, computed a block at a time.

A shuffled list of the pairs would take 4 n^2 bytes. This is a Feistel network on (first, second)
modulo n, whose round functions are tables of cryptographic random numbers.
"""

import numpy as np
from numpy.typing import NDArray

from colonnade_core.crypto.streams import Stream
from colonnade_core.linalg.arrays import Flags, Floats, Ints, Words
from colonnade_core.linalg.compiled import INT, inlined, kernel, reads, writes

Pairs = NDArray[np.uint32]  # The first rows, above the second rows.

_ROUNDS = 10  # As in FF1, the standard cipher for small domains.
_CHUNK = 2048


class Permutation:
    def __init__(self, seed: bytes, rows: int) -> None:
        words = Stream(seed, "permutation").words((_ROUNDS, rows))
        self._tables = (words % np.uint64(rows)).astype(np.uint32)

    def pairs(self, block: slice) -> Pairs:
        """Return the pairs that stand at these places of the permuted sequence."""
        pairs = np.empty((2, block.stop - block.start), np.uint32)
        _fill_pairs(self._tables, block.start, pairs)
        return pairs


@inlined
def _turn(values: Pairs, others: Pairs, table: Pairs) -> None:
    rows = np.uint32(len(table))
    for i in range(len(values)):
        turned = np.uint32(values[i] + table[others[i]])
        values[i] = min(turned, np.uint32(turned - rows))


@kernel(reads(2, "uint32"), INT, writes(2, "uint32"))
def _fill_pairs(tables: Pairs, start: int, pairs: Pairs) -> None:
    rows = tables.shape[1]
    first, second = divmod(start, rows)
    for offset in range(0, pairs.shape[1], _CHUNK):
        firsts, seconds = pairs[0, offset : offset + _CHUNK], pairs[1, offset : offset + _CHUNK]
        for i in range(len(firsts)):
            firsts[i], seconds[i] = first, second
            first, second = (first, second + 1) if second + 1 < rows else (first + 1, 0)
        for number in range(0, len(tables), 2):
            _turn(firsts, seconds, tables[number])
            _turn(seconds, firsts, tables[number + 1])


@kernel(reads(1, "float64"), reads(2, "uint32"), writes(1))
def add_differences(component: Floats, pairs: Pairs, mask: Words) -> None:
    """Add to the mask the bits of each pair's difference."""
    for i in range(len(mask)):
        mask[i] += np.float64(component[pairs[0, i]] - component[pairs[1, i]]).view(np.uint64)


@kernel(reads(1, "bool_"), reads(2, "uint32"), writes(1, "int64"))
def add_signs(positive: Flags, pairs: Pairs, weights: Ints) -> None:
    """Add each pair's sign to the weight of its first row, which undoes the permutation."""
    for i in range(len(positive)):
        weights[pairs[0, i]] += 2 * np.int64(positive[i]) - 1
