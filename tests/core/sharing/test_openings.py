"""Who learns what an engine opens, and that it opens no more than the job has declared."""

import numpy as np
import pytest

from colonnade_core.algorithms.inputs import EACH_BOUND, LARGEST_BOUND, scaling_disclosures
from colonnade_core.disclosure import BUSINESS, EVERYONE, HOLDERS, THE_ARBITER, Disclosure, Opening
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import signed
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.published.paillier import fitting as paillier_fitting
from colonnade_core.sharing import StopBits, start_engine
from support.engines import OUTPUTS, own_columns, run_engines
from support.paillier import blobs, given
from support.parties import recording, run_parties
from support.transcripts import check_uniform

BITS = Disclosure("some bits", EVERYONE, count=3)
ROWS = Disclosure("some rows", HOLDERS, values=1000, count=2)
ANSWERS = Disclosure("two answers", BUSINESS, "each row", values=8, count=2)
MATRIX = Disclosure("a matrix", THE_ARBITER)
STEPS = Disclosure("the steps", EVERYONE, "all rows", values=4, count=2)


def secret_bits(engine, *bits):
    return engine.is_negative(-engine.constant(bits), 2)


@pytest.mark.parametrize("holders", [1, 2, 3, 4])
def test_who_learns_what_is_opened(holders):
    def program(engine):
        seen = []
        doubled = engine.reveal_to_arbiter(
            engine.constant([-21]), MATRIX, lambda x: seen.append(signed(x).item()) or 2 * x, (1,)
        )
        return {
            "seen": seen,
            "doubled": engine.reveal(doubled, OUTPUTS),
            "bits": engine.announce(secret_bits(engine, 1, 0, 1), BITS),
            "rows": engine.reveal(engine.constant([999, 0]), ROWS),
            "largest": engine.announce_largest(engine.party - 9, EACH_BOUND, LARGEST_BOUND),
            "seed": engine.holders_seed(),
        }

    declared = [MATRIX, OUTPUTS, BITS, ROWS, *scaling_disclosures("none", holders)]
    results = run_engines(program, holders, declared=declared)
    judge = ARBITER if holders > 1 else LEADER
    for party, result in results.items():
        assert result["seen"] == ([-21] if party == judge else [])
        assert result["bits"].tolist() == [True, False, True]
        assert (result["doubled"] is None) == (party != LEADER)
        assert result["rows"] is None if party == ARBITER else result["rows"].tolist() == [999, 0]
        assert (result["seed"] == results[LEADER]["seed"]) == (party != ARBITER)
        assert party == ARBITER or result["largest"] == holders - 10
    assert results[LEADER]["doubled"] == -42


def answer(engine, *shape, disclosure=ANSWERS):
    return engine.reveal(engine.constant(np.ones(shape)), disclosure)


@pytest.mark.parametrize(
    "program",
    [
        lambda engine: answer(engine, 1, disclosure=OUTPUTS),
        lambda engine: answer(engine, 50, 3),
        lambda engine: answer(engine, 50, 2, disclosure=ANSWERS.sized(9)),
        lambda engine: answer(engine, 3, disclosure=ROWS),
        lambda engine: answer(engine, 1, disclosure=MATRIX),
        lambda engine: engine.announce(secret_bits(engine, 1), ROWS.sized(2)),
        lambda engine: engine.announce(secret_bits(engine, 1, 1, 1, 1), BITS),
        lambda engine: engine.announce_largest(1, EACH_BOUND, LARGEST_BOUND),
        lambda engine: engine.reveal_to_arbiter(engine.constant([1, 2]), MATRIX, abs, (2,)),
        lambda engine: StopBits(STEPS, 3).announce(engine, secret_bits(engine, 0, 0, 0)),
        lambda engine: engine.schedule.map_blocks(
            lambda e, _: answer(e, 1, disclosure=OUTPUTS), [0, 1]
        ),
    ],
)
def test_an_undeclared_or_oversized_opening_is_refused_before_a_share_leaves(program):
    log = recording()
    with pytest.raises(ProtocolError, match="more than it declared"):
        run_engines(program, 2, declared=[BITS, ROWS, ANSWERS, MATRIX, STEPS], record=log)
    steps = {frame.step for frames in log.values() for _, frame in frames}
    assert steps <= {"seed", "ready", "masked", "dealt"}


