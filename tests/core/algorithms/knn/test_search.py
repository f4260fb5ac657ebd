"""Neighbours and votes against scikit-learn and the stated rules, on ordinary and hard numbers."""

from dataclasses import astuple

import numpy as np
import pytest

from colonnade_core.algorithms.knn import answers, on_shares, search
from colonnade_core.algorithms.knn.encodings import FloatingPoint
from colonnade_core.algorithms.knn.types import KnnSettings, OutOfRangeError, Request
from support.engines import standardised
from support.knn import classify, cost, nearest_by_rule, pooled, program, sample
from support.transcripts import record

EVERYTHING = {"probabilities": True, "neighbours": True}
RUNS = [("shares", 1), ("shares", 2), ("shares", 3), ("permuted", 2), ("permuted", 3)]


def check_against_pooled(holders, points, labels, queries, k, p=2, weighted=False, **more):
    found = classify(
        holders, points, labels, queries, k, p=p, distance_weights=weighted, **EVERYTHING, **more
    )
    model = pooled(points, labels, k, p, weighted)
    assert (found.neighbours == model.kneighbors(queries)[1]).all()
    assert (found.classes == model.predict(queries)).all()
    assert found.probabilities == pytest.approx(model.predict_proba(queries), abs=1e-6)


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
    labels, k = rng.integers(3, size=150), {1: 9, 2: 4, 3: 2, 6: 9}[p]
    data = points.astype(float), labels, queries.astype(float), k
    found = classify(holders, *data, p=p, protocol=protocol, scaling="none", neighbours=True)
    nearest = nearest_by_rule(points, queries, k, p)
    assert (found.neighbours == nearest).all()
    assert found.classes.tolist() == [np.bincount(labels[row]).argmax() for row in nearest]


def announced(holders, *data, **settings):
    """Return the leader's predictions, and each search's bits: incomplete, and imprecise."""
    run = record(program(*data, neighbours=True, **settings), holders)
    searches = sum(each == ((2,), 1) for each in run.revealed)
    return run.results[0].predictions, [tuple(bits) for bits in run.announced(1, 2)[:searches]]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("holders", [2, 3])
