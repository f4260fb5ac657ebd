"""Ways to turn distances into shared keys that sort alike, from the cheapest to the most precise.

Fixed point is free, as each holder's component already is a share, but no one scale fits all data.
Floating point fits any, at many times the traffic. Each says on shares when it may have erred.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from colonnade_core.algorithms.knn.components import (
    DIFFERENCE_BITS,
    EXPONENT_LIMIT,
    FAR_BITS,
    Components,
)
from colonnade_core.algorithms.knn.types import KnnSettings
from colonnade_core.linalg.arrays import Floats, Words, spans, words
from colonnade_core.linalg.fixed_point import Moments
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.selection import minimum

_TIE_BITS = 30  # Distances that agree to this many bits may be taken in either order.
_WEIGHT_BITS = 22  # The fewest bits that a distance needs to weigh a vote.
_MAX_FIXED_P = 4  # Beyond it, fixed point would often fail on ordinary data.


class DistanceEncoding(ABC):
    """A distance has digits, the highest first. Its key is one word, and zero for equal rows."""

    digit_bits: tuple[int, ...] = (64,)
    settled = False  # Whether the arbiter's part of the digits is zero.
    ceiling = (1 << 63) - 1  # No key is greater.
    cap: int  # A key from here on may have saturated.
    error: int  # Keys further apart than this are in the right order.
    precise: range  # Keys whose error is small enough that a near tie is a tie.

    def __init__(self, components: Components) -> None:
        self.components = components

    @abstractmethod
    def digits(self, engine: Engine, queries: Floats, rows: slice) -> list[Shares]:
        """Return each digit as queries by rows."""

    def keys(self, engine: Engine, digits: list[Shares]) -> Shares:
        return digits[0]

    def parts(self, engine: Engine, keys: Shares) -> tuple[Shares, Shares]:
        """Return m and e such that a distance's p-th power is in proportion to m * 2^e."""
        return keys, snp.zeros_like(keys)

    def rounding_risks(self, engine: Engine, keys: Shares, settings: KnnSettings) -> Bits:
        """Return, by query, ways in which its max(k) + 1 least keys may give a wrong answer.

        A neighbour's key may have saturated, be too coarse to part it from the next row's, or be
        too coarse for a weight.
        """
        every_rank = settings.neighbours or settings.distance_weights
        ranks = np.arange(max(settings.ks)) if every_rank else np.array(settings.ks) - 1
        inner, gaps = keys[:, ranks], keys[:, ranks + 1] - keys[:, ranks]
        bounds = [1, self.precise.start, self.cap - self.error]
        if settings.distance_weights:
            bounds.append(self.precise.start >> _TIE_BITS - _WEIGHT_BITS)
        tested = [gaps - engine.constant(self.error + 1), inner - self._precise_stop(engine)]
        tested += [inner - engine.constant(bound) for bound in bounds]
        close, not_high, zero, low, unsaturated, *light = engine.is_negative(snp.stack(tested))
        imprecise = engine.negate(zero ^ low ^ not_high)
        risks = [engine.and_(close, imprecise), engine.negate(unsaturated)]
        return snp.hstack([*risks, *(unweighable ^ zero for unweighable in light)])

    def _precise_stop(self, engine: Engine) -> Shares:
        return engine.constant(self.precise.stop)


class FixedPoint(DistanceEncoding):
    """Reaches about 16 standard deviations in every column at once."""

    SATURATED = 1 << 58  # No holder's highest digit is greater.
    settled = True
    cap = SATURATED
    _extra_bits = 0

    def __init__(self, components: Components, width: int) -> None:
        super().__init__(components)
        self.error = width
        self.precise = range(self.error << _TIE_BITS, self.cap)
        self._fraction_bits = 57 - width.bit_length() - math.ceil(4 * components.p)

    def own_digits(self, queries: Floats, rows: slice) -> Words:
        """Return this holder's components, as digits by queries by rows."""
        scales = self._fraction_bits, self._extra_bits
        return self.components.integers(queries, rows, *scales, self.SATURATED)

    def carried(self, engine: Engine, sums: Shares) -> list[Shares]:
        """Return the digits of a distance, given the sums of the holders' own."""
        return list(sums)

    def digits(self, engine: Engine, queries: Floats, rows: slice) -> list[Shares]:
        return self.carried(engine, snp.as_shares(self.own_digits(queries, rows)))


