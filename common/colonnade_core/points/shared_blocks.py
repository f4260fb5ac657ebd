"""Points that no holder knows, and searches along their rows."""

from functools import cached_property

import numpy as np

from colonnade_core.linalg.arrays import Ints, spans
from colonnade_core.linalg.products import inner, matmul
from colonnade_core.points.blocks import Block, Keep, in_memory
from colonnade_core.sharing import Engine, Masked, Shares, snp
from colonnade_core.sharing.engine import Bilinear

BLOCK_VALUES = 1 << 19
RUN_COUNT_BITS = 13


class SharedBlock(Block):
    """Points of which every coordinate is shared."""

    def __init__(
        self, engine: Engine, span: slice, coordinates: Shares, keep: Keep = in_memory
    ) -> None:
        self.span, self._engine, self._keep = span, engine, keep
        self._factor = engine.mask_compactly(coordinates).map(keep)

    @cached_property
    def norms(self) -> Shares:
        norms = self._engine.product(
            self._factor, self._factor, lambda x, y: np.einsum("cr,cr->r", x, y)
        )
        return snp.as_shares(self._keep(snp.addend(norms)))

    @cached_property
    def total(self) -> Shares:
        sums = self._shares(self._factor.map(lambda columns: columns.sum(axis=1)))
        return snp.concatenate([sums, self._engine.constant(self.rows)])

    def project(self, engine: Engine, vectors: Masked, add_to: Shares) -> Shares:
        add_to += self._times(engine, vectors, matmul)
        return add_to

    def combine(self, engine: Engine, weights: Masked, operation: Bilinear = inner) -> Shares:
        return self._times(engine, weights, operation)

    def take(self, rows: Ints | slice) -> Shares:
        return self._shares(self._factor.map(lambda columns: columns[:, rows]))

    def _times(self, engine: Engine, left: Masked, operation: Bilinear) -> Shares:
        # A product makes one more pass over its second factor, so the points go first.
        return engine.product(self._factor, left, lambda points, other: operation(other, points))

    def _shares(self, factor: Masked) -> Shares:
        """Return the settled shares that a factor stands for."""
        engine, zeros = self._engine, np.zeros_like(factor.opened)
        mask = factor.masks.get(engine.party, zeros)
        return snp.as_shares(mask + (factor.opened if engine.is_leader else zeros))


class SampleBlock(SharedBlock):
    """Points from anywhere in the table, whose rows there may be secret."""

    def __init__(self, engine: Engine, span: slice, coordinates: Shares, rows: Shares) -> None:
        super().__init__(engine, span, coordinates)
        [self._rows] = engine.mask(rows)

    def fetch(self, engine: Engine, marks: Shares, bits: int) -> Shares:
        [factor] = engine.mask(marks, bits=bits, settled=True)
        rows = engine.product(factor, self._rows, np.matmul)
        return snp.column_stack([self.combine(engine, factor), rows])


class WeightedBlock(SampleBlock):
    """Sampled points with secret weights. They are kept multiplied out too, for cheap sums."""

    def __init__(
        self, engine: Engine, span: slice, coordinates: Shares, rows: Shares, weights: Shares
    ) -> None:
        super().__init__(engine, span, coordinates, rows)
        [self._weights] = engine.mask(weights)
        weighted = snp.vstack([engine.product(self._factor, self._weights), weights])
        self._weighted = SharedBlock(engine, span, weighted)

    @cached_property
    def total(self) -> Shares:
        return self._weighted.total[:-1]

    def weigh(self, engine: Engine, values: Shares) -> Shares:
        return engine.product(engine.mask(values)[0], self._weights)

    def totals(self, engine: Engine, members: Shares, bits: int) -> Shares:
        return self._weighted.totals(engine, members, bits)[:, :-1]


def block_spans(rows: int, values_per_row: int) -> list[slice]:
    return spans(rows, max(BLOCK_VALUES // max(values_per_row, 4), 1))


def in_runs(values: Shares, all_rows: int) -> Shares:
    """Cut a block's rows, the last axis, into runs: rows of a run by the other axis by runs.

    A search takes each run's best within its block, and then the best of all blocks' runs, so that
    the many small rounds at the end of a tournament are played once. The last row fills its run.
    """
    rows = values.shape[1]
    length = min(1 << max(all_rows.bit_length() - RUN_COUNT_BITS, 0), rows)
    padded = snp.pad(values, ((0, 0), (0, -rows % length)), mode="edge")
    return snp.ascontiguousarray(padded.reshape(len(values), -1, length).transpose(2, 0, 1))
