"""Neighbours and votes against scikit-learn and the stated rules, on ordinary and hard numbers."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade_core.algorithms.knn import on_shares
from colonnade_core.algorithms.knn.encodings import FixedPoint
from colonnade_core.algorithms.knn.types import KnnSettings
from colonnade_core.link import LEADER
from colonnade_core.sharing.ranking import mark_least
from support.engines import compute, standardised
from support.knn import classify, nearest_by_rule, pooled, program, sample
from support.parties import run_parties

EVERYTHING = {"probabilities": True, "neighbours": True}
RUNS = [("shares", 1), ("shares", 2), ("shares", 3), ("permuted", 2), ("permuted", 3)]


def check_against_pooled(holders, points, labels, queries, k, p=2, weighted=False, **more):
    found = classify(
        holders, points, labels, queries, k, p=p, distance_weights=weighted, **EVERYTHING, **more
    )
    model = pooled(points, labels, k, p, weighted)
    assert not found.out_of_range.any()
    assert (found.neighbours == model.kneighbors(queries)[1]).all()
    assert (found.classes[:, 0] == model.predict(queries)).all()
    assert found.probabilities[:, 0] == pytest.approx(model.predict_proba(queries), abs=1e-6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 400), st.integers(1, 30), st.booleans(), st.integers(0, 9))
def test_the_least_values_are_marked_with_ties_to_the_left(holders, size, count, ranked, seed):
    count, ceiling = min(count, size), (1 << 62) - 1
    values = np.random.default_rng(seed).choice([0, 1, 2, 9, ceiling - 1, ceiling], (2, size))
    values[1] = np.random.default_rng(seed).integers(size, size=size)
    marks = compute(lambda e, x: mark_least(e, x, count, ceiling, ranked=ranked), holders, values)
    least = np.argsort(values, axis=1, kind="stable")[:, :count]
    assert (marks == np.eye(size)[least if ranked else np.sort(least)]).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p", [1, 1.5, 2, 4, 7.3, 60])
def test_any_p_gives_scikit_learns_answers(p, weighted):
    points, labels, queries = sample(200)
    queries[0] = points[17]
    check_against_pooled(2, points, labels, queries, 6, p, weighted)


@pytest.mark.parametrize(("rows", "k"), [(1, 1), (2, 2), (7, 7), (50, 49), (129, 1), (600, 70)])
def test_k_may_be_anything_up_to_the_rows(rows, k):
    check_against_pooled(2, *sample(rows, queries=2), k)


@pytest.mark.parametrize("p", [1, 2, 3, 6])
@pytest.mark.parametrize(("protocol", "holders"), RUNS)
def test_ties_go_to_the_lower_row_and_the_lower_class(protocol, holders, p):
    rng = np.random.default_rng(p)
    points, queries = rng.integers(4, size=(150, 3)), rng.integers(-1, 6, size=(12, 3))
    labels, ks = rng.integers(3, size=150), (1, 2, 4, 9)
    data = points.astype(float), labels, queries.astype(float), ks
    found = classify(holders, *data, p=p, protocol=protocol, scaling="none", neighbours=True)
    nearest = nearest_by_rule(points, queries, max(ks), p)
    assert (found.neighbours == nearest).all()
    votes = [[np.bincount(labels[row[:k]]).argmax() for k in ks] for row in nearest]
    assert (found.classes == votes).all()


@pytest.mark.parametrize(("protocol", "p"), [("shares", 2), ("shares", 5), ("permuted", 2)])
def test_noise_from_scaling_does_not_break_a_tie(protocol, p):
    ages = np.random.default_rng(0).permutation(np.arange(19.0, 99, 2))[:, None]
    asked = np.arange(20.0, 96, 2)[:, None]
    points, queries = (np.c_[(x - ages.mean()) / ages.std(), 0 * x] for x in (ages, asked))
    labels = np.arange(len(ages))
    found = classify(2, points, labels, queries, 1, p=p, protocol=protocol)
    assert (found.classes == nearest_by_rule(ages, asked, 1, 1)).all()


@pytest.mark.parametrize("p", [2, 2.5, 9])
def test_results_are_the_same_bits_however_the_columns_are_held(p):
    points, labels, queries = sample(90, columns=5, queries=4)
    asked = {"p": p, "distance_weights": True, "balanced": True, **EVERYTHING}
    first, *others = (classify(n, points, labels, queries, (1, 5), **asked) for n in (1, 2, 2, 4))
    for other in others:
        assert all(map(np.array_equal, astuple(first), astuple(other)))


@pytest.mark.parametrize("p", [2, 5])
@pytest.mark.parametrize(("protocol", "holders"), RUNS)
def test_rows_that_any_holder_excludes_are_never_neighbours(protocol, holders, p):
    points, labels, queries = sample(60, columns=2)  # The third holder has no column.
    queries[:3] = points[:3]
    excluded = {holder: [*range(holder, 40, 4), 59] for holder in range(holders)}
    kept = np.setdiff1d(np.arange(60), list(excluded.values()))
    asked = {"p": p, "protocol": protocol, "excluded": excluded, "neighbours": True}
    found = classify(holders, points, labels, queries, 5, **asked)
    model = pooled(points[kept], labels[kept], 5, p)
    assert (found.neighbours == kept[model.kneighbors(queries)[1]]).all()
    assert (found.classes[:, 0] == model.predict(queries)).all() and not found.out_of_range.any()


@pytest.mark.parametrize("protocol", ["shares", "permuted"])
def test_fewer_rows_left_than_k_give_no_answer(protocol):
    found = classify(2, *sample(6), 4, protocol=protocol, excluded={1: [0, 2, 4]})
    assert found.out_of_range.all()


def test_rows_at_distance_zero_vote_alone_and_alike():
    points = np.array([[0.0, 0]] * 3 + [[1e-9, 0]] * 4 + [[5, 5]])
    labels = np.array([2, 1, 2, 0, 0, 0, 0, 1])
    found = classify(2, points, labels, points[:1], (2, 7), distance_weights=True, **EVERYTHING)
    assert found.classes.tolist() == [[1, 2]]
    assert found.probabilities[0] == pytest.approx(np.array([[0, 3, 3], [0, 2, 4]]) / 6, abs=1e-6)


@pytest.mark.parametrize("thirds", [0, 1])
def test_a_tied_weighted_vote_goes_to_the_lower_class(thirds):
    points = np.array([[1.0, 0], [3, 0], [0, 3], [-3, 0]])
    labels = np.array([1 - thirds, thirds, thirds, thirds])
    assert classify(2, points, labels, np.zeros((1, 2)), 4, distance_weights=True).classes == 0


@pytest.mark.parametrize(
    ("protocol", "weighted"), [("shares", False), ("shares", True), ("permuted", False)]
)
def test_balanced_votes_are_divided_by_the_class_sizes(protocol, weighted):
    points, _, queries = sample(210, queries=40)
    labels = np.repeat([0, 1, 2], [120, 60, 30])  # So that 2 to 1, and 4 to 1, are ties.
    asked = {"protocol": protocol, "distance_weights": weighted, "probabilities": True}
    found = classify(2, points, labels, queries, 7, balanced=True, **asked)
    votes = pooled(points, labels, 7, 2, weighted).predict_proba(queries) * [1, 2, 4]
    assert (found.classes[:, 0] == votes.argmax(axis=1)).all()
    assert found.probabilities[:, 0] == pytest.approx(votes / votes.sum(axis=1)[:, None], abs=1e-6)


def hard_cases():
    points, _, queries = sample(120, queries=5)
    both = np.vstack([points, queries])
    spiked = both.copy()
    spiked[0] = 1e12
    yield "an outlier flattens every column", standardised(spiked), "standard"
    yield "columns of very different size", both * [1e9, 1, 1e-6, 1e3], "none"
    yield "large offsets", both + np.array([1e12, 0, -1e9, 0]), "none"
    yield "tiny values", both * 1e-30, "none"
    yield "a wide step hides small gaps", np.c_[(both[:, 0] > 0) * 1e12, both[:, 1:]], "none"
    yield "queries 500 deviations out", np.vstack([points, queries * 500]), "standard"


@pytest.mark.parametrize(("values", "scaling"), [pytest.param(*c, id=n) for n, *c in hard_cases()])
@pytest.mark.parametrize(
    ("protocol", "p", "weighted"),
    [("shares", 2, True), ("shares", 3, False), ("permuted", 2, False)],
)
def test_hard_numbers_give_scikit_learns_answers(values, scaling, protocol, p, weighted):
    data = values[:120], np.arange(120) % 3, values[120:]
    check_against_pooled(2, *data, 4, p, weighted, scaling=scaling, protocol=protocol)


def test_wide_tables_do_not_overflow_a_key():
    points, labels, queries = sample(30, columns=1500, queries=2)
    check_against_pooled(2, np.sign(points) * 1.9, labels, queries / 50, 3, p=5, weighted=True)


@pytest.mark.parametrize(("protocol", "holders"), RUNS[:4])
@pytest.mark.parametrize("column", [0, 3])
def test_a_far_query_is_right_or_marked(protocol, holders, column):
    points, labels, queries = sample(100, queries=8)
    points[:, column] = np.sign(points[:, column])  # So that the other columns decide.
    # Pushing a query further along a column of two values changes none of its neighbours.
    queries[:, column] = 50
    expected = pooled(points, labels, 3).kneighbors(queries)[1]
    queries[:, column] = [50, 1e3, 1e4, 1e6, 1e8, 1e12, 1e100, 1e300]
    found = classify(holders, points, labels, queries, 3, protocol=protocol, neighbours=True)
    right = (found.neighbours == expected).all(axis=1)
    assert (right | found.out_of_range).all()
    assert not found.out_of_range[:3].any() and found.out_of_range[-3:].all()


@pytest.mark.parametrize("protocol", ["shares", "permuted"])
def test_distances_too_small_for_a_float_are_marked(protocol):
    points, labels, queries = sample(40, queries=2)
    queries[0], points[:20] = 0, points[:20] * 1e-6
    found = classify(2, points, labels, queries, 3, p=100, protocol=protocol)
    assert found.out_of_range[0]


def test_many_batches_and_tiles_give_the_same_answers(monkeypatch):
    monkeypatch.setattr(on_shares, "_BATCH_QUERIES", 2)
    monkeypatch.setattr(FixedPoint, "tile", 512)
    points, labels, queries = sample(1001, queries=11)
    queries[4] *= 1000  # One batch takes the second search.
    check_against_pooled(2, points, labels, queries, 3)
    monkeypatch.setattr(on_shares, "_COMPARISONS_IN_FLIGHT", 4000)  # Batches now go one by one.
    check_against_pooled(3, points, labels, queries[:3], 3)


def test_bytes_and_rounds_are_pinned_and_predicted():
    rows, queries = 30_000, 6
    play = program(*sample(rows, queries=queries, classes=4), 5)
    links = run_parties(lambda link: (play(link), link)[1], 2)
    sent = sum(link.traffic.sent.total() for link in links.values())
    assert sent / (rows * queries) < 92
    assert links[LEADER].rounds <= 210
    predicted = on_shares.estimate(rows, (2, 2), queries, KnnSettings((5,), 4))
    assert predicted.bytes == pytest.approx(sent, rel=0.02)
