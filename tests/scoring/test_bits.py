"""What live rounds cost: each person's own bits, and never a summary bit."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from colonnade.home import Consent
from colonnade.tables import ReadOptions
from colonnade.v1.jobs_pb2 import SCALING_NONE, SCALING_STANDARD, Score
from colonnade.v1.session_pb2 import Withheld
from colonnade_core.link import LEADER
from support.churn import churn, pooled_answers, with_cells
from support.homes import Homes
from support.parties import recording
from support.scoring import afresh, in_session

ROWS, K = 120, 3
UNSCALED = frozenset([Consent.UNSCALED])
TASKS = {
    "knn": {"classify": {"k": [K]}, "label": "y"},
    "kmeans": {"cluster": {"k": [2]}},
}


@pytest.fixture
def trained(tmp_path):
    """Return a function that saves `model`, and gives the homes, past rows and new people."""
    made = []

    def train(task="knn", holders=2, scaling=SCALING_STANDARD, units=1, **options):
        made.append(homes := Homes(tmp_path, holders, **options))
        frames = [churn(ROWS + 30, holder) for holder in homes.holders]
        frames = [frame.with_columns(pl.col(pl.Float64) * units) for frame in frames]
        for holder, frame in zip(homes.holders, frames, strict=True):
            reading = ReadOptions(label="y" if holder == "bank" else None)
            homes.add(holder, frame[:ROWS], options=reading, consents=UNSCALED)
            homes.add(holder, frame[ROWS:], "new", reading, consents=UNSCALED)
        homes.run(**TASKS[task], scaling=scaling, save_as="model")
        return homes, [each[:ROWS] for each in frames], [each[ROWS:] for each in frames]

    yield train
    for homes in made:
        homes.close()


def respond(homes, *calls, **options):
    """Return the response to each call, all from one session that remembers no answer."""

    def work(session):
        return [afresh(homes, session, rows)[0] for rows in calls]

    return in_session(homes, "model", work, "new", **options)


def answers(response):
    """Return each row's answer, or None if it is withheld."""
    assert Score.STATUS_UNMATCHED not in [score.status for score in response.scores]
    return [
        score.prediction or score.cluster if score.status == Score.STATUS_ANSWERED else None
        for score in response.scores
    ]


def rewrite(homes, holder, frame):
    frame.write_csv(homes[holder].datasets.get("new").path)


def summary_bits(homes):
    return homes["telco"].ledger.account("bank").summary_bits


@pytest.mark.parametrize(
    ("scaling", "units"), [(SCALING_STANDARD, 1), (SCALING_NONE, 1e9), (SCALING_NONE, 1e-9)]
)
def test_near_duplicates_are_answered_rightly_with_no_summary_bit_left(trained, scaling, units):
    homes, past, new = trained(scaling=scaling, units=units)
    spent = summary_bits(homes)
    homes.allow("telco", "new", summary_bits=0, consents=UNSCALED)
    rewrite(homes, "telco", with_cells(new[1], "telco_tenure", {4: 1e30 * units}))
    [response] = respond(homes, new[0])
    expected = pooled_answers(past, new, K, scaled=scaling == SCALING_STANDARD)
    assert answers(response) == [*expected[:4], None, *expected[5:]]
    assert summary_bits(homes) == spent


@pytest.mark.parametrize("task", TASKS)
def test_the_default_bits_pay_for_eight_answers_of_yes_or_no(trained, task):
    homes, _, new = trained(task)
    homes.allow("telco", "new", predictions_per_id=100)
    homes.allow("telco", predictions_per_id=100)
    spent = summary_bits(homes)
    given = [answers(each) != [None] for each in respond(homes, *[new[0][0]] * 9)]
    assert given == [True] * 8 + [False]
    assert summary_bits(homes) == spent


