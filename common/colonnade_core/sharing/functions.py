"""Wide products, quotients, roots and logarithms of shares. No result depends on the masks.

All but the product and the exact `divide_by_counts` shift their argument until its leading bit is
at the top, and read a table of parabolas there. They are off by at most one unit plus 2^-27 of the
result. The rough root takes a quartic instead, at half the cost.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from colonnade_core.linalg.arrays import Floats, Ints, Words, slices, words
from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing.engine import Bilinear, Engine
from colonnade_core.sharing.secret_numpy import Shares

POINT = 30  # Fraction bits of logarithms, and of the tables.
_QUARTIC_BITS = 14  # Of the argument of a rough root's polynomial.
_LIMB = 21
_TOP = 61  # Where a normalised number has its leading bit.
_COARSE = np.arange(8)  # Steps of eight bits, by which it is first shifted.
_LARGEST_TABLE = 1 << 21  # Beyond it, a table costs more in bytes than it saves in exchanges.


class Table:
    """Public integer columns, read at a secret row. They are packed, as each bit costs a word."""

    def __init__(self, columns: Iterable[Ints]) -> None:
        self._least: list[int] = []
        widths: list[int] = []
        packed: list[Words] = []
        for column in columns:
            word, bit = divmod(sum(widths), 64)
            self._least.append(int(column.min()))
            values = words(column - self._least[-1])
            widths.append(int(values.max()).bit_length())
            if word == len(packed):
                packed.append(np.zeros_like(values))
            packed[word] |= values << np.uint64(bit)
            if bit + widths[-1] > 64:
                packed.append(values >> np.uint64(64 - bit))
        self._packed, self._fields = np.stack(packed), slices(widths)

    def read(self, engine: Engine, rows: Shares) -> list[Shares]:
        """Return each column's value in these rows, in two rounds."""
        digits = engine.to_ring(engine.look_up(rows, self._packed, self._fields[-1].stop))
        return [
            digits[..., field] @ words(1 << np.arange(field.stop - field.start))
            + engine.constant(least)
            for field, least in zip(self._fields, self._least, strict=True)
        ]


def wide_product(
    engine: Engine, x: Shares, y: Shares, shift: int, operation: Bilinear = np.multiply
) -> Shares:
    """Return `operation(x, y) / 2^shift` rounded half up, though the product may pass 64 bits.

    The operands must lie within 2^62, and the operation add up at most 2^16 products.
    """
    engine.promise(
        "a wide product's count of terms",
        lambda *pair: operation(*(np.ones(each.shape, np.uint64) for each in pair)) <= 1 << 16,
        x,
        y,
    )
    left, right = engine.mask(*_limbs(engine, x, y))
    digits = [snp.zeros(1)] * 5
    for i in range(3):
        for j in range(3):
            pair = left.map(_pick(i)), right.map(_pick(j))
            digits[i + j] = digits[i + j] + engine.product(*pair, operation)
    if shift:
        place, bit = divmod(shift - 1, _LIMB)
        digits[place] = digits[place] + engine.constant(1 << bit)
    while shift > 60:
        digits[:2] = [engine.truncate(digits[0], _LIMB) + digits[1]]
        shift -= _LIMB

    # Cut the digits that straddle the point. All that lies below it then fits one word.
    fraction, result = digits[0], snp.zeros(1)
    if cuts := [*range(shift - _LIMB, 0, -_LIMB)]:
        shifts = np.reshape(cuts, (-1, *[1] * fraction.ndim))
        straddling = snp.stack(digits[1 : 1 + len(cuts)])
        high = engine.truncate(straddling, shifts, exact=False)
        low = straddling - (high << words(shifts))
        fraction = (
            fraction + (low << words(shift - shifts)).sum(axis=0) - engine.constant(2 << shift)
        )
        result = high.sum(axis=0) + engine.constant(2)
    for place in range(1 + len(cuts), len(digits)):
        result = result + digits[place] * np.uint64((1 << _LIMB * place - shift) % (1 << 64))
    return result + engine.truncate(fraction, shift)


def divide(engine: Engine, numerators: Shares, denominators: Shares, precision: int) -> Shares:
    """Return quotients with `precision` fraction bits, at most 58. They must lie within 2^58.

    The arrays broadcast. Denominators lie in [0, 2^62), and zero counts as one.
    """
    engine.promise(
        "a quotient's range",
        lambda top, bottom: np.abs(top / np.maximum(bottom, 1)) <= 2.0 ** (58 - precision),
        numerators,
        denominators,
    )
    number = _normalise(engine, denominators, 1)
    scale = engine.multiply(number.by_coarse(1 << 8 * _COARSE), number.by_fine(1 << np.arange(8)))
    scaled = wide_product(engine, numerators, scale, _TOP - 2 - precision)
    return wide_product(engine, scaled, _evaluate(engine, _reciprocal, number.excess), POINT + 2)


def rough_square_root(engine: Engine, x: Shares) -> Shares:
    """Return roots within a unit plus 2^-10 of the result, for x in [0, 2^62)."""
    number = _normalise(engine, x, 2)
    coefficients, gain = _root_quartic()
    top = engine.truncate(number.excess + engine.constant(1 << _TOP - 1), _TOP + 1 - _QUARTIC_BITS)
    [first] = engine.mask(top)
    square = engine.product(first, first)
    [second] = engine.mask(square)
    powers = top, square, engine.product(second, first), engine.product(second, second)
    quartic = snp.stack(powers, axis=-1) @ coefficients[1:] + engine.constant(coefficients[:1])
    coarse = number.by_coarse(1 << 28 - 4 * _COARSE) - number.zero  # Zero is in the last step.
    scale = engine.multiply(coarse, number.by_fine(round(gain * 2**43) * np.array([8, 4, 2, 1])))
    root = engine.multiply(engine.truncate(quartic, 43), scale)
    return engine.truncate(root + engine.constant(1 << POINT - 1), POINT)


