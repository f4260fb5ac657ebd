"""Scores against scikit-learn's, and the choice of k."""

from fractions import Fraction

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score, silhouette_score

from colonnade_core.algorithms.clustering import sampling, scores
from support.engines import standardised
from support.medoids import fit, weighted_points

METHODS = ["kmeans", "kmedoids"]


def blobs(rows=90, width=5, groups=4, spread=3.0, seed=0):
    data, planted = make_blobs(rows, width, centers=groups, cluster_std=spread, random_state=seed)
    return standardised(data), planted


def check_scores(data, k, method="kmeans", holders=1, **options):
    result = fit(data, k, holders, method=method, all_scores=True, **options)
    points, labels = data if method == "kmeans" else weighted_points(data), result.labels
    within = sum(points[labels == j].var(axis=0).sum() * (labels == j).sum() for j in set(labels))
    [found] = result.scores
    assert found.variance_explained == round(1 - within / points.var(axis=0).sum() / len(data), 2)
    assert found.silhouette == round(silhouette_score(points, labels), 2)
    assert found.davies_bouldin == round(davies_bouldin_score(points, labels), 2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("holders", [2, 3])
def test_scores_on_shares_equal_scikit_learns(method, holders, several_blocks):
    check_scores(blobs(rows=150)[0], 5, method, holders, init="random")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(8))
def test_scores_of_any_small_table(method, seed):
    rng = np.random.default_rng(seed)
    data = rng.lognormal(size=(rng.integers(15, 120), rng.integers(1, 9)))
    check_scores(standardised(data), int(rng.integers(2, 12)), method, tol=0)


@pytest.mark.parametrize("method", METHODS)
def test_empty_clusters_lone_rows_and_duplicates(method):
    data = np.vstack([np.tile(blobs()[0][:2], (6, 1)), [50] * 5])
    check_scores(standardised(data), 5, method, start_rows=(0, 2, 1, 3, 12))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("choose", ["silhouette", "elbow"])
def test_rows_that_are_all_alike_score_zero(method, choose):
    result = fit(np.zeros((12, 3)), [1, 2, 3], 1, method=method, choose=choose)
    assert result.k == 2
    found = [(s.variance_explained, s.silhouette, s.davies_bouldin) for s in result.scores]
    assert found == [(0, None, None), (0, 0, 0), (0, 0, 0)]


def test_the_silhouette_of_many_rows_is_that_of_a_sample(monkeypatch, several_blocks):
    monkeypatch.setattr(scores, "SILHOUETTE_ROWS", 25)
    data, _ = blobs(rows=400)
    result = fit(data, 4, all_scores=True, seed=5, init="random", max_iter=2)
    rows = sampling.draw_rows(400, 25, 5)
    assert result.scores[0].silhouette == round(
        silhouette_score(data[rows], result.labels[rows]), 2
    )
    assert result.scores[0].davies_bouldin == round(davies_bouldin_score(data, result.labels), 2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("choose", ["silhouette", "elbow"])
@pytest.mark.parametrize("groups", [2, 3, 5, 8])
def test_the_planted_k_is_chosen(method, choose, groups):
    data, planted = blobs(120, 8, groups, spread=0.6, seed=groups)
    result = fit(data, range(2, 9), 1, method=method, choose=choose)
    assert result.k == groups
    assert adjusted_rand_score(planted, result.labels) == 1


@pytest.mark.parametrize("ks", [[1, 2, 3, 4, 5], [4, 5, 6], [2, 4, 8, 16], [3, 4]])
def test_the_elbow_of_any_list_of_k(ks):
    assert fit(blobs(spread=0.6)[0], ks, 1, choose="elbow").k == 4


@pytest.mark.parametrize(("method", "choose"), [("kmeans", "elbow"), ("kmedoids", "silhouette")])
def test_a_range_on_shares_gives_what_each_k_gives_alone(method, choose):
    data, _ = blobs(60, groups=3, spread=1)
    options = {"method": method, "seed": 4, "exact_inertia": True}
    result = fit(data, [2, 3, 4], choose=choose, **options)
    alone = [fit(data, k, 1, all_scores=True, **options) for k in (2, 3, 4)]
    assert result.k == 3
    assert np.array_equal(result.labels, alone[1].labels)
    for found, (expected,) in zip(result.scores, (run.scores for run in alone), strict=True):
        assert vars(found) == pytest.approx(vars(expected), rel=1e-6)


def test_an_inertia_past_64_bits_is_right():
    """The sample is one row, an outlier, so the centre is far from every other row."""
    [outlier] = sampling.draw_rows(5000, 1, 0)
    data = standardised(np.eye(5000, 1, -outlier) * [1, 1])
    [found] = fit(data, 1, fit_rows=1, exact_inertia=True).scores
    assert found.inertia == pytest.approx(((data - data[outlier]) ** 2).sum(), rel=1e-6)
    assert found.variance_explained == 0


@pytest.mark.parametrize("method", METHODS)
def test_profiles_have_11_digits_for_columns_of_any_size(method, several_blocks):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [160, 10, 9, 21])
    data = standardised(10.0 * np.eye(4, 18)[groups] + 0.1 * groups[:, None])
    sizes = [1, -1e-9, 1e300, 5e-324, 0, 1e308] * 3
    originals = rng.uniform(-0.5, 1.5, (200, 18)) * sizes
    originals[:, 6] += 1e15
    originals[0, 12] = -1e20
    options = {"method": method, "start_rows": (0, 160, 170, 179), "profiled": (1, 2)}
    result = fit(data, 4, 3, originals=originals, **options)
    assert np.array_equal(result.labels, groups)

    exact = np.vectorize(Fraction)(originals[:, 6:])
    expected = np.array([exact[groups == j].mean(axis=0) for j in range(4)], float)
    expected[2] = np.nan
    np.testing.assert_allclose(np.hstack([result.profiles[1], result.profiles[2]]), expected, 3e-11)
