"""The published kNN, in which the arbiter judges masked, permuted differences of distances."""

from colonnade_core.published.permuted.protocol import (
    MAX_ROWS,
    classify,
    disclosures,
    estimate,
)

__all__ = ["MAX_ROWS", "classify", "disclosures", "estimate"]
