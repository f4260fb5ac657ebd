"""What every algorithm is given, and what it leaves behind."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from colonnade_core.disclosure import BUSINESS, PARTICIPANTS, Disclosure
from colonnade_core.linalg.arrays import Floats
from colonnade_core.linalg.rows import Rows

Scaling = Literal["standard", "minmax", "none"]

# One holder's part of a fitted model: numeric arrays alone, so that it is stored without pickle.
ModelPart = dict[str, NDArray[Any]]

EACH_BOUND = Disclosure(
    "a power-of-two bound on each holder's unscaled values", BUSINESS, "all rows", 1 << 16
)
LARGEST_BOUND = Disclosure(
    "the largest of the holders' power-of-two bounds on unscaled values", PARTICIPANTS, "all rows"
).sized(EACH_BOUND.values)


def scaling_disclosures(scaling: Scaling, holders: int) -> list[Disclosure]:
    """Return what it takes to agree on a fixed-point encoding."""
    return [EACH_BOUND.sized(EACH_BOUND.values, holders - 1), LARGEST_BOUND] * (scaling == "none")


@dataclass(frozen=True, repr=False)
class Columns:
    """One party's view of the joined table: matched rows, in the order of their IDs."""

    stored: Rows  # Rows by own columns, finite and scaled. The arbiter has no columns.
    widths: tuple[int, ...]  # Each holder's count of encoded columns, the leader's first.
    scaling: Scaling  # What was done to them. Indicator columns stay 0 or 1 under any scaling.

    @cached_property
    def own(self) -> Floats:
        """Return the values as an array, which brings them here if they lie in a cluster."""
        return np.asarray(self.stored)

    @property
    def rows(self) -> int:
        return len(self.stored)

    @property
    def width(self) -> int:
        return sum(self.widths)