@pytest.mark.parametrize("task", TASKS)
def test_a_bad_row_costs_its_own_person_and_nobody_else(trained, task):
    homes, _, (bank, telco) = trained(task)
    for name in ("data", "new"):
        homes.allow("telco", name, max_ratio=2, predictions_per_id=100)
    [clean] = respond(homes, bank[:6])
    spent, text = summary_bits(homes), telco.cast({"telco_charges": pl.String})
    bad = {1: "1e30", 2: "1.7e308", 3: "call back", 4: "inf"}
    rewrite(homes, "telco", with_cells(text, "telco_charges", bad))

    mixed, *retries, other = respond(homes, bank[:6], *[bank[1:5]] * 4, bank[0])
    assert answers(mixed) == [None if row in bad else x for row, x in enumerate(answers(clean))]
    assert "telco gives no answer for a person who has a value" in mixed.remedy
    assert all(answers(each) == [None] * 4 for each in retries)
    assert answers(other) == answers(clean)[:1]
    assert summary_bits(homes) == spent
    assert homes["telco"].ledger.people("bank")[1] == 1 + 11  # The retries found no bits left.


def test_nothing_shows_of_a_bad_row_whose_person_cannot_pay(trained):
    homes, _, (bank, telco) = trained()
    homes.allow("telco", "new", bits_per_person=0)
    rewrite(homes, "telco", with_cells(telco, "telco_charges", {1: 1e30}))
    record = recording()
    good, bad = respond(homes, bank[0], bank[1], record=record)
    assert good.scores == bad.scores and good.remedy == bad.remedy
    for step in ("Withheld", "Charge"):
        first, second = (frame.payload for _, frame in record[LEADER] if frame.step == step)
        assert first == second


def test_no_participant_shows_a_far_row_that_another_cannot_pay_for(trained):
    homes, _, (bank, *_) = trained(holders=3)
    far = with_cells(bank, "bank_charges", {1: 1e30, 2: 1e30})
    assert answers(*respond(homes, far[2])) == [None]
    assert [homes[name].ledger.people("bank")[1] for name in ("telco", "insurer")] == [11, 11]

    homes.allow("telco", "new", bits_per_person=0)
    good, bad = respond(homes, far[0], far[1], record=(record := recording()))
    assert good.scores == bad.scores and good.remedy == bad.remedy
    told = [f.payload for by, f in record[LEADER] if (by, f.step) == (2, "Withheld")]
    assert told[:2] == told[2:] != []


def test_a_leader_that_hides_who_cannot_pay_is_shown_random_bits(trained):
    homes, _, (bank, *_) = trained(holders=3)
    homes.allow("telco", "new", bits_per_person=0)

    def hide(sender, receiver, frame):
        hides = (sender, frame.step) == (LEADER, "Withheld")
        return replace(frame, payload=b"", size=0) if hides else frame

    respond(homes, bank, tamper=hide, record=(record := recording()))
    *_, told = (f.payload for by, f in record[LEADER] if (by, f.step) == (2, "Withheld"))
    flagged = np.unpackbits(np.frombuffer(Withheld.FromString(told).rows, np.uint8))
    assert 0 < flagged.sum() < len(bank), "no row is out of range"


def test_only_participants_can_read_which_queries_are_out_of_range(trained):
    homes, past, new = trained(holders=3)
    rewrite(homes, "insurer", with_cells(new[2], "insurer_charges", {0: 1e30}))
    record = recording()
    moved = new[0].with_columns(pl.col("bank_charges") + 1e-9)  # So that all go in one round again.
    for response in respond(homes, new[0], moved, record=record):
        assert answers(response) == [None, *pooled_answers(past, new, K)[1:]]
    # The arbiter tells the leader just what it has opened: a row for each participant and round.
    opened = [frame.payload for _, frame in record[LEADER] if frame.step == "announced"]
    rows = np.unpackbits(np.frombuffer(b"".join(opened), np.uint8)).reshape(4, -1)
    assert len(np.unique(rows, axis=0)) == 4 and 30 < rows.sum() < 90


@pytest.mark.parametrize("options", [{"holders": 1}, {"open_policy": True}])
def test_a_far_row_is_withheld_where_there_is_no_ledger(trained, options):
    homes, past, new = trained(**options)
    [response] = respond(homes, with_cells(new[0], "bank_charges", {0: 1e30}))
    assert answers(response) == [None, *pooled_answers(past, new, K)[1:]]
    assert "too far outside" in response.remedy
