"""The leader reuses a stored result, but only if nothing that decides it has changed."""

import hashlib
import io
import math
import shutil
import sqlite3
from contextlib import closing

import polars as pl
import pytest

from colonnade import KMeans, KNeighborsClassifier, tables
from colonnade.client.connection import Connection
from colonnade.home import Consent, Policy
from colonnade.jobs.erasure import erase_from_models
from colonnade.local import LocalFederation
from colonnade.tables.ids.spellings import People
from colonnade_core.errors import InputError, PolicyError
from support.homes import customers, granting

TWO = {"k": [2], "max_iter": 1}
BANK = customers("bank", range(200)).sort("id")
LABELLED = BANK.with_columns(y=pl.int_range(200) % 2)


def was_free(outcome):
    return outcome.summary.holders[1].charge.repeated


def spent(home):
    return home.ledger.people("bank"), home.ledger.account("bank")


def people_charged(outcome):
    return outcome.summary.holders[1].charge.people


def delete_jobs(homes):
    for job in homes["bank"].jobs.list():
        homes["bank"].jobs.delete(job.id)


def test_a_notebook_run_twice_costs_its_bits_once(tmp_path):
    def notebook(nodes):
        card = nodes.homes["bank"].card
        with Connection(nodes.client, card, nodes.address, "polars", False) as federation:
            data, new = (federation.join(f"bank:{n}", f"telco:{n}") for n in ("data", "new"))
            segments = KMeans(3, random_state=0, all_scores=True, partner_profiles=True).fit(data)
            risk = KNeighborsClassifier([1, 3], holdout=0.2, random_state=0).fit(data, segments)
            for model in (segments, risk):
                model.report(tmp_path / "report.html")
            frames = [
                segments.labels_,
                segments.profiles_,
                segments.predict(new),
                risk.predict(new),
            ]
            return frames, risk.validation_, risk.summary_["holders"][1]["charge"]["repeated"]

    with LocalFederation(("bank", "telco"), open_policy=False) as nodes:
        policy = Policy({"bank": granting(consents={Consent.PROFILES})})
        for holder in ("bank", "telco"):
            for name, ids in (("data", range(200)), ("new", range(200, 230))):
                customers(holder, ids).write_csv(path := tmp_path / f"{holder}-{name}.csv")
                schema = tables.read_table(path).schema
                nodes.homes[holder].datasets.add(name, path, schema=schema, policy=policy)
        frames, scores, repeated = notebook(nodes)
        once = spent(nodes.homes["telco"])
        assert not repeated and once[0][0] == 230 and once[1].summary_bits > 0 < once[1].rho
        assert not nodes.homes["telco"].models.list()
        frames_again, scores_again, repeated = notebook(nodes)
        assert repeated and scores_again == scores and spent(nodes.homes["telco"]) == once
        assert all(map(pl.DataFrame.equals, frames, frames_again))


def test_a_repeat_opens_nothing_and_every_log_says_so(homes):
    first, before = homes.run(cluster=TWO), spent(homes["telco"])
    again = homes.run(cluster=TWO, purpose="another")
    assert was_free(again) and spent(homes["telco"]) == before
    assert again.rows.equals(first.rows) and again.summary.cluster == first.summary.cluster
    for name in ("bank", "telco", "judge"):
        details = homes.audit(name)[-1]["details"]
        assert details["repeated"] and details["rows"] == 0


def test_a_participant_charges_a_repeat_that_the_leader_has_not_stored(homes):
    homes.run(cluster=TWO)
    delete_jobs(homes)
    assert people_charged(homes.run(cluster=TWO)) == 200
    assert homes["telco"].ledger.people("bank") == (200, 2)


@pytest.mark.parametrize("method", ["METHOD_KMEANS", "METHOD_KMEDOIDS"])
def test_scores_profiles_a_consent_and_a_save_open_no_label_again(make_homes, method):
    homes, fresh = make_homes(), make_homes()
    job = {"k": [3], "method": method}
    report = job | {"all_scores": True, "partner_profiles": True}
    first = homes.run(cluster=job)
    added = [homes.run(cluster=report)]
    for each in (homes, fresh):
        each.allow("telco", consents=frozenset({Consent.INERTIA, Consent.EXACT_PROFILES}))
    added += [homes.run(cluster=report), homes.run(cluster=report, save_as="segments")]
    assert all(each.rows.equals(first.rows) and not people_charged(each) for each in added)
    assert added[-1].summary.cluster == fresh.run(cluster=report).summary.cluster
    assert homes.run(predict={"model": "segments"}).rows.equals(first.rows)


