"""The rows that a clustering is fitted on: all, a uniform sample, or a weighted one.

A uniform sample misses the few far rows that weigh most in a sum of squares. So in a weighted
sample:

1. Each holder picks its own most extreme rows, and gathers them in secret. They weigh 1.
2. The seed adds a uniform sample, in which a row weighs as many rows as it stands for.
3. A row that is there several times weighs 0, but for the copy of the first holder to pick it.

Nobody learns another holder's picks, or any weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.linalg.fixed_point import Moments
from colonnade_core.points.blocks import Block, SampleBlock, WeightedBlock, block_spans
from colonnade_core.points.point_table import Points, gather_picks, pick_count_bits
from colonnade_core.sharing import Engine, snp

ALL_ROWS_UP_TO = 20_000
LEAST_UNIFORM = 6_000
FOR_EACH_CLUSTER, FOR_EACH_COLUMN = 500, 100  # Uniform rows, where that makes more.
_UNIFORM_FOR_EACH_EXTREME = 8


@dataclass(frozen=True)
class SampleSize:
    uniform: int
    extremes: int = 0  # Of each holder.
    weight: int = 1  # Of a uniform row.

    @classmethod
    def of(cls, settings: ClusterSettings, rows: int, widths: Sequence[int]) -> "SampleSize":
        if settings.fit_rows:
            return cls(settings.most_fitted(rows))
        wanted = max(
            LEAST_UNIFORM, FOR_EACH_CLUSTER * max(settings.ks), FOR_EACH_COLUMN * sum(widths)
        )
        weight, extremes = round(rows / wanted), wanted // _UNIFORM_FOR_EACH_EXTREME
        small = rows <= ALL_ROWS_UP_TO or rows < 2 * wanted + len(widths) * extremes // 2
        if small or settings.init in ("given", "saved"):
            return cls(rows)
        return cls(rows // weight, extremes, weight)


@dataclass(frozen=True, repr=False)
class Sample:
    points: Points
    uniform: Ints  # The rows of the table that come first in it, which the holders know.


def draw_rows(rows: int, count: int, seed: int) -> Ints:
    """Return a uniform sample of the rows, ascending."""
    if count >= rows:
        return np.arange(rows)
    # Unlike numpy's newer generators, this one draws alike in every version that a holder may run.
    return np.sort(np.random.RandomState([seed, count]).choice(rows, count, replace=False))


def take_sample(
    engine: Engine, points: Points, columns: Columns, moments: Moments, settings: ClusterSettings
) -> Sample:
    """Return a sample of the points, which stand for the holders' columns."""
    size = SampleSize.of(settings, columns.rows, columns.widths)
    uniform = draw_rows(points.rows, size.uniform, settings.seed)
    if len(uniform) == points.rows:
        return Sample(points, uniform)
    coordinates, rows, weights = points.at(uniform), engine.constant(uniform), None
    if size.extremes:
        picks = np.arange(size.extremes)
        if not engine.is_arbiter:
            picks = _most_extreme(columns, moments, size.extremes)
        picked = np.zeros(points.rows, np.bool_)
        picked[picks] = not engine.is_arbiter
        gathered, earlier_picks = gather_picks(engine, points, picks, picked)
        coordinates = snp.vstack([coordinates, gathered])
        own_rows = [words(picks * (engine.party == holder)) for holder in range(engine.holders)]
        rows = snp.concatenate([rows, *map(snp.as_shares, own_rows)])
        copies = snp.concatenate([snp.as_shares(words(picked[uniform])), earlier_picks])
        counted = engine.is_negative(copies - engine.constant(1), pick_count_bits(engine))
        weights = engine.to_ring(counted) * words(
            [size.weight] * len(uniform) + [1] * len(gathered)
        )

    def make_block(engine: Engine, span: slice) -> Block:
        given = engine, span, snp.ascontiguousarray(coordinates[span].T), rows[span]
        return SampleBlock(*given) if weights is None else WeightedBlock(*given, weights[span])

    spans = block_spans(len(rows), max(*settings.ks, points.width // 3))
    weight = len(rows) + len(uniform) * (size.weight - 1)
    total = min(size.weight * points.bounds.column_total, weight * points.bounds.coordinate)
    bounds = replace(points.bounds, column_total=total)
    blocks = engine.schedule.map_blocks(make_block, spans)
    return Sample(Points(blocks, len(rows), points.width, bounds, weight), uniform)


def _most_extreme(columns: Columns, moments: Moments, count: int) -> Ints:
    """Return the rows that lie farthest from the mean of this holder's columns, ascending."""
    squares = columns.squared_distances(moments.origins + moments.means)
    least = np.partition(squares, -count)[-count]
    # Ties are taken evenly over the table, as neighbouring IDs are often alike.
    beyond, tied = np.flatnonzero(squares > least), np.flatnonzero(squares == least)
    needed = count - len(beyond)
    return np.sort(np.concatenate([beyond, tied[np.arange(needed) * len(tied) // needed]]))
