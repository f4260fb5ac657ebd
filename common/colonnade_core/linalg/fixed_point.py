"""How a holder's columns become integers that cannot overflow.

Columns are centred and brought to a variance of at most 1, so the squares of all cells sum to at
most rows x columns. Every other bound follows from that, and so from public sizes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from typing_extensions import Self

from colonnade_core import spill
from colonnade_core.errors import FarRowError, InputError
from colonnade_core.linalg.arrays import Floats, Ints, Words
from colonnade_core.linalg.compiled import FLOAT, INT, inlined, kernel, reads, strided, writes
from colonnade_core.linalg.rows import Rows, map_rows

LARGEST_VALUE = 1e150  # Its square is still a float.
# Points this many bits apart are told apart reliably, in spite of the rounding to integers.
RESOLUTION_BITS = 9
_LEAST_REACH = 64**2  # New rows may lie 64 standard deviations out, however few rows were fitted.
_SMALLEST_EXPONENT = -500
_CHECKED_CELLS = 1 << 16  # At a time.
_ROWS_AT_ONCE = 1 << 16  # Fixed, as it decides the sums' last bits.


@dataclass(frozen=True)
class Bounds:
    """Public bounds on the magnitudes of encoded points, and of means of them."""

    coordinate: int
    column_total: int  # Over any subset of the rows.
    distance: int  # Squared.

    @property
    def distance_bits(self) -> int:
        return self.distance.bit_length() + 1


def fraction_bits(rows: int, width: int) -> int:
    """Return the most bits after the point with which no squared distance passes 2^63."""
    return next(
        bits for bits in range(31, 0, -1) if 4 * _reach(rows, bits) * max(width, 1) < 1 << 63
    )


def training_bounds(rows: int, width: int) -> Bounds:
    spread = _spread(fraction_bits(rows, width))
    return Bounds(
        coordinate=(math.isqrt(rows) + 1) * spread,
        column_total=rows * (spread // 2 + 1),
        distance=2 * rows * max(width, 1) * spread**2,
    )


def _spread(bits: int) -> int:
    """Return a bound on a column's root mean square, with room for rounding."""
    return (1 << bits) + (1 << bits >> 8) + 1


def _reach(rows: int, bits: int) -> int:
    """Return a bound on a row's mean square."""
    return max(rows, _LEAST_REACH) * _spread(bits) ** 2


@dataclass(frozen=True, repr=False)
class Moments:
    """Of each of a holder's columns. The mean is held in two parts, as offsets may be huge."""

    origins: Floats
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, values: Rows) -> Moments:
        moments = np.zeros((3, values.shape[1]))
        moments[0] = np.asarray(values[:1])[0]
        for power in (1, 2):
            parts = map_rows(partial(_sum_powers, power, moments), _ROWS_AT_ONCE, values)
            with np.errstate(over="ignore", invalid="ignore"):
                moments[power] = sum(sums for _, sums in parts) / len(values)
        if not (np.abs(moments[:2]) < LARGEST_VALUE).all() or not np.isfinite(moments).all():
            raise InputError(f"A column holds values beyond {LARGEST_VALUE:g}; scale it.")
        return cls(*moments)

    @property
    def exponent(self) -> int:
        """Return the power of two that bounds every standard deviation."""
        largest = math.sqrt(self.variances.max(initial=0)) / 1.002
        return max(math.frexp(largest)[1], _SMALLEST_EXPONENT) if largest else _SMALLEST_EXPONENT


