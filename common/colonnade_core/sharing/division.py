"""Exact division of shared totals by shared counts."""

from functools import lru_cache

import numpy as np

from colonnade_core.linalg.arrays import Words
from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing.engine import Engine
from colonnade_core.sharing.secret_numpy import Shares


def divide_by_counts(
    engine: Engine, totals: Shares, counts: Shares, *, max_total: int, max_count: int, max_mean: int
) -> tuple[Shares, Shares]:
    """Return each total over its count, rounded half up, and 1 where the count is zero.

    The arrays broadcast. A zero count must have a zero total, and gives zero. The `max_` values
    are public bounds on magnitudes, and `max_mean * max_count` must be below 2^59.

    1. Look each count's reciprocal up in a public table.
    2. Multiply by it, and again for the remainder, until the quotient is at most 2 too low.
    3. Compare the remainder with the count, which also removes what the masks left in step 2.
    """
    precision = 61 - max_mean.bit_length()
    if max_count.bit_length() >= precision:
        raise ValueError("The counts and the means are too large to divide in 64 bits.")
    table = _reciprocals(max(max_count.bit_length(), 6), precision)
    entry = engine.to_ring(engine.look_up(counts, table, precision + 2))
    empty = entry[..., 0]
    reciprocals = (entry[..., 1:] << np.arange(precision + 1, dtype=np.uint64)).sum(axis=-1)
    counts = counts + empty

    remainder, reciprocal, count = engine.mask(totals, reciprocals, counts)
    quotients = snp.zeros(1)
    while True:
        step = engine.truncate(engine.product(remainder, reciprocal), precision, exact=False)
        quotients = quotients + step
        totals = totals - engine.product(engine.mask(step)[0], count)
        error = max_total / 2 ** (precision + 1)
        if error < 0.5:
            break
        max_total = int(max_count * (2 + error)) + 1
        [remainder] = engine.mask(totals)

    short = snp.stack([2 * totals - counts, 2 * totals - 3 * counts])
    reached = engine.negate(engine.is_negative(short, max_count.bit_length() + 4))
    return quotients + engine.to_ring(reached).sum(axis=0), empty


@lru_cache(maxsize=1)
def _reciprocals(count_bits: int, precision: int) -> Words:
    """Return 2^precision / count, rounded, above a low bit that says whether the count is zero."""
    table = np.arange(1 << count_bits, dtype=np.uint64)
    table[1:] = (np.uint64(2 << precision) // table[1:] + np.uint64(1)) & ~np.uint64(1)
    table[0] = 1
    return table
