"""The holdout. Every holder draws it from the seed alone, so it says nothing about the labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from colonnade_core.crypto.streams import Stream
from colonnade_core.linalg.arrays import Flags, Ints

SAMPLE_ROWS = 1_000  # For the training error, whose standard error is then at most 0.016.


@dataclass(frozen=True)
class Sizes:
    """What every party can work out from the count of matched rows."""

    training: int
    held_out: int
    sample: int

    @classmethod
    def of(cls, rows: int, share: float) -> Sizes:
        held_out = max(math.ceil(round(share * rows, 6)), 1) if share else 0
        return cls(rows - held_out, held_out, min(rows - held_out, SAMPLE_ROWS) if share else 0)

    @property
    def validated(self) -> int:
        return self.held_out + self.sample


@dataclass(frozen=True, repr=False)
class Split:
    held_out: Flags  # By matched row.
    sample: Ints  # Places among the training rows.

    @classmethod
    def draw(cls, sizes: Sizes, seed: int) -> Split:
        held_out = np.zeros(sizes.training + sizes.held_out, np.bool_)
        held_out[_choose(len(held_out), sizes.held_out, seed, "holdout")] = True
        return cls(held_out, _choose(sizes.training, sizes.sample, seed, "sample"))


def _choose(rows: int, count: int, seed: int, purpose: str) -> Ints:
    if not count:
        return np.zeros(0, np.int64)
    lots = Stream(seed.to_bytes(8, "big"), purpose).words((rows,))
    return np.sort(np.argpartition(lots, count - 1)[:count])
