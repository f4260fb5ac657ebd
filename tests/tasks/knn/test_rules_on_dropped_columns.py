"""A rule may read a dropped column, which gives the classes and is no feature."""

import numpy as np
import polars as pl
import pytest

from colonnade import KNeighborsClassifier, Source, local_federation
from colonnade.tables import ReadOptions, read_table
from colonnade.tables.encoding import Encoder
from colonnade.tasks.knn.labels import with_labels
from colonnade.v1.jobs_pb2 import DataRef
from support.cli import colonnade
from support.clusters import CopyingPool, cut_into
from support.knn_jobs import dealt, knn, made_up, pooled

RULES = {"high": "A > 1", "low": "otherwise"}
ROWS = made_up().with_columns(
    y=pl.when(pl.col("a") > 1).then(pl.lit("high")).otherwise(pl.lit("low"))
)
TRAINING, QUERIES = ROWS[:270], ROWS[270:]


@pytest.fixture(scope="module")
def expected():
    model, queries = pooled(TRAINING.drop("a"), QUERIES.drop("a"), 5)
    leaky, with_a = pooled(TRAINING, QUERIES, 5)
    assert (leaky.predict(with_a) != model.predict(queries)).any()
    return model.predict(queries).tolist()


@pytest.mark.parametrize("dropped_by", ["job", "registration"])
def test_in_a_job_on_registered_data(setting, expected, dropped_by):
    homes = setting(TRAINING, QUERIES)
    options = ReadOptions(drop=["a"] if dropped_by == "registration" else [])
    homes.add("bank", dealt(TRAINING, 2)["bank"].drop("y"), options=options)
    own = DataRef(holder="bank", dataset="data", drop=["a"] if dropped_by == "job" else [])
    rules = [{"label": label, "condition": text} for label, text in RULES.items()]
    job = {"data": [own, homes.refs()[1]], "save_as": "risk"}
    assert knn(homes, label="", rules=rules, job=job).rows[:, 1].to_list() == expected
    later = homes.run(data=homes.refs("new"), predict={"model": "risk"})
    assert later.rows[:, 1].to_list() == expected


def test_in_python(tmp_path, expected):
    with local_federation(home=tmp_path, bank=Source(TRAINING.drop("y"), drop="a")) as alone:
        model = KNeighborsClassifier(5).fit(alone.join("bank"), RULES)
        predicted = model.predict(alone.add(bank=QUERIES.drop("y")))
    assert predicted["prediction"].to_list() == expected


def test_on_the_command_line(tmp_path, expected):
    TRAINING.drop("y").write_csv(tmp_path / "bank.csv")
    QUERIES.drop("y", "a").write_csv(tmp_path / "new.csv")
    rules = [f"--rule={label}: {text}" for label, text in RULES.items()]
    arguments = "knn", "bank.csv", "--query", "new.csv", "--drop", "a", *rules
    printed = colonnade(*arguments, home=tmp_path, cwd=tmp_path).stdout
    assert pl.read_csv(printed.encode())["prediction"].to_list() == expected


def test_where_workers_hold_the_table(tmp_path, monkeypatch):
    cut_into(monkeypatch, 64, tmp_path)
    TRAINING.drop("y").write_csv(path := tmp_path / "bank.csv")
    table = read_table(path, ReadOptions(drop=["b"]), pool=CopyingPool(), extra=["B"])
    task = KNeighborsClassifier().job_spec([], {"high": "b > 50", "low": "otherwise"}).classify
    table = with_labels(table, task, None, [])
    assert (table.labels == "high").to_list() == (TRAINING["b"] > 50).to_list()
    encoded = Encoder.fit(table, "none").transform(table)
    assert np.allclose(np.asarray(encoded), TRAINING.select("a", "c", "d").to_numpy())
