"""A coreset tells no more about a row than its price."""

import math

import numpy as np
import pytest
from scipy.stats import chisquare, entropy

from colonnade_core.algorithms.clustering.noisy.pipeline import fit
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.coreset.clipping import ClippingGrid
from colonnade_core.algorithms.coreset.growing import grow
from colonnade_core.algorithms.coreset.noise import TAIL, discrete_gaussian
from colonnade_core.algorithms.coreset.price import RADIUS
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.sharing import ClearEngine

PRICE = 0.25


def no_noise(shape, scale):
    return np.zeros(shape, np.int64)


def bits_learned(draw=discrete_gaussian, trials=300):
    """Guess which of two far rows a table has, knowing the others. Return what the guesses tell."""
    right = 0
    for trial in range(trials):
        rows, sign = np.zeros((100, 1)), trial % 2 * 2 - 1
        rows[0] = 120 * sign
        found = grow(ClearEngine(), Columns(rows, (1,), "standard"), [1], PRICE, 1, draw=draw)
        right += found.centres.view(np.int64).item() * sign > 0
    return 1 - entropy([right, trials - right], base=2)


def test_two_tables_that_differ_in_a_row_are_told_apart_no_better_than_the_price():
    assert bits_learned() < PRICE


def test_they_are_told_apart_without_the_noise():
    assert bits_learned(no_noise, trials=40) > 3 * PRICE


def test_they_are_told_apart_without_the_clipping(monkeypatch):
    monkeypatch.setattr(ClippingGrid, "encode", Grid.encode)
    assert bits_learned(trials=40) > 3 * PRICE


@pytest.mark.parametrize(("rows", "bits"), [(300, 1), (3000, 0.25)])
def test_the_noise_of_all_sums_adds_up_to_the_price(rows, bits):
    nats, width = [], 5

    def draw(shape, scale):
        moved_by = 2 * RADIUS**2 if shape == (1,) else RADIUS if shape[1] == width else 1
        nats.append(moved_by**2 / (2 * scale**2))
        return no_noise(shape, scale)

    columns = Columns(np.random.default_rng(0).normal(size=(rows, width)), (width,), "standard")
    fit(ClearEngine(), columns, ClusterSettings((2, 3)), [width], bits, draw=draw)
    assert sum(nats) / math.log(2) == pytest.approx(bits)


@pytest.mark.parametrize("spreads", [(1, 40, 900), (0, 1e-9, 3), (1e9, 0.01, 0)])
def test_no_row_of_integers_passes_the_radius(spreads):
    random, widths, squares = np.random.default_rng(0), (1, 40, 900), 0
    for party, width in enumerate(widths):
        grid = ClippingGrid.of(party, widths, spreads)
        rows = random.normal(size=(300, width))
        rows *= grid.reach**0.5 / grid.scale / np.linalg.norm(rows, axis=1, keepdims=True)
        rows[200:] *= np.logspace(-3, 200, 100)[:, None]
        rows[0] = -1.7e308
        squares += (grid.encode(rows).view(np.int64) ** 2).sum(axis=0).max()
    assert 0.99 * RADIUS**2 < squares <= RADIUS**2


@pytest.mark.parametrize("scale", [0.7, 6.5])
def test_the_noise_is_a_discrete_gaussian(scale):
    most = int(3 * scale)
    drawn = discrete_gaussian((50_000,), scale)
    values = np.arange(-100, 101)
    chances = np.bincount(values.clip(-most, most) + most, np.exp(-(values**2) / (2 * scale**2)))
    counts = np.bincount(drawn.clip(-most, most) + most)
    assert chisquare(counts, chances / chances.sum() * len(drawn)).pvalue > 1e-9


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_largest_counts_noise_stays_in_range(sign):
    def draw(shape, scale):
        return np.full(shape, sign * int(TAIL * scale) if shape[1] == 1 else 0)

    columns = Columns(np.ones((50, 2)), (2,), "standard")
    found = grow(ClearEngine(), columns, [2], 0.05, 64, draw=draw)
    assert 0 <= found.counts.view(np.int64).sum() <= found.max_count
