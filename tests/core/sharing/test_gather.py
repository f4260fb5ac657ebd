"""Gathering rows that one holder chooses: the values, what each party sees, and the cost."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import words
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing import Gather, gathering, start_engine
from colonnade_core.sharing.cost import estimate_cost
from colonnade_core.sharing.masking import Masking
from support.engines import compute, run_engines
from support.parties import recording, run_parties
from support.transcripts import check_private, record


def all_pairs(engine, rows, tables, bits):
    """Have each holder gather its `rows` from every holder's `tables`. Each knows only its own."""

    def known(array, holder):
        return (
            array if holder == engine.party else np.broadcast_to(array.dtype.type(0), array.shape)
        )

    requests = [
        Gather(
            owner,
            chooser,
            known(rows[chooser], chooser),
            [known(t, owner) for t in tables[owner]],
            bits,
        )
        for owner, chooser in itertools.product(range(engine.holders), repeat=2)
    ]
    return tuple(shares for answer in engine.gather(requests) for shares in answer)


def example(holders, seed, batch=(3,), length=200, count=20, low=-8, high=8):
    """Return each holder's rows, and its two tables: a column, and as many as its number."""
    rng = np.random.default_rng(seed)
    rows = rng.random((holders, *batch, length)).argsort()[..., :count]
    shapes = [[(*batch, length), (*batch, length, holder)] for holder in range(holders)]
    return rows, [[words(rng.integers(low, high, shape)) for shape in own] for own in shapes]


@pytest.mark.parametrize("holders", [1, 2, 3, 4])
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    batch=st.sampled_from([(), (1,), (5,), (2, 3)]),
    length=st.integers(1, 150),
    share=st.floats(0, 1),
    bits=st.integers(1, 64),
    seed=st.integers(0, 2**32 - 1),
)
def test_every_holder_gets_shares_of_its_rows(holders, batch, length, share, bits, seed):
    rows, tables = example(holders, seed, batch, length, round(share * length), -(2**63), 2**63)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gathering, "CHUNK_ROWS", 200)
        found = iter(compute(lambda engine: all_pairs(engine, rows, tables, (64, bits)), holders))
    for owner, chooser in itertools.product(range(holders), repeat=2):
        for table, spare in zip(tables[owner], (0, 64 - bits), strict=True):
            gathered = next(found)
            for entry in np.ndindex(batch):
                expected = table[entry][rows[chooser][entry]].view(np.int64)
                assert np.array_equal(gathered[entry] << spare, expected << spare)


def two_runs(holders):
    def run(seed):
        def program(link):
            def work(engine, _):
                gathered = all_pairs(engine, *example(holders, seed), (64, 13))
                return engine.is_negative(gathered[2]), engine.settle(gathered[2 * holders])

            engine = start_engine(link)
            return work(engine, 0), work(engine, 0), engine.schedule.map_blocks(work, [0, 1])

        return record(program, holders)

    return run(1), run(2)


@pytest.mark.parametrize("holders", [2, 3])
def test_only_the_arbiter_is_sent_anything_and_all_of_it_is_fresh(holders):
    first, second = two_runs(holders)
    check_private(first, second)
    assert first.revealed == []
    places = first.payloads(ARBITER, "places")
    assert len(set(places)) == len(places) == 4 * holders * (holders - 1)
    [common] = [f.payload for by, f in first.received[1] if (by, f.step) == (LEADER, "seed")]
    assert not any(common in frame.payload for _, frame in first.received[ARBITER])


def test_the_check_fails_when_a_seed_is_reused(monkeypatch):
    monkeypatch.setattr(Masking, "holders_seed", lambda masking: masking.common_seed)
    with pytest.raises(AssertionError, match=r"not uniform|take the mask off|reused"):
        check_private(*two_runs(2))


def test_the_arbiter_sees_every_choice_of_places_equally_often(monkeypatch):
    seen, take = [], Gather.take
    rows, table = np.broadcast_to([0, 1, 3], (6000, 3)), np.zeros((6000, 4), np.uint64)

    def watch(request, offer, places):
        if offer.shape == table.shape:
            seen.append(places)
        return take(request, offer, places)

    monkeypatch.setattr(Gather, "take", watch)
    run_engines(lambda engine: engine.gather([Gather(1, 2, rows, [table], [1])]), 3)
    [places] = seen
    counts = np.unique(places, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and chisquare(counts).pvalue > 1e-9


@pytest.mark.parametrize("rows", [[2, 0, 2], [-1, 3]])
def test_repeated_rows_are_refused_before_the_arbiter_sees_them(rows):
    request, log = Gather(0, 1, np.array(rows), [words(range(4))], [64]), recording()
    with pytest.raises(ValueError, match="distinct"):
        run_engines(lambda engine: engine.gather([request]), 2, record=log)
    assert "places" not in [frame.step for _, frame in log[ARBITER]]


def test_a_place_beyond_the_table_is_refused():
    def damage(sender, receiver, frame):
        return dataclasses.replace(frame, payload=b"\xff") if frame.step == "places" else frame

    request = Gather(0, 1, np.array([1]), [words(range(5))], [64])
    with pytest.raises(ProtocolError, match="'places' from participant 1"):
        run_engines(lambda engine: engine.gather([request]), 2, tamper=damage)


@pytest.mark.parametrize("holders", [2, 4])
def test_all_pairs_take_one_exchange_and_the_tables_own_bits(holders):
    data = example(holders, 0, length=2000)

    def program(link):
        engine, link.rounds = start_engine(link), 0
        all_pairs(engine, *data, (64, 5))
        return link

    links = run_parties(program, holders)
    assert links[ARBITER].rounds == links[LEADER].rounds + 1
    sent = sum(link.traffic.sent.total() for link in links.values())
    tables = 3 * 2000 * sum(64 + 5 * holder for holder in range(holders)) / 8
    assert sent == pytest.approx((holders - 1) * tables, rel=0.01)
    cost = estimate_cost(lambda engine: all_pairs(engine, *data, (64, 5)), holders)
    assert cost.bytes == pytest.approx(sent, rel=0.002)
