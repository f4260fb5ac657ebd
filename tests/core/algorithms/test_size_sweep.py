"""Every algorithm keeps its promises to the engine, at sizes around each power of two.

A width that lacks a bit shows only where a value reaches its bound, so the data are extreme too.
With several holders, real shares must also give what the clear engine gives.
"""

from contextlib import nullcontext
from dataclasses import astuple
from itertools import cycle

import numpy as np
import pytest

from colonnade.jobs.spec import MAX_HOLDERS
from colonnade_core import sharing
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.algorithms.knn.types import UNLABELLED, OutOfRangeError
from colonnade_core.errors import InputError, PolicyError
from colonnade_core.link import LEADER
from support.engines import assign, cluster, own_columns, standardised
from support.knn import outcome
from support.parties import run_parties
from support.promises import WatchedEngine

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "two points": lambda rng, size: np.indices(size)[0] % 2.0,
    "opposite outliers": lambda rng, size: np.eye(size[0], 2) @ [[1.0], [-1]] * np.ones(size),
    "heavy tails": lambda rng, size: rng.lognormal(sigma=2, size=size),
    "one outlier": lambda rng, size: np.eye(size[0], 1) * np.ones(size),
    "few values": lambda rng, size: rng.integers(3, size=size).astype(float),
    "constant": lambda rng, size: np.zeros(size),
}


def around_powers(least, most):
    sizes = {2**power + step for power in range(21) for step in (-1, 0, 1)}
    return sorted(size for size in sizes if least <= size <= most)


def sweep(**ranges):
    """Vary one size at a time: from its least to its most when quick, on shares and when slow."""
    cases = []
    for name, (least, quick, shared, slow) in ranges.items():
        cases.append(pytest.param(name, around_powers(least, quick), 1, id=f"{name}-quick"))
        on_shares = around_powers(least, shared)
        wide = {1: around_powers(quick + 1, slow), 2: on_shares[::2], 3: on_shares[1::2]}
        cases += [
            pytest.param(name, sizes, holders, id=f"{name}-{holders}", marks=pytest.mark.slow)
            for holders, sizes in wide.items()
        ]
    return pytest.mark.parametrize(("name", "sizes", "holders"), cases)


def check(run, holders, **case):
    """Run a case in the clear and, with several holders, on watched shares and on real ones."""
    print(case)  # Shown if it fails.
    expected = run(1, **case)
    if holders > 1:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sharing, "SharedEngine", WatchedEngine)
            np.testing.assert_equal(run(holders, **case), expected)
        np.testing.assert_equal(run(holders, **case), expected)


def classification(holders, seed, shape, rows=40, k=3, classes=2, held_out=9, columns=3):
    rng, rows = np.random.default_rng(seed), max(rows, k, classes)
    data = standardised(SHAPES[shape](rng, (rows + held_out, columns)))
    known = rng.permutation(np.arange(len(data)) % classes)
    if rng.integers(2):  # Then votes are unanimous.
        known = data[:, 0].argsort(kind="stable").argsort() * classes // len(data)
    known[:classes] = range(classes)
    asked = np.r_[rows : len(data), :2]
    options = {
        option: bool(rng.integers(2))
        for option in ("distance_weights", "balanced", "probabilities", "neighbours", "exact")
    }
    options["p"] = rng.choice([1, 2, 2, 3, 6, 20])
    options["measure"] = rng.choice(["balanced-accuracy", "accuracy", "auc"])
    truth = known[asked]
    if seed % 3:
        truth[::2] = UNLABELLED
        options["excluded"] = {LEADER: range(max(k + 1, classes), rows, 3)}
    queries = data[asked]
    queries[-1] += rng.choice([0, 0, 100, 1e9])  # The far ones saturate each holder's distances.
    inputs = data[:rows], known[:rows], queries, sorted({1, k})
    try:
        found = outcome(holders, *inputs, truth=truth, held_out=held_out, **options)
    except OutOfRangeError as error:
        assert error.query == len(queries) - 1
        return None
    return found.k, astuple(found.scores), astuple(found.predictions)


def clustering(holders, seed, shape, method, rows=40, k=3, columns=3):
    rng, rows = np.random.default_rng(seed), max(rows, k)
    data = standardised(SHAPES[shape](rng, (rows, columns)))
    settings = ClusterSettings(
        ks=tuple(sorted({k, max(k - int(rng.integers(2)), 1)})),
        method=method,
        init=rng.choice(["k-means++", "random"]),
        seed=seed,
        n_init=int(rng.integers(1, 3)),
        max_iter=2,
        fit_rows=rng.choice([None, None, max(rows // 2, k)]) if rows < 20_000 else None,
        choose=rng.choice(["silhouette", "elbow"]),
        all_scores=True,
        exact_inertia=True,
        profiled=tuple(range(1, holders)),
    )

    def play(link):
        own = own_columns(link.party, holders, data)
        found = cluster(link, own, settings, own.own)
        # New rows as far out as a model admits.
        far = np.sqrt(max(rows, 4096)) * 0.99 * np.array([[1], [-1]]) * np.ones(columns)
        new = own_columns(link.party, holders, np.vstack([data[:9], far]))
        return found, assign(link, new, found.model, found.k, method)

    try:
        found, predicted = run_parties(play, holders)[LEADER]
    except InputError as error:
        assert "too close together" in str(error)
        return None
    if method == "kmedoids":  # The random rotation moves the rounding, which may decide a tie.
        return predicted.shape
    assert (predicted[:-2] == found.labels[:9]).all()
    for party, means in found.profiles.items():
        own = own_columns(party, holders, data).own
        for label in np.flatnonzero(np.bincount(found.labels) >= 10):
            np.testing.assert_allclose(
                means[label], own[found.labels == label].mean(0), 1e-9, 1e-12
            )
    return found.labels, predicted, [*map(astuple, found.scores)]


@sweep(
    rows=(3, 1025, 1025, 2**17 + 1),
    k=(1, 65, 33, 1025),
    classes=(2, 65, 33, 513),
    held_out=(1, 257, 65, 4097),
    columns=(3, 129, 17, 1025),
)
def test_knn(name, sizes, holders):
    for size, shape in zip(sizes, cycle(SHAPES)):
        check(classification, holders, seed=size, shape=shape, **{name: size})


@sweep(rows=(3, 129, 17, 2**17 + 1), k=(1, 17, 9, 65), columns=(3, 17, 9, 129))
@pytest.mark.parametrize("method", ["kmeans", "kmedoids"])
def test_clustering(method, name, sizes, holders):
    for size, shape in zip(sizes, cycle(SHAPES)):
        check(clustering, holders, seed=size, shape=shape, method=method, **{name: size})


@pytest.mark.parametrize(
    "holders", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (4, MAX_HOLDERS))]
)
def test_the_sum_of_many_holders_distances(holders):
    check(classification, holders, seed=1, shape="heavy tails", rows=257, columns=holders)


@pytest.mark.parametrize("limit", [0, 10**9])
def test_class_sizes(limit, monkeypatch):
    monkeypatch.setattr(sharing, "SharedEngine", WatchedEngine)
    for rows in around_powers(1, 1025):
        for size in 0, rows:

            def play(link, rows=rows, size=size):
                link.declarations.declare(*class_sizes.disclosures(2))
                sizes = np.array([size]) if link.party == LEADER else None
                if class_sizes.shortfall(link, rows, sizes, limit, limit):
                    raise PolicyError("too few")

            with pytest.raises(PolicyError) if limit else nullcontext():
                run_parties(play, 2)
