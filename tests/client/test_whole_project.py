"""The example that goes from PostgreSQL and Parquet to live scores, under the default policy."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import psycopg
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from support.postgres import PASSWORD, postgres_server

SCRIPT = Path(__file__).parents[2] / "examples/bank_and_telco.py"


def test_it_gives_segments_a_report_the_partners_worth_and_live_scores(tmp_path):
    with postgres_server() as url:
        command = [sys.executable, SCRIPT, url]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        with psycopg.connect(url) as connection:
            assert not connection.execute("SELECT * FROM pg_stat_user_tables").fetchall()
    assert PASSWORD not in done.stdout + done.stderr
    assert "consents: none" in done.stdout and "at least 4 of 8 for each person" in done.stdout

    bank, telco = runpy.run_path(str(SCRIPT))["make_up_customers"]()
    people = bank.hstack(telco)
    shared = people[50:950]
    found = pl.read_csv(tmp_path / "segments.csv", schema_overrides={"phone": pl.String})
    assert found["phone"].to_list() == [f"+{number}" for number in shared["msisdn"]]
    pooled = shared.select(pl.col("balance", "loan").log1p(), "call_minutes", "data_gb")
    expected = KMeans(4, random_state=0).fit_predict(scale(pooled.to_numpy()))
    assert adjusted_rand_score(expected, found["cluster"]) > 0.98  # The fit is noisy.

    left, page = (shared["churned"] == "yes").to_numpy(), (tmp_path / "segments.html").read_text()
    worst = max(np.mean(left[found["cluster"].to_numpy() == cluster]) for cluster in range(4))
    assert re.search('class="rate">(.*?)<', page)[1] == f"{worst:.0%}"

    assert float(re.search(r"balanced-accuracy: .* a gain of (\S+) to", done.stdout)[1]) > 0.05
    assert "What the partners' columns add" in (tmp_path / "churn.html").read_text()

    at_risk = (people["loan"] > 10_000) & (people["data_gb"] > 18)
    scores = re.findall(r"^(07700 \d+),(.*),(.*)$", done.stdout, re.M)
    phones, answers, statuses = zip(*scores, strict=True)
    assert [*phones] == people["phone"][980:].to_list()
    assert [*statuses] == ["answered"] * 18 + ["unmatched"] * 2
    # About one noisy fit in 15 puts a person on the other side.
    assert np.sum((np.array(answers[:18]) == "yes") != at_risk[980:998].to_numpy()) <= 2