@pytest.mark.parametrize("holders", [2, 3])
def test_only_those_who_were_withheld_are_asked_for_again(make_homes, holders):
    homes = make_homes(holders, ids=range(120))
    homes.allow("telco", bits_per_person=1)
    homes.run(cluster=TWO)
    homes.add_customers(range(200), bits_per_person=1)
    homes.allow(homes.holders[-1], bits_per_person=1)
    assert homes.run(cluster=TWO).summary.withheld == 120
    before = spent(homes["telco"])
    assert homes.run(cluster=TWO).summary.withheld == 120 and spent(homes["telco"]) == before
    for holder in homes.holders[1:]:
        homes.allow(holder, bits_per_person=2)
    whole, expected = homes.run(cluster=TWO), make_homes(holders).run(cluster=TWO)
    assert people_charged(whole) == 120 and whole.rows.equals(expected.rows)
    assert whole.summary.cluster == expected.summary.cluster


def test_saving_knn_afterwards_opens_nothing_and_gives_the_same_model(make_homes):
    homes, fresh = make_homes(), make_homes()
    job = {"label": "y", "classify": {"k": [1, 3], "holdout": 0.2}}
    for each in (homes, fresh):
        each.add("bank", LABELLED[10:])
    first = homes.run(**job)
    worth = homes.run(label="y", classify=job["classify"] | {"partner_worth": True})
    assert worth.rows.equals(first.rows) and not people_charged(worth)
    before = spent(homes["telco"])
    for each in (homes, fresh):
        each.run(**job, save_as="risk")
    assert spent(homes["telco"]) == before
    copied, fitted = (each.run(predict={"model": "risk"}).rows for each in (homes, fresh))
    assert copied.equals(fitted)
    homes.delete_model("risk")
    [job_id] = (kept := homes["telco"].kept("bank")).staged_ids()
    assert [*kept.load(job_id, "bank").arrays] == ["marks"]


def test_kept_parts_go_with_their_job_and_a_lost_one_is_fitted_again(homes):
    first = homes.run(cluster=TWO)
    shutil.rmtree(homes["telco"].path / "kept")
    assert not people_charged(homes.run(cluster=TWO, save_as="segments"))
    assert homes.run(predict={"model": "segments"}).rows.equals(first.rows)
    delete_jobs(homes)
    homes.delete_model("segments")
    assert not any(homes[name].kept("bank").staged_ids() for name in homes.holders)


@pytest.mark.parametrize("holder", ["bank", "telco"])
def test_an_erasure_or_changed_data_ends_reuse(homes, holder):
    homes.run(cluster=TWO)
    homes[holder].erasures.begin()
    assert people_charged(homes.run(cluster=TWO)) == 200
    homes.add(holder, customers(holder, range(200), groups=4))
    assert people_charged(homes.run(cluster=TWO)) == 200


@pytest.mark.parametrize("grant", [{"partner": "another"}, {"min_rows": 500}, {"max_k": 1}])
def test_a_denial_refuses_a_repeat(homes, grant):
    homes.run(cluster=TWO)
    homes.allow("telco", **grant)
    with pytest.raises(PolicyError):
        homes.run(cluster=TWO)


def test_a_withdrawn_consent_is_not_served_from_the_store(homes):
    homes.allow("telco", consents=frozenset({Consent.INERTIA}))
    assert homes.run(cluster=TWO).summary.cluster.scores[0].HasField("inertia")
    homes.allow("telco")
    assert not homes.run(cluster=TWO).summary.cluster.scores[0].HasField("inertia")


def test_a_database_s_row_order_is_no_change(tmp_path):
    def fingerprint(*rows):
        with closing(sqlite3.connect(path := tmp_path / "bank.db")) as database, database:
            database.executescript("DROP TABLE IF EXISTS people; CREATE TABLE people (id, x)")
            database.executemany("INSERT INTO people VALUES (?, ?)", rows)
        return tables.read_table(path).fingerprint

    first = fingerprint(("a", 1), ("b", 2.5))
    assert fingerprint(("b", 2.5), ("a", 1)) == first != fingerprint(("b", 1), ("a", 2.5))


