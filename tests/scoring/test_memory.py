"""A session answers a repeat from memory, for as long as nothing has changed at any holder."""

import time
from contextlib import closing

import polars as pl
import pytest

from colonnade.scoring import leader, partners
from colonnade.scoring.leader import Refused
from colonnade.v1.jobs_pb2 import Score
from colonnade_core.link import ARBITER, LEADER
from support.homes import Homes, customers
from support.nodes import eventually
from support.parties import recording
from support.scoring import in_session

BANK, INSURER = (customers(holder, range(120)).sort("id") for holder in ("bank", "insurer"))
PLENTY = {"predictions_per_id": 10**6, "bits_per_person": 10**6, "max_ratio": 10**6}


@pytest.fixture
def homes(tmp_path):
    with closing(Homes(tmp_path, holders=3)) as made:
        made.add_customers(range(120), **PLENTY)
        made.clusters = made.run(cluster={"k": [3]}, save_as="segments").rows["clusters"].to_list()
        yield made


def score(session, rows):
    [response] = session.score([session.read(rows)])
    return response.scores


def reused(session, rows):
    return [each.reused for each in score(session, rows)]


def test_a_repeat_takes_only_each_partners_version(homes):
    record = recording()

    def work(session):
        score(session, BANK[:3])
        spent = homes["telco"].ledger.people("bank"), homes["telco"].budgets.spent("data", "bank")
        seen = {party: len(record[party]) for party in (LEADER, ARBITER)}
        again = score(session, BANK[:3])
        assert [(s.cluster, s.reused) for s in again] == [(c, True) for c in homes.clusters[:3]]
        assert [frame.step for _, frame in record[LEADER][seen[LEADER] :]] == ["TableVersion"] * 2
        assert len(record[ARBITER]) == seen[ARBITER]
        assert homes["telco"].ledger.people("bank") == spent[0]
        assert homes["telco"].budgets.spent("data", "bank") == spent[1]

    in_session(homes, "segments", work, record=record)


def test_a_mixed_call_asks_only_for_new_people_and_values(homes, monkeypatch):
    monkeypatch.setattr(leader, "MOST_REMEMBERED", 4)
    moved = BANK[1].with_columns(pl.col("bank_0") + 1e-6)
    rows = pl.concat([BANK[0], moved, BANK[2], BANK[3].with_columns(id=pl.lit("nobody"))])

    def work(session):
        [first] = session.score([session.read(BANK[:2])])
        [mixed] = session.score([session.read(rows)])
        assert mixed.rounds == first.rounds
        assert [each.reused for each in mixed.scores] == [True, False, False, False]
        assert [each.cluster for each in mixed.scores[:3]] == homes.clusters[:3]
        assert reused(session, rows) == [True, True, True, False]
        score(session, BANK[10:14])
        assert reused(session, BANK[0]) == [False]

    in_session(homes, "segments", work)


def test_an_erasure_at_any_holder_or_a_denial_ends_reuse(homes):
    def work(session):
        score(session, BANK[0])
        for new, holder in enumerate(homes.holders, 1):
            assert reused(session, BANK[0]) == [True]
            homes[holder].erasures.begin()
            scores = score(session, BANK[[0, new]])
            assert [(s.status, s.reused) for s in scores] == [(Score.STATUS_ANSWERED, False)] * 2
        homes.allow("insurer", bits_per_person=0)
        assert session.score([session.read(BANK[0])]) == Refused("insurer")

    in_session(homes, "segments", work)


def test_a_changed_row_ends_reuse_and_a_new_order_does_not(homes, monkeypatch):
    monkeypatch.setattr(partners, "MOST_PAUSE_SECONDS", 0.05)
    path = homes["insurer"].datasets.get("data").path

    def write(rows):
        rows.write_csv(draft := path.with_suffix(".new"))
        draft.replace(path)

    def work(session):
        score(session, BANK[0])
        write(INSURER.reverse())
        time.sleep(0.2)
        assert reused(session, BANK[0]) == [True]
        write(INSURER.with_columns(pl.col("insurer_0") + 1e-3))
        eventually(lambda: reused(session, BANK[0]) == [False])

    write(INSURER)
    in_session(homes, "segments", work)
