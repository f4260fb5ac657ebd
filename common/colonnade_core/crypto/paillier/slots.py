"""Many signed integers in one plaintext."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import gmpy2


@dataclass(frozen=True)
class Slots:
    """Packs v[0], v[1], ... as the integer sum of v[i] * 2^(i * bits).

    That sum is linear, so ciphertexts add and scale slot by slot, and a slot may pass its range on
    the way. Only a value that is unpacked needs |v| < 2^(bits - 1). The sum is then less than
    2^(count * bits - 1) in size, which is at most 2^(key_bits - 2) and so less than half of any
    modulus of `key_bits` bits: decryption returns the very integer, and its digits are unique.
    """

    bits: int
    key_bits: int

    @classmethod
    def holding(cls, bound: int, key_bits: int) -> Slots:
        """Return the narrowest slots for values from -bound to bound."""
        return cls(bound.bit_length() + 1, key_bits)

    @property
    def count(self) -> int:
        """Slots in one plaintext."""
        return (self.key_bits - 1) // self.bits

    def plaintexts(self, values: int) -> int:
        """Return how many plaintexts this many values fill."""
        return -(-values // self.count)

    def pack(self, values: Sequence[int]) -> list[int]:
        """Return the signed plaintexts that hold the values, or raise OverflowError."""
        half = 1 << (self.bits - 1)
        if max(map(abs, values), default=0) >= half:
            raise OverflowError("A value does not fit its slot.")
        runs = (values[start : start + self.count] for start in range(0, len(values), self.count))
        return [
            int(gmpy2.pack([value + half for value in run], self.bits)) - self._bias(len(run))
            for run in runs
        ]

    def unpack(self, plaintexts: Sequence[int], count: int) -> list[int]:
        """Return the `count` values packed. Raise OverflowError if anything lies beyond them."""
        half = 1 << (self.bits - 1)
        values: list[int] = []
        for plaintext, start in zip(plaintexts, range(0, count, self.count), strict=True):
            used = min(self.count, count - start)
            digits, end = plaintext + self._bias(used), 1 << (used * self.bits)
            if not 0 <= digits < end:
                raise OverflowError("A plaintext runs past its slots.")
            # The digit at `end` keeps gmpy2 from dropping leading zeros.
            values += (int(digit) - half for digit in gmpy2.unpack(digits + end, self.bits)[:-1])
        return values

    def _bias(self, used: int) -> int:
        """Return the plaintext with 2^(bits - 1) in each slot, which makes every digit unsigned."""
        return ((1 << (used * self.bits)) - 1) // ((1 << self.bits) - 1) << (self.bits - 1)
