"""Names and small helpers for the arrays that the core passes around."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Words = NDArray[np.uint64]  # Integers modulo 2^64; signed ones in two's complement.
Flags = NDArray[np.bool_]
Shape = tuple[int, ...]


def words(integers: ArrayLike) -> Words:
    """Return signed integers as words, with at least one axis: numpy's scalars warn on wrapping."""
    return np.atleast_1d(np.asarray(integers, np.int64)).view(np.uint64)


def signed(values: Words) -> Ints:
    return values.view(np.int64)


def spans(count: int, largest: int) -> list[slice]:
    """Cut a range into as few pieces as `largest` allows, all of one size but for the last."""
    size = -(-count // -(-count // largest)) if count else 1
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def slices(sizes: Iterable[int]) -> list[slice]:
    """Return where each piece lies when pieces of these sizes are laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
