"""How the classifier did on the held-out rows, as scikit-learn scores it."""

from collections.abc import Sequence

import numpy as np

from colonnade.v1.jobs_pb2 import ClassScores, CountTable, ErrorAtK, Validation
from colonnade_core.linalg.arrays import Flags, Floats, Ints


def errors_by_k(ks: Sequence[int], wrong: Flags, held_out: int) -> list[ErrorAtK]:
    """`wrong` is rows by k: first the held-out rows, then the sample of training rows."""
    held, trained = (part.sum(axis=0) / max(len(part), 1) for part in np.split(wrong, [held_out]))
    return [
        ErrorAtK(k=k, holdout_error=held[i], training_error=trained[i]) for i, k in enumerate(ks)
    ]


def validate(
    classes: Sequence[str],
    training: Ints,
    truth: Ints,
    predicted: Ints,
    probabilities: Floats | None,
) -> Validation:
    """Score the predictions. A precision or a recall with nothing to count is zero."""
    count = len(classes)
    confusion = np.bincount(truth * count + predicted, minlength=count**2).reshape(count, count)
    right, support, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    precisions, recalls = right / np.maximum(called, 1), right / np.maximum(support, 1)
    return Validation(
        rows=len(truth),
        accuracy=right.sum() / len(truth),
        majority_baseline=support[np.bincount(training).argmax()] / len(truth),
        classes=[
            ClassScores(label=name, precision=precisions[c], recall=recalls[c], support=support[c])
            for c, name in enumerate(classes)
        ],
        confusion=CountTable(rows=classes, columns=classes, counts=confusion.ravel().tolist()),
        auc=None if probabilities is None else _mean_auc(truth, probabilities),
    )


def _mean_auc(truth: Ints, probabilities: Floats) -> float | None:
    """Return the mean, over the classes held out, of the area for that class against the rest."""
    present = np.unique(truth)
    if len(present) < 2:
        return None
    scored = [1] if probabilities.shape[1] == 2 else present
    return float(np.mean([_auc(probabilities[:, c], truth == c) for c in scored]))


def _auc(scores: Floats, positive: Flags) -> float:
    """Return the share of pairs in which the positive row scores higher. A tie counts half."""
    negatives = np.sort(scores[~positive])
    below = np.searchsorted(negatives, scores[positive], "left")
    not_above = np.searchsorted(negatives, scores[positive], "right")
    return float((below + not_above).mean() / (2 * len(negatives)))
