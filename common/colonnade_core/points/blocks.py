"""Blocks of secret points, masked so that they can be multiplied by anything."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from colonnade_core.linalg.arrays import Ints, Words, slices, spans, words
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.linalg.products import inner, matmul
from colonnade_core.linalg.rows import Rows
from colonnade_core.link import LEADER
from colonnade_core.sharing import Engine, Masked, Shares, snp
from colonnade_core.sharing.engine import Bilinear

Keep = Callable[[Words], Words]  # Stores an array of a block that outlasts the pass.
BLOCK_VALUES = 1 << 19
RUN_COUNT_BITS = 13


def in_memory(array: Words) -> Words:
    return array


class Block(ABC):
    """Consecutive points, stored as columns by rows."""

    span: slice

    @property
    def rows(self) -> int:
        return int(self.span.stop - self.span.start)

    @property
    @abstractmethod
    def norms(self) -> Shares:
        """Return each point's squared length."""

    @property
    @abstractmethod
    def total(self) -> Shares:
        """Return the weighted sum of the points, and then the sum of the weights."""

    @abstractmethod
    def project(self, engine: Engine, vectors: Masked, add_to: Shares) -> Shares:
        """Add each vector's dot product with each point to `add_to`, vectors by rows."""

    @abstractmethod
    def combine(self, engine: Engine, weights: Masked, operation: Bilinear = inner) -> Shares:
        """Return weighted sums of the points. `operation` must leave columns as its last axis."""

    @abstractmethod
    def take(self, rows: Ints | slice) -> Shares:
        """Return settled shares of the points at rows that the holders know, columns by rows."""

    def columns_of(self, holder: int) -> slice:
        """Return the columns outside which a holder's addend of the points is zero."""
        return slice(None)

    def weigh(self, engine: Engine, values: Shares) -> Shares:
        """Multiply values by the weights of their rows, which lie along the last axis."""
        return values

    def totals(self, engine: Engine, members: Shares, bits: int) -> Shares:
        """Return the `total` of each group of rows that settled 1s mark, modulo 2^bits."""
        [factor] = engine.mask(members, bits=bits, settled=True)
        return snp.column_stack([self.combine(engine, factor), members.sum(axis=1)])

    def fetch(self, engine: Engine, marks: Shares, bits: int) -> Shares:
        """Return the points that settled 1s mark and their rows in the table, modulo 2^bits."""
        [factor] = engine.mask(marks, bits=bits, settled=True)
        rows = marks @ words(np.arange(self.span.start, self.span.stop))
        return snp.column_stack([self.combine(engine, factor), rows])


class _HeldBlock(Block):
    """Points of which each holder knows some columns."""

    def __init__(self, party: int, span: slice, widths: Sequence[int]) -> None:
        self.span, self._party, self._widths = span, party, widths

    @property
    def norms(self) -> Shares:
        own = self._encoded(slice(None))
        return snp.as_shares(np.einsum("cr,cr->r", own, own))

    @cached_property
    def total(self) -> Shares:
        sums = among_all_columns(self._party, self._encoded(slice(None)).sum(axis=1), self._widths)
        return snp.concatenate([sums, snp.as_shares(words(self.rows * (self._party == LEADER)))])

    def take(self, rows: Ints | slice) -> Shares:
        return among_all_columns(self._party, self._encoded(rows), self._widths)

    def columns_of(self, holder: int) -> slice:
        return slices(self._widths)[holder]

    @abstractmethod
    def _encoded(self, rows: Ints | slice) -> Words:
        """Return this holder's columns by these rows."""


class OwnedBlock(_HeldBlock):
    """Holders' columns that are masked once, for any number of products."""

    def __init__(
        self,
        engine: Engine,
        span: slice,
        own: Words,
        widths: Sequence[int],
        keep: Keep = in_memory,
        bits: int = 64,
    ) -> None:
        super().__init__(engine.party, span, widths)
        self._keep, self._parts = keep, [*map(keep, engine.mask_own(own, widths, bits))]
        self._own = own if engine.is_arbiter else self._parts[engine.party]

    @cached_property
    def norms(self) -> Shares:
        return snp.as_shares(self._keep(snp.addend(super().norms)))

    def project(self, engine: Engine, vectors: Masked, add_to: Shares) -> Shares:
        terms = engine.own_terms(vectors)
        for term, columns, part in zip(terms, slices(self._widths), self._parts, strict=True):
            matmul(term[:, columns], part, snp.addend(add_to))
        return add_to

    def combine(self, engine: Engine, weights: Masked, operation: Bilinear = inner) -> Shares:
        sums = list(map(operation, engine.own_terms(weights), self._parts))
        return snp.as_shares(np.concatenate(sums, axis=-1))

    def _encoded(self, rows: Ints | slice) -> Words:
        return self._own[:, rows]


class TransientBlock(_HeldBlock):
    """Holders' columns that each pass masks afresh. For a single pass, that spares storing them."""

    def __init__(
        self, party: int, span: slice, own: Rows, grid: Grid, widths: Sequence[int], bits: int = 64
    ) -> None:
        super().__init__(party, span, widths)
        self._own, self._grid, self._bits = own, grid, bits

    def project(self, engine: Engine, vectors: Masked, add_to: Shares) -> Shares:
        return self.masked(engine).project(engine, vectors, add_to)

    def combine(self, engine: Engine, weights: Masked, operation: Bilinear = inner) -> Shares:
        return self.masked(engine).combine(engine, weights, operation)

    def _encoded(self, rows: Ints | slice) -> Words:
        return self._grid.encode(np.asarray(self._own)[rows])

    def masked(self, engine: Engine, keep: Keep = in_memory) -> Block:
        own = self._grid.encode(self._own)
        return OwnedBlock(engine, self.span, own, self._widths, keep, self._bits)


def among_all_columns(party: int, own: Words, widths: Sequence[int]) -> Shares:
    """Return settled shares of all columns, along the first axis, from each holder's own."""
    shares = np.zeros((sum(widths), *own.shape[1:]), np.uint64)
    shares[sum(widths[:party]) :][: len(own)] = own
    return snp.as_shares(shares)


def project_own(engine: Engine, vectors: Masked, own: Words, widths: Sequence[int]) -> Shares:
    """Return each vector's dot product with each row, from each holder's columns by rows."""
    block = OwnedBlock(engine, slice(0, own.shape[1]), own, widths)
    return block.project(engine, vectors, snp.zeros((len(vectors), block.rows)))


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
