"""The held-out rows: how they are drawn, their scores, and what partners add to those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from colonnade.v1.jobs_pb2 import ClassScores, Comparison, CountTable, ErrorAtK, Gain, Validation
from colonnade_core import spill
from colonnade_core.algorithms.knn.on_shares import Outcome
from colonnade_core.algorithms.knn.types import KnnSettings
from colonnade_core.algorithms.knn.validation import GAIN_CUT_OFFS, STEPS, Truth
from colonnade_core.crypto.streams import Stream
from colonnade_core.linalg.arrays import Ints

# Each row of the training error's sample costs a search. The error is read beside the held-out
# one, so a sample larger than the holdout would add cost and little precision.
_LEAST_SAMPLE, _MOST_SAMPLE = 100, 1_000


@dataclass(frozen=True)
class Sizes:
    """What every party can work out from the count of matched rows."""

    matched: int
    training: int
    held_out: int
    sample: int

    @classmethod
    def of(cls, rows: int, share: float, fit_rows: int | None) -> Sizes:
        held_out = max(math.ceil(round(share * rows, 6)), 1) if share else 0
        training = min(rows - held_out, fit_rows or rows)
        sample = min(max(held_out, _LEAST_SAMPLE), _MOST_SAMPLE)
        sample = training if training <= _MOST_SAMPLE else sample
        return cls(rows, training, held_out, sample if share else 0)

    @property
    def validated(self) -> int:
        return self.held_out + self.sample


@dataclass(frozen=True, repr=False)
class Split:
    """Places among the matched rows. They come from the seed, so they say nothing of labels."""

    held_out: Ints
    kept: Ints  # All the others, on which scaling is fitted.
    training: Ints  # Those of them that are searched.
    sample: Ints  # Places among the training rows.

    @classmethod
    def draw(cls, sizes: Sizes, seed: int) -> Split:
        held_out = choose(sizes.matched, sizes.held_out, seed, "holdout")
        keep = spill.Collection().keep
        kept = keep(np.delete(np.arange(sizes.matched), held_out))
        training = keep(kept[choose(len(kept), sizes.training, seed, "training")])
        return cls(held_out, kept, training, choose(sizes.training, sizes.sample, seed, "sample"))


def choose(rows: int, count: int, seed: int, purpose: str) -> Ints:
    if count in (0, rows):
        return np.arange(count)
    lots = Stream(seed.to_bytes(8, "big"), purpose).words((rows,))
    return np.sort(np.argpartition(lots, count - 1)[:count])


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
    if scores.above is not None and supports.all():
        shares = supports @ scores.above / supports.sum()
        for cut_off, share, caught in zip(GAIN_CUT_OFFS, shares, scores.above[1], strict=True):
            lift = caught / share if share else None
            found.gains.append(Gain(cut_off=cut_off, share=share, caught=caught, lift=lift))
    return found


def compare(supports: Ints, alone: Validation, joint: Validation) -> list[Comparison]:
    """Return the chosen measure and the AUC of both models.

    The interval takes the two scores as independent, which needs nothing more opened. The same
    rows tend to be hard for both, so it errs on the wide side.
    """
    comparisons = []
    for measure in dict.fromkeys([joint.measure, "auc"]):
        first, second = (_estimate(each, measure, supports) for each in (alone, joint))
        if first and second:
            gain, deviation = second[0] - first[0], math.hypot(first[1], second[1])
            margin = _DEVIATIONS * deviation + (0.5 / STEPS if joint.rounded else 0)
            bounds = {"low": max(gain - margin, -1), "high": min(gain + margin, 1)}
            comparisons.append(
                Comparison(measure=measure, alone=first[0], joint=second[0], **bounds)
            )
    return comparisons


def _estimate(scores: Validation, measure: str, supports: Ints) -> tuple[float, float] | None:
    """Return a score and its standard error."""
    rows, present, area = supports.sum(), supports > 0, scores.auc
    if measure == "auc":
        if not scores.HasField("auc"):
            return None
        # Hanley and McNeil's formula, with the smaller side as the positive one.
        few = np.minimum(supports, rows - supports)[present]
        a, many = (area * few + 1) / (few + 2), rows - few
        terms = a * (1 - a) + (few - 1) * (a / (2 - a) - a * a)
        terms += (many - 1) * (2 * a * a / (1 + a) - a * a)
        return area, float(np.sqrt(terms / (few * many)).mean())

    score = max(at.score for at in scores.errors)  # That of the chosen k.
    shares, counts = np.array([score]), np.array([rows])
    if measure == "balanced-accuracy":
        counts = supports[present]
        if scores.classes:
            shares = np.array([each.recall for each in scores.classes])[present]
    shares = (shares * counts + 1) / (counts + 2)  # So that 0 and 1 are not taken as certain.
    return score, math.sqrt((shares * (1 - shares) / (counts + 2)).sum()) / len(counts)
