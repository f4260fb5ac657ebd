"""Vertical k-means with encrypted cluster vectors (CN114118180A), which needs no arbiter.

The business node learns every scaled value of every participant. See docs/paillier.md.
"""

from colonnade_core.algorithms.paillier_kmeans.cost import estimate, estimate_assign
from colonnade_core.algorithms.paillier_kmeans.fitting import cluster, disclosures
from colonnade_core.algorithms.paillier_kmeans.layout import ROW_LIMIT
from colonnade_core.algorithms.paillier_kmeans.prediction import assign, assign_disclosures

__all__ = [
    "ROW_LIMIT",
    "assign",
    "assign_disclosures",
    "cluster",
    "disclosures",
    "estimate",
    "estimate_assign",
]
