"""Each engine operation against Python's integers, for one to four holders."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade_core.linalg.arrays import spans, words
from colonnade_core.linalg.products import inner, matmul
from colonnade_core.sharing import carry, selection
from colonnade_core.sharing.engine import bits_to_widen
from colonnade_core.sharing.functions import divide_by_counts
from support.engines import compute, run_engines

pytestmark = pytest.mark.parametrize("holders", [1, 2, 3, 4])
quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)


def sample(bits, seed, count=150):
    """Return the edges of the signed range, values around zero, and values of every size."""
    rng = np.random.default_rng(seed)
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    spread = rng.integers(low, high, count, endpoint=True) >> rng.integers(bits, size=count)
    edges = [low, low + 1, -2, -1, 0, 0, 0, 0, 1, 2, high - 1, high]
    return np.concatenate([np.clip(np.array(edges), low, high), spread])


@quick
@given(bits=st.integers(2, 64) | st.just(64), seed=seeds)
def test_sign_and_negative_part(holders, bits, seed):
    x = sample(bits, seed)
    alone, negative, part = compute(
        lambda engine, x: (engine.is_negative(x, bits), *engine.negative_part(x, bits)), holders, x
    )
    assert np.array_equal(alone, x < 0)
    assert np.array_equal(negative, x < 0)
    assert np.array_equal(part, np.minimum(x, 0))


@pytest.mark.parametrize("many", [0, 10**6])
def test_every_tree_gives_the_sign_at_every_width(holders, many, monkeypatch):
    monkeypatch.setattr(carry, "MANY_VALUES", many)
    for bits in range(2, 65, 3):
        x = sample(bits, bits)
        assert np.array_equal(compute(lambda e, x, n=bits: e.is_negative(x, n), holders, x), x < 0)


@pytest.mark.parametrize("bits", [20, 62, 63, 64])
def test_sign_of_many_values(holders, bits):
    x = sample(bits, 0, 140_001)
    negative, part = compute(lambda engine, x: engine.negative_part(x, bits), holders, x)
    assert np.array_equal(negative, x < 0)
    assert np.array_equal(part, np.minimum(x, 0))


@quick
@given(bits=st.integers(3, 64), count=st.integers(1, 4), seed=seeds)
def test_comparison_with_several_limits(holders, bits, count, seed):
    x = sample(bits - 1, seed).reshape(2, -1)
    limits = np.random.default_rng(seed).choice(x.ravel(), count)
    below = compute(lambda engine, x: engine.is_below(x, limits, bits), holders, x)
    assert np.array_equal(below, x < limits[:, None, None])


@quick
@given(shifts=st.lists(st.integers(1, 62), min_size=1, max_size=3), seed=seeds)
def test_truncation_by_several_shifts(holders, shifts, seed):
    x, shifts = sample(63, seed), np.array(shifts)[:, None]
    exact, rough = compute(
        lambda engine, x: (engine.truncate(x, shifts), engine.truncate(x, shifts, exact=False)),
        holders,
        x,
    )
    assert np.array_equal(exact, x >> shifts)
    assert np.isin(exact - rough, [0, 1]).all()


@quick
@given(shift=st.integers(0, 62) | st.just(62), seed=seeds)
def test_truncation_is_the_floor(holders, shift, seed):
    x = sample(63, seed)
    exact, rough = compute(
        lambda engine, x: (engine.truncate(x, shift), engine.truncate(x, shift, exact=False)),
        holders,
        x,
    )
    assert np.array_equal(exact, x >> shift)
    assert set(exact - rough) <= {0, 1}


@quick
@given(magnitude=st.integers(0, 7 * 2**60 - 1) | st.sampled_from([6, 7, 7 * 2**30 - 1]), seed=seeds)
def test_widening_ignores_the_high_bits(holders, magnitude, seed):
    bits = bits_to_widen(magnitude)
    x = np.random.default_rng(seed).integers(-magnitude, magnitude + 1, 200)
    x[::4], x[1::4], x[2] = magnitude, -magnitude, 0
    dirty = x + (sample(64, seed + 1, 188) << bits - 1 << 1) if holders > 1 else x
    assert np.array_equal(compute(lambda engine, x: engine.widen(x, bits), holders, dirty), x)


@quick
@given(seed=seeds)
def test_products_wrap_like_integers(holders, seed):
    x, y = sample(64, seed).reshape(6, 27), sample(64, seed + 1).reshape(6, 27)
    each, broadcast, rows, columns = compute(
        lambda engine, x, y: (
            engine.multiply(x, y),
            engine.multiply(x, y[:1]),
            engine.multiply(x, y, inner),
            engine.multiply(x.T, y, matmul),
        ),
        holders,
        x,
        y,
    )
    assert np.array_equal(each, x * y)
    assert np.array_equal(broadcast, x * y[:1])
    assert np.array_equal(rows, x @ y.T)
    assert np.array_equal(columns, x.T @ y)


@quick
@given(bits=st.integers(12, 64), seed=seeds)
def test_own_rows_times_narrow_bits(holders, bits, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(3, size=holders)
    owned = [rng.integers(-8, 8, (size, 131)) for size in sizes]
    marks = rng.random((3, 131)) < 0.5

    def program(engine, marks):
        own = np.empty((0, 131), np.uint64) if engine.is_arbiter else words(owned[engine.party])
        parts = engine.mask_own(own, sizes)
        [factor] = engine.mask(engine.to_ring(marks, bits), bits=bits, settled=True)
        return engine.widen(np.hstack(list(map(inner, engine.own_terms(factor), parts))), bits)

    assert np.array_equal(compute(program, holders, marks), marks @ np.vstack(owned).T)


@quick
@given(seed=seeds)
def test_inner_products_of_all_holders_rows(holders, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(7, size=holders)
    owned = [rng.integers(-(2**63), 2**63, (size, 131)) for size in sizes]

    def program(engine):
        own = np.empty((0, 131), np.uint64) if engine.is_arbiter else words(owned[engine.party])
        return engine.own_gram(own, sizes)

    assert np.array_equal(compute(program, holders), np.vstack(owned) @ np.vstack(owned).T)


@quick
@given(count=st.integers(0, 70), seed=seeds)
def test_operations_on_bits(holders, count, seed):
    x, y = np.random.default_rng(seed).random((2, count)) < [[0.5], [0.03]]
    both, negated, ring, settled, some = compute(
        lambda engine, x, y: (
            engine.and_(x[:, None], y),
            engine.negate(x),
            engine.to_ring(x),
            engine.settle(x) & (not engine.is_arbiter),
            selection.any_of(engine, y),
        ),
        holders,
        x,
        y,
    )
    assert np.array_equal(both, x[:, None] & y)
    assert np.array_equal(negated, ~x)
    assert np.array_equal(ring, x)
    assert np.array_equal(settled, x)
    assert some == y.any()


@quick
@given(size=st.sampled_from([64, 128, 4096]), seed=seeds)
def test_look_up(holders, size, seed):
    rng = np.random.default_rng(seed)
    table = rng.integers(2**64, size=size, dtype=np.uint64)
    index = np.array([[0, 1, size - 1], rng.integers(size, size=3)])
    found = compute(lambda engine, index: engine.look_up(index, table, 64), holders, index)
    assert np.array_equal((found << np.arange(64, dtype=np.uint64)).sum(axis=-1), table[index])


@quick
@given(
    count=st.integers(1, 19) | st.sampled_from([61, 200]), bits=st.sampled_from([2, 63]), seed=seeds
)
def test_the_first_minimum_wins(holders, count, bits, seed):
    x = np.random.default_rng(seed).choice(sample(bits, seed, 5), (count, 40))
    marks, least, same_marks, same_least, index = compute(
        lambda engine, x: (
            marks := selection.argmin(engine, x, bits + 1),
            selection.minimum(engine, x, bits + 1),
            *selection.argmin_and_minimum(engine, x, bits + 1),
            selection.index_bits(marks),
        ),
        holders,
        x,
    )
    assert np.array_equal(marks, np.arange(count)[:, None] == x.argmin(axis=0))
    assert np.array_equal(same_marks, marks)
    assert np.array_equal(least, x.min(axis=0))
    assert np.array_equal(same_least, least)
    assert np.array_equal((1 << np.arange(len(index))) @ index, x.argmin(axis=0))


@quick
@given(
    max_count=st.integers(1, 200_000) | st.integers(1 << 21, 1 << 27),
    mean_bits=st.integers(2, 33),
    seed=seeds,
)
def test_division_rounds_half_up(holders, max_count, mean_bits, seed):
    mean_bits = min(mean_bits, 58 - max_count.bit_length())
    rng = np.random.default_rng(seed)
    counts = np.array([0, 1, min(2, max_count), max_count, *rng.integers(max_count, size=4)])
    counts = counts[:, None]
    offsets = np.hstack([0 * counts, counts // 2, (counts - 1) // 2, counts - 1]) * (counts > 0)
    totals = np.hstack([counts * mean + offsets for mean in sample(mean_bits, seed, 8)])
    max_mean = 1 << mean_bits - 1
    bounds = {"max_total": max_mean * max_count, "max_count": max_count, "max_mean": max_mean}
    means, empty = compute(
        lambda engine, *x: divide_by_counts(engine, *x, **bounds), holders, totals, counts
    )
    assert np.array_equal(means, (2 * totals + counts) // np.maximum(2 * counts, 1))
    assert np.array_equal(empty, counts == 0)


def test_division_by_a_reciprocal_of_more_than_a_word(holders):
    counts = np.array([[1], [3], [2**20 - 2], [2**20 - 1]])
    totals = counts * np.array([2**36 - 1, -(2**36), 0]) + counts // 2 - [[[0]], [[1]]]
    bounds = {"max_total": 2**56, "max_count": 2**20 - 1, "max_mean": 2**36 + 1}
    means, _ = compute(
        lambda engine, *x: divide_by_counts(engine, *x, **bounds), holders, totals, counts
    )
    assert np.array_equal(means, (2 * totals + counts) // (2 * counts))


def test_blocks_come_back_in_order_even_when_nested(holders):
    x = sample(64, 0, 500)

    def signs(engine, values, depth):
        if not depth:
            return engine.is_negative(values)
        blocks = [values[span] for span in spans(len(values), len(values) // 5)]
        return np.concatenate(
            engine.schedule.map_blocks(lambda e, b: signs(e, b, depth - 1), blocks)
        )

    assert np.array_equal(compute(lambda engine, x: signs(engine, x, 2), holders, x), x < 0)


def test_a_failing_block_ends_the_others(holders):
    def work(engine, block):
        if block == 2 and engine.is_leader:
            raise KeyError("this block")
        return engine.is_negative(words([1]))

    with pytest.raises(KeyError, match="this block"):
        run_engines(lambda engine: engine.schedule.map_blocks(work, range(9)), holders)
