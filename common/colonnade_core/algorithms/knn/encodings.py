"""Two ways to turn distances into shared 64-bit keys that sort alike.

Fixed point is free, as each holder's component already is a share, but no one scale fits all data.
Floating point fits any, at about ten times the traffic. Both say on shares when they may err.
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
from colonnade_core.linalg.arrays import Floats, Ints, Words
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.selection import minimum

_TIE_BITS = 30  # Distances that agree to this many bits may be taken in either order.
_WEIGHT_BITS = 22  # That a distance needs at least, to weigh a vote.


class DistanceEncoding(ABC):
    """Measures distances as keys. A key is zero for equal rows alone."""

    tile: int  # Keys to make at a time.
    settled: bool  # Whether the arbiter's part of a key is zero.
    ceiling: int  # No key is greater.
    cap: int  # A key from here on may have saturated.
    error: int  # Keys further apart than this are in the right order.
    precise: range  # Keys whose error is small enough that a near tie is a tie.

    def __init__(self, components: Components) -> None:
        self.components = components

    @abstractmethod
    def keys(self, engine: Engine, queries: Floats, rows: Ints) -> Shares:
        """Return queries by rows."""

    @abstractmethod
    def parts(self, engine: Engine, keys: Shares) -> tuple[Shares, Shares]:
        """Return m and e such that a distance's p-th power is in proportion to m * 2^e."""

    def rounding_risks(self, engine: Engine, keys: Shares, settings: KnnSettings) -> Bits:
        """Return, by query, ways in which its max(k) + 1 least keys may give a wrong answer."""
        every_rank = settings.neighbours or settings.distance_weights
        ranks = np.arange(max(settings.ks)) if every_rank else np.array(settings.ks) - 1
        inner, gaps = keys[:, ranks], keys[:, ranks + 1] - keys[:, ranks]
        weighable = self.precise.start >> _TIE_BITS - _WEIGHT_BITS
        bounds = 1, weighable, self.precise.start, self.precise.stop, self.cap - self.error
        tested = [gaps - engine.constant(self.error + 1)]
        tested += [inner - engine.constant(bound) for bound in bounds]
        close, zero, light, low, not_high, unsaturated = engine.is_negative(snp.stack(tested))
        imprecise = engine.negate(zero ^ low ^ not_high)
        reasons = [engine.and_(close, imprecise), engine.negate(unsaturated)]
        if settings.distance_weights:
            reasons.append(light ^ zero)
        return snp.concatenate(reasons, axis=1)


class FixedPoint(DistanceEncoding):
    """Reaches about 16 standard deviations in every column at once."""

    MAX_P = 4  # Beyond it, ordinary data would often need a second search.
    tile = 1 << 19
    settled = True
    cap = 1 << 58

    def __init__(self, components: Components, widths: tuple[int, ...]) -> None:
        super().__init__(components)
        self.ceiling = len(widths) * self.cap
        self.error = sum(widths)
        self.precise = range(self.error << _TIE_BITS, self.cap)
        self._fraction_bits = 57 - sum(widths).bit_length() - math.ceil(4 * components.p)

    def keys(self, engine: Engine, queries: Floats, rows: Ints) -> Shares:
        if engine.is_arbiter:
            return snp.zeros((len(queries), len(rows)))
        return snp.as_shares(self.components.integers(queries, rows, self._fraction_bits, self.cap))

    def parts(self, engine: Engine, keys: Shares) -> tuple[Shares, Shares]:
        return keys, snp.zeros_like(keys)


class FloatingPoint(DistanceEncoding):
    """A key is the number of a window, above the sum counted in that window's units."""

    _STEP = 9  # Bits from one window to the next. The 256 windows span every float.
    tile = 1 << 15
    settled = False

    def __init__(self, components: Components, widths: tuple[int, ...]) -> None:
        super().__init__(components)
        self._spare_bits = sum(widths).bit_length()
        self._bits = min(54, 62 - self._spare_bits)
        self.ceiling = (1 << 62) - 1
        self.cap = self._key_at(EXPONENT_LIMIT)
        self.error = math.ceil(components.p) << self._bits - DIFFERENCE_BITS + 2
        far = self._key_at(min(math.ceil(FAR_BITS * components.p), EXPONENT_LIMIT))
        self.precise = range(sum(widths) << _TIE_BITS, far)

    def keys(self, engine: Engine, queries: Floats, rows: Ints) -> Shares:
        """Add the holders' components as floats are added.

        1. Find the coarsest of the holders' windows.
        2. Pick each holder's sum for that window, and add them.
        3. Move a total that has outgrown its window into the next.
        """
        own_window, own_sums = self.components.windows(queries, rows, self._bits, self._STEP)
        windows, sums = (_by_holder(engine, own) for own in (own_window, own_sums))
        window = -minimum(engine, -windows, bits=10)

        steps = engine.constant(np.arange(1, len(own_sums) + 1)[:, None, None])
        picked = engine.is_negative((window - windows)[:, None] - steps, bits=10)
        picked[:, 1:] ^= picked[:, :-1].copy()
        marks, offered = engine.mask(engine.to_ring(picked), sums, settled=True)
        total: Shares = engine.product(marks, offered).sum(axis=(0, 1))

        keys, full = window << np.uint64(self._bits), engine.constant(1 << self._bits)
        for _ in range(0, self._spare_bits, self._STEP):
            fits, room = engine.negative_part(total - full)
            keys += full + room
            start = engine.to_ring(engine.negate(fits)) << np.uint64(self._bits - self._STEP)
            total = start + engine.truncate(total - full - room, self._STEP)
        return keys + total

    def parts(self, engine: Engine, keys: Shares) -> tuple[Shares, Shares]:
        window = engine.truncate(keys, self._bits)
        return keys - (window << np.uint64(self._bits)), window * np.uint64(self._STEP)

    def _key_at(self, exponent: int) -> int:
        """Return the key of 2^exponent."""
        window = -((self._bits - exponent - 1 - EXPONENT_LIMIT) // self._STEP)
        return (window << self._bits) + (1 << exponent + EXPONENT_LIMIT - window * self._STEP)


def _by_holder(engine: Engine, own: Words) -> Shares:
    """Return shares of every holder's own array, along a new first axis."""
    shares = np.zeros((engine.holders, *own.shape), np.uint64)
    if not engine.is_arbiter:
        shares[engine.party] = own
    return snp.as_shares(shares)
