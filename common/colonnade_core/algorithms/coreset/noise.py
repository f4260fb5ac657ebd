"""Discrete Gaussian noise, which the arbiter adds to its share, so that no holder knows it."""

import math
import secrets
from collections.abc import Callable

import numpy as np

from colonnade_core.crypto.streams import SEED_BYTES, Stream
from colonnade_core.linalg.arrays import Ints, Shape, signed, words
from colonnade_core.sharing import Engine, Shares, snp

TAIL = 10  # No noise passes this many times its scale. The chance that it would is under 1e-22.
_MOST_PROPOSALS = 1 << 20

Draw = Callable[[Shape, float], Ints]


def discrete_gaussian(shape: Shape, scale: float) -> Ints:
    """Draw integers with chances in proportion to exp(-z^2 / 2 scale^2), by rejection.

    Proposals are uniform integers, and no float is ever rounded into a result, so there are no
    gaps. Only the chance of keeping a proposal is rounded, to a double and then to 63 bits.
    """
    stream = Stream(secrets.token_bytes(SEED_BYTES), "noise")
    bits, missing, kept = math.ceil(TAIL * scale).bit_length() + 1, math.prod(shape), []
    while missing > 0:
        proposals, coins = stream.words((2, min(20 * missing, _MOST_PROPOSALS)))
        values = signed(proposals) >> 64 - bits
        chances = np.ldexp(np.exp(-0.5 * (values / scale) ** 2), 63).astype(np.uint64)
        kept.append(values[coins >> np.uint64(1) < chances][:missing])
        missing -= len(kept[-1])
    return np.concatenate(kept).reshape(shape)


def add_noise(engine: Engine, sums: Shares, scale: float, draw: Draw = discrete_gaussian) -> Shares:
    """Return unsettled shares of the sums plus noise. A sole holder draws the noise itself."""
    if engine.is_arbiter or engine.holders == 1:
        return sums + snp.as_shares(words(draw(sums.shape, scale)))
    return sums