def test_a_file_that_changes_between_its_two_readings_is_a_change(homes, monkeypatch):
    homes.add("bank", LABELLED)
    job = {"label": "y", "classify": {"k": [1], "query": homes.refs()}}
    first = homes.run(**job)
    path, read = homes["bank"].datasets.get("data").path, tables.read_table
    LABELLED.with_columns(y=1 - pl.col("y")).write_csv(path)

    def read_and_put_back(location, *arguments, **options):
        table = read(location, *arguments, **options)
        if location == path:
            LABELLED.write_csv(path)
        return table

    monkeypatch.setattr(tables, "read_table", read_and_put_back)
    second = homes.run(**job)
    assert not second.rows.equals(first.rows) and not was_free(second)


def test_a_restored_model_with_another_person_erased_is_a_change(homes, tmp_path):
    homes.add("bank", LABELLED)
    homes.run(label="y", classify={"k": [1]}, save_as="risk")
    shutil.copytree(folder := homes["bank"].path / "models", tmp_path / "backup")
    for person in ("c00001", "c00002"):
        shutil.copytree(tmp_path / "backup", folder, dirs_exist_ok=True)
        erase_from_models(homes["bank"].models, People(pl.Series([person])), {})
        assert not was_free(homes.run(predict={"model": "risk"}))
    assert was_free(homes.run(predict={"model": "risk"}))


def test_a_part_cannot_pose_as_two_by_its_name(tmp_path):
    parts = {name: f"id,x\n{name},{ord(name)}\n".encode() for name in "abc"}
    line = {name: f"\n{hashlib.sha256(text).hexdigest()}  {name}" for name, text in parts.items()}
    found = []
    for names in (["a" + line["b"], "c"], ["a", "b" + line["c"]]):
        (folder := tmp_path / str(len(found))).mkdir()
        for name in names:
            (folder / name).write_bytes(parts[name[0]])
        found.append(tables.read_table(folder))
    assert [table.ids.to_list() for table in found] == [["a", "c"], ["a", "b"]]
    assert found[0].fingerprint != found[1].fingerprint


def test_infinite_labels_in_a_database_count_in_its_fingerprint(tmp_path):
    def read(*labels):
        with closing(sqlite3.connect(path := tmp_path / "bank.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS people (id PRIMARY KEY, x, y)")
            rows = zip("abc", [1, None, 2], labels, strict=True)
            database.executemany("REPLACE INTO people VALUES (?, ?, ?)", rows)
        return tables.read_table(path, tables.ReadOptions(label="y"))

    first, other, same = (read(sign * math.inf, -sign * math.inf, None) for sign in (1, -1, 1))
    assert not first.labels.equals(other.labels)
    assert same.fingerprint == first.fingerprint != other.fingerprint


def test_a_file_of_two_kinds_is_one_table_under_any_name(tmp_path):
    parquet, workbook = io.BytesIO(), io.BytesIO()
    pl.DataFrame({"id": ["a", "b"], "x": [1, 2]}).write_parquet(parquet)
    pl.DataFrame({"id": ["a", "b"], "x": [5, 7]}).write_excel(workbook)
    data = parquet.getvalue()
    footer = int.from_bytes(data[-8:-4], "little") + 8
    both = data[4:-footer] + workbook.getvalue() + data[-footer:]
    for path in (tmp_path / "both.parquet", tmp_path / "both.xlsx"):
        path.write_bytes(b"PK\3\4" + both)
        assert tables.read_table(path).frame["x"].to_list() == [5, 7]
        path.write_bytes(b"none" + both)
        with pytest.raises(InputError, match="damaged"):
            tables.read_table(path)


def test_a_weight_that_only_another_holder_is_told_is_a_change(make_homes):
    homes = make_homes(3)
    weights = ({"bank": 0.5}, {"bank": 0.25}, {"insurer": 0.5}, {"insurer": 0.25}, {"bank": 0.5})
    free = [was_free(homes.run(cluster=TWO, feature_weights=each)) for each in weights]
    assert free == [False, False, False, False, True]
