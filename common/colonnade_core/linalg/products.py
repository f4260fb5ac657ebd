"""Matrix products modulo 2^64, for which there is no BLAS."""

import numpy as np

from colonnade_core.linalg.arrays import Words
from colonnade_core.linalg.compiled import kernel, reads, writes

_TILE = 512  # Words of each long row to work on at a time, so that operands stay in the cache.


def matmul(left: Words, right: Words, add_to: Words | None = None) -> Words:
    """Return `left @ right`, fastest where `right` has long rows."""
    shape = len(left), right.shape[1]
    out = np.zeros(shape, np.uint64) if add_to is None else add_to
    if left.shape[1] != len(right) or out.shape != shape:
        raise ValueError("The shapes do not fit.")
    _matmul(np.ascontiguousarray(left), np.ascontiguousarray(right), out)
    return out


def inner(left: Words, right: Words) -> Words:
    """Return `left @ right.T`, fastest where both have long rows."""
    if left.shape[1] != right.shape[1]:
        raise ValueError("The shapes do not fit.")
    out = np.zeros((len(left), len(right)), np.uint64)
    _inner(np.ascontiguousarray(left), np.ascontiguousarray(right), out)
    return out


@kernel(reads(2), reads(2), writes(2))
def _matmul(left: Words, right: Words, out: Words) -> None:
    depth, length = right.shape
    fives = depth - depth % 5
    for start in range(0, length, _TILE):
        stop = min(start + _TILE, length)
        for i in range(len(left)):
            target = out[i, start:stop]
            for j in range(0, fives, 5):
                a, b, c = left[i, j], left[i, j + 1], left[i, j + 2]
                d, e = left[i, j + 3], left[i, j + 4]
                v, w = right[j, start:stop], right[j + 1, start:stop]
                x, y = right[j + 2, start:stop], right[j + 3, start:stop]
                z = right[j + 4, start:stop]
                for n in range(len(target)):
                    target[n] += a * v[n] + b * w[n] + c * x[n] + d * y[n] + e * z[n]
            for j in range(fives, depth):
                a, v = left[i, j], right[j, start:stop]
                for n in range(len(target)):
                    target[n] += a * v[n]


@kernel(reads(2), reads(2), writes(2))
def _inner(left: Words, right: Words, out: Words) -> None:
    length, fives = left.shape[1], len(right) - len(right) % 5
    for start in range(0, length, _TILE):
        stop = min(start + _TILE, length)
        for j in range(0, fives, 5):
            u, v, w = right[j, start:stop], right[j + 1, start:stop], right[j + 2, start:stop]
            y, z = right[j + 3, start:stop], right[j + 4, start:stop]
            for i in range(len(left)):
                x = left[i, start:stop]
                a = b = c = d = e = np.uint64(0)
                for n in range(len(x)):
                    a, b, c = a + x[n] * u[n], b + x[n] * v[n], c + x[n] * w[n]
                    d, e = d + x[n] * y[n], e + x[n] * z[n]
                for offset, total in enumerate((a, b, c, d, e)):
                    out[i, j + offset] += total
        for j in range(fives, len(right)):
            y = right[j, start:stop]
            for i in range(len(left)):
                x = left[i, start:stop]
                total = np.uint64(0)
                for n in range(len(x)):
                    total += x[n] * y[n]
                out[i, j] += total
