"""How a holder's columns become integers that cannot overflow.

Columns are centred and brought to a variance of at most 1, so the squares of all cells sum to at
most rows x columns. Every other bound follows from that, and so from public sizes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from colonnade_core import spill
from colonnade_core.errors import FarRowError, InputError
from colonnade_core.linalg.arrays import Floats, Ints, Words
from colonnade_core.linalg.compiled import FLOAT, INT, inlined, kernel, reads, strided, writes

LARGEST_VALUE = 1e150  # Its square is still a float.
# Points this many bits apart are told apart reliably, in spite of the rounding to integers.
RESOLUTION_BITS = 9
_LEAST_REACH = 64**2  # New rows may lie 64 standard deviations out, however few rows were fitted.
_SMALLEST_EXPONENT = -500
_CHECKED_CELLS = 1 << 16  # At a time.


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
    def of(cls, values: Floats) -> Moments:
        moments = np.zeros((3, values.shape[1]))
        moments[0] = values[0]
        for power in (1, 2):
            for span in spill.shards(len(values)):
                _add_powers(values[span], power, moments)
            with np.errstate(invalid="ignore"):
                moments[power] /= len(values)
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
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Grid:
        return cls(
            arrays["origins"], arrays["offsets"], arrays["scale"].item(), arrays["reach"].item()
        )

    def to_arrays(self) -> dict[str, Floats]:
        return {name: np.array(value, np.float64) for name, value in asdict(self).items()}

    def encode(self, values: Floats) -> Words:
        """Return columns by rows. The rows must be the fitted ones, or have passed `check`."""
        if values.shape[1] != len(self.origins):
            raise InputError("The rows do not have the columns that the model was fitted on.")
        encoded = np.empty(values.shape[::-1], np.int64)
        _encode(values, self.origins, self.offsets, self.scale, encoded)
        return encoded.view(np.uint64)

    def check(self, values: Floats) -> None:
        """Refuse new rows whose distances could overflow."""
        for span in spill.shards(len(values), _CHECKED_CELLS // max(len(self.origins), 1)):
            with np.errstate(over="ignore", invalid="ignore"):
                encoded = (values[span] - self.origins) * self.scale - self.offsets
                squares = np.einsum("rc,rc->r", encoded, encoded)
            near = squares <= self.reach * len(self.origins)
            if not near.all():
                raise FarRowError(span.start + int(near.argmin()))

    def blurs(self, values: Floats) -> bool:
        """Return whether some rows differ, but by too little to be told apart reliably."""
        hashes = spill.empty((2, len(values)), np.uint64)
        for span in spill.shards(len(values)):
            part = np.empty((2, span.stop - span.start), np.uint64)
            _hash_rows(values[span], self.origins, math.ldexp(self.scale, -RESOLUTION_BITS), part)
            hashes[:, span] = part
        exact, blurred = map(_count_distinct, hashes)
        return blurred < exact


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
