"""An erasure lasts until it is undone, and an owner can say what was given about a person."""

from contextlib import closing

import polars as pl
import pytest

from colonnade.tables import ReadOptions
from colonnade.v1.jobs_pb2 import Score
from colonnade_core import spill
from colonnade_core.errors import InputError
from support.homes import Homes, customers
from support.scoring import in_session

FOUR = {"k": [4], "max_iter": 1, "init": "INIT_RANDOM"}  # Two bits a person.
UUID = "0a1b2c3d-0000-4000-8000-00000000abcd"


@pytest.fixture
def homes(tmp_path):
    with closing(Homes(tmp_path)) as made:
        made.add_customers(range(200))
        yield made


@pytest.mark.parametrize("holder", ["bank", "telco"])
def test_an_erased_person_is_no_customer_until_that_is_undone(admin, homes, holder):
    homes.run(cluster=FOUR, save_as="segments")
    admin(homes[holder], "erase c00007")
    homes.restart()
    homes.add_customers(range(5, 150), "later")
    assert homes.run(cluster=FOUR, dry_run=True).summary.rows == 199
    rows = homes.run(predict={"model": "segments"}, data=homes.refs("later")).rows
    assert len(rows) == 144 and "c00007" not in rows[:, 0]
    assert len(homes.run(cluster=FOUR).rows) == 199
    accepted = [each for each in homes.audit("telco") if each["event"] == "job.accepted"]
    assert sorted(accepted[-1]["details"]["lists"].values()) == [[199], [200]]

    assert "not erased: 'c00008'" in admin(homes[holder], "erase --undo c00007 c00008")
    assert len(homes.run(cluster=FOUR).rows) == 200
    assert homes[holder].audit.has("people.erased", people=1)
    assert homes[holder].audit.has("people.restored", people=1)
    assert "c00007" not in str([*homes[holder].audit.entries()])


@pytest.mark.parametrize("holder", ["bank", "telco"])
def test_a_live_session_follows_an_erasure_and_its_undoing(admin, homes, holder):
    homes.run(cluster=FOUR, save_as="segments")
    rows = customers("bank", range(2)).sort("id")

    def work(session):
        def statuses(rows):
            [response] = session.score([session.read(rows)])
            assert not any(score.reused for score in response.scores)
            return [score.status for score in response.scores]

        assert statuses(rows) == [Score.STATUS_ANSWERED] * 2
        admin(homes[holder], "erase c00000")
        assert statuses(rows) == [Score.STATUS_UNMATCHED, Score.STATUS_ANSWERED]
        assert statuses(rows[:1]) == [Score.STATUS_UNMATCHED]
        admin(homes[holder], "erase --undo c00000")
        assert statuses(rows) == [Score.STATUS_ANSWERED] * 2

    in_session(homes, "segments", work)


@pytest.mark.parametrize("holder", ["bank", "telco"])
def test_a_table_of_only_erased_people_matches_nobody(admin, homes, holder):
    homes.run(cluster=FOUR, save_as="segments")
    homes.add_customers([7], "one")
    admin(homes[holder], "erase c00007")
    with pytest.raises(InputError, match="no ID in common"):
        homes.run(predict={"model": "segments"}, data=homes.refs("one"))


@pytest.mark.parametrize(
    ("given", "ids", "reading"),
    [
        (UUID.upper(), [UUID.replace("-", ""), UUID[:-1] + "e"], {}),
        ("ann@example.COM", ["Ann@Example.com", "bo@example.com"], {}),
        ("+442079460018", ["+44 20 7946 0018", "+44 20 7946 0019"], {}),
        ("007", ["007", "7"], {}),
        ("007", ["7", "8"], {"id_kind": "number"}),
        ("7", ["7", "8"], {"id_kind": "number"}),
        ("7 --id-kind number", ["007", "008"], {}),
        ("Secret", ["secret", "other"], {"id_kind": "caseless"}),
        ("02079460018 --region GB", ["+442079460018", "+492079460018"], {}),
        ("001|A --id-kind number,text", ["1|A", "1|a"], {}),
    ],
)
def test_the_list_holds_no_id_and_finds_each_spelling_in_later_data(
    admin, telco, given, ids, reading
):
    admin(telco, f"erase {given}")
    assert telco.erased.among(pl.Series(ids), ReadOptions(**reading)).tolist() == [True, False]
    stored = b"".join(path.read_bytes() for path in telco.path.rglob("*") if path.is_file())
    assert len(ids[0]) < 6 or ids[0].encode() not in stored
    admin(telco, f"erase --undo {given}")
    assert not telco.erased.among(pl.Series(ids), ReadOptions(**reading)).any()


def test_undoing_one_erasure_leaves_a_similar_id_erased(admin, telco):
    admin(telco, "erase 007 07")
    admin(telco, "erase --undo 07")
    assert telco.erased.among(pl.Series(["007", "07"]), ReadOptions()).tolist() == [True, False]


def test_erased_people_leave_every_shard_of_a_spilled_table(admin, homes, monkeypatch):
    monkeypatch.setattr(spill, "SHARD_ROWS", 64)
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    admin(homes["telco"], "erase c00003 c00199")
    kept = [f"c{number:05}" for number in range(199) if number != 3]
    assert homes.run(cluster=FOUR).rows[:, 0].to_list() == kept


def test_a_person_is_told_their_bits_in_all_and_since_the_renewal(admin, homes):
    def told(person):
        _, row, erased = admin(homes["telco"], f"person {person}").splitlines()
        return *row.split()[:3], erased

    for seed in range(2):
        homes.run(cluster=FOUR, seed=seed)
        admin(homes["telco"], "dataset update data --renew")
    homes.run(cluster=FOUR | {"k": [2]})
    assert told("c00007") == ("bank", "5", "1", "erased: no")
    assert told("c99999") == ("bank", "0", "0", "erased: no")
    admin(homes["telco"], "erase c00007")
    homes.run(cluster=FOUR)
    assert told("c00008") == ("bank", "7", "3", "erased: no")
    homes.add("telco", customers("telco", range(10, 200)))
    assert told("c00007") == ("bank", "5", "1", "erased: yes")


def test_a_person_is_found_in_the_tables_own_spelling(admin, homes):
    for holder in homes.holders:
        ids = pl.col("id").str.slice(1)
        homes.add(holder, customers(holder, range(200)).with_columns(ids))
    homes.run(cluster=FOUR)
    assert "someone else's: '00007'" in admin(homes["telco"], "person 7")
    assert admin(homes["telco"], "person 7 --id-kind number").split()[8:10] == ["2", "2"]
