"""Erasure finds a person under any spelling, and nobody else."""

from contextlib import closing

import polars as pl
import pytest

from colonnade.home import Model, ModelInfo, new_id
from colonnade.home.store.models import pack_ids
from colonnade.tables import ReadOptions
from colonnade.tables.wording import listed, quoted
from colonnade.v1.jobs_pb2 import Job, Summary
from support.homes import Homes, customers

UUID = "0A1B2C3D-0000-4000-8000-00000000ABCD"
OTHER_UUID = UUID.replace("ABCD", "ABCE")
PHONES = ["+442079460018", "+442079460019", "+492079460018"]


def store(home, ids):
    """Put these IDs in a model, a result, its summary and a failed job, as they are spelt."""
    info = ModelInfo(new_id(), "risk", "bank", "knn", "shares", ("bank",), 1, "data")
    home.models.stage(Model(info, {}, {"ids": pack_ids(pl.Series(ids))}))
    home.models.commit(info.id)
    spec = {"data": [{"holder": "bank", "dataset": "data"}], "cluster": {"init_ids": ids}}
    done = Job(id=new_id(), spec=spec, state=Job.STATE_SUCCEEDED)
    neighbours = pl.Series([[each] for each in ids[::-1]], dtype=pl.Array(pl.String, 1))
    rows = pl.DataFrame({"ids": ids, "neighbours": neighbours})
    home.jobs.put_result(done, Summary(cluster={"medoid_ids": ids}), rows)
    message = f"The holder's IDs are absent: {listed(ids)}."
    failed = Job(id=new_id(), spec=spec, state=Job.STATE_FAILED, failure={"message": message})
    home.jobs.put(failed)

    def left():
        rows = home.jobs.rows(done.id)
        places = [
            home.models.load(info.id, "bank").ids.to_list(),
            rows["ids"].to_list(),
            home.jobs.summary(done.id).cluster.medoid_ids,
            home.jobs.get(done.id).spec.cluster.init_ids,
            [each for each in ids if quoted(each) in home.jobs.get(failed.id).failure.message],
        ]
        [kept] = {tuple(filter(None, place)) for place in places}
        assert {each[0] for each in rows["neighbours"].to_list()} <= {"", *kept}
        return list(kept)

    return left


@pytest.mark.parametrize(
    ("ids", "given"),
    [
        ([UUID, OTHER_UUID], UUID.lower()),
        ([UUID, OTHER_UUID], f"urn:uuid:{UUID}"),
        ([UUID.replace("-", ""), OTHER_UUID], f"{{{UUID}}}"),
        (["O'Neil@Example.com", "bo@example.com"], "o'neil@example.COM"),
        (["ann@example.com", "bo@example.com"], "Ann@Example.com"),
        (PHONES, "+44 (20) 7946-0018"),
        ([f"{'Ann' * 15}@example.com", "bo@example.com"], f"{'ann' * 15}@example.com"),
        (["+44 20 7946 0018", "+44 20 7946 0019"], "+442079460018"),
        (["12.0", "120.0"], "12"),
        (["Jose\u0301", "Jose"], "Jos\u00e9"),
        (["007", "7"], "007"),
        (["ab", "AB"], "ab"),
    ],
)
def test_one_person_goes_from_every_store_with_no_data_set_registered(admin, bank, ids, given):
    left = store(bank, ids)
    assert "no trace" not in admin(bank, f'erase "{given}"')
    assert left() == ids[1:]


@pytest.mark.parametrize(
    ("ids", "given", "kind"),
    [
        (["7", "8"], "007", "number"),
        (["007", "008"], "7", "number"),
        (["020 7946 0018", "020 7946 0019"], PHONES[0], "phone --region GB"),
        (PHONES, "02079460018", "phone --region GB"),
        (PHONES[::2], "02079460018", "phone --region GB"),
    ],
)
def test_a_doubtful_spelling_fails_until_its_kind_is_given(admin, bank, ids, given, kind):
    left = store(bank, ids)
    assert "may be other people's" in admin(bank, f"erase {given}", expect=2)
    assert left() == ids
    admin(bank, f"erase {given} --id-kind {kind}")
    assert left() == ids[1:]


def test_a_kind_of_id_applies_to_its_own_data_set_alone(admin, bank, tmp_path):
    (path := tmp_path / "numbers.csv").write_text("id,age\n7,30\n8,40\n")
    admin(bank, f"dataset add other {path} --id-kind number")
    left = store(bank, ["007", "7", "8"])
    admin(bank, "erase 007")
    assert left() == ["7", "8"]
    admin(bank, f"dataset add data {path} --id-kind number")
    admin(bank, "erase 008")
    assert left() == ["7"]


def test_an_id_that_is_nowhere_is_named(admin, bank):
    left = store(bank, ["a", "b"])
    assert "no trace of 1 ID in models or results: 'c'" in admin(bank, "erase a c")
    assert "no country's code" in admin(bank, "erase b --id-kind phone --region XX", expect=2)
    assert left() == ["b"]


def test_labels_come_from_a_clustering_stored_in_another_spelling(tmp_path):
    ids = pl.Series("id", [f"{UUID[:-3]}{number:03}" for number in range(120)])
    with closing(Homes(tmp_path, 1)) as homes:
        frame = customers("bank", range(120)).sort("id").with_columns(ids)
        homes.add("bank", frame, options=ReadOptions())
        job = Job(id=new_id(), state=Job.STATE_SUCCEEDED)
        rows = pl.DataFrame({"ids": ids, "clusters": [number % 3 for number in range(120)]})
        homes["bank"].jobs.put_result(job, Summary(cluster={"k": 3}), rows)
        task = {"k": [1], "labels_from_job": job.id, "query": homes.refs()}
        assert homes.run(classify=task).rows[:, 1].to_list() == ["0", "1", "2"] * 40


def test_a_registered_key_of_several_columns_is_erased_by_its_kinds(admin, bank, tmp_path):
    (path := tmp_path / "keyed.csv").write_text("shop,till,age\n01,A,30\n1,a,40\n")
    admin(bank, f"dataset add data {path} --id shop,till --id-kind number,text")
    left = store(bank, ["1|A", "1|a"])
    admin(bank, "erase 001|A")
    assert left() == ["1|a"]
