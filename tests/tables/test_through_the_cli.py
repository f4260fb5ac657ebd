"""Real files, from the command line to a result."""

import io

import numpy as np
import pandas as pd
import polars as pl
from sklearn.cluster import KMeans

from colonnade.tables import write_table
from support.cli import colonnade
from support.data import public_file


def test_telco_split_between_two_holders_clusters_as_when_pooled(tmp_path):
    cells = pd.read_csv(public_file("Telco-Customer-Churn.csv"), dtype=str, index_col="customerID")
    left, right = cells.iloc[:, [*range(9), -1]], cells.iloc[:, 9:-1]
    # Both sides name a column alike, and the second is a GBK file with its ID last.
    left.rename(columns={"tenure": "total"}).to_csv(tmp_path / "a.csv")
    right = right.rename(columns={"TotalCharges": "total", "Contract": "合同"})
    right.reset_index().iloc[::-1, ::-1].to_csv(tmp_path / "b.csv", index=False, encoding="gbk")
    starts = list(cells.index[:3])
    done = colonnade(
        *("kmeans", "a.csv", "b.csv", "--id", "customerID", "--label", "Churn", "-k", 3),
        *("--encoding", "b:gbk", "--init-ids", ",".join(starts)),
        cwd=tmp_path,
    )

    pooled = cells.drop(columns="Churn")
    names = ["SeniorCitizen", "tenure", "MonthlyCharges", "TotalCharges"]
    numbers = pooled[names].replace(" ", np.nan).astype(float)
    numbers = numbers.fillna(numbers.mean())
    pooled[names] = (numbers - numbers.mean()) / numbers.std(ddof=0)
    pooled = pd.get_dummies(pooled, dtype=float)
    expected = KMeans(3, init=pooled.loc[starts].to_numpy(), n_init=1).fit_predict(pooled)
    found = pd.read_csv(io.StringIO(done.stdout), index_col="customerID")["cluster"]
    assert list(found.index) == sorted(cells.index)
    assert (found[cells.index] == expected).mean() >= 0.999
    assert "11 missing cells" in done.stderr


def test_the_wholesale_export_names_its_mend_and_then_runs():
    job = ("kmeans", public_file("wholesale-customers-trailing-columns.csv"), "-k", 3)
    assert "--encoding" in colonnade(*job, expect=2).stderr
    done = colonnade(*job, "--encoding", "cp1252")
    assert len(done.stdout.splitlines()) == 441
    assert "4 unnamed columns" in done.stderr


def test_labels_from_a_result_file_reach_the_ids_that_it_escaped(tmp_path):
    ids = [f"{'-_='[n % 3]}k{n}" for n in range(30)]
    pd.DataFrame({"id": ids, "x": [n % 2 * 9 + n / 99 for n in range(30)]}).to_csv(
        tmp_path / "a.csv", index=False
    )
    clusters = pl.DataFrame({"id": ids, "cluster": [n % 2 for n in range(30)]})
    write_table(clusters.sort("id"), tmp_path / "groups.csv")
    asked = ("--labels-from", "groups.csv", "-k", 1, "--query", "a.csv")
    done = colonnade("knn", "a.csv", *asked, cwd=tmp_path)
    groups = (tmp_path / "groups.csv").read_text().splitlines()
    assert sum(line.startswith("'") for line in groups) == 20
    assert done.stdout.splitlines()[1:] == groups[1:]
    assert "30 training rows" in done.stderr


def test_the_owner_is_shown_a_constant_column_that_predictions_may_read(tmp_path):
    (tmp_path / "new.csv").write_text("id,age,debt\n1,30,0\n2,40,0\n")
    home = ("--home", tmp_path / "telco")
    colonnade("init", "--role", "participant", "--name", "telco", *home)
    added = colonnade("dataset", "add", "new", tmp_path / "new.csv", *home)
    for shown in (added.stderr, colonnade("dataset", "list", *home).stdout):
        assert "columns: age (1 encoded); constant or empty" in shown
        assert "read for predictions: debt" in shown


def test_inspect_prints_accents_under_an_ascii_locale(save, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"'Z\xfcrich'" in colonnade("inspect", save("city\nZürich\nOslo\n")).stdout
