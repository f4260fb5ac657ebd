"""Opens to the leader the means of consenting participants' columns in each cluster.

A column may be of any size, and its size is no more the leader's to know than its values. So sums
are written in digits at fixed places that span all floats, and only the owner knows which few
places its column uses.

1. The owner cuts each value into digits, and the digits are summed by cluster on shares.
2. Carries are passed on, which leaves the one way to write each sum.
3. All but each sum's leading bits are cleared: the low bits of an exact sum of floats are those of
   its smallest terms, and would give them away.
4. The digits are moved to their places and opened, as zeros for a cluster that is too small.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from colonnade_core.algorithms.clustering.profiles.sums import (
    SMALLEST_PROFILED,
    Members,
    cluster_sums,
)
from colonnade_core.algorithms.inputs import Rows
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Floats, Ints, Words, spans, words
from colonnade_core.points.columns import largest_magnitudes
from colonnade_core.sharing import Engine, Shares, snp

SHOWN_BITS = 36  # Of each sum, which gives its mean to about 11 significant digits.
BLOCK_BITS = 1 << 18
_DIGITS = 4  # They hold at least 105 bits below a column's largest value.
_LOWEST, _HIGHEST = -1074, 1024  # The exponents of floats.

PROFILES = Disclosure(
    "the column names, categories and rough spreads of each consenting partner, and their exact "
    "means in each cluster, trusting the business node's software",
    BUSINESS,
    "all rows",
    2**64,
    consent="exact-profiles",
)


def disclosure(rows: int, k: int, columns: int) -> Disclosure:
    """Return what `reveal_profiles` opens: a sign and digits for each mean."""
    return PROFILES.sized(PROFILES.values, k * columns * (1 + _places(rows)))


def reveal_profiles(
    engine: Engine,
    members: Members,
    widths: Sequence[int],
    originals: Rows | None,
) -> dict[int, Floats]:
    """Return the leader each holder's means, clusters by columns, NaN for a small cluster.

    `widths` is zero for the holders that are not profiled, and their `originals` are None.
    """
    rows = len(members.labels)
    bits, own = _digit_bits(rows), np.empty((rows, 0)) if originals is None else originals
    _, exponents = np.frexp(largest_magnitudes(own))
    tops = np.maximum((exponents.astype(np.int64) - _LOWEST - 1) // bits, _DIGITS - 1)

    def tables(part: Floats) -> Words:
        return np.stack([*_digits(part, tops, bits)][::-1])

    sums = cluster_sums(engine, members, widths, own, tables, _DIGITS)
    negative = engine.to_ring(engine.is_negative(_carry(engine, sums, bits)[-1]))
    digits = _carry(engine, sums - engine.multiply(2 * negative, sums), bits)
    digits = _keep_leading_bits(engine, digits, bits)

    places = np.zeros((_DIGITS + 1, sum(widths), _places(rows)), np.uint64)
    columns = sum(widths[: engine.party]) + np.arange(len(tops))
    for digit, marks in enumerate(places):
        marks[columns, tops + digit + 1 - _DIGITS] = 1
    placed = engine.multiply(
        digits, snp.as_shares(places), lambda x, y: np.einsum("dkc,dcp->kcp", x, y)
    )
    opened = engine.reveal(snp.dstack([negative, placed]), PROFILES)
    if opened is None:
        return {}
    means = np.split(decode_means(opened, bits, members.sizes[:, None]), np.cumsum(widths), axis=1)
    return dict(enumerate(means[:-1]))


def _digit_bits(rows: int) -> int:
    return 61 - rows.bit_length()


def _places(rows: int) -> int:
    return (_HIGHEST - _LOWEST) // _digit_bits(rows) + 2


def _digits(values: Floats, tops: Ints, bits: int) -> Iterator[Words]:
    """Yield signed digits as columns by rows, from each column's top place down."""
    rest = np.ldexp(values, (-_LOWEST - bits * tops).astype(np.intc)).T
    for _ in range(_DIGITS):
        digit = np.rint(rest)
        yield words(digit)
        rest = np.ldexp(rest - digit, bits)


def _carry(engine: Engine, sums: Shares, bits: int) -> Shares:
    """Return digits in [0, 2^bits), lowest first, and one more that has the sign."""
    digits, carried = [], snp.zeros(1)
    for total in sums:
        value = total + carried
        carried = engine.truncate(value, bits)
        digits.append(value - (carried << np.uint64(bits)))
    return snp.stack([*digits, carried])


def _keep_leading_bits(engine: Engine, digits: Shares, bits: int) -> Shares:
    """Clear each bit that lies SHOWN_BITS or more below its number's highest set bit."""
    numbers = digits.reshape(len(digits), -1).T
    length, shifts = len(digits) * bits, np.arange(bits, dtype=np.uint64)
    count_bits = length.bit_length() + 1

    def cut(engine: Engine, block: slice) -> Shares:
        marks = engine.top_bit(numbers[block, :, None] << shifts[::-1], bits)
        marks = marks.reshape(-1, length)  # Each number's bits, lowest first.
        from_top = engine.to_ring(marks[:, : SHOWN_BITS - 1 : -1], count_bits).cumsum(axis=1)
        too_low = engine.is_negative(-from_top[:, ::-1], count_bits)
        cleared = engine.and_(marks[:, :-SHOWN_BITS], too_low)
        kept = engine.to_ring(marks ^ snp.pad(cleared, ((0, 0), (0, SHOWN_BITS))))
        return (kept.reshape(-1, len(digits), bits) << shifts).sum(axis=-1)

    blocks = engine.schedule.map_blocks(cut, spans(len(numbers), BLOCK_BITS // length))
    return snp.concatenate([numbers[:0], *blocks]).T.reshape(digits.shape)


def decode_means(opened: Ints, bits: int, counts: Ints) -> Floats:
    negative, digits = opened[..., 0], opened[..., 1:]
    worths = np.array([1 << bits * place for place in range(digits.shape[-1])], object)
    means = digits.astype(object) @ worths / (np.maximum(counts, 1).astype(object) << -_LOWEST)
    return np.where(counts < SMALLEST_PROFILED, np.nan, means.astype(float) * (1 - 2 * negative))
