"""Keys, and all that is done with them. A ciphertext is (1 + m * n) * r^n modulo n^2, as in `phe`.

Plaintexts are signed: decryption returns the residue of m that is nearest to zero.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeAlias

import gmpy2
import numpy as np
import phe
from gmpy2 import mpz

from colonnade_core.crypto.cores import map_on_cores
from colonnade_core.crypto.paillier.fixed_base import FixedBase
from colonnade_core.linalg.arrays import Ints

KEY_BITS = (2048, 3072)
_SMALL_PRIMES = gmpy2.primorial(1 << 16)
_SPARE_BITS = 64  # An exponent this much longer than a group's order is uniform modulo that order.

Ciphertext: TypeAlias = mpz
Encrypt = Callable[[Sequence[int]], list[Ciphertext]]
_FEW_TERMS = 8  # With no more, a pass gains less than plain powers do.


class PublicKey:
    """Encrypts, and computes on ciphertexts. Pass a result through `rerandomise` to send it."""

    def __init__(self, modulus: int) -> None:
        """Raise ValueError, with a phrase that names the fault, unless the modulus looks sound."""
        self.modulus = mpz(modulus)
        self.bits: int = self.modulus.bit_length()
        if self.bits not in KEY_BITS:
            raise ValueError(f"a key of {self.bits} bits, where 2048 or 3072 are needed")
        if (
            gmpy2.gcd(self.modulus, _SMALL_PRIMES) != 1
            or gmpy2.is_power(self.modulus)
            or gmpy2.is_strong_prp(self.modulus, 2)
        ):
            raise ValueError("a key that is no product of large primes")
        self.square = self.modulus * self.modulus
        self.ciphertext_bytes = self.bits // 4

    def encryptor(self, uses: int) -> Encrypt:
        """Return a function that encrypts, tuned for about this many plaintexts.

        The noise is a secret n-th power raised to a fresh exponent of over half the modulus's
        length (Damgard, Jurik and Nielsen). It has nothing to do with any other ciphertext.
        """
        table = FixedBase(self._noise(), self.square, self.bits // 2 + _SPARE_BITS, uses)
        return lambda plaintexts: list(
            map(self.add_plain, table.random_powers(len(plaintexts)), plaintexts)
        )

    def rerandomise(self, ciphertexts: Sequence[Ciphertext]) -> list[Ciphertext]:
        """Return ciphertexts that show nothing but their plaintexts, even to the key's owner.

        The owner can extract a ciphertext's r, and knows the r of those that it was computed from.
        Powers of a fixed base would hide that only within their subgroup, so r is drawn uniformly.
        """
        return map_on_cores(lambda c: self.add(c, self._noise()), ciphertexts, _release_gil)

    def add(self, first: Ciphertext, second: Ciphertext) -> Ciphertext:
        return first * second % self.square

    def subtract(self, first: Ciphertext, second: Ciphertext) -> Ciphertext:
        return self.add(first, gmpy2.invert(second, self.square))

    def add_plain(self, ciphertext: Ciphertext, plaintext: int) -> Ciphertext:
        return self.add(ciphertext, 1 + plaintext % self.modulus * self.modulus)

    def multiply(self, ciphertext: Ciphertext, factor: int) -> Ciphertext:
        return gmpy2.powmod(ciphertext, factor, self.square)

    def total(self, ciphertexts: Iterable[Ciphertext]) -> Ciphertext:
        total = mpz(1)
        for ciphertext in ciphertexts:
            total = total * ciphertext % self.square
        return total

    def weighted_sums(self, ciphertexts: Sequence[Ciphertext], weights: Ints) -> list[Ciphertext]:
        """Return the encrypted sum of the plaintexts under each row of signed weights."""
        total = self.total(ciphertexts)
        return [
            self.add(
                product_of_powers(ciphertexts, row - row.min(), self.square),
                self.multiply(total, int(row.min())),
            )
            for row in weights
        ]

    def to_bytes(self, ciphertexts: Iterable[Ciphertext]) -> bytes:
        return b"".join(c.to_bytes(self.ciphertext_bytes, "big") for c in ciphertexts)

    def from_bytes(self, data: bytes, count: int) -> list[Ciphertext]:
        """Return `count` ciphertexts. Raise ValueError unless each is a unit modulo n^2."""
        size = self.ciphertext_bytes
        if len(data) != count * size:
            raise ValueError("the wrong number of ciphertexts")
        ciphertexts = [
            mpz.from_bytes(data[at : at + size], "big") for at in range(0, len(data), size)
        ]
        # A product is coprime to n only if every factor is, so one gcd serves for all.
        too_large = max(ciphertexts, default=0) >= self.square
        if too_large or gmpy2.gcd(self.total(ciphertexts), self.modulus) != 1:
            raise ValueError("a malformed ciphertext")
        return ciphertexts

    def _noise(self) -> mpz:
        """Return a uniformly random encryption of zero."""
        return gmpy2.powmod(1 + secrets.randbelow(int(self.modulus) - 1), self.modulus, self.square)


class PrivateKey:
    """Encrypts and decrypts modulo p^2 and q^2, which are half as long as n^2."""

    def __init__(self, p: int, q: int) -> None:
        self.public = PublicKey(p * q)
        self._key = phe.PaillierPrivateKey(phe.PaillierPublicKey(p * q), p, q)

    @classmethod
    def generate(cls, bits: int) -> PrivateKey:
        _, key = phe.generate_paillier_keypair(n_length=bits)
        return cls(key.p, key.q)

    def reveal_primes(self) -> tuple[int, int]:
        """Return the secret, to store it."""
        return self._key.p, self._key.q

    def encryptor(self, uses: int) -> Encrypt:
        """Return a function that encrypts, tuned for about this many plaintexts.

        Modulo p^2 the n-th powers are a cyclic group of order p - 1, and likewise for q. The noise
        is a generator of each, raised to a fresh exponent of its own that is longer than that
        order, so it is distributed as r^n is for a uniform r.
        """
        public, key = self.public, self._key
        of_p, of_q = (
            FixedBase(
                _noise_generator(prime), mpz(prime) ** 2, public.bits // 2 + _SPARE_BITS, uses
            )
            for prime in (key.p, key.q)
        )
        p_square, q_square = mpz(key.psquare), mpz(key.qsquare)
        inverse = gmpy2.invert(p_square, q_square)

        def combine(at_p: mpz, at_q: mpz) -> mpz:
            return at_p + (at_q - at_p) * inverse % q_square * p_square

        def encrypt(plaintexts: Sequence[int]) -> list[Ciphertext]:
            count = len(plaintexts)
            noise = map(combine, of_p.random_powers(count), of_q.random_powers(count))
            return list(map(public.add_plain, noise, plaintexts))

        return encrypt

    def decrypt(self, ciphertexts: Sequence[Ciphertext]) -> list[int]:
        return map_on_cores(self._decrypt, ciphertexts, _release_gil)

    def _decrypt(self, ciphertext: Ciphertext) -> int:
        # A peer chooses the ciphertext and can time the answer, so the powers take constant time.
        key = self._key
        at_p = gmpy2.powmod_sec(ciphertext, key.p - 1, key.psquare) // key.p * key.hp % key.p
        at_q = gmpy2.powmod_sec(ciphertext, key.q - 1, key.qsquare) // key.q * key.hq % key.q
        residue, modulus = int(key.crt(int(at_p), int(at_q))), int(self.public.modulus)
        return residue - modulus if 2 * residue > modulus else residue


def _noise_generator(prime: int) -> mpz:
    """Return a generator of the n-th powers modulo prime^2.

    Only the factors of prime - 1 below 2^16 can be tested. A random element misses a larger one
    with a chance of one in that factor, and then still generates a subgroup of that large index,
    which nobody can tell from the group without the primes.
    """
    smooth, factor, factors = gmpy2.gcd(prime - 1, _SMALL_PRIMES), mpz(2), []
    while smooth > 1:
        if smooth % factor == 0:
            smooth //= factor
            factors.append(factor)
        factor = gmpy2.next_prime(factor)
    while True:
        root = 2 + secrets.randbelow(prime - 2)
        if all(gmpy2.powmod(root, (prime - 1) // factor, prime) != 1 for factor in factors):
            return gmpy2.powmod(root, prime, prime * prime)


def _release_gil() -> None:
    """Let this thread's long powers run beside others'. Single products are too short to gain."""
    gmpy2.get_context().allow_release_gil = True


def product_of_powers(bases: Sequence[mpz], exponents: Ints, modulus: mpz) -> mpz:
    """Return the product of each base to its exponent, none of which may be negative.

    This is Bos and Coster's rule, applied to all the terms at once. With the exponents in falling
    order, the product is that of the running products of the bases, each to the gap between its
    exponent and the next. A pass over n terms costs n multiplications and takes about log2(n) bits
    off the exponents, and terms with equal exponents merge, so an indicator column needs one pass.
    """
    terms = np.fromiter(bases, object)
    while len(terms):
        order = np.argsort(-exponents)[: np.count_nonzero(exponents)]
        gaps = -np.diff(exponents[order], append=0)
        running = accumulate(terms[order], lambda product, base: product * base % modulus)
        terms, exponents = np.fromiter(running, object)[gaps > 0], gaps[gaps > 0]
        if len(terms) <= _FEW_TERMS:
            break
    product = mpz(1)
    for base, exponent in zip(terms, exponents.tolist(), strict=True):
        product = product * gmpy2.powmod(base, exponent, modulus) % modulus
    return product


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
