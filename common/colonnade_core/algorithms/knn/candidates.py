"""The threshold algorithm (Fagin, Lotem and Naor, 2001): few rows that hold a query's nearest.

Each holder picks the rows nearest by its own component, in secret, and gathers the others'
components for them. A row that nobody picked is, at every holder, no nearer than the first row
that this holder left out. So the sum of those components is a threshold, and the candidates
below it are the nearest of all rows. Everything is ordered by distance and then by row.
"""

import math

import numpy as np

from colonnade_core.algorithms.knn.encodings import FixedPoint
from colonnade_core.linalg.arrays import Floats, Ints, Words, signed, spans, words
from colonnade_core.link import FRAME_BYTES, LEADER
from colonnade_core.sharing import Engine, Gather, Shares, snp

# If the holders' components are independent, this many times the rows wanted are in every
# holder's picks, and so below the threshold. On real data nearly every query needs fewer.
_MARGIN = 4
CELLS_AT_ONCE = FRAME_BYTES // 8  # A longer message would be copied once more.


def picks_for(rows: int, count: int, holders: int, digits: int) -> int:
    """Return how many rows each holder should pick, or 0 if it is cheaper to search them all."""
    picks = math.ceil(rows * (_MARGIN * count / rows) ** (1 / holders))
    to_gather, to_search = 8 * digits * holders * (holders - 1), 70 * holders - 35  # Bytes a row.
    return picks if to_gather + 1.2 * to_search * holders * picks / rows < to_search else 0


def gather(
    engine: Engine,
    encoding: FixedPoint,
    labels: Words,
    label_bits: int,
    queries: Floats,
    picks: int,
) -> list[Shares]:
    """Return the digits, the rows and the labels of each query's candidates, and of its threshold.

    Row r is given as 2 r + 1. The threshold stands just before a row, so its number is even.
    """
    rows = len(labels)
    pieces = [
        _gather(engine, encoding, labels, label_bits, queries[piece], picks)
        for piece in spans(len(queries), max(CELLS_AT_ONCE // rows, 1))
    ]
    fields = snp.concatenate(pieces, axis=1)
    return [*encoding.carried(engine, fields[:-2]), *fields[-2:]]


def _gather(
    engine: Engine,
    encoding: FixedPoint,
    labels: Words,
    label_bits: int,
    queries: Floats,
    picks: int,
) -> Shares:
    shape, me = (len(queries), len(labels)), engine.party
    own = np.broadcast_to(np.uint64(0), (len(encoding.digit_bits), *shape))
    nearest = np.zeros((len(queries), picks + 1), np.int64)
    fields = snp.zeros((len(own) + 2, len(queries), engine.holders * picks + 1))
    if not engine.is_arbiter:
        own = encoding.own_digits(queries, slice(0, len(labels)))
        nearest = np.stack([_nearest(digits, picks + 1) for digits in own.swapaxes(0, 1)])
        left_out = own[:, np.arange(len(queries)), nearest[:, -1]]
        fields[:-2, :, -1] = snp.as_shares(left_out)
    fields[-2, :, -1] = engine.constant(2 * nearest[:, -1])

    picked, all_labels = nearest[:, :-1], np.broadcast_to(labels, shape)
    for chooser in range(engine.holders):
        requests = [
            Gather(owner, chooser, picked, [*own, all_labels], [*[64] * len(own), label_bits])
            if owner == LEADER
            else Gather(owner, chooser, picked, list(own), [64] * len(own))
            for owner in range(engine.holders)
        ]
        gathered, part = engine.gather(requests), fields[..., chooser * picks :][..., :picks]
        part[:-2] = snp.sum([snp.stack(tables[: len(own)]) for tables in gathered], axis=0)
        part[-1] = gathered[LEADER][-1]
        if chooser == me:
            part[-2] = snp.as_shares(words(2 * picked + 1))
            # A row that a later holder picks too must count once, so that holder finds it far.
            np.put_along_axis(own[0], picked, encoding.SATURATED + 1, axis=1)
    return fields


def _nearest(digits: Words, count: int) -> Ints:
    """Return the rows with the `count` least components, and the last of them last."""
    high = signed(digits[0])
    rank = min(count // 12 + 16, (len(high) - 1) // 16)  # A sample nearly always rules most out.
    near = np.flatnonzero(high <= np.partition(high[::16], rank)[rank])
    near = near if len(near) >= count else np.arange(len(high))
    values = high[near]
    bound = np.partition(values, count - 1)[count - 1]
    tied = near[values == bound]
    if len(digits) > 1:
        tied = tied[np.argsort(digits[1, tied], kind="stable")]
    return np.concatenate([near[values < bound], tied])[:count]
