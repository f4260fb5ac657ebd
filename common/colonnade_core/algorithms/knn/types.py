"""The settings and the result of a classification, whatever the protocol."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import Flags, Floats, Ints

MAX_CLASSES = 1_000


@dataclass(frozen=True)
class KnnSettings:
    """Public settings, alike at every party."""

    ks: tuple[int, ...]  # One search serves them all. None may exceed the training rows.
    classes: int  # Labels are 0, 1 and so on, and a tied vote goes to the lowest.
    p: float = 2.0
    distance_weights: bool = False
    balanced: bool = False
    probabilities: bool = False
    neighbours: bool = False


@dataclass(frozen=True, repr=False)
class TrainingSet:
    """One party's view of the rows that may be neighbours."""

    columns: Columns
    labels: Ints | None  # The leader's alone. That of an excluded row is any class.
    excluded: Flags  # This party's own secret choice of rows that are never neighbours.

    @property
    def rows(self) -> int:
        return self.columns.rows

    def class_sizes(self, classes: int) -> Ints | None:
        if self.labels is None:
            return None
        return np.bincount(self.labels[~self.excluded], minlength=classes)


@dataclass(frozen=True, repr=False)
class Predictions:
    """What the leader learns. Each array has a row for each query."""

    classes: Ints  # By k.
    out_of_range: Flags  # Its distances could not be told apart, so the rest of its row is void.
    probabilities: Floats | None = None  # By k and class.
    neighbours: Ints | None = None  # Training rows, nearest first, for the largest k.
