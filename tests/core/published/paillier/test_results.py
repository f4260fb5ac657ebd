"""The Paillier k-means gives the default protocol's results, with no arbiter."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given as for_all
from hypothesis import settings as examples
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from colonnade_core.algorithms.clustering import fitting
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.errors import CancelledError, FarRowError, InputError
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.published.paillier import cost as paillier_cost
from colonnade_core.published.paillier import fitting as paillier_fitting
from colonnade_core.published.paillier import layout
from colonnade_core.published.paillier import layout as paillier_layout
from colonnade_core.published.paillier.vectors import cluster_vectors
from support.data import public_file
from support.engines import cluster, own_columns, standardised
from support.paillier import blobs, fit, given, predict
from support.parties import recording, run_parties

pytestmark = pytest.mark.usefixtures("job_key")


def default_protocol(pooled, settings, holders=2, scaling="standard"):
    def program(link):
        return cluster(link, own_columns(link.party, holders, pooled, scaling), settings)

    return run_parties(program, holders)[LEADER]


def assert_as_default(pooled, settings, holders=2, scaling="standard"):
    fitted = fit(pooled, settings, holders, scaling)
    expected = default_protocol(pooled, settings, holders, scaling)
    np.testing.assert_array_equal(fitted[LEADER].labels, expected.labels)
    assert {(one.k, one.iterations) for one in fitted.values()} == {
        (expected.k, expected.iterations)
    }
    for ours, theirs in zip(fitted[LEADER].scores, expected.scores, strict=True):
        assert vars(ours) == pytest.approx(vars(theirs))
    return fitted


@pytest.mark.parametrize(
    ("name", "parts", "starts"),
    [("breast", ["guest", "host"], (0, 20)), ("motor", ["guest", "host_1", "host_2"], (0, 1, 2))],
)
def test_labels_equal_the_default_protocols_and_scikit_learns(name, parts, starts):
    files = [pd.read_csv(public_file(f"{name}_hetero_{part}.csv"), index_col=0) for part in parts]
    files[0] = files[0].iloc[:, 1:]  # The label.
    own = [standardised(file.sort_index().to_numpy()) for file in files]
    pooled, widths, settings = (
        np.hstack(own),
        tuple(x.shape[1] for x in own),
        given(*starts, max_iter=3),
    )

    def columns(party):
        return Columns(pooled[:, :0] if party == ARBITER else own[party], widths, "standard")

    ours = run_parties(
        lambda link: paillier_fitting.cluster(link, columns(link.party), settings, 2048),
        len(own),
        declared=paillier_fitting.disclosures(settings, len(own), "standard"),
        arbiter=False,
    )
    shares = run_parties(lambda link: cluster(link, columns(link.party), settings), len(own))
    reference = KMeans(len(starts), init=pooled[list(starts)], n_init=1, max_iter=3).fit(pooled)
    np.testing.assert_array_equal(ours[LEADER].labels, shares[LEADER].labels)
    np.testing.assert_array_equal(ours[LEADER].labels, reference.labels_)
    assert ours[LEADER].iterations == reference.n_iter_
    assert all(ours[party].labels is None for party in range(1, len(own)))


@pytest.mark.parametrize(
    "settings",
    [
        ClusterSettings((3,), seed=1, exact_inertia=True, all_scores=True),
        ClusterSettings((3,), init="random", seed=2, n_init=2, max_iter=2),
        ClusterSettings((2, 3), seed=3, max_iter=2),
        ClusterSettings((3,), seed=4, fit_rows=20, tol=0.1),
        given(0, 1, 3, fit_rows=12, max_iter=2),
        ClusterSettings((1,)),
    ],
    ids=["scores", "n_init", "range", "fit_rows", "start outside the sample", "one cluster"],
)
def test_settings_mean_what_they_do_in_the_default_protocol(settings):
    assert_as_default(blobs(50, 2, 3), settings)


def test_vectors_that_span_several_plaintexts_and_blocks(monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_ENCRYPTIONS", 50)
    monkeypatch.setattr(layout, "BLOCK_DECRYPTIONS", 1)
    assert layout.Layout.for_vectors(70, 30, 2048).groups == 2
    assert_as_default(blobs(70, 3, 5), given(*range(30), max_iter=1))


HARD = {
    "large offsets": lambda x: x + np.array([1e12, -1e9, 3e13]),
    "a much larger column at the participant": lambda x: x * np.array([1, 1e-3, 1e6]),
    "a much larger column at the leader": lambda x: x * np.array([1e6, 1, 1e-3]),
    "an outlier": lambda x: np.vstack([x, [0, 0, 1e4]]),
    "constant columns": lambda x: x * np.array([1, 0, 0]) + 7,
    "ties and duplicates": lambda x: np.rint(x),
    "fewer distinct rows than k": lambda x: np.sign(x[:, :1]) * np.ones(3),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_numbers_unscaled(case):
    settings = ClusterSettings((3,), init="random", seed=5, max_iter=2, exact_inertia=True)
    assert_as_default(HARD[case](blobs(30, 3, 3)), settings, scaling="none")


def test_repeated_starts_and_empty_clusters_are_treated_as_by_default(monkeypatch):
    pooled = np.array([[0, 0], [0, 0], [0, 0.25], [0, 0.25], [1, 1]])
    fitted = assert_as_default(pooled, given(0, 1, 4), scaling="minmax")
    assert fitted[LEADER].labels.tolist() == [0, 0, 1, 1, 2]
    monkeypatch.setattr(fitting, "SPARE_ROWS", 1)
    fitted = assert_as_default(np.eye(20, 2, -7), given(0, 1, 2), scaling="minmax")
    assert sorted(np.bincount(fitted[LEADER].labels)) == [1, 1, 18]


def test_clusters_that_rounding_would_blur_are_refused_as_by_default():
    pooled = np.vstack([blobs(30, 2, 3) * [0, 1], [0, 1e9]])
    for protocol in fit, default_protocol:
        with pytest.raises(InputError, match="too close together"):
            protocol(pooled, given(0, 1, 30, max_iter=1), 2, "none")


@examples(max_examples=100, derandomize=True, deadline=None, database=None)
@for_all(st.integers(1, 60), st.randoms(use_true_random=True))
def test_codes_sum_to_one_and_give_exactly_rounded_centres(rows, generator):
    bound = layout.VALUE_BOUND
    packing = layout.Layout.for_vectors(rows, 1, 2048)
    members = np.array(sorted(generator.sample(range(rows), generator.randint(1, rows))))
    values = np.array(generator.choices([bound, -bound, bound - 1, 0, 1], k=rows), object)
    cut = generator.randint(0, rows)
    halves = [
        cluster_vectors([members], packing.unit, s) for s in (slice(0, cut), slice(cut, rows))
    ]
    codes = np.hstack(halves)
    assert codes.sum() == packing.unit
    assert np.flatnonzero(codes).tolist() == members.tolist()
    centre = (codes @ values)[:, None]
    assert packing.round(centre) == (2 * values[members].sum() + len(members)) // (2 * len(members))
    for extreme in bound, -bound:
        difference = extreme * packing.unit - centre
        assert packing.unpack(packing.pack(difference)) == difference


def test_a_saved_model_assigns_new_rows_and_keeps_participants_centres_encrypted():
    pooled, new = blobs(40, 3, 3), blobs(25, 3, 3, seed=1) * 2
    fitted = fit(pooled, given(0, 1, 2), holders=3)
    reference = KMeans(3, init=pooled[:3], n_init=1).fit(pooled)
    found = predict(np.vstack([new, pooled]), fitted)
    assert found[LEADER].tolist() == [*reference.predict(new), *fitted[LEADER].labels]
    assert found[1] is None
    assert fitted[LEADER].model["centres"].shape == (3, 1)
    assert not {"centres", "primes"} & set(fitted[1].model)
    assert all(array.dtype.kind in "iuf" for one in fitted.values() for array in one.model.values())

    edge = np.array([[60.0, -60, 60], [-60, 60, -60]])
    assert predict(edge, fitted)[LEADER].tolist() == reference.predict(edge).tolist()
    with pytest.raises(FarRowError):
        predict(np.array([[0, 0, 1e9]]), fitted)


def test_profiles_come_in_original_units_from_consenting_participants_only():
    pooled = np.vstack([blobs(40, 3, 2, spread=20), [[5, 5, 5]]]) / 2
    originals = pooled * [1, 1, 1e-6] + [0, 0, 3]
    found = fit(pooled, given(0, 1, 40, profiled=(2,)), 3, originals=originals)[LEADER]
    assert list(found.profiles) == [2]
    means = [originals[found.labels == cluster, 2].mean() for cluster in (0, 1)]
    np.testing.assert_allclose(found.profiles[2][:, 0], [*means, np.nan], rtol=1e-14)


def test_the_estimate_is_close_to_the_traffic():
    pooled, record = np.random.default_rng(0).uniform(size=(120, 3)), recording()
    settings = ClusterSettings((3,), max_iter=2, seed=1)
    fitted = fit(pooled, settings, 3, "minmax", record=record)
    sent = sum(len(frame.payload) for frames in record.values() for _, frame in frames)
    cost = paillier_cost.estimate(120, (1, 1, 1), settings, 2048)
    assert cost.bytes == pytest.approx(sent, rel=0.02)
    assert cost.rounds == pytest.approx(max(frame.depth for _, frame in record[1]), abs=3)

    record = recording()
    predict(pooled, fitted, "minmax", record=record)
    cost = paillier_cost.estimate_assign(120, (1, 1, 1), fitted[LEADER].model)
    assert cost.bytes == pytest.approx(sum(len(f.payload) for _, f in record[LEADER]), rel=0.02)


def test_a_job_can_be_cancelled_in_the_middle_of_a_pass(monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_ENCRYPTIONS", 10)

    def cancel(stage, done, total):
        if done:
            raise CancelledError(f"{stage} {done} of {total}")

    with pytest.raises(CancelledError, match="encrypting 10 of 30"):
        fit(blobs(30, 2, 2), given(0, 1), progress=cancel)


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(InputError, match="2048 or 3072"):
        fit(blobs(10, 2, 2), given(0, 1), key_bits=1024)
    with pytest.raises(InputError, match="default protocol"):
        paillier_cost.estimate(paillier_layout.ROW_LIMIT + 1, (1, 1), given(0, 1), 2048)
