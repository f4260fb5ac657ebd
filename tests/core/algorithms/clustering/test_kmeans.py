"""k-means on the engine against scikit-learn, with every party a thread."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.preprocessing import minmax_scale

from colonnade_core.algorithms.clustering.pipeline import estimate
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.errors import FarRowError, InputError
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.points import point_table
from support.engines import assign, cluster, own_columns, standardised
from support.parties import run_parties


def blobs(rows=600, width=6, seed=0, spread=3.0):
    return make_blobs(rows, width, centers=4, cluster_std=spread, random_state=seed)[0]


def fit_all(data, k, holders=2, scaling="standard", **options):
    if "start_rows" in options:
        options["init"] = "given"
    chosen = ClusterSettings((k,), exact_inertia=True, **options)
    hidden = ClusterSettings((k,), exact_inertia=True, **options | {"seed": 99, "start_rows": ()})

    def program(link):
        columns = own_columns(link.party, holders, data, scaling)
        return cluster(link, columns, hidden if link.party == ARBITER else chosen)

    return run_parties(program, holders)


def fit(*arguments, **options):
    return fit_all(*arguments, **options)[LEADER]


def check_against_scikit_learn(data, k=4, **options):
    result = fit(data, k, start_rows=tuple(range(k)), **options)
    expected = KMeans(k, init=data[:k], n_init=1).fit(data)
    assert np.array_equal(result.labels, expected.labels_)
    assert result.iterations == expected.n_iter_
    return result, expected


@pytest.mark.parametrize("holders", [1, 2, 3, 5])
def test_labels_iterations_and_inertia_equal_scikit_learns(holders):
    data = standardised(blobs())
    result, expected = check_against_scikit_learn(data, holders=holders)
    assert result.scores[0].inertia == pytest.approx(expected.inertia_, rel=1e-6)
    assert result.scores[0].variance_explained == round(1 - expected.inertia_ / data.size, 2)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("n_init", [1, 3])
def test_a_seed_gives_scikit_learns_starts(init, n_init):
    data = standardised(blobs(spread=5))
    result = fit(data, 5, init=init, seed=7, n_init=n_init, max_iter=3)
    expected = KMeans(5, init=init, random_state=7, n_init=n_init, max_iter=3).fit(data)
    assert np.array_equal(result.labels, expected.labels_)


@pytest.mark.parametrize("tol", [0, 1e-2, 1e30])
def test_tolerance_stops_where_scikit_learn_does(tol):
    data = standardised(np.random.default_rng(1).normal(size=(500, 4)))
    result = fit(data, 5, holders=1, start_rows=(0, 1, 2, 3, 4), tol=tol)
    expected = KMeans(5, init=data[:5], n_init=1, tol=tol).fit(data)
    assert result.iterations == expected.n_iter_
    assert np.array_equal(result.labels, expected.labels_)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    rows=st.integers(7, 300),
    width=st.integers(1, 7),
    k=st.integers(1, 7),
    holders=st.integers(2, 4),
    levels=st.sampled_from([2, 5, 1000]),
    scaling=st.sampled_from(["standard", "none"]),
    seed=st.integers(0, 2**32 - 1),
)
def test_a_shared_run_equals_the_clear_run_bit_for_bit(
    rows, width, k, holders, levels, scaling, seed
):
    data = np.random.default_rng(seed).integers(levels, size=(rows, width)).astype(float)
    data = standardised(data) if scaling == "standard" else data
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(point_table, "BLOCK_VALUES", 700)
        shared = fit_all(data, k, holders, scaling, seed=seed, max_iter=4)
    clear = fit(data, k, 1, scaling, seed=seed, max_iter=4)
    centres = np.sum([shared[holder].model["centres"] for holder in range(holders)], axis=0)
    assert np.array_equal(centres, clear.model["centres"])
    assert np.array_equal(shared[LEADER].labels, clear.labels)
    assert shared[LEADER].scores == clear.scores


def test_min_max_scaling():
    check_against_scikit_learn(minmax_scale(blobs()), scaling="minmax")


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_unscaled_columns_of_very_different_size(size):
    check_against_scikit_learn(blobs() * size * [1, 1e-7, 300, 1e-3, 1, 200], scaling="none")


def test_large_offsets_change_nothing():
    data = np.round(blobs() * 8) / 8
    near, _ = check_against_scikit_learn(data, scaling="none")
    offsets = [1e14, 0, -1e13, 1e9, 0, 1e12]
    far = fit(data + offsets, 4, scaling="none", start_rows=(0, 1, 2, 3))
    assert np.array_equal(far.labels, near.labels)


def test_constant_columns_add_nothing():
    data = standardised(blobs())
    check_against_scikit_learn(np.hstack([np.zeros((600, 6)), data]))


@pytest.mark.parametrize("columns", [[0], [1, 5]])
@pytest.mark.parametrize("row", [0, 77])
def test_an_extreme_outlier(columns, row):
    data = blobs()
    data[row, columns] = 1e15
    check_against_scikit_learn(standardised(data))


def test_two_opposite_outliers_reach_the_bound_on_distances():
    data = blobs()
    data[0], data[1] = 1e12, -1e12
    labels = fit(standardised(data), 3).labels
    assert sorted(np.bincount(labels)) == [1, 1, 598]
    assert len({labels[0], labels[1], labels[2]}) == 3


@pytest.mark.parametrize("scaling", ["standard", "none"])
def test_clusters_that_an_outlier_squeezes_together_are_refused(scaling):
    data = blobs()
    data[77] = 1e12
    with pytest.raises(InputError, match="extreme outlier"):
        fit(standardised(data) if scaling == "standard" else data, 4, scaling=scaling)


def test_duplicate_rows():
    check_against_scikit_learn(standardised(np.tile(blobs(40), (9, 1))))


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("distinct", [1, 3])
def test_fewer_distinct_rows_than_k_leave_clusters_empty(init, distinct):
    data = standardised(np.tile(blobs()[:distinct], (20, 1)))
    result = fit(data, 9, init=init)
    assert np.array_equal(result.labels, np.tile(result.labels[:distinct], 20))
    assert len(set(result.labels)) == distinct
    assert result.scores[0].inertia == 0


def test_a_start_that_repeats_an_earlier_one_is_replaced():
    data = np.array([[0.0, 0], [0, 0], [4, 0], [5, 0], [20, 0]])
    result = fit(data, 3, scaling="none", start_rows=(0, 1, 4))
    assert result.labels.tolist() == [0, 0, 1, 1, 2]


def test_fitting_on_a_sample_labels_every_row():
    data, planted = make_blobs(3000, 6, centers=4, random_state=0)
    labels = fit(standardised(data), 4, fit_rows=200).labels
    assert len(set(zip(labels, planted, strict=True))) == len(set(labels)) == 4


def test_a_model_places_new_rows_and_refuses_far_ones():
    data = standardised(blobs(700))
    train, new = standardised(data[:600]), data[600:] * np.geomspace(1, 30, 100)[:, None]
    fitted = fit_all(train, 4, holders=3, start_rows=(0, 1, 2, 3))

    def predict(rows):
        def program(link):
            model = {} if link.party == ARBITER else fitted[link.party].model
            return assign(link, own_columns(link.party, 3, rows), model, 4)

        return run_parties(program, 3)[LEADER]

    assert np.array_equal(predict(new), KMeans(4, init=train[:4], n_init=1).fit(train).predict(new))
    new[41, 5] = 1e200
    with pytest.raises(FarRowError) as refusal:
        predict(new)
    assert refusal.value.row == 41


def measure(rows, holders, chosen):
    data = standardised(np.random.default_rng(0).normal(size=(rows, 20)))

    def program(link):
        cluster(link, own_columns(link.party, holders, data), chosen)
        return link

    links = run_parties(program, holders)
    return sum(link.traffic.sent.total() for link in links.values()), links[LEADER].rounds


def test_bytes_and_rounds_stay_within_their_budgets():
    (few_bytes, few_rounds), (more_bytes, more_rounds) = (
        measure(100_000, 2, ClusterSettings((8,), init="random", max_iter=count, fit_rows=100_000))
        for count in (1, 2)
    )
    assert (few_bytes + 9 * (more_bytes - few_bytes)) / (100_000 * 8 * 11) <= 64
    assert more_rounds - few_rounds <= 40


@pytest.mark.parametrize("holders", [2, 4])
def test_the_estimate_predicts_the_cost(holders, monkeypatch):
    monkeypatch.setattr(point_table, "BLOCK_VALUES", 4000)
    chosen = ClusterSettings((3,), max_iter=2)
    sent, rounds = measure(3000, holders, chosen)
    cost = estimate(3000, [20 // holders] * holders, "standard", chosen)
    assert cost.bytes == pytest.approx(sent, rel=0.01)
    assert cost.rounds == pytest.approx(rounds, rel=0.03)
