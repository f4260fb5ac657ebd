"""With at least k distinct rows, every cluster has rows."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from colonnade_core.algorithms.clustering import fitting
from support.engines import compute, standardised
from support.medoids import fit, literal_medoids

METHODS = ["kmeans", "kmedoids"]


def sparse(rows, zeros, seed, sigma=1):
    rng = np.random.default_rng(seed)
    return standardised(rng.lognormal(0, sigma, (rows, 3)) * (rng.random((rows, 3)) > zeros))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(12))
def test_few_distinct_rows_fill_every_cluster(method, seed):
    rng = np.random.default_rng(seed)
    patterns = np.unique(rng.integers(3, size=(8, 4)), axis=0)
    data = np.repeat(patterns, rng.geometric(0.03, len(patterns)), axis=0).astype(float)
    k = int(rng.integers(4, len(patterns) + 1))
    options = {"init": "random", "seed": seed, "max_iter": [1, 300][seed % 2]}
    assert len(set(fit(standardised(data), k, 1, method=method, **options).labels)) == k


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("zeros", "sigma"), [(0.95, 1), (0.95, 2), (0.997, 1)])
def test_sparse_data_are_not_refused(method, zeros, sigma):
    result = fit(sparse(5000, zeros, 0, sigma), 10, 1, method=method, init="random")
    assert len(set(result.labels)) == 10


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"fit_rows": 20, "n_init": 2}])
def test_rare_rows_that_no_start_meets_get_clusters(method, options, monkeypatch):
    monkeypatch.setattr(fitting, "SPARE_ROWS", 5)
    data = np.zeros((300, 2))
    data[[7, 150]] = [1, 0], [0, 3]
    labels = fit(standardised(data), 3, method=method, init="random", **options).labels
    assert sorted(np.bincount(labels)) == [1, 1, 298]


def test_a_cluster_that_falls_empty_midway_starts_again():
    data = np.array([[0.0], [3], [14], *[[1.4]] * 5, [8.4], *[[8.6]] * 9])
    result = fit(data, 3, 1, scaling="none", start_rows=(0, 1, 2))
    means = np.array([data[result.labels == j].mean(axis=0) for j in range(3)])
    assert np.array_equal(result.labels, KMeans(3, init=means, n_init=1).fit(data).labels_)


def test_medoids_from_equal_starts_end_where_the_literal_method_stays():
    data = standardised(np.tile(np.random.default_rng(0).normal(size=(30, 4)), (2, 1)))
    result = fit(data, 3, method="kmedoids", start_rows=(1, 31, 2))
    rows, labels, iterations = literal_medoids(data, result.medoid_rows)
    assert (rows, iterations, len(set(labels))) == (result.medoid_rows.tolist(), 1, 3)
    assert np.array_equal(labels, result.labels)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([5, 5, 7, 7, 5, 8, 8, 7, 9, 6], [0, 5, 2, 8]), ([1] * 6, [0, 1, 2, 3])],
)
def test_only_repeated_starts_are_replaced(values, expected):
    candidates = np.column_stack([values, np.arange(len(values))])
    chosen = compute(lambda engine, x: fitting.replace_repeats(engine, x, 4, 1), 3, candidates)
    assert chosen[:, 1].tolist() == expected
