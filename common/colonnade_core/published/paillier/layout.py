"""Where each number lies in the plaintexts, and why none overflows, from public sizes alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade_core.crypto.paillier.keys import KEY_BITS, Slots
from colonnade_core.errors import open_input_error
from colonnade_core.linalg.arrays import Ints, spans

ROW_LIMIT = 1_000_000
# The grid keeps squared distances below 2^63, and so its values, new rows' too, below 2^30.6.
VALUE_BOUND = (1 << 31) - 1

BLOCK_ENCRYPTIONS = 4096
BLOCK_DECRYPTIONS = 256
_BLOCK_VALUES = 1 << 18  # A participant works on these between two chances to be cancelled.

Exact = NDArray[Any]  # Integers of any length.


def check_sizes(rows: int, key_bits: int) -> None:
    if key_bits not in KEY_BITS:
        raise open_input_error(f"A Paillier key has 2048 or 3072 bits, not {key_bits}.")
    if rows > ROW_LIMIT:
        raise open_input_error(
            f"The paillier protocol takes at most {ROW_LIMIT:,} rows, and {rows:,} matched. "
            "The default protocol has no such limit."
        )


@dataclass(frozen=True)
class Layout:
    """Packs a number for each cluster, in fixed point with `unit` standing for 1."""

    k: int
    slots: Slots
    unit: int = 1
    error: int = 0  # A centre times `unit` is off by less than this.

    @classmethod
    def for_vectors(cls, rows: int, k: int, key_bits: int, bound: int = VALUE_BOUND) -> Layout:
        """Return the layout of cluster vectors, and of their products with values up to `bound`.

        Codes are not negative and sum to `unit`, so a centre is at most unit * bound in size, and
        a difference of two centres, or of a row and a centre, at most twice that. Each code is
        within 1 of unit / |cluster|, so a centre is off by less than rows * bound.
        """
        unit = 1 << (4 * rows * rows * bound).bit_length()
        return cls(k, Slots.holding(2 * unit * bound, key_bits), unit, rows * bound)

    @classmethod
    def for_model(cls, k: int, key_bits: int) -> Layout:
        """Return the layout of saved centres, which are whole grid steps."""
        return cls(k, offset_slots(key_bits))

    @property
    def groups(self) -> int:
        """Plaintexts that hold one number for each cluster."""
        return self.slots.plaintexts(self.k)

    def pack(self, numbers: Exact) -> list[int]:
        """Return `groups` plaintexts for each column of an array with a row for each cluster."""
        return [plaintext for column in numbers.T.tolist() for plaintext in self.slots.pack(column)]

    def pack_for_all(self, values: Ints) -> list[int]:
        """Pack each value in fixed point, alike for every cluster."""
        return self.pack(np.tile(values.astype(object) * self.unit, (self.k, 1)))

    def unpack(self, plaintexts: list[int]) -> Exact:
        columns = [
            self.slots.unpack(plaintexts[start : start + self.groups], self.k)
            for start in range(0, len(plaintexts), self.groups)
        ]
        return np.array(columns, object).reshape(-1, self.k).T

    def round(self, centres: Exact) -> Ints:
        """Return the true means, rounded half up.

        Adding `error` lifts a centre above its true mean by less than unit / (2 * rows), and no
        mean of at most `rows` integers lies closer than that below a half.
        """
        return np.array((centres + self.error + self.unit // 2) // self.unit, np.int64)

    def blocks(self, rows: int, widths: tuple[int, ...]) -> list[slice]:
        """Return the rows of each message of cluster vectors."""
        most = min(BLOCK_ENCRYPTIONS // self.groups, _BLOCK_VALUES // max(*widths[1:], 1))
        return spans(rows, max(most, 1))


def offset_slots(key_bits: int) -> Slots:
    """Return the slots for differences of two values."""
    return Slots.holding(2 * VALUE_BOUND, key_bits)


def offset_blocks(rows: int, width: int, key_bits: int) -> list[slice]:
    """Return the rows of each message of a difference matrix."""
    return spans(rows, max(BLOCK_DECRYPTIONS * offset_slots(key_bits).count // max(width, 1), 1))
