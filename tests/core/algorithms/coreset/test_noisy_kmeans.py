"""k-means on a coreset, against scikit-learn and against the clear engine."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.preprocessing import scale

from colonnade_core.algorithms.clustering.models import NoisyKMeansModel
from colonnade_core.algorithms.clustering.noisy import pipeline
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.coreset.growing import grow
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.link import LEADER
from colonnade_core.sharing import ClearEngine, start_engine
from support.engines import OUTPUTS, reveal, run_engines
from support.transcripts import check_private, record

pytestmark = pytest.mark.usefixtures("seeded_noise")


def seeded_noise():
    random = np.random.default_rng(0)
    return lambda shape, scale: np.rint(random.normal(0, scale, shape)).astype(np.int64)


def blobs(rows, centres, spread=1.0, seed=0):
    return scale(make_blobs(rows, 6, centers=centres, cluster_std=spread, random_state=seed)[0])


def own_columns(engine, points):
    parts = np.split(points, engine.holders, axis=1)
    own = points[:, :0] if engine.is_arbiter else parts[engine.party]
    return Columns(own, tuple(part.shape[1] for part in parts), "standard")


def cluster(engine, points, settings, bits=1):
    columns = own_columns(engine, points)
    found = pipeline.fit(engine, columns, settings, columns.widths, bits, draw=seeded_noise())
    if engine.is_arbiter:
        model = NoisyKMeansModel.of_arbiter(found.k, columns.width)
    else:
        model = NoisyKMeansModel.from_arrays(found.model)
    return found.k, found.scores, model.predict(engine, columns)


@pytest.fixture
def one_grid(monkeypatch):
    """Make the grid the same however the columns are split, and too wide to clip any row."""
    monkeypatch.setattr(price, "radii", lambda widths, _: [(12 * w) ** 0.5 for w in widths])
    monkeypatch.setattr(price, "grid_scale", lambda *_: 120.0)


@pytest.mark.parametrize("holders", [2, 3])
def test_shares_equal_the_clear_engine_under_the_same_noise(one_grid, holders):
    points, settings = blobs(300, 3), ClusterSettings((1, 2, 3), max_iter=2)
    declared = pipeline.disclosures(settings, 300, (), fits=True)
    found = run_engines(lambda e: cluster(e, points, settings), holders, declared=declared)[LEADER]
    k, scores, labels = cluster(ClearEngine(), points, settings)
    assert found[:2] == (k, scores) and k == 3 and np.array_equal(found[2], labels)


def test_rows_join_only_cells_of_their_class_and_some_join_none(one_grid):
    points, labels = blobs(600, 2), np.arange(600) % 4 - 1

    def counts(engine):
        own = labels if engine.is_leader else None
        columns = own_columns(engine, points)
        found = grow(engine, columns, columns.widths, 8, 6, 3, own, lambda s, _: np.zeros(s, int))
        return found.classes, reveal(engine, found.counts), reveal(engine, found.centres)

    classes, *opened = run_engines(counts, 2, declared=[OUTPUTS])[LEADER]
    assert len(classes) == 6 and np.bincount(classes, opened[0]).tolist() == [150] * 3
    assert all(map(np.array_equal, opened, counts(ClearEngine())[1:]))


def test_transcripts_show_nothing():
    settings = ClusterSettings((2,), max_iter=1)
    declared = pipeline.disclosures(settings, 80, (), fits=True)

    def run(points):
        return record(lambda x: cluster(start_engine(x), points, settings), 2, declared=declared)

    check_private(run(blobs(80, 2)), run(np.full((80, 6), 1e9)))


@pytest.mark.parametrize("choose", ["silhouette", "elbow"])
@pytest.mark.parametrize("planted", [3, 5, 7])
def test_a_range_of_k_finds_planted_clusters(planted, choose):
    settings = ClusterSettings(tuple(range(2, 10)), choose=choose)
    assert cluster(ClearEngine(), blobs(5000, planted), settings, 0.5)[0] == planted


@pytest.mark.parametrize("k", [4, 8])
def test_the_clusters_and_scores_are_near_scikit_learns(k):
    points = blobs(10_000, 8, spread=4)
    _, [scores], labels = cluster(ClearEngine(), points, ClusterSettings((k,)), 0.25)
    inertia = sum(points[labels == j].var(axis=0).sum() * np.sum(labels == j) for j in range(k))
    assert inertia < 1.04 * KMeans(k, random_state=0).fit(points).inertia_
    assert scores.variance_explained == pytest.approx(1 - inertia / points.size, abs=0.03)
    silhouette = metrics.silhouette_score(points, labels, sample_size=1000, random_state=0)
    assert scores.silhouette == pytest.approx(silhouette, abs=0.05)
    assert scores.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(points, labels), 0.2)
