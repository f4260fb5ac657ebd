"""A dry run checks everything, costs nothing, and predicts the bytes."""

import polars as pl
import pytest

from colonnade.report.text import describe
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core.errors import InputError, PolicyError
from support.homes import customers
from support.parties import recording

TWICE = {"max_iter": 2, "tol": 0}


def unstructured(homes, rows):
    """Give data on which no clustering settles within two iterations."""
    for holder in homes.holders:
        frame = customers(holder, range(rows + 50 * (holder != "bank")), columns=3, groups=1)
        labels = {"y": pl.int_range(pl.len()) % 3} if holder == "bank" else {}
        homes.add(holder, frame.with_columns(**labels))
        homes.add(holder, frame.filter(pl.col("id") < "c00012"), "new")


def check_estimate(homes, **fields):
    estimate = homes.run(dry_run=True, **fields).summary.estimate
    summary = homes.run(**fields).summary
    assert summary.bytes > 0
    assert estimate.bytes == pytest.approx(summary.bytes, rel=0.1)
    assert estimate.busiest_link_bytes == pytest.approx(summary.busiest_link_bytes, rel=0.2)
    return estimate, summary


@pytest.mark.parametrize(
    ("holders", "rows", "task", "protocol"),
    [
        (2, 20_000, {"k": [4]}, "SHARES"),
        (3, 400, {"k": [5], "n_init": 2, "fit_rows": 200, "partner_profiles": True}, "SHARES"),
        (2, 150, {"k": [4, 5], "init": "INIT_RANDOM"}, "SHARES"),
        (2, 400, {"k": [8], "method": "METHOD_KMEDOIDS", "component_count": 5}, "SHARES"),
        (2, 100, {"k": [4]}, "PAILLIER"),
    ],
)
def test_a_clusterings_bytes_are_predicted_within_a_tenth(
    make_homes, holders, rows, task, protocol
):
    homes = make_homes(holders, open_policy=True)
    unstructured(homes, rows)
    fields = {"cluster": TWICE | task, "protocol": f"PROTOCOL_{protocol}", "label": "y"}
    estimate, _ = check_estimate(homes, save_as="model", **fields)
    assert estimate.iterations == 2 and "2 iterations" in estimate.assumptions
    check_estimate(homes, predict={"model": "model"}, data=homes.refs("new"))


@pytest.mark.parametrize(
    ("holders", "task", "protocol"),
    [
        (2, {"k": [3]}, "SHARES"),
        (3, {"k": [1, 2, 3], "holdout": 0.1, "distance_weights": True}, "SHARES"),
        (2, {"k": [3]}, "PERMUTED"),
    ],
)
def test_a_classifications_bytes_are_predicted_within_a_tenth(make_homes, holders, task, protocol):
    homes = make_homes(holders, open_policy=True)
    unstructured(homes, 150)
    classify = task | {"query": homes.refs("new")}
    check_estimate(
        homes, classify=classify, label="y", protocol=f"PROTOCOL_{protocol}", save_as="model"
    )
    check_estimate(homes, predict={"model": "model"}, data=homes.refs("new"))


@pytest.mark.parametrize(("max_iter", "assumed"), [(30, 30), (300, 20)])
def test_a_dry_run_assumes_the_iterations_given_or_the_usual_number(homes, max_iter, assumed):
    outcome = homes.run(cluster={"k": [2], "max_iter": max_iter}, dry_run=True)
    assert outcome.summary.estimate.iterations == assumed


def test_the_time_on_a_link_is_that_of_its_exchanges_and_its_busiest_direction(homes):
    link = {"round_trip_ms": 2000, "megabits_per_second": 0.008}  # A second a hop, and a kB.
    estimate = homes.run(cluster={"k": [3]}, dry_run=True, link=link).summary.estimate
    waiting = estimate.rounds + estimate.busiest_link_bytes / 1000
    assert estimate.seconds == pytest.approx(waiting, rel=0.05)
    assert "2,000 ms and carries 0.008 Mbit/s" in estimate.assumptions


def test_a_dry_run_shows_the_overlaps_size_and_leaves_nothing(homes):
    homes.add("bank", customers("bank", range(50, 300)))
    outcome = homes.run(
        cluster={"k": [3]}, save_as="model", dry_run=True, record=(record := recording())
    )
    assert outcome.summary.rows == 150 and outcome.rows.is_empty()
    assert {frame.step for frames in record.values() for _, frame in frames} == {
        *("Invitation", "Acceptance", "ModelParts", "ModelVerdicts", "Plan", "Report", "Done"),
        *("view", "alignment key", "alignment terms", "alignment tags", "alignment verdict"),
    }
    assert homes["telco"].budgets.spent("data", "bank").jobs == 0
    assert [homes[name].models.list() for name in homes.holders] == [[], []]
    learned = outcome.summary.disclosed[0].learned
    assert "how many IDs every holder has" in learned
    assert "only in the real job: which IDs every holder has" in learned


def test_a_dry_prediction_spends_no_queries(homes):
    homes.run(cluster={"k": [3]}, save_as="model")
    homes.run(predict={"model": "model"}, dry_run=True)
    assert tuple(homes["telco"].budgets.spent("data", "bank")) == (1, 1, 0)


def test_dry_runs_have_an_allowance_of_their_own(homes):
    homes.allow("telco", jobs_per_day=1)
    homes.run(cluster={"k": [3], "max_iter": 1}, dry_run=True)
    with pytest.raises(PolicyError, match="a day"):
        homes.run(cluster={"k": [3]}, dry_run=True)
    assert homes.run(cluster={"k": [3]}).summary.rows == 200


def test_a_dry_run_finds_what_would_stop_the_job(homes):
    with pytest.raises(PolicyError, match="rows / 20"):
        homes.run(cluster={"k": [11]}, dry_run=True)
    homes["telco"].datasets.get("data").path.unlink()
    with pytest.raises(InputError, match="private-telco"):
        homes.run(cluster={"k": [3]}, dry_run=True)


def test_a_dry_run_is_refused_if_nobody_has_bits_left(homes):
    homes.allow("telco", bits_per_person=2)
    homes.run(cluster={"k": [4]})
    with pytest.raises(PolicyError, match="2 bits of answers for each person"):
        homes.run(cluster={"k": [3]}, dry_run=True)
    assert homes.run(cluster={"k": [3], "scores_only": True}, dry_run=True).summary.rows == 200


@pytest.mark.parametrize("matched, warning", [(200, "refuse this job"), (250, "withhold some")])
def test_a_dry_run_warns_if_those_who_lack_bits_may_be_its_people(homes, matched, warning):
    homes.add("telco", customers("telco", range(300)), bits_per_person=2)
    homes.run(cluster={"k": [4]})
    homes.add("bank", customers("bank", range(matched)))
    summary = homes.run(cluster={"k": [3]}, dry_run=True).summary
    text = describe(JobSpec(data=homes.refs(), cluster={"k": [3]}, dry_run=True), summary)
    assert f"telco may {warning}" in text and "every policy allows" not in text
