"""The weighted sample on which large tables are fitted."""

from functools import partial

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from colonnade_core.algorithms.clustering import kmeans, sampling, scores
from colonnade_core.algorithms.clustering.pipeline import estimate
from colonnade_core.algorithms.clustering.sampling import SampleSize, draw_rows
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.link import ARBITER, LEADER
from support.engines import OUTPUTS, own_columns, reveal, run_engines, standardised
from support.medoids import fit, play, weighted_points
from support.parties import run_parties
from support.transcripts import check_private, record

ROWS, WEIGHT, EXTREMES = 400, 5, 10


@pytest.fixture
def small_sample(monkeypatch, several_blocks):
    """Take a fifth of 400 rows, and ten extremes of each holder."""
    for name, value in [("ALL_ROWS_UP_TO", 100), ("LEAST_UNIFORM", 80)]:
        monkeypatch.setattr(sampling, name, value)
    for name in "FOR_EACH_CLUSTER", "FOR_EACH_COLUMN":
        monkeypatch.setattr(sampling, name, 1)
    monkeypatch.setattr(scores, "SILHOUETTE_ROWS", 12)


def heavy_tails(seed=0):
    """Return rows of which the holders find some the same, and some different ones, extreme."""
    rng = np.random.default_rng(seed)
    return standardised(rng.lognormal(size=(ROWS, 6)) * rng.lognormal(size=(ROWS, 1)))


def literal_weights(data, holders, seed=0):
    weights = np.zeros(ROWS)
    weights[draw_rows(ROWS, ROWS // WEIGHT, seed)] = WEIGHT
    for own in np.array_split(data, holders, axis=1):
        weights[np.argsort(-(own**2).sum(axis=1))[:EXTREMES]] = 1
    return weights


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (20_000, {}, SampleSize(20_000)),
        (20_001, {}, SampleSize(6_667, 750, 3)),
        (10**6, {}, SampleSize(5_988, 750, 167)),
        (10**6, {"ks": (2, 100)}, SampleSize(50_000, 6_250, 20)),
        (30_000, {"ks": (100,)}, SampleSize(30_000)),
        (10**6, {"init": "given"}, SampleSize(10**6)),
        (10**6, {"fit_rows": 2**32 - 1}, SampleSize(10**6)),
        (10**6, {"fit_rows": 500}, SampleSize(500)),
    ],
)
def test_the_size_of_the_sample(rows, options, expected):
    assert SampleSize.of(ClusterSettings(**{"ks": (8,), **options}), rows, [10, 10]) == expected


@pytest.mark.parametrize("holders", [1, 2, 3])
def test_each_sampled_row_counts_once_with_its_weight(holders, small_sample):
    data = heavy_tails()

    def program(engine):
        settings = ClusterSettings((2,), seed=9 * engine.is_arbiter)
        columns = own_columns(engine.party, holders, data)
        method = kmeans.KMeans(engine, columns, settings)
        [block] = method.sample(engine, columns, settings).points.blocks
        each = engine.constant(np.eye(block.rows))
        found = block.fetch(engine, each, 64), block.totals(engine, each, 64)
        return [reveal(engine, x) for x in found], method.scale

    (fetched, totals), scale = run_engines(program, holders, declared=[OUTPUTS])[LEADER]
    rows, weights = fetched[:, -1], totals[:, -1]
    assert np.array_equal(np.bincount(rows, weights, ROWS), literal_weights(data, holders))
    assert (weights == 0).any()
    np.testing.assert_allclose(fetched[:, :-1] / scale, data[rows], atol=1e-6)
    assert np.array_equal(totals[:, :-1], fetched[:, :-1] * weights[:, None])


def test_k_means_is_scikit_learns_on_the_weighted_rows(small_sample):
    data = heavy_tails()
    result = fit(data, 3, init="random", tol=0, exact_inertia=True)
    uniform = draw_rows(ROWS, ROWS // WEIGHT, 0)
    starts = uniform[np.random.RandomState(0).choice(80, 3, False, np.full(80, 1 / 80))]
    expected = KMeans(3, init=data[starts], n_init=1, tol=0)
    expected.fit(data, sample_weight=literal_weights(data, 2))
    assert np.array_equal(result.labels, expected.predict(data))
    assert result.scores[0].inertia == pytest.approx(-expected.score(data), rel=1e-6)


def test_medoids_are_the_cheapest_weighted_members_and_the_overlap_is_weighted(small_sample):
    data = heavy_tails()
    result = fit(data, 3, method="kmedoids", all_scores=True)
    points, weights = weighted_points(data), literal_weights(data, 2)
    means, spreads = [], []
    for cluster, medoid in enumerate(result.medoid_rows):
        members = np.flatnonzero((result.labels == cluster) & (weights > 0))
        means.append(np.average(points[members], axis=0, weights=weights[members]))
        distances = np.linalg.norm(points[members] - means[-1], axis=1)
        assert medoid == members[distances.argmin()]
        spreads.append(np.average(distances, weights=weights[members]))
    gaps = np.linalg.norm(np.array(means)[:, None] - means, axis=2) + np.diag([np.inf] * 3)
    overlap = (np.add.outer(spreads, spreads) / gaps).max(axis=1).mean()
    assert result.scores[0].davies_bouldin == round(overlap, 2)


def test_a_few_far_rows_get_their_cluster():
    data, groups = make_blobs(100_000, 6, centers=3, random_state=0)
    planted = np.arange(500, 503)
    data[planted, 3:] += 3000
    labels = fit(standardised(data), 4).labels
    assert np.flatnonzero(labels == labels[500]).tolist() == planted.tolist()
    assert not set(planted) & set(draw_rows(len(groups), len(groups) // 17, 0))


@pytest.mark.parametrize(("method", "holders"), [("kmeans", 3), ("kmedoids", 2)])
def test_no_message_shows_which_rows_are_extreme(method, holders, small_sample):
    """In one table the extremes are the same at every holder, and all lie in the first block."""
    bunched = standardised(
        np.random.default_rng(1).normal(size=(ROWS, 6)) * (1 + 9 * np.eye(ROWS, 10).sum(1))[:, None]
    )
    settings = ClusterSettings((2,), method, max_iter=1, all_scores=True)
    first, second = (
        record(partial(play, data=data, settings=settings), holders)
        for data in (heavy_tails(), bunched)
    )
    check_private(first, second, masked={ARBITER: {"for arbiter"}})
    assert first.payloads(ARBITER, "places")


def test_a_dry_run_predicts_a_range_of_k_on_a_sample(small_sample):
    settings = ClusterSettings((2, 3, 4), n_init=2, max_iter=2, tol=0)

    def program(link):
        play(link, heavy_tails(), settings)
        return link

    links, cost = run_parties(program, 2), estimate(ROWS, [3, 3], "standard", settings)
    sent = sum(link.traffic.sent.total() for link in links.values())
    assert cost.bytes == pytest.approx(sent, rel=0.03)
    assert cost.rounds == pytest.approx(links[LEADER].rounds, rel=0.1)


def test_whole_jobs_stay_within_their_budgets():
    def cost(rows, ks, iterations, **options):
        return estimate(
            rows, [12, 11], "standard", ClusterSettings(ks, max_iter=iterations, **options)
        )

    assert cost(1_000_000, (8,), 60).bytes <= 1.5e9
    alone, together = cost(30_000, (8,), 25, all_scores=True), cost(30_000, tuple(range(2, 9)), 25)
    assert together.bytes <= 800e6
    assert together.rounds <= min(1.1 * alone.rounds, 2_500)