class WideFixedPoint(FixedPoint):
    """Has a second digit, for the tiny distances of skewed or sparse data."""

    _extra_bits = 30
    # A key below this holds both digits. A larger distance's key is this plus its high digit.
    _LARGE = 1 << 60
    digit_bits = 64, _extra_bits + 1
    settled = False
    cap = _LARGE + FixedPoint.SATURATED

    def carried(self, engine: Engine, sums: Shares) -> list[Shares]:
        carry = engine.truncate(sums[1], self._extra_bits)
        return [sums[0] + carry, sums[1] - (carry << np.uint64(self._extra_bits))]

    def keys(self, engine: Engine, digits: list[Shares]) -> Shares:
        high, low = digits
        middle = engine.constant(1 << self._extra_bits - 1)
        low = engine.widen(low - middle, self._extra_bits + 1) + middle
        small = engine.is_negative(high - engine.constant(self._LARGE >> self._extra_bits))
        coarse, fine = high + engine.constant(self._LARGE), (high << np.uint64(self._extra_bits))
        return coarse + engine.multiply(engine.to_ring(small), fine + low - coarse)

    def parts(self, engine: Engine, keys: Shares) -> tuple[Shares, Shares]:
        small = engine.is_negative(keys - engine.constant(self._LARGE))
        large = engine.to_ring(engine.negate(small))
        return keys - large * np.uint64(self._LARGE), large * np.uint64(self._extra_bits)


class FloatingPoint(DistanceEncoding):
    """A key is the number of a window, above the sum counted in that window's units."""

    _STEP = 9  # Bits from one window to the next. The 256 windows span every float.
    KEYS_AT_ONCE = 1 << 14

    def __init__(self, components: Components, width: int) -> None:
        super().__init__(components)
        self._spare_bits = width.bit_length()
        self._bits = min(54, 62 - self._spare_bits)
        self.cap = self._key_at(EXPONENT_LIMIT)
        self.error = math.ceil(components.p) << self._bits - DIFFERENCE_BITS + 2
        far = self._key_at(min(math.ceil(FAR_BITS * components.p), EXPONENT_LIMIT))
        self.precise = range(width << _TIE_BITS, far)

    def digits(self, engine: Engine, queries: Floats, rows: slice) -> list[Shares]:
        def add(engine: Engine, piece: slice) -> Shares:
            piece = slice(rows.start + piece.start, rows.start + piece.stop)
            return self._add(
                engine, *self.components.windows(queries, piece, self._bits, self._STEP)
            )

        pieces = spans(rows.stop - rows.start, self.KEYS_AT_ONCE // len(queries))
        return [snp.hstack(engine.schedule.map_blocks(add, pieces))]

    def parts(self, engine: Engine, keys: Shares) -> tuple[Shares, Shares]:
        window = engine.truncate(keys, self._bits)
        return keys - (window << np.uint64(self._bits)), window * np.uint64(self._STEP)

    def _add(self, engine: Engine, own_window: Words, own_sums: Words) -> Shares:
        """Add the holders' components as floats are added.

        1. Find the coarsest of the holders' windows.
        2. Pick each holder's sum for that window, and add them.
        3. Move a total that has outgrown its window into the next.
        """
        windows, sums = (_by_holder(engine, own) for own in (own_window, own_sums))
        window = -minimum(engine, -windows, bits=10)

        steps = engine.constant(np.arange(1, len(own_sums) + 1)[:, None, None])
        picked = engine.is_negative((window - windows)[:, None] - steps, bits=10)
        picked[:, 1:] ^= picked[:, :-1].copy()
        marks, offered = engine.mask(engine.to_ring(picked), sums, settled=True)
        total = engine.product(marks, offered).sum(axis=(0, 1))

        keys, full = window << np.uint64(self._bits), engine.constant(1 << self._bits)
        for _ in range(0, self._spare_bits, self._STEP):
            fits, room = engine.negative_part(total - full)
            keys += full + room
            start = engine.to_ring(engine.negate(fits)) << np.uint64(self._bits - self._STEP)
            total = start + engine.truncate(total - full - room, self._STEP)
        return keys + total

    def _key_at(self, exponent: int) -> int:
        """Return the key of 2^exponent."""
        window = -((self._bits - exponent - 1 - EXPONENT_LIMIT) // self._STEP)
        return (window << self._bits) + (1 << exponent + EXPONENT_LIMIT - window * self._STEP)


class UnscaledFloatingPoint(FloatingPoint):
    """For data in their own units, whose largest standard deviation stays secret."""

    def _precise_stop(self, engine: Engine) -> Shares:
        spread = Moments.of(self.components.training).exponent
        far = math.ceil((FAR_BITS + spread) * self.components.p)
        own = self._key_at(min(max(far, self._bits - EXPONENT_LIMIT), EXPONENT_LIMIT))
        return -minimum(engine, -_by_holder(engine, words(np.array([own]))))


def encodings_to_try(
    components: Components, width: int, settings: KnnSettings
) -> list[DistanceEncoding]:
    """Return the encodings that may do, the cheapest first."""
    fixed = [WideFixedPoint] if settings.distance_weights else [FixedPoint, WideFixedPoint]
    kinds = fixed if settings.p <= _MAX_FIXED_P else []
    return [*(kind(components, width) for kind in kinds), FloatingPoint(components, width)]


def _by_holder(engine: Engine, own: Words) -> Shares:
    """Return shares of every holder's own array, along a new first axis."""
    addends = np.zeros((engine.holders, *own.shape), np.uint64)
    if not engine.is_arbiter:
        addends[engine.party] = own
    return snp.as_shares(addends)
