"""Many powers of one base, from a table: the noise of every encryption, and most of a job's cost.

gmpy2 makes one product at a time, too briefly to release the GIL. Here a batch of numbers lies limb
by limb, one number a lane, so that Montgomery's product runs in vector registers and on all cores.
"""

import os
from collections.abc import Sequence

import gmpy2
import numpy as np
from gmpy2 import mpz
from numpy.typing import NDArray

from colonnade_core.crypto.cores import map_on_cores
from colonnade_core.linalg.arrays import Words
from colonnade_core.linalg.compiled import INT, inlined, kernel, reads, writes

_Limbs = NDArray[np.uint32]
_Digits = NDArray[np.uint16]

_WINDOWS = range(1, 11)  # With 10-bit windows, a prime of a 2048-bit key takes 33 MB.
_LANES = 288  # Enough to fill the vector loops, and no power of two, whose strides crowd the cache.


class FixedBase:
    """Powers of one base, from a table with a row for each window of the exponent."""

    def __init__(self, base: mpz, modulus: mpz, exponent_bits: int, uses: int) -> None:
        """Make the table that is cheapest for about this many powers. The modulus must be odd."""
        uses = max(uses, _LANES)  # A short batch costs nearly as much as a full one.
        self.window = min(_WINDOWS, key=lambda bits: ((1 << bits) + uses) / bits)
        self.windows = -(-exponent_bits // self.window)
        self._modulus = modulus
        # With R = 2^(limbs * bits) above four moduli, products stay below two with no subtraction.
        # A column of a product adds 2 * limbs terms below 2^(2 * bits), and a carry, in 64 bits.
        needed = modulus.bit_length() + 2
        self._bits = next(b for b in range(28, 0, -1) if 2 * -(-needed // b) + 1 <= 1 << 64 - 2 * b)
        self._limbs = -(-needed // self._bits)
        inverse = int(gmpy2.invert(-modulus, 1 << self._bits))
        self._ring = (self._split([modulus]).ravel(), inverse, self._bits)

        one = (mpz(1) << self._limbs * self._bits) % modulus  # The table holds each entry times R.
        row_bases = []
        for _ in range(self.windows):
            row_bases.append(base * one % modulus)
            base = gmpy2.powmod(base, 1 << self.window, modulus)
        self._table = np.empty((self.windows, 1 << self.window, self._limbs), np.uint32)
        ones = self._split([one] * self.windows)
        _fill_table(self._table, ones, self._split(row_bases), *self._ring)

    def powers(self, digits: _Digits) -> list[mpz]:
        """Return a power for each column, whose low `window` bits are its exponent's digits."""
        digits = digits.reshape(self.windows, -1) % (1 << self.window)
        batches = [digits[:, at : at + _LANES].copy() for at in range(0, digits.shape[1], _LANES)]
        return [
            gmpy2.pack(limbs, self._bits) % self._modulus
            for products in map_on_cores(self._products, batches)
            for limbs in products.T.tolist()
        ]

    def random_powers(self, count: int) -> list[mpz]:
        """Return powers for fresh, uniform exponents of at least `exponent_bits` bits."""
        return self.powers(np.frombuffer(os.urandom(2 * self.windows * count), np.uint16))

    def _products(self, digits: _Digits) -> _Limbs:
        products = np.zeros((self._limbs, digits.shape[1]), np.uint32)
        products[0] = 1
        _multiply_entries(products, self._table, digits, *self._ring)
        return products

    def _split(self, numbers: Sequence[mpz]) -> _Limbs:
        """Return limbs by lanes, the lowest limb first."""
        end = mpz(1) << self._limbs * self._bits  # Keeps gmpy2 from dropping leading zeros.
        limbs = [list(map(int, gmpy2.unpack(number + end, self._bits)[:-1])) for number in numbers]
        return np.array(limbs, np.uint32).T.copy()


@inlined
def _multiply(x: _Limbs, y: _Limbs, modulus: _Limbs, inverse: int, bits: int) -> None:
    """Set x to x * y / R in each lane, by adding the multiple of the modulus that R divides."""
    limbs, lanes = x.shape
    mask, shift = np.uint64((1 << bits) - 1), np.uint64(bits)
    multiple = np.empty_like(x)
    total: Words = np.zeros(lanes, np.uint64)
    for column in range(2 * limbs):
        for i in range(max(0, column - limbs + 1), min(column, limbs)):
            a, b, m, n = x[i], y[column - i], multiple[i], np.uint64(modulus[column - i])
            for lane in range(lanes):
                total[lane] += np.uint64(a[lane]) * np.uint64(b[lane]) + np.uint64(m[lane]) * n
        if column < limbs:
            a, b, m, n = x[column], y[0], multiple[column], np.uint64(modulus[0])
            for lane in range(lanes):
                low = total[lane] + np.uint64(a[lane]) * np.uint64(b[lane])
                digit = (low & mask) * np.uint64(np.uint32(inverse)) & mask
                m[lane] = digit
                total[lane] = (low + digit * n) >> shift
        else:
            a = x[column - limbs]  # No later column reads this limb.
            for lane in range(lanes):
                a[lane] = total[lane] & mask
                total[lane] >>= shift


@kernel(writes(3, "uint32"), writes(2, "uint32"), reads(2, "uint32"), reads(1, "uint32"), INT, INT)
def _fill_table(
    table: _Limbs, entries: _Limbs, bases: _Limbs, modulus: _Limbs, inverse: int, bits: int
) -> None:
    rows, digits, limbs = table.shape
    for digit in range(digits):
        for row in range(rows):
            for limb in range(limbs):
                table[row, digit, limb] = entries[limb, row]
        _multiply(entries, bases, modulus, inverse, bits)


@kernel(writes(2, "uint32"), reads(3, "uint32"), reads(2, "uint16"), reads(1, "uint32"), INT, INT)
def _multiply_entries(
    products: _Limbs, table: _Limbs, digits: _Digits, modulus: _Limbs, inverse: int, bits: int
) -> None:
    limbs, lanes = products.shape
    entries = np.empty_like(products)
    for row in range(len(table)):
        for limb in range(limbs):
            for lane in range(lanes):
                entries[limb, lane] = table[row, digits[row, lane], limb]
        _multiply(products, entries, modulus, inverse, bits)
