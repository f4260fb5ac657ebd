"""The fast Paillier layer against plain `phe` and Python's own integers."""

import random

import gmpy2
import numpy as np
import pytest
from gmpy2 import mpz
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade_core.crypto.paillier.fixed_base import FixedBase
from colonnade_core.crypto.paillier.keys import (
    KEY_BITS,
    PrivateKey,
    PublicKey,
    Slots,
    product_of_powers,
)
from support.paillier import plain_phe

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", params=KEY_BITS)
def key(request):
    return PrivateKey.generate(request.param)


def noise_of(key, ciphertext):
    """Return the r of (1 + m * n) * r^n, as the key's owner can."""
    p, q = key.reveal_primes()
    return gmpy2.powmod(ciphertext, gmpy2.invert(p * q, (p - 1) * (q - 1)), p * q)


def test_plain_phe_decrypts_ours_and_we_decrypt_its(key):
    theirs, n = plain_phe(key), int(key.public.modulus)
    values = [0, 1, -1, n // 2, -(n // 2), random.Random(0).getrandbits(2000)]
    for encrypt in key.encryptor(6), key.public.encryptor(6):
        ciphertexts = encrypt(values)
        assert [theirs.raw_decrypt(int(c)) for c in ciphertexts] == [v % n for v in values]
    assert key.decrypt(ciphertexts) == values
    assert key.decrypt([mpz(theirs.public_key.raw_encrypt(n - 7))]) == [-7]


def test_arithmetic_on_ciphertexts_is_that_on_plaintexts(key):
    public, generator = key.public, np.random.default_rng(0)
    values = generator.integers(-(2**62), 2**62, 40).tolist()
    factors = generator.integers(-(2**40), 2**40, 40)
    ciphertexts = key.encryptor(40)(values)
    results = [
        public.total(ciphertexts),
        *public.weighted_sums(ciphertexts, np.stack([factors, factors * 0])),
        public.add_plain(public.multiply(public.subtract(*ciphertexts[:2]), 3), -5),
    ]
    dot = sum(value * factor for value, factor in zip(values, factors.tolist(), strict=True))
    assert key.decrypt(results) == [sum(values), dot, 0, 3 * (values[0] - values[1]) - 5]


def test_noise_covers_every_quadratic_class_that_the_owner_can_tell_apart():
    key = PrivateKey.generate(2048)

    def classes(ciphertexts):
        return {tuple(gmpy2.legendre(c, p) for p in key.reveal_primes()) for c in ciphertexts}

    # Powers of one base reach two classes at most. 80 uniform draws miss one of four once in 2e9.
    fresh = key.encryptor(80)([0] * 80)
    again = key.public.rerandomise(fresh[:1] * 80)
    for ciphertexts in fresh, again:
        assert len(classes(ciphertexts)) == 4
        assert len(set(ciphertexts)) == 80
    assert noise_of(key, again[0]).bit_length() > 1900
    assert key.decrypt(again[:3]) == [0, 0, 0]


@pytest.mark.parametrize("bits", [61, 2048, 3072, 3554, 3555, 4096, 6144])
def test_fixed_base_powers_equal_plain_ones(bits):
    generator = random.Random(bits)
    # All ones gives the largest limbs; 3554 bits is the longest modulus that takes 28-bit limbs.
    for modulus in (1 << bits) - 1, generator.getrandbits(bits) | 1 | 1 << bits - 1:
        base = modulus - 1 - generator.getrandbits(bits // 2)
        table = FixedBase(mpz(base), mpz(modulus), 40, uses=generator.choice([1, 3000]))
        assert table.window * table.windows >= 40
        digits = np.random.default_rng(0).integers(0, 1 << table.window, (table.windows, 300))
        digits[:, 0], digits[:, 1] = 0, (1 << table.window) - 1
        exponents = (1 << table.window * np.arange(table.windows)) @ digits
        powers = table.powers(digits.astype(np.uint16))
        for lane in 0, 1, 2, 150, 287, 288, 299:
            assert powers[lane] == gmpy2.powmod(base, int(exponents[lane]), modulus)


def test_fixed_base_exponents_are_at_least_half_the_modulus(key, monkeypatch):
    lengths = []

    def measure(table, digits):
        lengths.append(table.window * table.windows)
        assert digits.size == table.windows
        return [mpz(1)]

    monkeypatch.setattr(FixedBase, "powers", measure)
    key.encryptor(1)([0])
    key.public.encryptor(1)([0])
    assert len(lengths) == 3
    assert min(lengths) >= key.public.bits // 2


@seeded
@given(st.lists(st.integers(0, 2**63 - 1) | st.integers(0, 3), max_size=120))
def test_a_product_of_powers_equals_the_plain_one(exponents):
    modulus, expected = 2**127 - 1, 1
    bases = [mpz(3) ** (index + 50) % modulus for index in range(len(exponents))]
    for base, exponent in zip(bases, exponents, strict=True):
        expected = expected * pow(base, exponent, modulus) % modulus
    assert product_of_powers(bases, np.array(exponents, np.int64), mpz(modulus)) == expected


@seeded
@given(st.integers(1, 2**200), st.sampled_from(KEY_BITS), st.randoms(use_true_random=True))
def test_full_slots_survive_the_smallest_modulus(bound, key_bits, generator):
    slots, modulus = Slots.holding(bound, key_bits), 2 ** (key_bits - 1) + 1
    edge = 2 ** (slots.bits - 1) - 1
    count = generator.choice([0, 1, slots.count, slots.count + 1, 2 * slots.count])
    assert edge >= bound
    for choices in [edge], [-edge], [edge, -edge, 0, 1, -1]:
        values = generator.choices(choices, k=count)
        packed = slots.pack(values)
        assert len(packed) == slots.plaintexts(count)
        assert all(2 * abs(plaintext) < modulus for plaintext in packed)
        assert slots.unpack(packed, count) == values


def test_full_slots_add_and_scale_under_encryption(key):
    slots = Slots(89, key.public.bits)  # 23 of these fill a 2048-bit key to the last bit allowed.
    edge = 2**88 - 1
    for wanted in [edge] * slots.count, [-edge] * slots.count, [edge, -edge] * 11:
        thirds = slots.pack([value // 3 for value in wanted])
        rests = slots.pack([value % 3 for value in wanted])
        third, rest = key.encryptor(2)(thirds + rests)
        result = key.public.add(key.public.multiply(third, 3), rest)
        assert slots.unpack(key.decrypt([result]), len(wanted)) == wanted


def test_overflow_is_never_silent():
    slots = Slots(10, 2048)
    for value in 512, -512:
        with pytest.raises(OverflowError):
            slots.pack([0, value])
    for plaintext in 1 << 20, -(1 << 20):
        with pytest.raises(OverflowError):
            slots.unpack([plaintext], 2)


def test_unsound_keys_are_refused():
    prime = gmpy2.next_prime(3 << 1022)
    for modulus in 0, prime * 7, prime * prime, prime * (prime + 1), 3 * (prime * prime // 3 | 1):
        with pytest.raises(ValueError, match="a key"):
            PublicKey(modulus)
    with pytest.raises(ValueError, match="no product"):
        PublicKey(2**2048 - 1557)  # A prime.


def test_only_units_are_read_as_ciphertexts(key):
    public = key.public
    good = key.encryptor(2)([1, 2])
    assert public.from_bytes(public.to_bytes(good), 2) == good
    for bad in 0, public.modulus, key.reveal_primes()[0], public.square + 1:
        with pytest.raises(ValueError, match="malformed"):
            public.from_bytes(public.to_bytes([*good, mpz(bad)]), 3)
    with pytest.raises(ValueError, match="number"):
        public.from_bytes(public.to_bytes(good)[1:], 2)


def test_no_repr_shows_a_prime(key):
    assert str(key.reveal_primes()[0])[:20] not in repr(key) + repr(key.public)
