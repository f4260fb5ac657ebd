"""Profiles with noise: useful on real data, and no longer a way to one person's values."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from colonnade.home import Consent
from colonnade.home.policy.privacy_loss import DELTA, rho_for
from colonnade.v1.session_pb2 import ProfileColumns
from colonnade_core.algorithms.clustering.profiles import step
from colonnade_core.link import Link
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


def hold(homes, rows=3000, epsilon=4, **columns):
    bank = customers("bank", range(rows)).sort("id")
    homes.add("bank", bank)
    homes.add("telco", bank.select("id", **columns), **PRIVATE, epsilon=epsilon)


def test_two_jobs_one_id_apart_do_not_give_that_persons_values(homes):
    values = np.random.default_rng(0).uniform(0, 1, (20, 3000))
    hold(homes, **{f"x{place}": column for place, column in enumerate(values)})
    totals = []
    for rows in (3000, 2999):
        homes.add("bank", customers("bank", range(rows)))
        totals.append([rows * each.means[0] for each in partners(homes.run(cluster=ONE))])
    errors = np.subtract(*totals) - values[:, -1]
    assert np.sqrt(np.mean(errors**2)) > 5 * values.std(), "far worse than guessing the mean"


def test_each_job_pays_for_fresh_noise_until_epsilon_runs_out(homes):
    hold(homes, calls=np.linspace(10, 20, 3000))
    means = {partners(homes.run(cluster=ONE, seed=seed))[0].means[0] for seed in range(4)}
    assert len(means) == 4 and means.pop() == pytest.approx(15, abs=0.2)
    assert homes["telco"].ledger.account("bank").rho == pytest.approx(rho_for(4))
    spent = homes.run(cluster=ONE, seed=4)
    assert partners(spent) == [] and len(spent.rows) == 3000
    assert "epsilon of 4" in spent.summary.holders[1].charge.remedy


@pytest.mark.parametrize("epsilon", [0, 4])
def test_only_what_noise_was_paid_for_is_sent(homes, monkeypatch, epsilon):
    sent, send, opened, reveal = [], Link.send_message, [], step.reveal
    monkeypatch.setattr(Link, "send_message", lambda *given: (sent.append(given[2]), send(*given)))
    monkeypatch.setattr(step, "reveal", lambda *given: opened.append(x := reveal(*given)) or x)
    plans = ["rare", "scarce", *["gold"] * 998, *["basic"] * 1500, *[None] * 500]
    hold(homes, epsilon=epsilon, plan=pl.Series(plans), calls=np.r_[1e9, np.linspace(10, 20, 2999)])
    outcome = homes.run(cluster=ONE)
    [terms] = (each for each in sent if isinstance(each, ProfileColumns))
    [sums] = (sums[1] for _, sums in opened if sums)
    assert sums.shape == (1, 6) and not sums[:, len(terms.lows) :].any()
    if not epsilon:
        assert terms == ProfileColumns()
        assert "epsilon of 0" in outcome.summary.holders[1].charge.remedy
        return
    assert terms.columns[0].categories == ["basic", "gold", "(missing)"]
    assert 0 <= terms.lows[3] < 11 and 19 < terms.highs[3] < 200
    means = [each.means[0] for each in partners(outcome)]
    assert means == pytest.approx([1 / 2, 1 / 3, 1 / 6, 15], rel=0.1)


def test_a_column_of_rare_categories_is_left_out(homes):
    hold(homes, town=pl.Series([f"town {row % 40}" if row < 80 else "city" for row in range(3000)]))
    assert [each.column for each in partners(homes.run(cluster=ONE))] == ["town=city"]
    hold(homes, 100, town=pl.Series([*"abcdefghij"] * 10))
    assert partners(homes.run(cluster=ONE)) == []


def test_bounds_fit_numbers_of_any_size_sign_and_offset(homes):
    even = np.linspace(0, 1, 20_000)
    columns = {"tiny": even * 1e-9, "owed": -1e12 * even, "year": 1950 + 70 * even}
    hold(homes, 20_000, **columns)
    for profile, values in zip(partners(homes.run(cluster=ONE)), columns.values(), strict=True):
        assert abs(profile.means[0] - values.mean()) < 0.1 * values.std()


@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_the_lifetime_loss_is_within_epsilon_by_the_gaussian_mechanisms_exact_curve(epsilon):
    def delta(shift):
        normal, ratio = stats.norm.cdf, epsilon / shift
        return normal(shift / 2 - ratio) - np.exp(epsilon) * normal(-shift / 2 - ratio)

    most = optimize.brentq(lambda shift: delta(shift) - DELTA, 0.01, 10) ** 2 / 2
    assert 0.8 * most < rho_for(epsilon) <= most
