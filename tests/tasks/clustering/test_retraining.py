"""Refitting from a saved model, so that clusters keep their numbers."""

import numpy as np
import polars as pl
import pytest
from sklearn.cluster import KMeans as Reference
from sklearn.preprocessing import StandardScaler

from colonnade import KMeans
from colonnade.v1.jobs_pb2 import PRIVACY_EXACT, PRIVACY_NOISY
from colonnade.v1.session_pb2 import Invitation
from colonnade_core.errors import ColonnadeError, InputError, PolicyError
from colonnade_core.link import ARBITER
from support.homes import Homes, customers, rewriting

pytestmark = pytest.mark.usefixtures("seeded_noise")

REFIT = {"start_from": "segments"}


@pytest.fixture
def pair(tmp_path):
    made = Homes(tmp_path)
    yield made
    made.close()


def add_cloud(homes, values, **grant):
    """Register rows with no clear groups, so that any move of a centre moves people."""
    ids = [f"c{number:05}" for number in range(len(values))]
    for holder, part in zip(homes.holders, np.hsplit(values, 2), strict=True):
        frame = pl.DataFrame(part, [f"{holder}_{j}" for j in range(2)], orient="row")
        homes.add(holder, frame.with_columns(id=pl.Series(ids)), bits_per_person=64, **grant)


def cloud(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 4)).round(5)


def test_an_exact_refit_is_lloyd_from_the_saved_centres_on_the_saved_scales(pair):
    old, new = cloud(300), cloud(340, seed=1) * [3, 1, 1, 0.5] + 0.4
    add_cloud(pair, old)
    first = pair.run(cluster={"k": [3], "tol": 0}, save_as="segments").rows["clusters"].to_numpy()
    scaler = StandardScaler().fit(old)
    centres = np.array([scaler.transform(old)[first == j].mean(axis=0) for j in range(3)])
    add_cloud(pair, new)
    assert pair.run(cluster=REFIT, dry_run=True).summary.HasField("estimate")
    refit = pair.run(cluster=REFIT | {"tol": 0}, save_as="segments")
    expected = Reference(3, init=centres, n_init=1, tol=0).fit(scaler.transform(new))
    assert refit.rows["clusters"].to_list() == expected.labels_.tolist()
    assert refit.summary.cluster.iterations == expected.n_iter_
    assert pair.run(predict={"model": "segments"}).rows.equals(refit.rows)
    assert pair.run(cluster=REFIT).rows.equals(refit.rows)
    assert len(pair["telco"].models.list()) == 1


@pytest.mark.parametrize("unsettled", [{"tol": 0.1}, {"fit_rows": 100}])
def test_an_exact_refit_of_the_same_rows_moves_nobody(pair, unsettled):
    add_cloud(pair, cloud(300))
    first = pair.run(cluster={"k": [4]} | unsettled, save_as="segments")
    assert pair.run(cluster=REFIT | {"max_iter": 5}, seed=1).rows.equals(first.rows)


def test_a_noisy_model_seeds_either_fit_and_a_repeat_is_free(pair):
    pair.add_customers(range(600), exact=False, bits_per_person=64)
    first = pair.run(cluster={"k": [3]}, fit_bits=8, save_as="segments")
    assert pair.run(cluster=REFIT, dry_run=True).summary.HasField("estimate")
    refit = pair.run(cluster=REFIT, fit_bits=8)
    assert refit.summary.privacy == PRIVACY_NOISY and refit.summary.fitted_rows == 600
    assert (refit.rows["clusters"] == first.rows["clusters"]).mean() > 0.98
    [scores] = refit.summary.cluster.scores
    assert scores.variance_explained > 0.85
    assert not scores.HasField("silhouette") and not scores.HasField("davies_bouldin")
    again = pair.run(cluster=REFIT, fit_bits=8, save_as="segments")
    assert again.summary.holders[1].charge.repeated
    # The name now stands for another model, so the stored result does not serve.
    assert not pair.run(cluster=REFIT, fit_bits=8).summary.holders[1].charge.repeated

    pair.allow("telco", bits_per_person=64)
    exact = pair.run(cluster=REFIT)
    assert exact.summary.privacy == PRIVACY_EXACT
    assert (exact.rows["clusters"] == first.rows["clusters"]).mean() > 0.98


