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
from functools import reduce
from itertools import product
from operator import add

import numpy as np

from colonnade_core import spill
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.algorithms.points import Block, Points
from colonnade_core.algorithms.shared_points import SampleBlock, WeightedBlock, block_spans
from colonnade_core.linalg.arrays import Flags, Floats, Ints, words
from colonnade_core.linalg.fixed_point import Moments
from colonnade_core.linalg.rows import Rows, map_rows
from colonnade_core.sharing import Engine, Shares, snp
from colonnade_core.sharing.engine import BLOCKS_IN_FLIGHT, Gather, bits_to_widen

ALL_ROWS_UP_TO = 20_000
_CELLS_AT_ONCE = 1 << 19
_LEAST_UNIFORM = 6_000
_FOR_EACH_CLUSTER, _FOR_EACH_COLUMN = 500, 100  # Uniform rows, where that makes more.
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
            _LEAST_UNIFORM, _FOR_EACH_CLUSTER * max(settings.ks), _FOR_EACH_COLUMN * sum(widths)
        )
        weight, extremes = round(rows / wanted), wanted // _UNIFORM_FOR_EACH_EXTREME
        small = rows <= ALL_ROWS_UP_TO or rows < 2 * wanted + len(widths) * extremes // 2
        if small or settings.init == "given":
            return cls(rows)
        return cls(rows // weight, extremes, weight)


@dataclass(frozen=True, repr=False)
class Sample:
    points: Points
    uniform: Ints  # The rows of the table that come first in it, which the holders know.

    @property
    def weighted(self) -> bool:
        return self.points.rows > len(self.uniform)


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
            picks = _most_extreme(columns.stored, moments, size.extremes)
        picked = np.zeros(points.rows, np.bool_)
        picked[picks] = not engine.is_arbiter
        gathered, earlier_picks = _gather(engine, points, picks, picked)
        coordinates = snp.vstack([coordinates, gathered])
        own_rows = [words(picks * (engine.party == holder)) for holder in range(engine.holders)]
        rows = snp.concatenate([rows, *map(snp.as_shares, own_rows)])
        copies = snp.concatenate([snp.as_shares(words(picked[uniform])), earlier_picks])
        counted = engine.is_negative(copies - engine.constant(1), _count_bits(engine))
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
    blocks = engine.map_blocks(make_block, spans)
    return Sample(Points(blocks, len(rows), points.width, bounds, weight), uniform)


def _most_extreme(own: Rows, moments: Moments, count: int) -> Ints:
    """Return the rows that lie farthest from the mean of this holder's columns, ascending."""
    means = moments.origins + moments.means

    def squares_of(rows: Floats) -> Floats:
        centred = rows - means
        return np.einsum("rc,rc->r", centred, centred)  # type: ignore[no-any-return]

    squares = spill.empty(own.shape[:1], np.float64)
    for span, part in map_rows(squares_of, _CELLS_AT_ONCE // max(own.shape[1], 1), own):
        squares[span] = part
    least = np.partition(squares, -count)[-count]
    # Ties are taken evenly over the table, as neighbouring IDs are often alike.
    beyond, tied = np.flatnonzero(squares > least), np.flatnonzero(squares == least)
    needed = count - len(beyond)
    return np.sort(np.concatenate([beyond, tied[np.arange(needed) * len(tied) // needed]]))


def _gather(engine: Engine, points: Points, picks: Ints, picked: Flags) -> tuple[Shares, Shares]:
    """Return every holder's picks in turn, and how many earlier holders picked each too."""
    count, holders = len(picks), range(engine.holders)
    bits, width = bits_to_widen(points.bounds.coordinate), points.width
    long = len(points.blocks) > BLOCKS_IN_FLIGHT

    def from_block(engine: Engine, block: Block) -> Shares:
        # Picks in other blocks take rows of zeros, so that nobody learns how many lie in this one.
        here = (block.span.start <= picks) & (picks < block.span.stop)
        rows = np.where(here, picks - block.span.start, block.rows + np.arange(count))
        table = np.zeros((block.rows + count, width + 1), np.uint64)
        table[: block.rows, :-1] = snp.addend(block.take(slice(None))).T
        table[: block.rows, -1] = picked[block.span]
        requests = []
        for owner, chooser in product(holders, holders):
            tables = [table[:, :-1][:, block.columns_of(owner)], table[:, -1]][
                : 1 + (owner < chooser)
            ]
            widths = [bits, _count_bits(engine)][: len(tables)]
            requests.append(Gather(owner, chooser, rows, tables, widths))
        found = snp.zeros((len(holders), count, width + 1))
        for request, (values, *flags) in zip(requests, engine.gather(requests), strict=True):
            found[request.chooser, :, :-1][:, block.columns_of(request.owner)] += values
            for flag in flags:
                found[request.chooser, :, -1] += flag
        if long:
            engine.wait_for_arbiter()
        return found.reshape(-1, width + 1)

    found = reduce(add, engine.map_shards(from_block, points.blocks))
    return engine.widen(found[:, :-1], bits), found[:, -1]


def _count_bits(engine: Engine) -> int:
    return engine.holders.bit_length() + 1