def log2(engine: Engine, x: Shares) -> Shares:
    """Return logarithms with POINT fraction bits, for x in [0, 2^62). Zero counts as one."""
    number = _normalise(engine, x, 1)
    whole = number.by_coarse(_TOP - 8 * _COARSE) + number.by_fine(-np.arange(8))
    return (whole << np.uint64(POINT)) + _evaluate(engine, _logarithm, number.excess)


def exp2(engine: Engine, y: Shares) -> Shares:
    """Return 2^y as an integer, for y below 60 with POINT fraction bits."""
    engine.promise_range("an exponent's range", y, -1 << 62, 60 << POINT)
    raised = y + engine.constant(2 << POINT)
    raised -= engine.negative_part(raised)[1]  # Below 2^-2, all round to zero.
    whole = engine.truncate(raised, POINT)
    [power] = Table([1 << np.minimum(np.arange(64), _TOP)]).read(engine, whole)
    mantissa = _evaluate(engine, np.exp2, 2 * (raised - (whole << np.uint64(POINT))), POINT + 1)
    return wide_product(engine, mantissa, power, POINT + 2)


@dataclass(frozen=True, repr=False)
class _Normalised:
    """A number shifted left by coarse steps and then fine ones, as far as it stays below 2^62."""

    excess: Shares  # The shifted number less the least value that it can have.
    by_coarse: Callable[[ArrayLike], Shares]  # Picks from public values by the count of steps.
    by_fine: Callable[[ArrayLike], Shares]
    zero: Shares  # 1 where the number was zero, and was taken as one.


def _normalise(engine: Engine, x: Shares, fine_step: int) -> _Normalised:
    def below(x: Shares, powers: list[int]) -> Shares:
        small = engine.to_ring(engine.is_below(x, [1 << power for power in powers], 63))
        return small.transpose(*range(1, small.ndim), 0)

    def chooser(small: Shares) -> Callable[[ArrayLike], Shares]:
        return lambda values: engine.constant(values)[:1] + small @ np.diff(words(values))

    engine.promise_range("the range of a divisor, or of a root's or logarithm's x", x, 0, 1 << 62)
    small = below(x, [*range(_TOP - 7, 0, -8), 0])
    zero, by_coarse = small[..., -1], chooser(small[..., :-1])
    x = engine.multiply(x + zero, by_coarse(1 << 8 * _COARSE))
    least = _TOP + 1 - fine_step
    by_fine = chooser(below(x, [*range(least, _TOP - 7, -fine_step)]))
    x = engine.multiply(x, by_fine(1 << np.arange(0, 8, fine_step)))
    return _Normalised(x - engine.constant(1 << least), by_coarse, by_fine, zero)


@cache
def _root_quartic() -> tuple[Words, float]:
    """Return whole coefficients, lowest first, and the gain that gives POINT fraction bits."""
    tops = np.arange(1 << _QUARTIC_BITS - 2, 1 << _QUARTIC_BITS)
    roots = np.sqrt((tops + 0.5) / 2**_QUARTIC_BITS)
    fitted = np.polynomial.Polynomial.fit(tops, roots, 4, w=1 / roots).convert().coef
    return words(np.rint(fitted / -fitted[-1])), -fitted[-1] * 2**POINT


def _evaluate(
    engine: Engine, function: Callable[[Floats], Floats], x: Shares, bits: int = _TOP
) -> Shares:
    """Return, with POINT fraction bits, a smooth function of x in [0, 1), which has `bits`."""
    rest_bits = POINT - POINT // 3
    shifts = np.reshape([bits - POINT // 3, bits - POINT], (2, *[1] * x.ndim))
    index, rounded = engine.truncate(x, shifts)
    curve, slope, start = _parabolas(function).read(engine, index)
    rest, masked_curve = engine.mask(rounded - (index << np.uint64(rest_bits)), curve)
    [chord] = engine.mask((slope << np.uint64(rest_bits)) + engine.product(masked_curve, rest))
    rise = engine.product(chord, rest) + engine.constant(1 << 2 * rest_bits - 1)
    return start + engine.truncate(rise, 2 * rest_bits)


@cache
def _parabolas(function: Callable[[Floats], Floats]) -> Table:
    """Return each interval's coefficients, highest first."""
    nodes, intervals = np.array([0, 0.4, 0.9]), 1 << POINT // 3  # Zero makes powers of two exact.
    values = function((np.arange(intervals) + nodes[:, None]) / intervals)
    return Table(np.rint(np.linalg.solve(np.vander(nodes), values) * 2**POINT).astype(np.int64))


def _reciprocal(fraction: Floats) -> Floats:
    return 1 / (1 + fraction)


def _logarithm(fraction: Floats) -> Floats:
    return np.log2(1 + fraction)


def _limbs(engine: Engine, x: Shares, y: Shares) -> tuple[Shares, Shares]:
    """Cut each into three limbs. Where exactly the cuts fall does not change a product."""
    whole = snp.concatenate([x.reshape(-1), y.reshape(-1)])
    upper, top = engine.truncate(whole, np.array([[_LIMB], [2 * _LIMB]]), exact=False)
    both = snp.stack([whole - upper * (1 << _LIMB), upper - top * (1 << _LIMB), top])
    return both[:, : x.size].reshape(3, *x.shape), both[:, x.size :].reshape(3, *y.shape)


def _pick(index: int) -> Callable[[Words], Words]:
    return lambda limbs: limbs[index]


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
