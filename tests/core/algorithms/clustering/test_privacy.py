"""What each role receives during PCA, k-medoids, scoring and profiling."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from colonnade_core.algorithms.clustering import scores
from colonnade_core.algorithms.clustering.kmedoids import pca
from colonnade_core.algorithms.clustering.pipeline import disclosures
from colonnade_core.algorithms.clustering.profiles import exact as profiles
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing.shared import SharedEngine
from support.engines import standardised
from support.medoids import fit, play
from support.transcripts import check_private, record

ROWS, WIDTH, K = 80, 6, 4


def tables():
    """Return two tables of K groups that differ in all else but size, their rank included."""
    smooth = make_blobs(ROWS, WIDTH, centers=K, cluster_std=0.5, random_state=0)[0]
    lumpy = np.eye(K, WIDTH)[np.random.default_rng(0).choice(K, ROWS, p=[0.1, 0.2, 0.3, 0.4])]
    return standardised(smooth), standardised(lumpy)


@pytest.mark.parametrize(("holders", "choose"), [(2, "silhouette"), (3, "elbow")])
def test_parties_receive_only_masked_values_and_the_result(holders, choose, monkeypatch):
    monkeypatch.setattr(scores, "SILHOUETTE_ROWS", 20)
    settings = ClusterSettings((2, K), "kmedoids", max_iter=1, choose=choose, profiled=(1,))

    def run(data):
        def program(link):
            return play(link, data, settings, originals=data)

        return record(program, holders)

    first, second = map(run, tables())
    check_private(first, second, masked={ARBITER: {"for arbiter"}})
    assert first.results[LEADER].components != second.results[LEADER].components

    for party in range(holders):
        # Whether each k has an empty cluster, whether to refuse the result, and which k is chosen.
        assert len(first.announced(party)) == 4
    for party in [ARBITER, *range(1, holders)]:
        result = first.results[party]
        assert result.labels is result.medoid_rows is result.components is None
        assert (result.scores, result.profiles) == ((), {})
    assert [len(sent) for sent in first.payloads(ARBITER, "for arbiter")] == [8 * WIDTH**2]
    *bits, explained, silhouette, overlap, labels, medoids, components, means = first.revealed
    assert bits == [((1,), 1)] * 4
    assert means[0][:2] == (K, WIDTH // holders)
    assert (labels[0], medoids, components) == ((ROWS,), ((K,), 7), ((1,), 3))
    assert (explained, silhouette, overlap) == (((2,), 7), ((2,), 8), ((2,), 10))


def test_the_arbiter_sees_the_eigenvalues_in_a_uniformly_random_basis(monkeypatch):
    seen, decompose = [], pca.eigendecompose

    def watch(rotated, **options):
        seen.append(rotated.view(np.int64).astype(float))
        return decompose(rotated, **options)

    monkeypatch.setattr(pca, "eigendecompose", watch)
    data = tables()[1]
    for _ in range(2):
        fit(data, 1, method="kmedoids", init="random", max_iter=1)
    covariance = data.T @ data / ROWS
    first, second = (matrix * covariance.trace() / matrix.trace() for matrix in seen)
    np.testing.assert_allclose(np.linalg.eigvalsh(first), np.linalg.eigvalsh(covariance), atol=1e-6)
    assert np.abs(first - covariance).max() > 0.1
    assert np.abs(first - second).max() > 0.1

    leader = type("Leader", (), {"is_leader": True, "holders": 2, "constant": np.asarray})
    rotations = (
        np.array([pca.draw_rotation(leader, 3, b"%d" % seed) for seed in range(2000)]) / 2**60
    )
    # In three dimensions each entry of a uniformly random rotation is uniform from -1 to 1.
    quartiles = np.quantile(rotations, [0.25, 0.5, 0.75], axis=0).T
    assert np.abs(quartiles - [-0.5, 0, 0.5]).max() < 0.15


def test_an_opened_profile_shows_nothing_but_the_means(monkeypatch):
    opened, reveal = [], SharedEngine.reveal

    def watch(engine, x, disclosure):
        if (values := reveal(engine, x, disclosure)) is not None and values.ndim == 3:
            opened.append(values)
        return values

    monkeypatch.setattr(SharedEngine, "reveal", watch)
    groups = np.repeat([0, 1, 2], [20, 10, 9])
    calm = np.array([[3.5, -7.0], [0, 1e6], [1, 1]])[groups].repeat(2, axis=1)
    wild = calm + np.resize([2.0**45, -(2.0**45)], (39, 1))
    wild[30:] = 1e30
    for originals in (calm, wild):
        options = {"start_rows": (0, 20, 30), "profiled": (1,), "originals": originals}
        assert np.array_equal(fit(np.eye(3, 4)[groups], 3, **options).labels, groups)
    assert np.array_equal(*opened)
    assert not opened[0][2].any()


def test_only_the_leading_36_bits_of_a_sum_are_opened(monkeypatch):
    seen = []
    monkeypatch.setattr(profiles, "BLOCK_BITS", 1500)
    monkeypatch.setattr(
        profiles, "decode_means", lambda *given: seen.append(given) or given[0][..., 0]
    )
    groups, rng = np.repeat([0, 1], 20), np.random.default_rng(0)
    originals = rng.uniform(2e4, 9e4, (40, 16)).round(2) * 10.0 ** rng.integers(-30, 30, 16)
    originals[7] *= 1e-5  # The low bits of the exact sum are this row's alone.
    originals[:, ::3] *= -1
    fit(np.eye(2, 16)[groups], 2, start_rows=(0, 20), profiled=(1,), originals=originals)
    [(opened, bits, _)] = seen
    for cluster, column in np.ndindex(2, 8):
        exact = sum(map(Fraction, originals[groups == cluster, 8 + column])) * 2**1074
        negative, *digits = opened[cluster, column].tolist()
        hidden = int(exact).bit_length() - 36
        shown = sum(digit << bits * place for place, digit in enumerate(digits))
        assert (negative, shown) == (exact < 0, abs(int(exact)) >> hidden << hidden)


def test_no_message_shows_whether_starts_repeat():
    distinct = tables()[0]
    repeated = standardised(np.vstack([distinct[:1].repeat(K, axis=0), distinct[K:]]))
    settings = ClusterSettings((K,), "kmedoids", "given", tuple(range(K)), max_iter=1)
    first, second = (
        record(partial(play, data=data, settings=settings), 2) for data in (distinct, repeated)
    )
    check_private(first, second, masked={ARBITER: {"for arbiter"}})
    assert first.announced(1) == second.announced(1) != []
    assert len(set(second.results[LEADER].labels)) == K


def test_the_arbiter_is_said_to_learn_the_number_of_components():
    shown = disclosures(ClusterSettings((K,), "kmedoids", components=0.9), ROWS, [3, 3], "standard")
    assert any("arbiter" in one.to and "how many components" in one.what for one in shown)