def test_answers_about_each_row_are_opened_once():
    with pytest.raises(ProtocolError, match="more than it declared: two answers"):
        run_engines(lambda e: [answer(e, 50, 2), answer(e, 1, 2)], 2, declared=[ANSWERS])


def test_paillier_does_not_run_undeclared():
    def program(link):
        paillier_fitting.cluster(link, own_columns(link.party, 2, blobs(9, 2, 2)), given(0), 2048)

    with pytest.raises(ProtocolError, match="every scaled value"):
        run_parties(program, 2, arbiter=False)


@pytest.mark.parametrize("rows", [1, 32, 100])
def test_nothing_above_the_range_travels(rows):
    values, log = np.arange(2 * rows).reshape(rows, 2) * 12345, recording()
    results = run_engines(
        lambda engine: engine.reveal(engine.constant(values), ANSWERS),
        3,
        declared=[ANSWERS],
        record=log,
    )
    assert np.array_equal(results[LEADER], values % 8)
    assert [f.size for _, f in log[LEADER] if f.step == "result"] == [-(-6 * rows // 8)] * 3


def test_a_value_outside_the_range_is_refused():
    with pytest.raises(ProtocolError, match="outside its declared range: some rows"):
        run_engines(lambda engine: engine.reveal(engine.constant(1000), ROWS), 2, declared=[ROWS])


@pytest.mark.parametrize(("steps", "loops"), [([[0], [0], [0], [0]], 1), ([[0, 1], [0, 0]], 2)])
def test_a_loop_has_no_stop_bit_at_its_last_step_or_after_its_end(steps, loops):
    def program(engine, steps):
        stop = StopBits(STEPS, loops)
        return [stop.announce(engine, secret_bits(engine, *bits)).tolist() for bits in steps]

    results = run_engines(lambda engine: program(engine, steps[:-1]), 2, declared=[STEPS])
    assert list(results.values()) == [steps[:-1]] * 3
    with pytest.raises(ProtocolError, match="more than it declared: the steps"):
        run_engines(lambda engine: program(engine, steps), 2, declared=[STEPS])


def run_on_terms(program, disclosure, terms):
    """Run three holders, whose ledgers answer every opening with `terms(party)`."""

    def run(link):
        link.declarations.pay = lambda opened: terms(link.party)
        link.declarations.declare(disclosure)
        return program(start_engine(link))

    return run_parties(run, 3)


@pytest.mark.parametrize("binary", [False, True])
def test_withheld_rows_are_zeros_and_noise_to_a_leader_that_ignores_it(binary):
    withheld = np.arange(4000) % 2 == 1
    byte = ANSWERS.sized(256, 2)

    def program(engine):
        if binary:
            return engine.reveal(engine.negate(np.zeros((8, 4000, 2), bool)), byte)
        return engine.reveal(engine.constant(np.full((4000, 2), 255)), byte)

    told, ignorant = (
        run_on_terms(program, byte, lambda p, who=who: Opening(withheld if p in who else None))[
            LEADER
        ]
        for who in ((LEADER, 2), (2,))
    )
    assert (told[~withheld] == 255).all() and (ignorant[~withheld] == 255).all()
    assert not told[withheld].any()
    check_uniform([ignorant[withheld].astype(np.uint8).tobytes()], "a withheld answer")


def test_every_party_is_told_the_outcome_of_rare_bits():
    rare, outcomes = Disclosure("a refusal", EVERYONE, "all rows", count=2, rare=True), {}
    run_on_terms(
        lambda engine: engine.announce(secret_bits(engine, 0, 1), rare),
        rare,
        lambda party: Opening(on_outcome=lambda bits: outcomes.update({party: bits.tolist()})),
    )
    assert outcomes == {party: [False, True] for party in (0, 1, 2, ARBITER)}
