"""Migrations run in order, once, and all or not at all."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from colonnade.home import Home, new_id
from colonnade.home.store import database
from colonnade.home.store.migrations import Format
from colonnade.v1.jobs_pb2 import Job, Summary
from colonnade_core.errors import NodeError

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(("found", "expected"), [(1, [2, 4]), (2, [4]), (3, [4]), (4, [])])
def test_only_the_later_migrations_run_and_in_order(found, expected):
    stored_format, ran = Format(3), []
    stored_format.migration(to=4)(lambda steps: steps.append(4))
    stored_format.migration(to=2)(lambda steps: steps.append(2))
    stored_format.upgrade(found, Path("file"), ran)
    assert (stored_format.version, ran) == (4, expected)


def layout(home):
    with closing(home), home.transaction() as connection:
        names = connection.execute("SELECT name FROM sqlite_master").fetchall()
        columns = "SELECT * FROM pragma_table_info(?)"
        return {name: connection.execute(columns, name).fetchall() for name in names}


@pytest.mark.parametrize("release", ["0.1", "0.2", "0.3"])
def test_an_upgraded_database_has_the_tables_of_a_new_one(telco, tmp_path, release):
    old = Home(shutil.copytree(STORED / release / "telco", tmp_path / "old"))
    assert layout(old) == layout(telco)


def test_a_failed_migration_leaves_the_database_as_it_was(tmp_path, monkeypatch):
    home, later = Home(shutil.copytree(STORED / "0.2/bank", tmp_path / "old")), Format(2)
    later.migration(to=3)(lambda connection: connection.execute("DELETE FROM jobs"))
    later.migration(to=4)(lambda connection: connection.execute("DELETE FROM absent"))
    monkeypatch.setattr(database, "DATABASE", later)
    with pytest.raises(NodeError, match="absent"):
        home.jobs.list()
    with closing(sqlite3.connect(home.path / "state.sqlite")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)
        assert connection.execute("SELECT count(*) FROM jobs").fetchone() == (1,)


@pytest.mark.parametrize(("stored", "read"), [("", "accuracy"), ("auc", "auc")])
def test_a_summary_that_names_no_measure_chose_k_by_accuracy(bank, stored, read):
    job = Job(id=new_id())
    bank.jobs.put(job, Summary(classify={"validation": {"rows": 1, "measure": stored}}))
    assert bank.jobs.summary(job.id).classify.validation.measure == read
