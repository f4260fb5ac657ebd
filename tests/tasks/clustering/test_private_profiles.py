"""Profiles with noise: useful on real data, and no longer a way to one person's values."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from colonnade.home import Consent
from colonnade.home.policy.privacy_loss import DELTA, rho_for
from support.data import public_file
from support.homes import customers

PRIVATE = {"consents": frozenset({Consent.PROFILES}), "bits_per_person": 100}
ONE = {"k": [1], "max_iter": 1, "partner_profiles": True}


def partners(outcome):
    return [each for each in outcome.summary.cluster.profiles if each.holder == "telco"]


def test_large_categories_of_the_telco_churn_data_are_within_five_points(homes):
    table = pl.read_csv(public_file("Telco-Customer-Churn.csv"), infer_schema=False)
    table = table.rename({"customerID": "id"}).sort("id")
    own = ["gender", "SeniorCitizen", "Partner", "Dependents", "PaperlessBilling", "PaymentMethod"]
    homes.add("bank", table.select("id", *own))
    homes.add("telco", table.drop(*own, "Churn"), **PRIVATE)
    outcome = homes.run(cluster={"k": [3], "partner_profiles": True})
    joined, errors, inside = table.join(outcome.rows, left_on="id", right_on="ids"), [], []
    for profile in (each for each in partners(outcome) if "=" in each.column):
        column, value = profile.column.split("=")
        truth = joined.group_by("clusters").agg((pl.col(column) == value).mean()).sort("clusters")
        errors += np.abs(np.array(profile.means) - truth[column].to_numpy()).tolist()
        inside += (errors[-3:] <= np.array(profile.margins)).tolist()
    print(f"largest error {max(errors):.3f}, sizes {outcome.summary.cluster.sizes}")
    assert len(errors) > 60 and 0.001 < max(errors) < 0.05
    assert np.mean(inside) > 0.8


def test_two_jobs_one_id_apart_do_not_give_that_persons_values(homes):
    telco = customers("telco", range(200), columns=30)
    homes.add("telco", telco, **PRIVATE)
    totals = []
    for rows in (200, 199):
        homes.add("bank", customers("bank", range(rows)))
        totals.append([rows * each.means[0] for each in partners(homes.run(cluster=ONE))])
    values = telco.sort("id").drop("id").to_numpy()
    errors = np.subtract(*totals) - values[-1]
    assert np.sqrt(np.mean(errors**2)) > 5 * values.std(), "far worse than guessing the mean"


def test_a_rerun_gets_the_same_noise_and_epsilon_runs_out(homes):
    homes.allow("telco", **PRIVATE)
    first = partners(homes.run(cluster=ONE))
    assert partners(homes.run(cluster=ONE)) == first
    for seed in (1, 2, 3):
        assert partners(homes.run(cluster=ONE, seed=seed)) not in ([], first)
    assert homes["telco"].ledger.account("bank").rho == pytest.approx(rho_for(4))
    spent = homes.run(cluster=ONE, seed=4)
    assert partners(spent) == [] and len(spent.rows) == 200
    assert "epsilon of 4" in spent.summary.holders[1].charge.remedy
    assert partners(homes.run(cluster=ONE)) == first


def test_an_extreme_value_is_clipped_to_the_bounds_that_were_fixed_first(homes):
    homes.allow("telco", **PRIVATE, epsilon=100)
    before = partners(homes.run(cluster=ONE))[0]
    far = pl.when(pl.col("id") == "c00003").then(1e6).otherwise("telco_0")
    frame = customers("telco", range(200)).with_columns(telco_0=far)
    frame.write_csv(homes["telco"].datasets.get("data").path)
    after = partners(homes.run(cluster=ONE))[0]
    assert abs(after.means[0] - before.means[0]) < 0.5 and after.margins == before.margins


@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_the_lifetime_loss_is_within_epsilon_by_the_gaussian_mechanisms_exact_curve(epsilon):
    def delta(shift):
        normal, ratio = stats.norm.cdf, epsilon / shift
        return normal(shift / 2 - ratio) - np.exp(epsilon) * normal(-shift / 2 - ratio)

    most = optimize.brentq(lambda shift: delta(shift) - DELTA, 0.01, 10) ** 2 / 2
    assert 0.8 * most < rho_for(epsilon) <= most
