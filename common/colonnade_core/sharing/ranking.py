"""Finding the k least of n shares in about n comparisons, without anyone learning where they are.

Cut the values into runs. The k least values lie in the k runs with the least minima, so two smaller
searches finish the job: one among the minima, and one inside those runs. Runs are kept in their
order throughout, which is what sends a tie to the lower index.
"""

import math

import numpy as np

from colonnade_core.linalg.arrays import Words
from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing import selection
from colonnade_core.sharing.engine import Engine
from colonnade_core.sharing.secret_numpy import Shares

_ALL_PAIRS = 48  # Up to this many values, one round of comparisons of every pair costs least.


def run_length(values: int, count: int) -> int:
    """Return the power of two that divides the work evenly; 1 if there are too few values."""
    excess = math.log2(values / count)
    stages = math.ceil(excess / math.log2(max(_ALL_PAIRS / count, 2.5)))
    return 1 if stages < 2 else 1 << max(round(excess * (stages // 2) / stages), 1)


def run_minima(engine: Engine, runs: Shares, bits: int, keep: int = 1) -> Shares:
    """Halve the middle axis, whose length is a power of two, by minima until `keep` are left."""
    while (half := runs.shape[1] // 2) >= keep:
        _, gain = engine.negative_part(runs[:, half:] - runs[:, :half], bits)
        gain += runs[:, :half]
        runs = gain
    return runs


def mark_least(engine: Engine, values: Shares, count: int, ceiling: int, *, ranked: bool) -> Shares:
    """Return, for each row of values in [0, ceiling], `count` one-hot rows.

    They mark the least values: the least first if `ranked`, and else from left to right.
    """
    searches, size = values.shape
    bits, length = ceiling.bit_length() + 1, run_length(size, count)
    if length == 1:
        return _mark_by_all_pairs(engine, values, count, bits, ranked)
    padding = snp.broadcast_to(engine.constant(ceiling), (searches, -size % length))
    runs = snp.concatenate([values, padding], axis=1).reshape(searches, -1, length)
    minima = run_minima(engine, snp.ascontiguousarray(runs.swapaxes(1, 2)), bits)[:, 0]

    best, hidden = engine.mask(mark_least(engine, minima, count, ceiling, ranked=False), runs)
    candidates = engine.product(best, hidden, np.matmul).reshape(searches, -1)
    [inside] = engine.mask(mark_least(engine, candidates, count, ceiling, ranked=ranked))

    def spread(best: Words, inside: Words) -> Words:
        return best.swapaxes(1, 2)[:, None] @ inside.reshape(searches, count, count, length)

    return engine.product(best, inside, spread).reshape(searches, count, -1)[..., :size]


def _mark_by_all_pairs(
    engine: Engine, values: Shares, count: int, bits: int, ranked: bool
) -> Shares:
    small = selection.rank_bits(values.shape[1])
    ranks = selection.ranks(engine, values.T, bits).T
    places = engine.constant(np.arange(1, count + 1)[:, None])
    if ranked:
        within = engine.is_negative(ranks[:, None] - places, small)
        within[:, 1:] ^= within[:, :-1].copy()
        return engine.to_ring(within)
    chosen = engine.to_ring(engine.is_negative(ranks - places[-1], small), small)
    reached = engine.negate(engine.is_negative(chosen.cumsum(axis=1)[:, None] - places, small))
    reached[..., 1:] ^= reached[..., :-1].copy()
    return engine.to_ring(reached)
