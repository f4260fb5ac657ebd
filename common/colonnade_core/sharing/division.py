"""Exact division of shared totals by shared counts."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing.engine import Engine
from colonnade_core.sharing.functions import Table, divide
from colonnade_core.sharing.secret_numpy import Shares

_LARGEST_TABLE = 1 << 21  # Beyond it, a table costs more in bytes than it saves in exchanges.


def divide_by_counts(
    engine: Engine, totals: Shares, counts: Shares, *, max_total: int, max_count: int, max_mean: int
) -> tuple[Shares, Shares]:
    """Return each total over its count, rounded half up, and 1 where the count is zero.

    The arrays broadcast. A zero count must have a zero total, and gives zero. The `max_` values
    are public bounds on magnitudes, and `max_mean * max_count` must be below 2^57.

    1. Look each count's reciprocal up in a public table, in limbs whose products fit a word.
    2. Multiply by it, which gives the quotient with `point` fraction bits, within a few units.
    3. Round. A quotient that is not on a boundary is further than that from it, so this is exact.
    """
    engine.promise_range("a total's bound", totals, -max_total, max_total + 1)
    engine.promise_range("a count's bound", counts, 0, max_count + 1)
    engine.promise("a mean's bound", lambda t, c: np.abs(t) <= c * float(max_mean), totals, counts)
    if max_count >= _LARGEST_TABLE:
        return _divide_and_correct(engine, totals, counts, max_mean)
    total_bits = max(max_total, max_count).bit_length()
    limb, room = 61 - total_bits, 62 - (max_mean + 2).bit_length()
    needed = (10 * max_count).bit_length()  # Then five units are at most 1 / (2 count).
    if needed > room or limb < 2:
        raise ValueError("The counts and the means are too large to divide in 64 bits.")
    point = min(max(needed, needed + total_bits - limb), room)
    widths = tuple(min(rest, limb) for rest in range(needed + total_bits - point, 0, -limb))

    empty, *limbs = _reciprocals(max(max_count.bit_length(), 6), point, widths).read(engine, counts)
    total, top, *lower = engine.mask(totals, *limbs)
    carried = snp.zeros(1)
    for part, width in zip(lower[::-1], widths[::-1], strict=True):
        carried = engine.truncate(engine.product(total, part) + carried, width, exact=False)
    # The quotient is less than four units too low, or one too high.
    rounding = engine.constant((1 << point - 1) + (4 << point - needed))
    return engine.truncate(engine.product(total, top) + carried + rounding, point), empty


def _divide_and_correct(
    engine: Engine, totals: Shares, counts: Shares, max_mean: int
) -> tuple[Shares, Shares]:
    """Take a quotient that is a few units off, and count by how many its remainder is."""
    empty = engine.to_ring(engine.is_negative(counts - engine.constant(1)))
    counts = counts + empty
    rough = divide(engine, totals, counts, 0)
    doubled_rest = 2 * (totals - engine.multiply(rough, counts)) + counts
    error = 2 + (max_mean >> 27)
    steps = words(np.arange(1 - error, error + 1)).reshape(-1, *[1] * rough.ndim)
    short = engine.to_ring(engine.is_negative(doubled_rest - 2 * counts * steps))
    return rough + engine.constant(error) - short.sum(axis=0), empty


@lru_cache(maxsize=2)
def _reciprocals(count_bits: int, point: int, widths: tuple[int, ...]) -> Table:
    """Return whether each count is zero, and limbs of 2^point / count by long division."""

    def columns() -> Iterator[Ints]:
        counts = np.arange(1 << count_bits)
        yield (counts == 0).astype(np.int64)
        rest = np.minimum(counts, 1)
        counts[0] = 1
        for width in point, *widths:
            limb, rest = np.divmod(rest << width, counts)
            yield limb

    return Table(columns())
