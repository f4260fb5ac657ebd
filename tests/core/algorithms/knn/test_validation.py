"""Scores on shares against scikit-learn's, the choice of k, and what they cost in bits."""

import numpy as np
import pytest
from sklearn import metrics

from colonnade_core.algorithms.knn import validation
from colonnade_core.algorithms.knn.types import UNLABELLED, KnnSettings
from support.knn import outcome, pooled, program, sample
from support.transcripts import check_private, record

KS = 1, 4, 7


def example(classes, seed=0, rows=120):
    """Return training rows, their labels, 50 held-out and 20 training rows, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, rows + 50, p=rng.dirichlet([4] * classes))
    labels[:classes] = labels[-classes:] = range(classes)
    points = sample(rows + 50, seed=seed)[0] + labels[:, None] / 2
    known = np.r_[rows : rows + 50, :20]
    truth = np.where(np.isin(np.arange(70), [3, 4, 60]), UNLABELLED, labels[known])
    return points[:rows], labels[:rows], points[known], truth


def area(truth, probabilities):
    return np.mean([metrics.roc_auc_score(truth == c, p) for c, p in enumerate(probabilities.T)])


@pytest.mark.parametrize(
    ("holders", "classes", "measure", "exact", "options"),
    [
        (2, 2, "balanced-accuracy", False, {}),
        (3, 3, "auc", False, {}),
        (2, 8, "accuracy", False, {"balanced": True}),
        (1, 34, "balanced-accuracy", False, {}),
        (2, 2, "auc", True, {"distance_weights": True}),
        (2, 34, "accuracy", True, {}),
        (2, 3, "balanced-accuracy", True, {"protocol": "permuted"}),
    ],
)
def test_scores_are_scikit_learns(holders, classes, measure, exact, options):
    points, labels, queries, truth = example(classes)
    asked = {"truth": truth, "held_out": 50, "measure": measure, "exact": exact, **options}
    found = outcome(holders, points, labels, queries, KS, **asked)
    held, trained = (truth >= 0) & (np.arange(70) < 50), (truth >= 0) & (np.arange(70) >= 50)

    def close(expected):
        return pytest.approx(expected, abs=1e-9 if exact else 0.005001)

    votes = {}
    for k in KS:
        votes[k] = pooled(points, labels, k, 2, "distance_weights" in options).predict_proba(
            queries
        )
        votes[k] /= np.bincount(labels) if "balanced" in options else 1
        votes[k] = (votes[k] / votes[k].sum(axis=1, keepdims=True)).round(12)
    right = np.array([votes[k].argmax(axis=1) == truth for k in KS])
    measures = {
        "accuracy": right[:, held].mean(axis=1),
        "auc": [area(truth[held], votes[k][held]) for k in KS],
        "balanced-accuracy": [
            metrics.balanced_accuracy_score(truth[held], votes[k][held].argmax(axis=1)) for k in KS
        ],
    }
    scores, predicted = found.scores, votes[found.k].argmax(axis=1)
    assert found.k == KS[np.argmax(np.round(measures[measure], 9))]
    assert scores.accuracies == close(measures["accuracy"])
    assert scores.training_accuracies == close(right[:, trained].mean(axis=1))
    assert scores.measures == close(measures[measure])
    assert scores.auc == close(measures["auc"][KS.index(found.k)])
    assert (found.predictions.classes == predicted[:50]).all()

    pair = truth[held], predicted[held]
    precisions, recalls, *_ = metrics.precision_recall_fscore_support(*pair, zero_division=0)
    assert (scores.recalls is None) == (scores.precisions is None) == (classes > 32 and not exact)
    if scores.recalls is not None:
        assert scores.recalls == close(recalls) and scores.precisions == close(precisions)
    assert (scores.confusion is None) == (classes > 6 and not exact)
    if scores.confusion is not None:  # Under 100 rows, the rounded shares give the counts.
        assert (scores.confusion == metrics.confusion_matrix(*pair)).all()
    if not exact:
        assert 100 * scores.measures == pytest.approx(np.rint(100 * scores.measures))


@pytest.mark.parametrize("measure", ["balanced-accuracy", "accuracy", "auc"])
def test_a_tie_goes_to_the_least_k_and_one_held_out_class_has_no_auc(measure):
    points, labels = np.repeat([[0.0, 0], [5, 5]], 10, axis=0), np.repeat([0, 1], 10)
    asked = {"truth": np.ones(4, int), "held_out": 3, "measure": measure}
    found = outcome(2, points, labels, points[-4:], (2, 3, 5), **asked)
    assert (found.k, found.scores.auc, found.scores.accuracies.tolist()) == (2, None, [1, 1, 1])


def test_validation_opens_the_chosen_k_the_rounded_scores_and_one_class_a_held_out_row():
    *data, truth = example(2)
    asked = {"held_out": 50, "exact": False}
    mirrored = -data[0], 1 - data[1], -data[2]  # Later sizes follow k, so it must be the same.
    runs = [record(program(*data, (1, 7), truth=truth, **asked), 2)]
    runs += [
        record(program(*mirrored, (1, 7), truth=np.where(truth < 0, -1, 1 - truth), **asked), 2)
    ]
    assert runs[0].revealed == [((2,), 1), ((1,), 1), ((13 + 12,), 7), ((50,), 1)]
    check_private(*runs)


@pytest.mark.parametrize(
    ("classes", "by_class"), [(2, 4 + 2 + 12), (6, 36 + 6), (32, 64), (1000, 0)]
)
def test_fifteen_values_of_k_are_affordable(classes, by_class):
    """Three curves, an AUC and the figures by class take 7 bits each, and the chosen k takes 4."""
    shown = validation.disclosures(KnnSettings(tuple(range(1, 16)), classes))
    assert sum(each.bits for each in shown) == 7 * (3 * 15 + 1 + by_class) + 4
