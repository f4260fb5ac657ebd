"""Functions of shares equal exact arithmetic within their stated error, whatever the masks."""

import numpy as np
import pytest

from colonnade_core.linalg.products import matmul
from colonnade_core.sharing.functions import (
    POINT,
    divide,
    exp2,
    log2,
    rough_square_root,
    wide_product,
)
from support.engines import compute

EDGES = sorted({0, 2**62 - 1, *(2**p + d for p in range(62) for d in (-1, 0, 1))})


def numbers(seed, count=600):
    """Return non-negative numbers of every size, with each power of two and its neighbours."""
    rng = np.random.default_rng(seed)
    return np.concatenate([EDGES, rng.integers(2**62, size=count) >> rng.integers(62, size=count)])


def everywhere(program, *inputs):
    """Return the result, which must be the same for any number of holders."""
    clear, *shared = (compute(program, holders, *inputs) for holders in (1, 2, 3))
    for result in shared:
        np.testing.assert_array_equal(result, clear)
    return clear


def assert_near(actual, expected):
    assert (np.abs(actual - expected) <= 1 + np.abs(expected) * 2.0**-27).all()


@pytest.mark.parametrize("shift", [0, 1, 21, 22, 42, 43, 60, 61, 64, 81, 90])
def test_wide_products_are_exact(shift):
    rng = np.random.default_rng(shift)
    x, y = (rng.permutation(numbers(s))[:780] * rng.choice([-1, 1], 780) for s in (1, 2))
    x, y = x.reshape(26, 30), y.reshape(30, 26)
    actual = everywhere(lambda engine, a, b: wide_product(engine, a, b, shift, matmul), x, y)
    expected = (x.astype(object) @ y.astype(object) + (1 << shift >> 1)) >> shift
    assert (actual.astype(object) % 2**64 == expected % 2**64).all()


@pytest.mark.parametrize("precision", [0, 24, 58])
def test_quotients_of_any_size(precision):
    rng = np.random.default_rng(precision)
    tops, bottoms = rng.permutation(numbers(3)) * rng.choice([-1, 1], len(numbers(3))), numbers(4)
    expected = tops / np.maximum(bottoms, 1) * 2.0**precision
    fits = np.abs(expected) < 2.0**58
    actual = everywhere(lambda e, a, b: divide(e, a, b, precision), tops[fits], bottoms[fits])
    assert_near(actual, expected[fits])


def test_division_broadcasts():
    actual = everywhere(lambda e, a, b: divide(e, a, b, 4), [[1, 2, 3], [4, 5, 6]], [[1], [4]])
    assert actual.tolist() == [[16, 32, 48], [16, 20, 24]]


def test_rough_square_roots():
    actual = everywhere(rough_square_root, numbers(5))
    np.testing.assert_allclose(actual, np.sqrt(numbers(5)), rtol=2**-10, atol=1)
    assert actual[0] == 0


def test_logarithms():
    actual = everywhere(log2, numbers(6)) / 2**POINT
    np.testing.assert_allclose(actual, np.log2(np.maximum(numbers(6), 1)), rtol=0, atol=2**-27)


def test_powers_of_two():
    drawn = np.random.default_rng(7).integers(-4 << POINT, 60 << POINT, 600)
    y = np.concatenate([drawn, np.arange(-3, 60) << POINT, [-(2**61), (60 << POINT) - 1]])
    assert_near(everywhere(exp2, y), np.exp2(y / 2**POINT))
