"""Marked and missing labels, and what a refusal for want of bits advises."""

import math
import re
import time

import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from colonnade.tables import ReadOptions
from colonnade_core.errors import InputError, PolicyError
from support.homes import customers

pytestmark = pytest.mark.usefixtures("seeded_noise")

NUMBER = pl.col("id").str.slice(1).cast(int)


def labelled(rows, blank=0):
    return customers("bank", range(rows)).with_columns(y=pl.when(blank <= NUMBER).then(NUMBER % 3))


@pytest.mark.parametrize(("exact", "rows"), [(True, 300), (False, 3000)])
def test_knn_counts_rows_with_no_label(make_homes, exact, rows):
    homes = make_homes(ids=range(rows), exact=exact)
    homes.add("bank", labelled(rows, blank=40))
    outcome = homes.run(label="y", classify={"k": [5], "holdout": 0.2})
    assert outcome.summary.classify.unlabelled_rows == 40
    assert outcome.summary.classify.classes == ["0", "1", "2"]
    truth = outcome.rows["ids"].str.slice(1).cast(int) % 3
    assert (outcome.rows.to_series(1).cast(str) == truth.cast(str)).mean() > 0.95


def test_agreement_counts_rows_with_no_label(homes):
    homes.add("bank", labelled(200, blank=40))
    outcome = homes.run(label="y", cluster={"k": [2]})
    expected = adjusted_rand_score([n % 3 for n in range(40, 200)], outcome.rows["clusters"][40:])
    assert outcome.summary.cluster.unlabelled_rows == 40
    assert outcome.summary.cluster.adjusted_rand == pytest.approx(expected)
    homes.add("bank", labelled(200, blank=200))
    with pytest.raises(InputError, match="empty in every row"):
        homes.run(label="y", cluster={"k": [2]})


def test_a_marked_label_is_no_feature_and_gives_knn_its_classes(make_homes, admin):
    homes, knn = make_homes(), {"k": [3], "holdout": 0.2}
    homes.add("bank", labelled(200), options=ReadOptions())
    with pytest.raises(InputError, match="one source of classes"):
        homes.run(classify=knn)
    assert "for --label" in admin(homes["bank"], "dataset update data --label z", expect=2)
    admin(homes["bank"], "dataset update data --label y")
    assert "label: y" in admin(homes["bank"], "dataset list")

    assert homes.run(classify=knn, save_as="risk").summary.classify.classes == ["0", "1", "2"]
    homes.run(cluster={"k": [3]}, save_as="segments")
    homes.add("bank", customers("bank", range(200)))  # A model that used the label would fail.
    for model in ("risk", "segments"):
        assert len(homes.run(predict={"model": model}).rows.drop_nulls()) == 200


@pytest.mark.parametrize("monthly", [0, 5])
def test_the_remedy_starts_with_the_monthly_bits_that_the_job_costs(make_homes, monthly):
    homes = make_homes(ids=range(2000), exact=False)
    charge = homes.run(cluster={"k": [4]}).summary.holders[1].charge
    assert charge.fit_bits and charge.bits_per_person == 2
    limits = {"bits_per_person": 2, "bits_per_month": monthly, "monthly_since": time.time()}
    homes.allow("telco", exact=False, **limits)
    with pytest.raises(PolicyError) as refusal:
        homes.run(cluster={"k": [4]}, seed=1)
    advised = re.search(r"bank --limit bits-per-month=(\d+) .*--renew", str(refusal.value))
    assert int(advised[1]) == monthly + math.ceil(2 + charge.fit_bits)
