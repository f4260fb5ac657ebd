"""Real files, from the command line to a result."""

import io

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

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
