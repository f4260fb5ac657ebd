"""The settings, the inputs and the results of a classification, whatever the protocol."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import Flags, Floats, Ints
from colonnade_core.sharing import Shares, snp

MAX_CLASSES = 1_000
UNLABELLED = -1

Measure = Literal["balanced-accuracy", "accuracy", "auc"]


@dataclass(frozen=True)
class KnnSettings:
    """Public settings, alike at every party."""

    ks: tuple[int, ...]  # Rising. One search serves them all. None may exceed the training rows.
    classes: int  # Labels are 0, 1 and so on, and a tied vote goes to the lowest.
    p: float = 2.0
    distance_weights: bool = False
    balanced: bool = False
    probabilities: bool = False
    neighbours: bool = False
    measure: Measure = "balanced-accuracy"  # By which validation chooses k.
    exact: bool = False  # Whether scores and weighted probabilities are opened without rounding.
    noisy: bool = False  # Whether a coreset's cells vote, in place of the training rows.
    bands: tuple[float, ...] = ()  # Rising cut-offs on the second of two classes' probability.

    @property
    def label_bits(self) -> int:
        """The bits that hold a label, with one to spare for comparisons."""
        return self.classes.bit_length() + 1


@dataclass(frozen=True)
class Request:
    """What one search is for, alike at every party."""

    settings: KnnSettings
    queries: int
    answered: int  # The first so many queries' predictions are opened.
    held_out: int = 0  # To validate: the first so many are held out, and the rest training rows.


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
class Neighbours:
    """Queries by neighbours, nearest first. What the settings have no use for has no columns."""

    labels: Shares  # Right in `label_bits` bits only.
    weights: Shares
    rows: Shares  # Twice the row's number, plus 1. Right in as many bits as that takes.

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Neighbours:
        return Neighbours(self.labels[index], self.weights[index], self.rows[index])

    @classmethod
    def joined(cls, parts: Sequence[Neighbours]) -> Neighbours:
        return cls(
            snp.concatenate([part.labels for part in parts]),
            snp.concatenate([part.weights for part in parts]),
            snp.concatenate([part.rows for part in parts]),
        )


@dataclass(frozen=True, repr=False)
class Predictions:
    """What the leader learns. Each array has a row for each query."""

    classes: Ints
    withheld: Flags  # A holder's budget allows it no answer, so the rest of its row is void.
    probabilities: Floats | None = None  # By class.
    neighbours: Ints | None = None  # Training rows, nearest first.
    banded: bool = False  # Whether `classes` holds bands instead.


class OutOfRangeError(Exception):
    """The distances from some query cannot be told apart. Only the leader knows the first such."""

    def __init__(self, query: int | None) -> None:
        self.query = query