@dataclass(frozen=True, repr=False)
class Grid:
    """Maps a holder's values to round((value - origin) * scale) - offset, column by column."""

    origins: Floats
    offsets: Floats
    scale: float  # A power of two, alike at every holder.
    reach: float

    @classmethod
    def fit(cls, moments: Moments, exponent: int, rows: int, width: int) -> Grid:
        if moments.exponent > exponent:
            raise ValueError("The columns are not scaled as stated, and could overflow.")
        bits = fraction_bits(rows, width)
        scale = math.ldexp(1, bits - exponent)
        return cls(moments.origins, np.rint(moments.means * scale), scale, _reach(rows, bits))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        return cls(
            arrays["origins"], arrays["offsets"], arrays["scale"].item(), arrays["reach"].item()
        )

    @classmethod
    def of_arbiter(cls) -> Self:
        """Return a grid for no columns."""
        return cls(np.empty(0), np.empty(0), 1, 0)

    def to_arrays(self) -> dict[str, Floats]:
        return {name: np.array(value, np.float64) for name, value in asdict(self).items()}

    def encode(self, values: Rows) -> Words:
        """Return columns by rows. The rows must be the fitted ones, or have passed `check`."""
        if values.shape[1] != len(self.origins):
            raise InputError("The rows do not have the columns that the model was fitted on.")
        encoded = np.empty(values.shape[::-1], np.int64)
        _encode(np.asarray(values), self.origins, self.offsets, self.scale, encoded)
        return encoded.view(np.uint64)

    def check(self, values: Rows) -> None:
        """Refuse new rows whose distances could overflow."""

        def first_far(rows: Floats) -> int | None:
            with np.errstate(over="ignore", invalid="ignore"):
                encoded = (rows - self.origins) * self.scale - self.offsets
                near = np.einsum("rc,rc->r", encoded, encoded) <= self.reach * len(self.origins)
            return None if near.all() else int(near.argmin())

        for span, far in map_rows(first_far, _CHECKED_CELLS // max(len(self.origins), 1), values):
            if far is not None:
                raise FarRowError(span.start + far)

    def blurs(self, values: Rows) -> bool:
        """Return whether some rows differ, but by too little to be told apart reliably."""
        hashes_of = partial(_hashes, self.origins, math.ldexp(self.scale, -RESOLUTION_BITS))
        parts = (part for _, part in map_rows(hashes_of, _ROWS_AT_ONCE, values))
        hashes = spill.joined(parts, (2, len(values)), np.uint64)
        exact, blurred = map(_count_distinct, hashes)
        return blurred < exact


def _sum_powers(power: int, moments: Floats, rows: Floats) -> Floats:
    sums = moments.copy()
    _add_powers(rows, power, sums)
    summed: Floats = sums[power]
    return summed


def _hashes(origins: Floats, scale: float, rows: Floats) -> Words:
    hashes = np.empty((2, len(rows)), np.uint64)
    _hash_rows(rows, origins, scale, hashes)
    return hashes


def _count_distinct(values: Words) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


@kernel(strided(2), INT, writes(2, "float64"))
def _add_powers(values: Floats, power: int, moments: Floats) -> None:
    """Sum in row order, so that a column's moments do not depend on who else holds what."""
    origins, means, variances = moments[0], moments[1], moments[2]
    for row in values:
        if power == 1:
            for j in range(len(row)):
                means[j] += row[j] - origins[j]
        else:
            for j in range(len(row)):
                variances[j] += (row[j] - origins[j] - means[j]) ** 2


@kernel(strided(2), reads(1, "float64"), reads(1, "float64"), FLOAT, writes(2, "int64"))
def _encode(values: Floats, origins: Floats, offsets: Floats, scale: float, out: Ints) -> None:
    for start in range(0, len(values), 256):
        for j in range(len(out)):
            column, target = values[start : start + 256, j], out[j, start : start + 256]
            for i in range(len(target)):
                target[i] = np.rint((column[i] - origins[j]) * scale) - offsets[j]


@inlined
def _mix(state: np.uint64, value: float) -> np.uint64:
    state = (state ^ np.float64(value + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ state >> np.uint64(32)


@kernel(strided(2), reads(1, "float64"), FLOAT, writes(2))
def _hash_rows(values: Floats, origins: Floats, scale: float, hashes: Words) -> None:
    for i, row in enumerate(values):
        exact = blurred = np.uint64(0)
        for j in range(len(row)):
            exact = _mix(exact, row[j])
            blurred = _mix(blurred, np.rint((row[j] - origins[j]) * scale))
        hashes[0, i], hashes[1, i] = exact, blurred
