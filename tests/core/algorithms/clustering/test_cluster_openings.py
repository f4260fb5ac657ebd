"""What a clustering opens and to whom, and what that costs."""

from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from colonnade_core.algorithms.clustering import scores
from colonnade_core.algorithms.clustering.kmedoids import pca
from colonnade_core.algorithms.clustering.pipeline import disclosures
from colonnade_core.algorithms.clustering.profiles.noisy import NoisyColumns
from colonnade_core.algorithms.clustering.types import WITHHELD, ClusterSettings
from colonnade_core.disclosure import Opening
from colonnade_core.link import ARBITER, LEADER
from support.engines import assign, own_columns, standardised
from support.medoids import fit, fit_all, play
from support.parties import run_parties
from support.transcripts import check_private, record

DATA = standardised(make_blobs(90, 6, centers=3, random_state=0)[0])


def test_five_explorations_fit_well_within_the_default_budget(monkeypatch):
    monkeypatch.setattr(scores, "SILHOUETTE_ROWS", 10)
    charged = []
    settings = ClusterSettings(tuple(range(2, 9)), scores_only=True, tol=1e9)

    def program(link):
        link.declarations.pay = lambda one: charged.append(one) or Opening()
        return play(link, DATA, settings)

    result = run_parties(program, 2)[LEADER]
    assert len(result.scores) == 7
    assert not any(one.about == "each row" for one in charged)
    assert 200 < sum(one.bits for one in charged) / 3 <= 1205 / 5  # Each party keeps count.


def test_scores_only_opens_nothing_that_stands_for_labels_and_still_gives_a_model():
    options = {"method": "kmedoids", "profiled": (1,), "saved": True, "originals": DATA}
    fitted = fit_all(DATA, 3, scores_only=True, **options)
    for one in fitted.values():
        assert one.labels is one.medoid_rows is one.components is None
        assert one.profiles == {}
    settings = ClusterSettings((3,), "kmedoids", scores_only=True, profiled=(1,), saved=True)
    shown = " ".join(one.what for one in disclosures(settings, 90, [3, 3], "standard") if one.bits)
    assert shown == "the number of iterations run the variance explained, rounded to 0.01"

    def predict(link):
        columns = own_columns(link.party, 2, DATA)
        return assign(link, columns, fitted[link.party].model, 3, "kmedoids")

    assert np.array_equal(
        run_parties(predict, 2)[LEADER], fit(DATA, 3, 1, method="kmedoids").labels
    )


def test_every_holder_learns_the_medoids_of_a_saved_model():
    fitted = fit_all(DATA, 3, 3, method="kmedoids", init="random", max_iter=1, saved=True)
    assert fitted[ARBITER].medoid_rows is fitted[1].components is None
    for party in 1, 2:
        assert fitted[party].medoid_rows.tolist() == fitted[LEADER].medoid_rows.tolist()


def test_a_davies_bouldin_score_stays_in_its_declared_range(monkeypatch):
    monkeypatch.setattr(scores, "WORST_OVERLAP", 1)
    noise = standardised(np.random.default_rng(0).normal(size=(60, 12)))
    assert fit(noise, 2, 1, all_scores=True).scores[0].davies_bouldin == 1


def test_the_rotation_is_always_fresh(monkeypatch):
    seen, decompose = [], pca.eigendecompose
    monkeypatch.setattr(
        pca, "eigendecompose", lambda x, **given: seen.append(x.tobytes()) or decompose(x, **given)
    )
    settings = ClusterSettings((1,), "kmedoids", "random", max_iter=1)
    for _ in range(2):
        run_parties(partial(play, data=DATA, settings=settings), 2)
    assert seen[0] != seen[1]


@pytest.mark.parametrize("method", ["kmeans", "kmedoids"])
def test_withheld_rows_get_no_label_and_count_in_no_profile(method, several_blocks):
    withheld, rng = np.arange(90) % 3 == 0, np.random.default_rng(0)
    values, noise = rng.integers(-(2**40), 2**40, (90, 2)), rng.integers(-99, 99, (3, 2))
    settings = ClusterSettings((3,), method, max_iter=1, profiled=(1,), noisily_profiled=(2,))

    def program(link):
        link.declarations.pay = lambda one: Opening(withheld if one.about == "each row" else None)
        noisy = NoisyColumns(values, noise) if link.party == 2 else None
        return play(link, DATA, settings, originals=DATA, noisy=noisy)

    result = run_parties(program, 3)[LEADER]
    labels = np.where(withheld, WITHHELD, fit(DATA, 3, 1, method=method, max_iter=1).labels)
    assert np.array_equal(result.labels, labels)
    members = labels == np.arange(3)[:, None]
    assert list(result.profiles) == [1, 2]
    means = members @ DATA[:, 2:4] / members.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(result.profiles[1], means, 1e-9)
    assert np.array_equal(result.profiles[2], members @ values + noise)


def test_noisy_sums_travel_masked():
    settings = ClusterSettings((3,), max_iter=1, noisily_profiled=(1,))

    def program(link, value):
        own = NoisyColumns(np.full((90, 3), value), np.full((3, 3), value))
        return play(link, DATA, settings, noisy=own if link.party == 1 else None)

    first, second = (record(partial(program, value=value), 2) for value in (0, 7))
    check_private(first, second)
    assert first.revealed[-2:] == [((90,), 2), ((3, 3), 64)]
