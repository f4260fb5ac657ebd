"""Vertical k-means with encrypted cluster vectors (CN114118180A), which needs no arbiter.

The business node learns every scaled value of every participant. See docs/paillier.md.
"""

from colonnade_core.published.paillier.cost import estimate, estimate_assign
from colonnade_core.published.paillier.fitting import cluster, disclosures
from colonnade_core.published.paillier.layout import ROW_LIMIT
from colonnade_core.published.paillier.prediction import assign, assign_disclosures

__all__ = [
    "ROW_LIMIT",
    "assign",
    "assign_disclosures",
    "cluster",
    "disclosures",
    "estimate",
    "estimate_assign",
]
