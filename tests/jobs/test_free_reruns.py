"""A job is free only if nothing that can change its answer has changed."""

import hashlib
import io
import math
import shutil
import sqlite3
from contextlib import closing

import polars as pl
import pytest

from colonnade import tables
from colonnade.jobs.erasure import erase_from_models
from colonnade.tables.ids.spellings import People
from colonnade_core.algorithms.clustering.kmedoids import pca
from colonnade_core.errors import InputError
from support.homes import customers

TWO = {"k": [2], "max_iter": 1}
BANK = customers("bank", range(200)).sort("id")
LABELLED = BANK.with_columns(y=pl.int_range(200) % 2)


def was_free(outcome):
    return outcome.summary.holders[1].charge.repeated


def test_a_free_k_medoids_job_rounds_as_the_paid_one_did(homes, monkeypatch):
    """The rotation moves the rounding, and so could move a label."""
    seeds, rotation = [], pca.draw_rotation

    def noting(engine, width, seed):
        seeds.extend([seed] * engine.is_leader)
        return rotation(engine, width, seed)

    monkeypatch.setattr(pca, "draw_rotation", noting)
    medoids = TWO | {"method": "METHOD_KMEDOIDS"}
    homes.run(cluster=medoids)
    homes.add("bank", customers("bank", range(200)), "renamed")
    assert was_free(homes.run(cluster=medoids, data=[homes.refs("renamed")[0], homes.refs()[1]]))
    homes.add("telco", customers("telco", range(199)))
    homes.run(cluster=medoids)
    assert seeds[0] == seeds[1] != seeds[2]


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
