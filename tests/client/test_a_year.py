"""Twelve months of a bank's work with a telco, on real nodes, as docs/analyst.md tells it."""

import os
import re
import subprocess
import sys
import time
from datetime import datetime, timezone

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from colonnade import KMeans, KNeighborsClassifier
from colonnade.client.connection import Connection
from colonnade.local import LocalFederation
from support.data import public_file

CUT_OFFS, TURNOVER = [0.1, 0.3, 0.5], 50  # So many people join each month, and as many leave.
BANKS = ["gender", "SeniorCitizen", "Partner", "Dependents", "PaperlessBilling", "PaymentMethod"]
CLOCK = """\
import pathlib, time
real, file = time.time, pathlib.Path(__file__).with_name("seconds-ahead")
time.time = lambda: real() + float(file.read_text())
"""


class Year:
    """The customers, the clock and the commands of both organisations."""

    def __init__(self, folder):
        self.folder, self.homes = folder, {}
        people = pl.read_csv(public_file("Telco-Customer-Churn.csv"), null_values=" ")
        self.everyone = people.rename({"customerID": "id"})
        (folder / "sitecustomize.py").write_text(CLOCK)
        self.begin(0)

    def begin(self, month):
        now = datetime.now(timezone.utc)
        years, months = divmod(now.month - 1 + month, 12)
        date = datetime(now.year + years, months + 1, 15, 12, tzinfo=timezone.utc)
        (ahead := self.folder / "new").write_text(str(month and date.timestamp() - time.time()))
        ahead.replace(self.folder / "seconds-ahead")

        self.people = people = self.everyone.slice(
            month * TURNOVER, len(self.everyone) - 12 * TURNOVER
        ).with_columns(pl.col("tenure") + month)
        is_new = pl.int_range(pl.len()) >= pl.len() - TURNOVER * min(month, 8)
        self.bank = people.select("id", *BANKS, churned=pl.when(~is_new).then("Churn"))
        for name, table in (("bank", self.bank), ("telco", people.drop(*BANKS, "Churn"))):
            table.write_csv(self.folder / "new")
            (self.folder / "new").replace(self.folder / f"{name}.csv")

    def at(self, holder, command):
        words = [sys.executable, "-m", "colonnade", *command.split()]
        words += ["--home", self.homes[holder].path]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def year(tmp_path, monkeypatch):
    year = Year(tmp_path)
    paths = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    with LocalFederation(("bank", "telco"), open_policy=False) as nodes:
        year.homes, card = nodes.homes, nodes.homes["bank"].card
        with Connection(nodes.client, card, nodes.address, "polars", False) as year.federation:
            yield year


def classifier(data, seed):
    risk = KNeighborsClassifier(15, holdout=0.2, scores_only=True, random_state=seed)
    return risk.fit(data, "churned", save_as="risk")


def check_bands(year, bands, expected):
    assert set(bands["id"]) == expected and not bands["band"].has_nulls()
    both = bands.join(year.people, on="id")
    assert roc_auc_score(both["Churn"] == "Yes", both["band"]) > 0.76


@pytest.mark.slow
def test_a_year_needs_one_further_line_of_policy_and_withholds_nobody(year, tmp_path):
    year.at("bank", "dataset add customers bank.csv --label churned")
    year.at("telco", "dataset add usage telco.csv --allow bank")
    federation = year.federation
    data = federation.join("bank:customers", "telco:usage")

    explored = KMeans(range(2, 9), scores_only=True, random_state=0).fit(data)
    assert len(explored.scores_) == 7
    segments = KMeans(4, partner_profiles=True, random_state=0)
    segments.fit(data, "churned", save_as="segments").report(tmp_path / "segments.html")
    classifier(data, 0).report(tmp_path / "risk.html")
    check_bands(year, federation.predict("risk", data, bands=CUT_OFFS), {*year.people["id"]})
    labels = segments.labels_
    assert segments.privacy_ == "noisy" and not labels["cluster"].has_nulls()

    year.at("telco", "dataset update usage --allow bank --limit bits-per-month=4")
    enquirer, leaver, erased = *year.everyone["id"][3000:3002], set()
    for month in range(1, 12):
        year.begin(month)
        if month == 5:  # They stay in the telco's file.
            year.at("telco", f"erase {leaver}")
            erased.add(leaver)
        if month % 3 == 0:
            segments = KMeans(4, start_from="segments", random_state=month)
            before, labels = labels, segments.fit(data, "churned", save_as="segments").labels_
            both = before.join(labels, on="id")
            assert not labels["cluster"].has_nulls()
            assert np.mean(both["cluster"].to_numpy() == both["cluster_right"].to_numpy()) > 0.85
            risk = classifier(data, month)
            assert risk.summary_["unlabelled_rows"] == TURNOVER * min(month, 8)
        bands = federation.predict("risk", data, bands=CUT_OFFS)
        check_bands(year, bands, {*year.people["id"]} - erased)

        asked = [year.people["id"][1000 + month], *erased]
        rows = year.bank.filter(pl.col("id").is_in(asked)).drop("churned").to_dicts()
        federation.purpose = f"Calls in month {month}"  # No session would outlast a real month.
        live = federation.scorer("risk", "telco:usage", bands=CUT_OFFS).predict(rows)
        for answer in live:
            assert answer["status"] == ("unmatched" if answer["id"] in erased else "answered")
            assert answer["band"] == dict(bands.select("id", "band").iter_rows()).get(answer["id"])
    segments.report(tmp_path / "retrained.html")

    # Twelve bands and four segments, at 2 bits each. Nine fits add from 0.35 to 1 bit each.
    told = year.at("telco", f"person {enquirer}")
    bits = float(re.search(r"bank\D*([\d.]+)", told)[1])
    assert 32 + 9 * 0.35 <= bits <= 32 + 9, told
