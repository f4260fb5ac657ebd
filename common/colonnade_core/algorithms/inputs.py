"""What every algorithm is given, and what it leaves behind."""

from typing import Any

from numpy.typing import NDArray

from colonnade_core.disclosure import Disclosure
from colonnade_core.points.columns import EACH_BOUND, LARGEST_BOUND, Columns, Rows, Scaling

__all__ = ["EACH_BOUND", "LARGEST_BOUND", "Columns", "ModelPart", "Rows", "Scaling"]

# One holder's part of a fitted model: numeric arrays alone, so that it is stored without pickle.
ModelPart = dict[str, NDArray[Any]]


def scaling_disclosures(scaling: Scaling, holders: int) -> list[Disclosure]:
    """Return what it takes to agree on a fixed-point encoding."""
    if scaling != "none":
        return []
    return [EACH_BOUND.sized(EACH_BOUND.values, holders - 1), LARGEST_BOUND]
