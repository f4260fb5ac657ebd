"""How well clusters agree with known classes, as scikit-learn scores it."""

import math

import numpy as np
import polars as pl

from colonnade.tables import id_order
from colonnade.v1.jobs_pb2 import ClusterSummary, CountTable
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints

MAX_CLASSES = 1_000


def check_classes(labels: pl.Series) -> None:
    if labels.null_count() == len(labels):
        raise InputError("--label names a column that is empty in every row.")
    if (classes := labels.drop_nulls().n_unique()) > MAX_CLASSES:
        raise InputError(
            f"--label names a column with {classes:,} different values. Agreement scores need "
            f"classes, at most {MAX_CLASSES:,}; to leave the column out, use --drop."
        )


def add_agreement(summary: ClusterSummary, labels: pl.Series, clusters: Ints) -> None:
    """Add the scores and the contingency table, over the rows that have a label."""
    summary.unlabelled_rows = labels.null_count()
    clusters, labels = clusters[labels.is_not_null().to_numpy()], labels.drop_nulls()
    if labels.is_empty():
        return
    classes = labels.unique()
    classes = classes.gather(id_order(classes))
    codes = labels.cast(pl.Enum(classes)).to_physical().to_numpy().astype(np.int64)
    k = summary.k
    counts = np.bincount(codes * k + clusters, minlength=len(classes) * k).reshape(-1, k)
    summary.contingency.CopyFrom(
        CountTable(rows=classes, columns=map(str, range(k)), counts=counts.ravel().tolist())
    )

    # Pairs of rows: in one class, in one cluster, in both, and in all. Their products pass 2^64.
    in_class, in_cluster = _pairs(counts.sum(axis=1)), _pairs(counts.sum(axis=0))
    in_both, in_all = _pairs(counts), math.comb(len(labels), 2)
    by_chance = in_class * in_cluster
    spread = (in_class + in_cluster) * in_all - 2 * by_chance
    summary.adjusted_rand = 2 * (in_both * in_all - by_chance) / spread if spread else 1.0
    summary.fowlkes_mallows = in_both / math.sqrt(by_chance) if in_both else 0.0


def _pairs(sizes: Ints) -> int:
    return int((sizes * (sizes - 1) // 2).sum())
