"""One holder's own columns, wherever they lie, and the passes that it makes over them alone."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from colonnade_core import spill
from colonnade_core.disclosure import BUSINESS, PARTICIPANTS, Disclosure
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.linalg.rows import Rows as Rows
from colonnade_core.linalg.rows import map_rows

Scaling = Literal["standard", "minmax", "none"]

_CELLS_AT_ONCE = 1 << 19
_ROWS_A_CHECKSUM = 1 << 14  # Fixed, as saved models hold the result.

EACH_BOUND = Disclosure(
    "a power-of-two bound on each holder's unscaled values", BUSINESS, "all rows", 1 << 16
)
LARGEST_BOUND = Disclosure(
    "the largest of the holders' power-of-two bounds on unscaled values", PARTICIPANTS, "all rows"
).sized(EACH_BOUND.values)


@dataclass(frozen=True, repr=False)
class Columns:
    """One party's view of the joined table: matched rows, in the order of their IDs."""

    stored: Rows  # Rows by own columns, finite and scaled. The arbiter has no columns.
    widths: tuple[int, ...]  # Each holder's count of encoded columns, the leader's first.
    scaling: Scaling  # What was done to them. Indicator columns stay 0 or 1 under any scaling.

    @cached_property
    def own(self) -> Floats:
        """Return the values as an array, which brings them here if they lie in a cluster."""
        return np.asarray(self.stored)

    @property
    def rows(self) -> int:
        return len(self.stored)

    @property
    def width(self) -> int:
        return sum(self.widths)

    def take(self, places: Ints) -> "Columns":
        """Return the rows at these ascending places."""
        wanted = np.zeros(self.rows, np.bool_)
        wanted[places] = True
        length = _CELLS_AT_ONCE // max(self.stored.shape[1], 1)
        parts = map_rows(lambda rows, kept: rows[kept], length, self.stored, wanted)
        return replace(self, stored=np.concatenate([part for _, part in parts]))

    def checksum(self) -> int:
        """Return a number that tells whether this holder's encoded rows have changed."""
        parts = [part for _, part in map_rows(_checksum, _ROWS_A_CHECKSUM, self.stored)]
        return zlib.crc32(str([self.rows, parts]).encode())

    def squared_distances(self, origin: Floats) -> Floats:
        """Return each row's squared distance from a point, over this holder's columns."""

        def squares_of(rows: Floats) -> Floats:
            centred = rows - origin
            return np.einsum("rc,rc->r", centred, centred)  # type: ignore[no-any-return]

        parts = map_rows(squares_of, _CELLS_AT_ONCE // max(len(origin), 1), self.stored)
        return spill.joined((part for _, part in parts), (self.rows,), np.float64)


def _checksum(rows: Floats) -> int:
    return zlib.crc32(np.asarray(rows).tobytes())


def largest_magnitudes(own: Rows) -> Floats:
    """Return the largest absolute value of each column."""
    parts = map_rows(
        lambda rows: np.abs(rows).max(axis=0), _CELLS_AT_ONCE // 2 // (own.shape[1] + 1), own
    )
    largest: Floats = np.max([part for _, part in parts], axis=0)
    return largest
