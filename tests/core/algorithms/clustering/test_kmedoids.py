"""k-medoids against a literal transcription of the published method."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus
from sklearn.datasets import make_blobs
from sklearn.preprocessing import minmax_scale

from colonnade_core.algorithms.clustering.pipeline import estimate
from colonnade_core.algorithms.clustering.sampling import draw_rows
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.errors import FarRowError, InputError
from colonnade_core.link import ARBITER, LEADER
from support import medoids
from support.data import public_file
from support.engines import assign, own_columns, standardised
from support.medoids import components_and_weights, literal_medoids, weighted_points
from support.parties import run_parties


def blobs(rows=200, width=6, seed=0):
    return make_blobs(rows, width, centers=4, cluster_std=3, random_state=seed)[0]


def fit(data, k, holders=2, **options):
    return medoids.fit(data, k, holders, method="kmedoids", exact_inertia=True, **options)


def check(data, starts=(0, 1, 2, 3), holders=2, scaling="standard", **options):
    result = fit(data, len(starts), holders, scaling=scaling, start_rows=starts, **options)
    rows, labels, iterations = literal_medoids(data, starts, **options)
    assert result.medoid_rows.tolist() == rows
    assert np.array_equal(result.labels, labels)
    assert result.iterations == iterations
    assert result.components == len(components_and_weights(data, options.get("components"))[1])
    return result


@pytest.mark.parametrize("holders", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "components"), [("vehicle_scale", None), ("breast", 5), ("breast", 0.99)]
)
def test_public_data(name, components, holders):
    guest, host = (pd.read_csv(public_file(f"{name}_hetero_{s}.csv")) for s in ("guest", "host"))
    data = guest.drop(columns="y").merge(host, on="id").drop(columns="id").to_numpy()
    check(standardised(data), (5, 50, 100, 200, 300), holders, components=components)


def awkward_tables():
    data = blobs()
    pairs = np.repeat(50 * data[:8], 2, axis=0) + data[8:24]
    outlier = np.vstack([data, 1e3 * data[:1]])
    return {
        "two-member clusters": (pairs, (0, 3, 4, 7, 8, 11, 13, 15)),
        "duplicates": (np.tile(data[:30], (5, 1)), (140, 61, 32, 3)),
        "fewer distinct rows than k": (np.tile(data[:2], (9, 1)), (4, 2, 5, 7)),
        "constant columns": (np.hstack([np.full((200, 6), 7.0), data]), (0, 1, 2)),
        "collinear columns": (np.hstack([data, data[:, :3] - 2 * data[:, 3:], data]), (0, 1, 2)),
        "more columns than rows": (blobs(12, 40), (0, 1, 2)),
        "points midway": (np.arange(41.0)[:, None] * [1, 2, 3], (30, 0, 10)),
        "points midway and duplicates": (np.arange(60.0)[:, None] % 30, (30, 8, 14, 26)),
        "an outlier": (outlier, (0, 1, 2, 200)),
        "one cluster": (data, (9,)),
        "a cluster for each row": (data[:5], (4, 3, 2, 1, 0)),
    }


@pytest.mark.parametrize("holders", [1, 2, 3])
@pytest.mark.parametrize("name", awkward_tables())
def test_awkward_tables(name, holders):
    data, starts = awkward_tables()[name]
    check(standardised(data), starts, holders)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(
    rows=st.integers(6, 150),
    width=st.integers(1, 8),
    k=st.integers(1, 6),
    holders=st.integers(1, 4),
    max_iter=st.sampled_from([1, 300]),
    seed=st.integers(0, 2**32 - 1),
)
def test_any_small_table(rows, width, k, holders, max_iter, seed):
    data = np.random.default_rng(seed).exponential(size=(rows, width))
    check(standardised(data), tuple(range(k)), holders, max_iter=max_iter)


def test_several_blocks_and_the_inertia(several_blocks):
    data = standardised(blobs(301))
    result = check(data, holders=3)
    points = weighted_points(data)
    inertia = ((points - points[result.medoid_rows][result.labels]) ** 2).sum()
    assert result.scores[0].inertia == pytest.approx(inertia, rel=1e-6)


def test_many_rows_in_one_column_have_close_rivals_for_the_medoid():
    data = standardised(np.random.default_rng(0).uniform(size=(30_000, 1)))
    result = fit(data, 2, holders=1, start_rows=(0, 1))
    for number, row in enumerate(result.medoid_rows):
        members = np.flatnonzero(result.labels == number)
        assert row == members[np.abs(data[members] - data[members].mean()).argmin()]


def test_other_scalings():
    check(minmax_scale(blobs()), scaling="minmax")
    check(blobs() * [1e9, 1e2, 3e8, 1e7, 1e9, 5e9] + 1e13, scaling="none")
    check(blobs() * 1e-9, scaling="none")


def test_rows_that_are_all_alike_make_one_cluster():
    result = fit(np.zeros((20, 4)), 2, start_rows=(3, 4))
    assert (result.medoid_rows.tolist(), result.components) == ([3, 4], 0)
    assert not result.labels.any()


def test_repeated_eigenvalues_give_the_same_clustering_every_time():
    rng = np.random.default_rng(0)
    balanced = np.eye(5)[np.arange(300) % 5], np.eye(6)[np.arange(300) // 50]
    data = np.hstack([*balanced, np.eye(4)[rng.integers(4, size=300)]])
    first, *others = (fit(data, 6, h, init="random", components=6) for h in (1, 2, 2, 3))
    for other in others:
        assert np.array_equal(other.labels, first.labels)
        assert np.array_equal(other.medoid_rows, first.medoid_rows)


def test_k_means_plus_plus_starts_at_scikit_learns_rows():
    data = standardised(blobs())
    _, starts = kmeans_plusplus(weighted_points(data), 30, random_state=3)
    result = fit(data, 30, seed=3, holders=1)
    assert result.medoid_rows.tolist() == literal_medoids(data, starts)[0]


def test_the_best_of_several_starts_is_kept():
    data, random = standardised(blobs()), np.random.RandomState(1)
    points, equal = weighted_points(data), np.full(200, 1 / 200)
    runs = [literal_medoids(data, random.choice(200, 5, False, equal))[0] for _ in range(3)]
    best = min(runs, key=lambda rows: cdist(points, points[rows], "sqeuclidean").min(axis=1).sum())
    assert best != runs[0]
    assert fit(data, 5, init="random", n_init=3, seed=1).medoid_rows.tolist() == best


def test_fitting_on_a_sample_labels_every_row():
    data = standardised(blobs(600))
    result = fit(data, 4, fit_rows=80, seed=2)
    sample, points = (
        draw_rows(600, 80, 2),
        weighted_points(data),
    )
    assert np.array_equal(result.labels, cdist(points, points[result.medoid_rows]).argmin(axis=1))
    for number, row in enumerate(result.medoid_rows):
        members = sample[result.labels[sample] == number]
        assert (
            row == members[cdist(points[members], points[members], "sqeuclidean").sum(0).argmin()]
        )


@pytest.mark.parametrize("holders", [1, 3])
def test_a_model_places_new_rows_and_refuses_far_ones(holders):
    data = standardised(blobs())
    fitted = medoids.fit_all(data, 4, holders, method="kmedoids", components=3)
    new = standardised(blobs(100, seed=1)) * np.geomspace(1, 25, 100)[:, None]

    def predict(rows):
        def program(link):
            model = {} if link.party == ARBITER else fitted[link.party].model
            return assign(link, own_columns(link.party, holders, rows), model, 4, "kmedoids")

        return run_parties(program, holders)[LEADER]

    points = weighted_points(data, 3)
    linear = np.linalg.lstsq(data, points - points.mean(axis=0), rcond=None)[0]
    nearest = cdist(new @ linear, data[fitted[LEADER].medoid_rows] @ linear).argmin(axis=1)
    assert np.array_equal(predict(np.vstack([data, new])), [*fitted[LEADER].labels, *nearest])
    new[41, 5] = 1e200
    with pytest.raises(FarRowError) as refusal:
        predict(new)
    assert refusal.value.row == 41


def test_a_model_decides_ties_as_the_fit_did():
    data = standardised(np.arange(41.0)[:, None])
    fitted = fit(data, 3, 1, start_rows=(30, 0, 10))
    between = (data[fitted.medoid_rows] + data[fitted.medoid_rows[[2, 2, 0]]]) / 2
    labels = run_parties(
        lambda link: assign(link, own_columns(0, 1, between), fitted.model, 3, "kmedoids"), 1
    )
    assert labels[LEADER].tolist() == [0, 1, 0]


@pytest.mark.parametrize("size", [1e6, 1e7, 1e12])
def test_clusters_that_an_outlier_squeezes_together_are_refused(size):
    data = blobs()
    data[77] = size
    with pytest.raises(InputError, match="extreme outlier"):
        fit(standardised(data), 4, start_rows=(0, 1, 2, 77))


def test_too_many_components_or_columns_are_refused():
    with pytest.raises(InputError, match=r"7 components .* columns: 6"):
        fit(standardised(blobs()), 2, components=7)
    with pytest.raises(InputError, match="2,000 encoded columns"):
        fit(np.zeros((5, 2001)), 2)


def test_the_estimate_predicts_the_bytes(several_blocks):
    data = standardised(np.random.default_rng(0).normal(size=(300, 6)))
    chosen = ClusterSettings((3,), "kmedoids", "random", max_iter=1, profiled=(1,))

    def program(link):
        medoids.play(link, data, chosen, originals=data)
        return link.traffic.sent.total()

    sent = sum(run_parties(program, 2).values())
    assert estimate(300, [3, 3], "standard", chosen).bytes == pytest.approx(sent, rel=0.01)


def test_bytes_stay_within_their_budgets():
    def cost(method, iterations):
        chosen = ClusterSettings((8,), method, "random", max_iter=iterations, fit_rows=100_000)
        return estimate(100_000, [10, 10], "standard", chosen).bytes

    means, medoid = ([cost(method, count) for count in (1, 2)] for method in ("kmeans", "kmedoids"))
    unit, iteration = means[1] - means[0], medoid[1] - medoid[0]
    assert iteration <= 3 * unit
    assert (medoid[0] - iteration) - (means[0] - unit) <= 10 * unit
