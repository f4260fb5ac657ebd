"""Wide products, quotients, roots and logarithms of shares. No result depends on the masks.

All but the product bring their argument into [1, 2) by its leading bit, and read a table of
parabolas there. They are off by at most one unit plus 2^-27 of the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from colonnade_core.linalg.arrays import Floats, Words, words
from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing.engine import Bilinear, Engine
from colonnade_core.sharing.secret_numpy import Shares

POINT = 30  # Fraction bits of logarithms, and of the tables.
_LIMB = 21
_TOP = 61  # Where a normalised number has its leading bit.
_INDEX_BITS = 9
_REST_BITS = POINT - _INDEX_BITS


def wide_product(
    engine: Engine, x: Shares, y: Shares, shift: int, operation: Bilinear = np.multiply
) -> Shares:
    """Return `operation(x, y) / 2^shift` rounded half up, though the product may pass 64 bits.

    The operands must lie within 2^62, and the operation add up at most 2^16 products.
    """
    left, right = engine.mask(*_limbs(engine, x, y))
    digits = [snp.zeros(1)] * 5
    for i in range(3):
        for j in range(3):
            pair = left.map(_pick(i)), right.map(_pick(j))
            digits[i + j] = digits[i + j] + engine.product(*pair, operation)
    if shift:
        place, bit = divmod(shift - 1, _LIMB)
        digits[place] = digits[place] + engine.constant(1 << bit)
    while shift > _LIMB:
        digits[:2] = [engine.truncate(digits[0], _LIMB) + digits[1]]
        shift -= _LIMB
    result = engine.truncate(digits[0], shift)
    for place, digit in enumerate(digits[1:], 1):
        result = result + digit * np.uint64((1 << _LIMB * place - shift) % (1 << 64))
    return result


def divide(engine: Engine, numerators: Shares, denominators: Shares, precision: int) -> Shares:
    """Return quotients with `precision` fraction bits, at most 58. They must lie within 2^58.

    The arrays broadcast. Denominators lie in [0, 2^62), and zero counts as one.
    """
    number = _normalise(engine, denominators)
    scaled = wide_product(engine, numerators, number.scale(engine), _TOP - 2 - precision)
    return wide_product(engine, scaled, _evaluate(engine, _reciprocal, number.fraction), POINT + 2)


def square_root(engine: Engine, x: Shares, precision: int = 0) -> Shares:
    """Return roots with `precision` fraction bits, at most 28, for x in [0, 2^62)."""
    number = _normalise(engine, x)
    steps = np.arange(8)
    fine = _choose(number.fine, np.rint(2 ** (POINT + (1 - steps) / 2)))
    root = engine.multiply(_evaluate(engine, _root, number.fraction), fine)
    coarse = _choose(number.coarse, 1 << 28 - 4 * steps) - number.zero  # Zero is in the last.
    root = engine.multiply(engine.truncate(root, POINT), coarse)
    return engine.truncate(root + engine.constant(1 << 28 - precision >> 1), 28 - precision)


def log2(engine: Engine, x: Shares) -> Shares:
    """Return logarithms with POINT fraction bits, for x in [0, 2^62). Zero counts as one."""
    number = _normalise(engine, x)
    steps = np.arange(8)
    whole = _choose(number.coarse, _TOP - 8 * steps) + _choose(number.fine, -steps)
    return (whole << np.uint64(POINT)) + _evaluate(engine, _logarithm, number.fraction)


def exp2(engine: Engine, y: Shares) -> Shares:
    """Return 2^y as an integer, for y below 60 with POINT fraction bits."""
    raised = y + engine.constant(2 << POINT)
    raised -= engine.negative_part(raised)[1]  # Below 2^-2, all round to zero.
    whole = engine.truncate(raised, POINT)
    marks = engine.look_up(whole, np.uint64(1) << np.arange(64, dtype=np.uint64), _TOP + 1)
    mantissa = _evaluate(engine, np.exp2, raised - (whole << np.uint64(POINT)))
    return wide_product(engine, mantissa, _join_bits(engine.to_ring(marks)), POINT + 2)


@dataclass(frozen=True, repr=False)
class _Normalised:
    """A number as (1 + fraction / 2^POINT) * 2^(61 - 8 coarse - fine), the last two one-hot."""

    fraction: Shares
    coarse: Shares
    fine: Shares
    zero: Shares  # 1 where the number was zero, and was taken as one.

    def scale(self, engine: Engine) -> Shares:
        """Return the power of two that moves the leading bit to the top."""
        steps = np.arange(8)
        return engine.multiply(_choose(self.coarse, 1 << 8 * steps), _choose(self.fine, 1 << steps))


def _normalise(engine: Engine, x: Shares) -> _Normalised:
    def below(x: Shares, powers: list[int]) -> Shares:
        limits = engine.constant([1 << power for power in powers])
        return engine.to_ring(engine.is_negative(x[..., None] - limits, 63))

    def lift(x: Shares, small: Shares, step: int) -> tuple[Shares, Shares]:
        edge = snp.zeros((*x.shape, 1))
        marks = -snp.diff(small, prepend=edge + engine.constant(1), append=edge)
        return engine.multiply(x, _choose(marks, 1 << step * np.arange(8))), marks

    small = below(x, [*range(_TOP - 7, 0, -8), 0])
    zero = small[..., -1]
    x, coarse = lift(x + zero, small[..., :-1], 8)
    x, fine = lift(x, below(x, [*range(_TOP, _TOP - 7, -1)]), 1)
    fraction = engine.truncate(x - engine.constant(1 << _TOP), _TOP - POINT)
    return _Normalised(fraction, coarse, fine, zero)


def _evaluate(engine: Engine, function: Callable[[Floats], Floats], x: Shares) -> Shares:
    """Return a smooth function of x in [0, 1), both with POINT fraction bits."""
    table, lowest, ends = _parabolas(function)
    index = engine.truncate(x, _REST_BITS)
    entry = engine.to_ring(engine.look_up(index, table, ends[-1]))
    fields = snp.split(entry, ends[:-1], axis=-1)
    value, *others = (
        _join_bits(field) + engine.constant(low) for field, low in zip(fields, lowest, strict=True)
    )
    [rest] = engine.mask(x - (index << np.uint64(_REST_BITS)))
    for coefficient in others:
        product = engine.product(engine.mask(value)[0], rest)
        value = coefficient + engine.truncate(
            product + engine.constant(1 << _REST_BITS - 1), _REST_BITS
        )
    return value


@cache
def _parabolas(function: Callable[[Floats], Floats]) -> tuple[Words, list[int], list[int]]:
    """Return each interval's packed coefficients, the least of each kind, and where each ends."""
    nodes = np.array([0, 0.4, 0.9])  # The first makes powers of two exact.
    values = function((np.arange(1 << _INDEX_BITS) + nodes[:, None]) / (1 << _INDEX_BITS))
    coefficients = np.rint(np.linalg.solve(np.vander(nodes), values) * 2**POINT).astype(np.int64)
    table, ends = np.zeros(1 << _INDEX_BITS, np.uint64), [0]
    for row in coefficients:
        table |= words(row - row.min()) << np.uint64(ends[-1])
        ends.append(ends[-1] + int(np.ptp(row)).bit_length())
    return table, coefficients.min(axis=1).tolist(), ends[1:]


def _reciprocal(fraction: Floats) -> Floats:
    return 1 / (1 + fraction)


def _root(fraction: Floats) -> Floats:
    return np.sqrt(1 + fraction)


def _logarithm(fraction: Floats) -> Floats:
    return np.log2(1 + fraction)


def _limbs(engine: Engine, x: Shares, y: Shares) -> tuple[Shares, Shares]:
    """Cut each into three limbs. Where exactly the cuts fall does not change a product."""
    rest, limbs = snp.concatenate([x.reshape(-1), y.reshape(-1)]), []
    for _ in range(2):
        high = engine.truncate(rest, _LIMB, exact=False)
        limbs.append(rest - (high << np.uint64(_LIMB)))
        rest = high
    both = snp.stack([*limbs, rest])
    return both[:, : x.size].reshape(3, *x.shape), both[:, x.size :].reshape(3, *y.shape)


def _pick(index: int) -> Callable[[Words], Words]:
    return lambda limbs: limbs[index]


def _choose(marks: Shares, values: ArrayLike) -> Shares:
    return marks @ words(values)


def _join_bits(bits: Shares) -> Shares:
    return _choose(bits, 1 << np.arange(bits.shape[-1]))
