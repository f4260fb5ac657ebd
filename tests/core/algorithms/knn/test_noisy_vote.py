"""Noisy kNN in the core: its arithmetic, its noise, and what its messages show."""

import math
from dataclasses import replace

import numpy as np
import pytest

from colonnade_core.algorithms.coreset.noise import discrete_gaussian
from colonnade_core.algorithms.knn import validation
from colonnade_core.algorithms.knn.noisy import answers, fitting, scores
from colonnade_core.algorithms.knn.noisy.fitting import Sample
from colonnade_core.algorithms.knn.noisy.vote import PROBABILITY_POINT, map_votes
from colonnade_core.algorithms.knn.types import UNLABELLED, KnnSettings
from colonnade_core.link import LEADER
from colonnade_core.sharing import ClearEngine, start_engine
from support.engines import own_columns
from support.parties import run_parties
from support.transcripts import check_private, record

pytestmark = pytest.mark.usefixtures("seeded_noise")


def table(classes, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    points = rng.normal(size=(rows, 3)) + labels[:, None]
    return (points - points.mean(axis=0)) / points.std(axis=0), labels


def sample_of(points, labels, party=LEADER, holders=1, bits=1.0):
    known = labels if party == LEADER else np.full(len(labels), UNLABELLED)
    return Sample(own_columns(party, holders, points), known, bits)


def seeded_noise():
    rng = np.random.default_rng(0)
    return lambda shape, scale: np.rint(rng.normal(size=shape) * scale).astype(np.int64)


def no_noise(shape, scale):
    return np.zeros(shape, np.int64)


def whole_job(points, labels, settings, make_noise=seeded_noise):
    def program(link):
        link.declarations.declare(*answers.disclosures(settings), *validation.disclosures(settings))
        engine, draw = start_engine(link), make_noise()
        sample = sample_of(points, labels, link.party, link.holders)
        cells = fitting.fit(engine, sample, sample.columns.widths, settings, draw)
        k, scored = scores.validate(engine, cells, sample, settings, draw)
        return scored, answers.predict(engine, cells, sample.columns, replace(settings, ks=(k,)))

    return program


@pytest.mark.parametrize(("holders", "classes"), [(2, 2), (3, 2), (2, 3)])
def test_shares_give_what_the_clear_engine_does_with_the_same_noise(holders, classes):
    points, labels = table(classes)
    points = points.clip(-2, 2)  # No holder then clips, which a sole holder would do otherwise.
    settings = KnnSettings((1, 5), classes, balanced=holders == 3, probabilities=True, noisy=True)
    program = whole_job(points, labels, settings)
    scored, found = run_parties(program, holders)[LEADER]

    widths = own_columns(LEADER, holders, points).widths
    engine, draw = ClearEngine(), seeded_noise()
    sample = sample_of(points, labels)
    with pytest.MonkeyPatch.context() as patch:  # The radii, and so the grid, follow the holders.
        radii = fitting.price.radii(widths, widths)
        patch.setattr(fitting.price, "radii", lambda *_: [math.sqrt(sum(r * r for r in radii))])
        cells = fitting.fit(engine, sample, (3,), settings, draw)
    k, clear_scores = scores.validate(engine, cells, sample, settings, draw)
    clear = answers.predict(engine, cells, sample.columns, replace(settings, ks=(k,)))
    np.testing.assert_equal(vars(found), vars(clear))
    np.testing.assert_equal(vars(scored), vars(clear_scores))
    assert np.mean(found.classes == labels) > 1 / classes + 0.2


@pytest.mark.parametrize(("holders", "classes"), [(2, 2), (3, 3)])
def test_messages_show_nothing(holders, classes):
    settings = KnnSettings((5,), classes, probabilities=True, noisy=True)
    runs = (
        record(whole_job(*table(classes, 200, seed), settings, lambda: discrete_gaussian), holders)
        for seed in (0, 1)
    )
    check_private(*runs)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_noise_covers_all_that_one_held_out_row_can_move(classes):
    points, labels = table(classes)
    engine, settings = ClearEngine(), KnnSettings((1, 5, 25), classes, noisy=True)
    labels[0] = min(0, classes - 1, key=list(labels[1:80]).count)  # A rare row is in most pairs.
    cells = fitting.fit(engine, sample_of(points, labels), (3,), settings, seeded_noise())

    def counts(row):
        scales, held_out = [], np.vstack([row, points[1:80]])
        sample = sample_of(held_out, labels[:80], bits=0.5)
        draw = lambda shape, scale: scales.append(scale) or no_noise(shape, scale)  # noqa: E731
        parts = [p for p in scores.noisy_counts(engine, cells, sample, settings, draw) if p.size]
        return [part.view(np.int64) / scale for part, scale in zip(parts, scales, strict=True)]

    # Two values of a row are at most sqrt(2) radii apart in a count, and one in a pair count.
    first, *others = (counts(np.full(3, value)) for value in np.linspace(-3, 3, 9))
    moved = [[np.sum((a - b) ** 2) for a, b in zip(first, other, strict=True)] for other in others]
    bits = max(sum(counted) / 2 + pairs for *counted, pairs in moved) / 2 / math.log(2)
    assert 0.2 < bits <= 0.5 + 1e-9  # The confusion matrix alone gives 0.175.


def test_a_fit_spends_its_price_and_no_more():
    points, labels = table(2)
    settings, nats = KnnSettings((1, 5, 25), 2, noisy=True), []

    def draw(shape, scale):
        sums, calibration = shape[-1] == 3, len(shape) == 3
        moved = fitting.price.RADIUS**2 if sums else shape[0] if calibration else 1
        nats.append(moved / 2 / scale**2)
        return no_noise(shape, scale)

    fitting.fit(ClearEngine(), sample_of(points, labels, bits=0.5), (3,), settings, draw)
    assert sum(nats) / math.log(2) == pytest.approx(0.5)


def test_probabilities_on_shares_are_calibrated():
    points, labels = table(2, 12_000)
    kept = (labels == 0) | (np.arange(len(labels)) % 4 == 0)
    points, labels = points[kept], labels[kept]
    engine, settings = ClearEngine(), KnnSettings((5,), 2, noisy=True)
    cells = fitting.fit(
        engine, sample_of(points[:4000], labels[:4000]), (3,), settings, seeded_noise()
    )
    new = own_columns(LEADER, 1, points[4000:])
    blocks = map_votes(engine, cells, new, (5,), lambda e, _, votes: votes[0].probabilities(e))
    [chances] = np.hstack(blocks) / 2**PROBABILITY_POINT
    for band in np.array_split(np.argsort(chances, kind="stable"), 5):
        assert chances[band].mean() == pytest.approx(labels[4000:][band].mean(), abs=0.05)


def test_too_many_classes_for_an_auc_are_still_scored():
    points, labels = table(33, 300)
    settings = KnnSettings((5,), 33, noisy=True)
    scored, found = run_parties(whole_job(points, labels, settings, lambda: no_noise), 2)[LEADER]
    assert scored.auc is None
    assert scored.accuracies == pytest.approx([np.mean(found.classes == labels)], abs=0.0051)
