"""The scores on the held-out rows as the summary gives them, and what partners add to them."""

import math
from collections.abc import Sequence

import numpy as np

from colonnade.v1.jobs_pb2 import ClassScores, Comparison, CountTable, ErrorAtK, Validation
from colonnade_core.algorithms.knn.on_shares import Outcome
from colonnade_core.algorithms.knn.types import KnnSettings
from colonnade_core.algorithms.knn.validation import STEPS, Truth
from colonnade_core.linalg.arrays import Ints

_DEVIATIONS = 1.96  # Of a 95% interval.


def describe(
    outcome: Outcome, truth: Truth, classes: Sequence[str], sizes: Ints, settings: KnnSettings
) -> Validation:
    """`sizes` are the classes' training rows. A precision or a recall of no rows is zero."""
    scores, supports = outcome.scores, truth.supports(len(classes))
    assert scores is not None
    sampled = int(np.count_nonzero(truth.sample >= 0))
    errors = zip(
        settings.ks,
        (1 - scores.training_accuracies).round(11) * bool(sampled),
        (1 - scores.accuracies).round(11),
        scores.measures,
        strict=True,
    )
    found = Validation(
        rows=supports.sum(),
        accuracy=scores.accuracies[settings.ks.index(outcome.k)],
        majority_baseline=supports[sizes.argmax()] / supports.sum(),
        auc=scores.auc,
        errors=[ErrorAtK(k=k, training_error=t, holdout_error=h, score=s) for k, t, h, s in errors],
        training_error_rows=sampled,
        measure=settings.measure,
        rounded=not settings.exact,
    )
    if scores.precisions is not None and scores.recalls is not None:
        found.classes.extend(
            ClassScores(label=label, precision=precision, recall=recall, support=support)
            for label, precision, recall, support in zip(
                classes, scores.precisions, scores.recalls, supports, strict=True
            )
        )
    if scores.confusion is not None:
        counts = scores.confusion.ravel().tolist()
        found.confusion.CopyFrom(CountTable(rows=classes, columns=classes, counts=counts))
    return found


def compare(
    alone: Outcome, joint: Outcome, truth: Truth, settings: KnnSettings
) -> list[Comparison]:
    """Return the chosen measure and the AUC of both models.

    The interval takes the two scores as independent, which needs nothing more opened. The same
    rows tend to be hard for both, so it errs on the wide side.
    """
    supports, comparisons = truth.supports(settings.classes), []
    for measure in dict.fromkeys([settings.measure, "auc"]):
        first, second = (_estimate(each, measure, supports, settings) for each in (alone, joint))
        if first and second:
            gain, deviation = second[0] - first[0], math.hypot(first[1], second[1])
            margin = _DEVIATIONS * deviation + (0 if settings.exact else 0.5 / STEPS)
            bounds = {"low": max(gain - margin, -1), "high": min(gain + margin, 1)}
            comparisons.append(
                Comparison(measure=measure, alone=first[0], joint=second[0], **bounds)
            )
    return comparisons


def _estimate(
    outcome: Outcome, measure: str, supports: Ints, settings: KnnSettings
) -> tuple[float, float] | None:
    """Return a score and its standard error."""
    scores, rows, present = outcome.scores, supports.sum(), supports > 0
    assert scores is not None
    if measure == "auc":
        if (area := scores.auc) is None:
            return None
        # Hanley and McNeil's formula, with the smaller side as the positive one.
        few = np.minimum(supports, rows - supports)[present]
        a, many = (area * few + 1) / (few + 2), rows - few
        terms = a * (1 - a) + (few - 1) * (a / (2 - a) - a * a)
        terms += (many - 1) * (2 * a * a / (1 + a) - a * a)
        return area, float(np.sqrt(terms / (few * many)).mean())

    score = float(scores.measures[settings.ks.index(outcome.k)])
    shares, counts = np.array([score]), np.array([rows])
    if measure == "balanced-accuracy":
        counts = supports[present]
        shares = shares if scores.recalls is None else scores.recalls[present]
    shares = (shares * counts + 1) / (counts + 2)  # So that 0 and 1 are not taken as certain.
    return score, math.sqrt((shares * (1 - shares) / (counts + 2)).sum()) / len(counts)
