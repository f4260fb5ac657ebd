"""Sums of participants' columns in each cluster, with the labels as the leader's secret input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade_core.algorithms.inputs import Rows
from colonnade_core.linalg.arrays import Ints, Words, slices, spans
from colonnade_core.points.blocks import block_spans
from colonnade_core.sharing import Engine, Shares, snp

SMALLEST_PROFILED = 10  # Rows. The leader's software alone keeps this rule.
_PIECE_VALUES = 1 << 18  # Of a block at a time, as its tables may take several times its memory.


@dataclass(frozen=True, repr=False)
class Members:
    """The clusters to describe. All but the leader have placeholders for labels and sizes."""

    labels: Ints  # Negative for a row that is in none.
    sizes: Ints

    @classmethod
    def of(cls, labels: Ints | None, rows: int, k: int) -> "Members":
        if labels is None:
            return cls(np.broadcast_to(np.int64(0), rows), np.zeros(k, np.int64))
        parts = (labels[span] for span in block_spans(rows, 1))
        counts = [np.bincount(part[part >= 0], minlength=k) for part in parts]
        return cls(labels, np.sum(counts, axis=0))


def cluster_sums(
    engine: Engine,
    members: Members,
    widths: Sequence[int],
    own: Rows | None,
    tables: Callable[[NDArray[Any]], Words],
    depth: int = 1,
) -> Shares:
    """Return the sums of `depth` tables, each as clusters by columns. A small cluster's are zero.

    An owner's `tables` turns some of its `own` rows into integers: tables by columns by rows.
    """
    k, rows = len(members.sizes), len(members.labels)
    sizes = [k, *(depth * width for width in widths[1:])]
    large = members.sizes[:, None] >= SMALLEST_PROFILED

    def add_piece(engine: Engine, labels: Ints, part: NDArray[Any]) -> Shares:
        if engine.is_leader:
            factor = ((labels == np.arange(k)[:, None]) & large).astype(np.uint64)
        else:
            factor = np.ascontiguousarray(tables(part)).reshape(-1, len(labels))
        return engine.leader_inner(factor, sizes)

    def add_up(engine: Engine, labels: Ints, block: Rows) -> Shares:
        pieces, part = spans(len(labels), max(_PIECE_VALUES // sum(sizes), 256)), np.asarray(block)
        return reduce(add, (add_piece(engine, labels[span], part[span]) for span in pieces))

    own = np.empty((rows, 0)) if own is None else own
    cuts = block_spans(rows, max(k, sum(widths)))
    blocks = [members.labels[span] for span in cuts], [own[span] for span in cuts]
    sums = reduce(add, engine.schedule.map_shards(add_up, *blocks))
    by_owner = zip(slices(sizes[1:]), widths[1:], strict=True)
    stacks = [sums[:, place].reshape(k, depth, width) for place, width in by_owner]
    return snp.ascontiguousarray(snp.concatenate(stacks, axis=2).transpose(1, 0, 2))