def test_an_exact_model_never_seeds_a_noisy_fit(pair):
    pair.add_customers(range(600))
    pair.run(cluster={"k": [3]}, save_as="segments")
    with pytest.raises(InputError, match="is exact, so a fit that starts from it cannot be noisy"):
        pair.run(cluster=REFIT, privacy=PRIVACY_NOISY)
    pair.allow("telco", exact=False)
    with pytest.raises(PolicyError, match="exact"):
        pair.run(cluster=REFIT)
    unasked = rewriting(Invitation, lambda sent: sent.spec.ClearField("privacy"))
    with pytest.raises(PolicyError, match="exact"):
        pair.run(cluster=REFIT, tamper=unasked)


def test_partners_are_told_the_models_id_and_confirm_it(pair):
    pair.add_customers(range(200))
    pair.run(cluster={"k": [3]}, save_as="segments")
    told = []
    pair.run(cluster=REFIT, tamper=rewriting(Invitation, lambda sent: told.append(str(sent))))
    model_id = pair["bank"].models.list()[0].id
    assert len(told) == 2 and all(model_id in each and "segments" not in each for each in told)
    afresh = rewriting(
        Invitation, lambda sent: sent.spec.cluster.ClearField("start_from"), receiver=ARBITER
    )
    with pytest.raises(ColonnadeError):
        pair.run(cluster=REFIT, seed=1, tamper=afresh)


def test_a_wrong_model_holder_or_column_is_named(pair):
    pair.add_customers(range(200))
    pair.add_customers(range(200), "other")
    pair.run(cluster={"k": [3]}, save_as="segments")
    pair.run(cluster={"k": [2], "method": "METHOD_KMEDOIDS"}, save_as="medoids")
    for fields, message in [
        ({"cluster": {"start_from": "absent"}}, "no model named 'absent'"),
        ({"cluster": {"start_from": "medoids"}}, "needs a k-means model"),
        ({"cluster": REFIT | {"k": [4]}}, "has 3 clusters"),
        ({"cluster": REFIT | {"n_init": 2}}, "leave out --init-ids, --n-init"),
        ({"cluster": REFIT | {"k": [3], "method": "METHOD_KMEDOIDS"}}, "is for k-means"),
        ({"cluster": REFIT, "data": pair.refs()[:1]}, "needs data from bank, telco"),
        ({"cluster": REFIT, "data": pair.refs("other")}, "data set that trained the model"),
    ]:
        with pytest.raises(InputError, match=message):
            pair.run(**fields)
    pair.add("bank", customers("bank", range(200)).drop("bank_1"))
    with pytest.raises(InputError, match=r"every column that training used.*bank_1"):
        pair.run(cluster=REFIT)


def test_k_medoids_keeps_its_numbers_from_its_medoids(pair):
    pair.add_customers(range(200), consents=["init-ids"])
    medoids = {"k": [3], "method": "METHOD_KMEDOIDS"}
    first = pair.run(cluster=medoids | {"init": "INIT_KMEANS_PLUS_PLUS"})
    pair.add_customers(range(230), consents=["init-ids"])
    second = pair.run(cluster=medoids | {"init_ids": first.summary.cluster.medoid_ids})
    assert second.rows.head(200).equals(first.rows)


def test_python_refits_a_model_saved_on_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("COLONNADE_HOME", str(tmp_path))
    frame = customers("bank", range(230)).sort("id").with_columns(churned=pl.col("bank_0") > 4)
    first = KMeans(3, random_state=0).fit(frame.head(200), "churned", save_as="segments")
    second = KMeans(start_from="segments").fit(frame, "churned", save_as="segments")
    assert second.labels_.head(200).equals(first.labels_)
    assert second.summary_["adjusted_rand"] > 0
