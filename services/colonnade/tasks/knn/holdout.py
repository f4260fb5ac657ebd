"""The holdout and the samples, which come from the seed alone and so say nothing of labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from colonnade_core import spill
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
    """Places among the matched rows."""

    held_out: Ints
    kept: Ints  # All the others, on which scaling is fitted.
    training: Ints  # Those of them that are searched.
    sample: Ints  # Places among the training rows.

    @classmethod
    def draw(cls, sizes: Sizes, seed: int) -> Split:
        held_out = _choose(sizes.matched, sizes.held_out, seed, "holdout")
        keep = spill.Collection().keep
        kept = keep(np.delete(np.arange(sizes.matched), held_out))
        training = keep(kept[_choose(len(kept), sizes.training, seed, "training")])
        return cls(held_out, kept, training, _choose(sizes.training, sizes.sample, seed, "sample"))


def _choose(rows: int, count: int, seed: int, purpose: str) -> Ints:
    if count in (0, rows):
        return np.arange(count)
    lots = Stream(seed.to_bytes(8, "big"), purpose).words((rows,))
    return np.sort(np.argpartition(lots, count - 1)[:count])
