"""Running the kNN protocols on pooled data, and the answers that they must give."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from colonnade_core.algorithms.knn import on_shares, permuted
from colonnade_core.algorithms.knn.types import KnnSettings, TrainingSet
from colonnade_core.link import LEADER
from colonnade_core.sharing import start_engine
from support.engines import own_columns
from support.parties import run_parties


def program(
    points, labels, queries, ks, *, protocol="shares", scaling="standard", excluded=None, **settings
):
    """Return what every party runs on its link. `excluded` has rows by holder."""
    settings = KnnSettings(tuple(np.atleast_1d(ks).tolist()), int(labels.max()) + 1, **settings)

    def play(link):
        columns = own_columns(link.party, link.holders, points, scaling)
        asked = own_columns(link.party, link.holders, queries).own
        flags = np.isin(np.arange(len(points)), (excluded or {}).get(link.party, []))
        training = TrainingSet(columns, labels if link.party == LEADER else None, flags)
        arguments = training, asked, settings
        if protocol == "permuted":
            link.declarations.declare(*permuted.disclosures(settings, link.holders, scaling))
            return permuted.classify(link, *arguments)
        sizes = len(points), len(queries), link.holders
        link.declarations.declare(*on_shares.disclosures(settings, *sizes, scaling))
        return on_shares.classify(start_engine(link), *arguments)

    return play


def classify(holders, *data, **settings):
    results = run_parties(program(*data, **settings), holders)
    assert all(result is None for party, result in results.items() if party != LEADER)
    return results[LEADER]


def pooled(points, labels, k, p=2, distance_weights=False):
    weights = "distance" if distance_weights else "uniform"
    # At p = 2 brute force expands the square, which loses small distances beside large values.
    algorithm = "kd_tree" if p == 2 else "brute"
    return KNeighborsClassifier(k, p=p, weights=weights, algorithm=algorithm).fit(points, labels)


def nearest_by_rule(points, queries, k, p):
    """Return the nearest rows of integer data, with ties to the lower row."""
    distances = (np.abs(queries[:, None] - points).astype(np.int64) ** p).sum(axis=2)
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def sample(rows, columns=4, queries=8, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) % classes)
    return rng.normal(size=(rows, columns)), labels, rng.normal(size=(queries, columns))