@pytest.mark.parametrize("nearest_rows", ["agree", "never agree", "are mostly tied"])
def test_the_threshold_algorithm_is_exact(nearest_rows, holders, weighted, monkeypatch):
    monkeypatch.setattr(search, "picks_for", lambda *sizes: 150)
    rng = np.random.default_rng(holders)
    line = rng.permutation(600)[:, None]
    points = {
        "agree": line.repeat(holders, axis=1),
        "never agree": (line + 600 // holders * np.arange(holders)) % 600,
        "are mostly tied": rng.integers(2, size=(600, holders)) * 100,
    }[nearest_rows]
    queries = np.array([[0] * holders, [-1] * holders, [3] * holders])
    data = points.astype(float), np.arange(600) % 3, queries.astype(float), 4
    found, searches = announced(holders, *data, p=1, scaling="none", distance_weights=weighted)
    assert (found.neighbours == nearest_by_rule(points, queries, 4, 1)).all()
    assert [incomplete for incomplete, _ in searches] == [1] * (nearest_rows == "never agree") + [0]


@pytest.mark.parametrize("seed", range(6))
def test_any_number_of_picks_gives_the_nearest_by_rule(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    holders, k, picks = rng.integers(2, 5), rng.integers(1, 5), int(rng.integers(5, 40))
    monkeypatch.setattr(search, "picks_for", lambda *sizes: picks)
    monkeypatch.setattr(search, "BATCH_QUERIES", 1)
    points, queries = (rng.integers(rng.integers(2, 5), size=(n, 4)) for n in (40, 4))
    excluded = {holder: rng.choice(40, 3) for holder in range(holders)}
    kept = np.setdiff1d(np.arange(40), list(excluded.values()))
    data = points.astype(float), np.arange(40) % 3, queries.astype(float), k
    found = classify(int(holders), *data, scaling="none", excluded=excluded, neighbours=True)
    assert (found.neighbours == kept[nearest_by_rule(points[kept], queries, k, 2)]).all()


def skewed(kind, rows):
    rng = np.random.default_rng(0)
    money = rng.lognormal(4, 2, (rows, 4)).round(2)
    if kind == "mostly zeros":
        return standardised(money * (rng.random(money.shape) < 0.1))
    return np.c_[standardised(money[:, :2]), rng.random((rows, 2)) < 0.2][:, [0, 2, 1, 3]]


@pytest.mark.parametrize("kind", ["money and flags", "mostly zeros"])
def test_distance_weights_on_skewed_data_take_one_search(kind):
    values, labels = skewed(kind, 2020), np.arange(2000) % 3
    points, queries = values[:2000], values[2000:]
    found, searches = announced(2, points, labels, queries, 5, distance_weights=True)
    assert searches == [(0, 0)]
    distances = np.linalg.norm(points[found.neighbours] - queries[:, None], axis=2)
    assert distances == pytest.approx(pooled(points, labels, 5).kneighbors(queries)[0], rel=1e-8)


@pytest.mark.parametrize(("scale", "searches"), [(1e-3, 40 + 8), (1e-9, 40 + 8 + 20)])
def test_batches_that_often_need_more_precision_soon_start_with_it(scale, searches, monkeypatch):
    """Every other query has two rows tied close by. Only floating point parts the closest."""
    monkeypatch.setattr(search, "BATCH_QUERIES", 1)
    runs, run = [], search.Search.run
    monkeypatch.setattr(search.Search, "run", lambda *each: runs.append(1) or run(*each))
    points, labels, queries = sample(100, queries=40)
    queries[::2] = points[:20] + scale
    found = classify(1, np.vstack([points, points]), np.tile(labels, 2), queries, 1)
    assert (found.classes == pooled(points, labels, 1).predict(queries)).all()
    assert len(runs) == searches


def test_later_batches_start_with_the_precision_that_the_first_all_needed(monkeypatch):
    monkeypatch.setattr(search, "BATCH_QUERIES", 1)
    points, labels, queries = sample(200, queries=7)
    points, queries = np.vstack([points, points]) * 1e-3, queries * 1e-3
    found, searches = announced(2, points, np.tile(labels, 2), queries, 1)
    assert sorted(searches) == [(0, 0)] * 7 + [(0, 1)] * 4
    assert (found.neighbours == pooled(points[:200], labels, 1).kneighbors(queries)[1]).all()


@pytest.mark.parametrize(("protocol", "p"), [("shares", 2), ("shares", 5), ("permuted", 2)])
def test_noise_from_scaling_does_not_break_a_tie(protocol, p):
    ages = np.random.default_rng(0).permutation(np.arange(19.0, 99, 2))[:, None]
    asked = np.arange(20.0, 96, 2)[:, None]
    points, queries = (np.c_[(x - ages.mean()) / ages.std(), 0 * x] for x in (ages, asked))
    labels = np.arange(len(ages))
    found = classify(2, points, labels, queries, 1, p=p, protocol=protocol)
    assert (found.classes == nearest_by_rule(ages, asked, 1, 1)[:, 0]).all()


@pytest.mark.parametrize("p", [2, 2.5, 9])
def test_results_are_the_same_bits_however_the_columns_are_held(p):
    points, labels, queries = sample(90, columns=5, queries=4)
    asked = {"p": p, "distance_weights": True, "balanced": True, **EVERYTHING}
    first, *others = (classify(n, points, labels, queries, 5, **asked) for n in (1, 2, 2, 4))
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
    assert (found.classes == model.predict(queries)).all()


@pytest.mark.parametrize("protocol", ["shares", "permuted"])
def test_fewer_rows_left_than_k_give_no_answer(protocol):
    with pytest.raises(OutOfRangeError):
        classify(2, *sample(6), 4, protocol=protocol, excluded={1: [0, 2, 4]})


def test_rows_at_distance_zero_vote_alone_and_alike():
    points = np.array([[0.0, 0]] * 3 + [[1e-9, 0]] * 4 + [[5, 5]])
    labels = np.array([2, 1, 2, 0, 0, 0, 0, 1])
    for k, winner, sixths in (2, 1, [0, 3, 3]), (7, 2, [0, 2, 4]):
        found = classify(2, points, labels, points[:1], k, distance_weights=True, **EVERYTHING)
        assert found.classes.tolist() == [winner]
        assert 6 * found.probabilities[0] == pytest.approx(sixths, abs=6e-6)


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_weighted_probabilities_have_sixteen_levels(classes):
    points, labels, queries = sample(100, queries=30, classes=classes)
    asked = {"distance_weights": True, "probabilities": True, "exact": False}
    found, model = (
        classify(2, points, labels, queries, 7, **asked),
        pooled(points, labels, 7, 2, True),
    )
    levels = np.rint(15 * model.predict_proba(queries))
    assert found.probabilities == pytest.approx(levels / levels.sum(axis=1, keepdims=True))
    assert (found.classes == model.predict(queries)).all()


# The votes fall in 1, 16, 21 and 495 ways. The last are too many to number: 39 totals of 6 bits.
@pytest.mark.parametrize(
    ("classes", "k", "bits"), [(1, 3, 0), (2, 15, 4), (3, 5, 5), (9, 4, 9), (40, 40, 39 * 6)]
)
def test_votes_are_exact_and_cost_the_ways_in_which_they_can_fall(classes, k, bits):
    points, labels, queries = sample(100, queries=20, classes=classes)
    found = classify(2, points, labels, queries, k, probabilities=True, exact=False)
    model = pooled(points, labels, k)
    assert found.probabilities == pytest.approx(model.predict_proba(queries))
    assert (found.classes == model.predict(queries)).all()
    [shown] = answers.disclosures(KnnSettings((k,), classes, probabilities=True), 100)
    assert shown.bits == bits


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
    assert (found.classes == votes.argmax(axis=1)).all()
    assert found.probabilities == pytest.approx(votes / votes.sum(axis=1)[:, None], abs=1e-6)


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
    with pytest.raises(OutOfRangeError) as refusal:
        classify(holders, points, labels, queries, 3, protocol=protocol, neighbours=True)
    first = refusal.value.query
    assert 3 <= first <= 5
    found = classify(
        holders, points, labels, queries[:first], 3, protocol=protocol, neighbours=True
    )
    assert (found.neighbours == expected[:first]).all()
    for far in queries[6:]:
        with pytest.raises(OutOfRangeError):
            classify(holders, points, labels, far[None], 3, protocol=protocol)


@pytest.mark.parametrize("protocol", ["shares", "permuted"])
def test_distances_too_small_for_a_float_are_marked(protocol):
    points, labels, queries = sample(40, queries=2)
    queries[0], points[:20] = 0, points[:20] * 1e-6
    with pytest.raises(OutOfRangeError) as refusal:
        classify(2, points, labels, queries, 3, p=100, protocol=protocol)
    assert refusal.value.query == 0


def test_many_batches_and_tiles_give_the_same_answers(monkeypatch):
    monkeypatch.setattr(search, "BATCH_QUERIES", 2)
    monkeypatch.setattr(search, "SEARCHED_AT_ONCE", 800)
    monkeypatch.setattr(search, "CELLS_AT_ONCE", 1)
    monkeypatch.setattr(FloatingPoint, "KEYS_AT_ONCE", 512)
    points, labels, queries = sample(1001, queries=11)
    queries[4] *= 1000  # One batch is searched again.
    check_against_pooled(2, points, labels, queries, 3)
    monkeypatch.setattr(search, "BATCH_CELLS", 2002)  # Batches now go one by one.
    check_against_pooled(3, points, labels, queries[:3], 3)


@pytest.mark.parametrize(
    ("rows", "queries", "k", "most"),
    [(100_000, 6, 5, 22), (20_000, 12, 15, 35), (5_000, 20, 100, 110)],
)
def test_bytes_and_rounds_are_pinned_and_predicted(rows, queries, k, most):
    sent, rounds = cost(2, *sample(rows, queries=queries, classes=4), k)
    assert sent / (rows * queries) < most
    assert rounds <= 150
    predicted = on_shares.estimate(Request(KnnSettings((k,), 4), queries, queries), rows, (2, 2))
    assert predicted.bytes == pytest.approx(sent, rel=0.1)
