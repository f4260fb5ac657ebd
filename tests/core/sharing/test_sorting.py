"""Finding the least records by a shuffle and an open quickselect: results, and what is seen."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing import sorting, start_engine
from colonnade_core.sharing.engine import SHUFFLED_ORDER
from colonnade_core.sharing.masking import Masking
from support.engines import compute, run_engines
from support.transcripts import check_private, record


def declare(engine):
    if engine.holders > 1:
        engine.link.declarations.declare(SHUFFLED_ORDER)
    return engine


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 4),
    st.integers(1, 400),
    st.integers(1, 30),
    st.integers(2, 64),
    st.integers(0, 9),
)
def test_the_least_records_come_in_order(holders, size, count, bits, seed):
    rng, top = np.random.default_rng(seed), (1 << bits - 1) - 1
    fields = [rng.choice([0, 1, top - 1, top], (3, size)) for _ in range(2)]
    fields += [
        rng.permuted(np.tile(np.arange(size), (3, 1)), axis=1),
        rng.integers(32, size=(3, size)),
    ]
    widths = [bits, bits, 10, 5]
    found = compute(lambda e, *x: tuple(declare(e).least(x, widths, count)), holders, *fields)
    order = np.lexsort(fields[2::-1])[:, :count]
    for ours, field, width in zip(found, fields, widths, strict=True):
        assert (ours & (1 << min(width, 63)) - 1 == np.take_along_axis(field, order, 1)).all()


@pytest.mark.parametrize(("size", "count"), [(3000, 1), (3000, 6), (3000, 100), (300, 300)])
def test_quickselect_takes_few_steps_and_comparisons(size, count):
    values, steps = np.random.default_rng(0).random((200, size)), []

    def less(left, right):
        steps.append(len(left))
        return values.take(left) < values.take(right)

    places = sorting.quickselect((200, size), count, less)
    assert (values.take(places) == np.sort(values)[:, :count]).all()
    assert len(steps) <= 12 and sum(steps) / 200 <= 1.6 * size + 25 * count


def sorting_of(values):
    def program(engine):
        fields = [engine.constant(values), engine.constant(values)]
        return declare(engine).least(fields, [64, 64], values.shape[1], settled=True)

    return program


@pytest.mark.parametrize("holders", [2, 3])
def test_every_message_but_the_order_is_masked(holders):
    rising = np.tile(np.arange(100), (3, 1))
    programs = [sorting_of(values) for values in (rising, 7 * rising[:, ::-1])]
    check_private(*(record(lambda link, p=p: p(start_engine(link)), holders) for p in programs))


@pytest.mark.parametrize("unknown", [ARBITER, LEADER, 1, 2])
def test_any_one_permutation_makes_the_opened_order_uniform(unknown, monkeypatch):
    """All but one permutation are the identity, as for parties that know and can undo them."""
    seen, draw, select, start = [], sorting.draw_permutations, sorting.quickselect, Masking.__init__

    def naming_streams(masking, *arguments):
        start(masking, *arguments)
        for holder, stream in masking.streams.items():
            stream.holder = holder

    def drawing(stream, count, length):
        if getattr(stream, "holder", ARBITER) == unknown:  # The arbiter lacks the holders' seed.
            return draw(stream, count, length)
        return np.tile(np.arange(length), (count, 1))

    monkeypatch.setattr(Masking, "__init__", naming_streams)
    monkeypatch.setattr(sorting, "draw_permutations", drawing)
    monkeypatch.setattr(sorting, "quickselect", lambda *x: seen.append(y := select(*x)) or y)
    run_engines(sorting_of(np.tile(np.arange(4), (2400, 1))), 3)
    counts = np.unique(seen[0] % 4, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and chisquare(counts).pvalue > 1e-9
