"""The types of secret arrays, and the numpy functions that are right on them.

At run time all of these are plain numpy. The stub beside this file gives the type checker stricter
types, with only the operations that each party may apply to its own addend.
"""

import numpy as np
from numpy import (
    ascontiguousarray,
    broadcast_to,
    column_stack,
    concatenate,
    diff,
    dstack,
    hstack,
    pad,
    split,
    stack,
    sum,
    vstack,
    zeros_like,
)

from colonnade_core.linalg.arrays import Flags, Words

Shares, Bits = Words, Flags
as_shares = as_bits = addend = np.asarray
xor = np.bitwise_xor.reduce


def zeros(shape):
    return np.zeros(shape, np.uint64)


def zero_bits(shape):
    return np.zeros(shape, np.bool_)
