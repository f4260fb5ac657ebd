"""k-means under the default policy."""

import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from colonnade.home import Consent
from colonnade.v1.jobs_pb2 import PRIVACY_NOISY
from colonnade_core.errors import InputError, PolicyError
from support.clusters import cut_into, with_workers
from support.homes import Homes, customers

pytestmark = pytest.mark.usefixtures("seeded_noise")

ROWS = 600


@pytest.fixture
def default_homes(tmp_path):
    made = []

    def make(holders=2, rows=ROWS, **grant):
        made.append(Homes(tmp_path, holders))
        for holder in made[0].holders:
            made[0].add(holder, customers(holder, range(rows)), exact=False, **grant)
        return made[0]

    yield make
    made[0].close()


def finds_the_groups(outcome):
    groups = outcome.rows["ids"].str.slice(1).cast(pl.Int64) % 3
    return adjusted_rand_score(groups, outcome.rows["clusters"]) > 0.98


@pytest.mark.parametrize("holders", [1, 3])
def test_a_noisy_model_holds_no_ids_and_places_even_a_far_row(default_homes, holders):
    homes = default_homes(holders, bits_per_person=64)
    fitted = homes.run(cluster={"k": [3]}, privacy=PRIVACY_NOISY, fit_bits=8, save_as="groups")
    assert finds_the_groups(fitted)
    assert not any(each.HasField("inertia") for each in fitted.summary.cluster.scores)
    assert homes.run(predict={"model": "groups"}).rows.equals(fitted.rows)
    last = homes.holders[-1]
    models = homes[last].models
    assert "ids" not in models.load(models.list()[0].id, "bank").arrays

    far = customers(last, range(ROWS)).with_columns(pl.lit(1e300).alias(f"{last}_0"))
    far.write_csv(homes[last].datasets.get("data").path)
    assert homes.run(predict={"model": "groups"}).rows["clusters"].count() == ROWS


def test_a_follow_up_takes_the_kept_centres_and_the_stored_scores(default_homes):
    homes = default_homes()
    first = homes.run(cluster={"k": [2, 3]})
    spent = homes["telco"].ledger.people("bank")
    homes.allow("telco", exact=False, consents=frozenset([Consent("exact-profiles")]))
    second = homes.run(cluster={"k": [2, 3], "partner_profiles": True}, save_as="groups")
    assert homes["telco"].ledger.people("bank") == spent
    assert second.rows.equals(first.rows) and second.summary.fitted_rows == ROWS
    assert second.summary.cluster.scores == first.summary.cluster.scores
    assert "telco" in {each.holder for each in second.summary.cluster.profiles}
    assert homes.run(predict={"model": "groups"}).rows.equals(first.rows)


def test_a_dry_run_foresees_the_traffic_and_scores_alone_give_no_rows(default_homes):
    homes, task = default_homes(), {"k": [3], "fit_rows": 400, "scores_only": True}
    estimate = homes.run(cluster=task, dry_run=True).summary.estimate
    outcome = homes.run(cluster=task)
    assert outcome.summary.fitted_rows == 400 and outcome.rows.is_empty()
    assert estimate.bytes == pytest.approx(outcome.summary.bytes, 0.03)


def test_a_table_too_small_for_its_k_is_refused_at_no_cost(default_homes):
    homes = default_homes(rows=150)
    with pytest.raises(InputError, match=r"at most \d clusters.*--fit-bits.*'exact'"):
        homes.run(cluster={"k": [7]})
    assert homes["telco"].ledger.people("bank")[0] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"cluster": {"k": [2], "method": "METHOD_KMEDOIDS"}},
        {"cluster": {"k": [2], "init_ids": ["c00001", "c00002"]}},
        {"cluster": {"k": [2]}, "scaling": "SCALING_NONE"},
    ],
)
def test_what_has_no_noisy_form_needs_the_consent(default_homes, fields):
    homes = default_homes(rows=150, consents=[Consent("init-ids"), Consent("unscaled")])
    with pytest.raises(PolicyError, match="exact"):
        homes.run(**fields)


@pytest.mark.slow
def test_rows_may_lie_with_workers(default_homes, monkeypatch, tmp_path):
    cut_into(monkeypatch, 6, tmp_path)
    homes = with_workers(default_homes(bits_per_person=64), 2, ["bank", "telco"])
    assert finds_the_groups(homes.run(cluster={"k": [3], "fit_rows": 300}, fit_bits=8))


@pytest.mark.slow
def test_a_retry_answers_the_withheld_from_the_same_centres(default_homes):
    homes = default_homes(bits_per_person=4)
    homes.run(cluster={"k": [2], "fit_rows": 200, "scores_only": True}, fit_bits=2)
    first = homes.run(cluster={"k": [5]}, fit_bits=0.75)
    homes.allow("telco", exact=False, bits_per_person=8)
    second = homes.run(cluster={"k": [5]}, fit_bits=0.75)
    assert first.summary.withheld == 200 == second.summary.holders[1].charge.people
    assert second.rows.join(first.rows.drop_nulls(), on=["ids", "clusters"]).height == ROWS - 200
    assert second.summary.withheld == 0
    assert second.summary.cluster.scores == first.summary.cluster.scores
