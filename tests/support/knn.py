"""Running the kNN protocols on pooled data, and the answers that they must give."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from colonnade_core.algorithms.knn import on_shares
from colonnade_core.algorithms.knn.types import KnnSettings, OutOfRangeError, Request, TrainingSet
from colonnade_core.link import LEADER
from colonnade_core.published.permuted import protocol as permuted
from colonnade_core.sharing import start_engine
from support.engines import own_columns
from support.parties import run_parties


def program(
    points,
    labels,
    queries,
    ks,
    *,
    protocol="shares",
    scaling="standard",
    excluded=None,
    truth=None,
    held_out=0,
    **settings,
):
    """Return what every party runs on its link. `excluded` has rows by holder."""
    ks, classes = tuple(np.atleast_1d(ks).tolist()), int(labels.max()) + 1
    settings = KnnSettings(ks, classes, **{"exact": True, **settings})
    request = Request(settings, len(queries), held_out or len(queries), held_out)

    def play(link):
        columns = own_columns(link.party, link.holders, points, scaling)
        asked = own_columns(link.party, link.holders, queries).own
        flags = np.isin(np.arange(len(points)), (excluded or {}).get(link.party, []))
        known = (labels, truth) if link.party == LEADER else (None, None)
        arguments = TrainingSet(columns, known[0], flags), asked, known[1], request
        if protocol == "permuted":
            link.declarations.declare(*permuted.disclosures(request, link.holders, scaling))
            return permuted.classify(link, *arguments)
        shown = on_shares.disclosures(request, len(points), link.holders, scaling)
        link.declarations.declare(*shown)
        return on_shares.classify(start_engine(link), *arguments)

    return play


def outcome(holders, *data, **settings):
    """Return the leader's, having checked that the others learn k alone."""
    play = program(*data, **settings)

    def leaving_errors_to_the_leader(link):
        try:
            return play(link)
        except OutOfRangeError as error:
            assert (error.query is None) == (link.party != LEADER)
            if link.party == LEADER:
                raise

    found = (results := run_parties(leaving_errors_to_the_leader, holders)).pop(LEADER)
    assert all(other == on_shares.Outcome(found.k) for other in results.values())
    return found


def classify(holders, *data, **settings):
    return outcome(holders, *data, **settings).predictions


def cost(holders, *data, **settings):
    """Return the bytes that all parties send, and the leader's exchanges."""
    play = program(*data, **settings)
    links = run_parties(lambda link: (play(link), link)[1], holders)
    return sum(link.traffic.sent.total() for link in links.values()), links[LEADER].rounds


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
