"""Segments in words, against the same figures taken from the pooled rows."""

import re
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from colonnade.home import Consent
from colonnade.report.page import render
from colonnade.report.wording import percent
from colonnade.tables import read_table
from colonnade.tables.table import describe
from colonnade.tasks.clustering.segments import segments
from colonnade.v1.jobs_pb2 import ClusterSummary, CountTable, Feature, JobSpec, Profile
from support.data import public_file

LONG = "minutes_called_abroad_in_the_evenings_of_the_last_twelve_months"
RANDOM = np.random.default_rng(0)
ONLINE = np.arange(600) < 200
PEOPLE = pl.DataFrame(
    {
        "id": [f"c{number:03}" for number in range(600)],
        "left": np.where(RANDOM.random(600) < np.where(ONLINE, 0.9, 0.5), "Yes", "No"),
        "joined": [date(2015, 1, 1) + timedelta(int(d)) for d in RANDOM.normal(900 * ONLINE, 200)],
        LONG: RANDOM.normal(1e6 + 5 * ONLINE),  # A large difference, but a tiny part of its size.
        "noise": RANDOM.normal(size=600),
        "internet": np.where(ONLINE, "Yes", "No"),
        "router": np.where(ONLINE, "rented", "none"),
    }
)


def cluster(homes, table, own, label, k, *consents):
    homes.add("bank", table.select("id", label, *own))
    homes.add("telco", table.drop(label, *own), consents=frozenset(consents))
    fields = {"cluster": {"k": [k], "partner_profiles": True}, "label": label}
    outcome = homes.run(**fields)
    page = render(JobSpec(data=homes.refs(), **fields), outcome.summary)
    return outcome, " ".join(re.sub(r"<[^>]*>", " ", page).split())


def names(segment):
    return {trait.rpartition(": ")[0] for trait in segment.traits}


def test_a_card_gives_the_pooled_rows_size_rate_and_differences(homes):
    outcome, page = cluster(homes, PEOPLE, ["joined"], "left", 2, Consent.EXACT_PROFILES)
    found = outcome.summary.cluster.segments[outcome.rows["clusters"][0]]
    left, joined = PEOPLE["left"] == "Yes", PEOPLE["joined"]

    assert (found.rows, found.share, found.outcome.label) == (200, 1 / 3, "Yes")
    assert (found.outcome.rate, found.outcome.overall) == (left[:200].mean(), left.mean())
    assert names(found) == {"Later joined", f"Higher {LONG}", "internet is Yes"}
    assert "internet is Yes: 100% against 33% overall" in found.traits
    days = [(rows.mean() + timedelta(0.5)).date() for rows in (joined[:200], joined)]
    assert f"Later joined: {days[0]} against {days[1]} overall" in found.traits

    cards, _, detail = page.partition("In detail")
    assert cards.index(f"{left[:200].mean():.0%} left is Yes") < cards.index("400 rows")
    assert LONG in cards and LONG in detail
    assert "internet is Yes" in detail and "internet is No" not in detail


def test_without_consent_the_page_says_whose_columns_it_lacks(homes):
    outcome, page = cluster(homes, PEOPLE, ["joined"], "left", 2)
    traits = set.union(*map(names, outcome.summary.cluster.segments))
    assert traits == {"Earlier joined", "Later joined"}
    assert "telco shaped the segments but are not described: it has not consented" in page
    assert "internet" not in page


@pytest.mark.parametrize(("margin", "count"), [(1, 1), (8, 0)])
def test_a_difference_within_the_noise_is_no_trait(margin, count):
    calls = Profile(source="calls", means=[40, 60], margins=[margin] * 2, deviation=10)
    calls.kind = Feature.KIND_NUMBER
    first, _ = segments(ClusterSummary(k=2, sizes=[50, 50], profiles=[calls]))
    assert first.traits == ["Lower calls: about 40 against 50 overall"] * count


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"gone": [1, 5, 0], "here": [9, 5, 0]}, ["gone", "gone", ""]),
        ({"0": [1, 5, 0], "1": [9, 5, 0]}, ["1", "1", ""]),
        ({"a": [50, 50, 50], "b": [30, 0, 0], "c": [0, 30, 0]}, ["b", "c", "a"]),
    ],
)
def test_the_outcome_is_yes_or_the_rarer_class_or_the_one_that_stands_out(counts, expected):
    table = CountTable(rows=counts, counts=np.ravel([*counts.values()]).tolist())
    found = segments(ClusterSummary(k=3, sizes=[80, 80, 50], contingency=table))
    assert [segment.outcome.label for segment in found] == expected


def test_the_telco_churn_data_with_noisy_profiles(homes):
    table = pl.read_csv(public_file("Telco-Customer-Churn.csv"), infer_schema=False)
    own = ["gender", "SeniorCitizen", "Partner", "Dependents", "PaperlessBilling", "PaymentMethod"]
    outcome, _ = cluster(
        homes, table.rename({"customerID": "id"}), own, "Churn", 3, Consent.PROFILES
    )
    low, _, high = found = sorted(outcome.summary.cluster.segments, key=lambda s: s.outcome.rate)
    assert [round(100 * segment.outcome.rate) for segment in found] == [7, 15, 44]
    assert {"Lower tenure", "Contract is Month-to-month"} <= names(high)
    assert {"InternetService is No", "Lower MonthlyCharges"} <= names(low)


@pytest.mark.parametrize("own", [["spend", "trend"], ["far"]])
def test_a_mean_of_zero_is_written_as_zero_and_a_tiny_one_is_kept(homes, own):
    spend = np.where(ONLINE, 0, np.random.default_rng(1).uniform(3, 4, 600))
    trend = np.where(ONLINE, 0.2, -0.1)  # Zero overall.
    table = PEOPLE.select("id", "left", spend=spend, trend=trend, far=1e-15 * (1 + spend))
    outcome, text = cluster(homes, table, own, "left", 2, Consent.EXACT_PROFILES)
    [card] = (each for each in outcome.summary.cluster.segments if each.rows == 200)
    assert f"Lower spend: 0 against {spend.mean():.3g} overall" in card.traits
    assert "Higher trend: 0.2 against 0 overall" in card.traits
    assert any(trait.startswith("Lower far: 1e-15 against") for trait in card.traits)
    assert set(re.findall(r"\de-\d+", text)) <= {f"{digit}e-15" for digit in range(10)}


def test_no_share_or_inspected_mean_shows_rounding(tmp_path):
    assert percent(-1e-17) == "0%"
    (path := tmp_path / "changes.csv").write_text("id,change\n1,0.1\n2,0.2\n3,-0.3\n")
    assert describe(read_table(path)).endswith("-0.3 to 0.2, mean 0")
