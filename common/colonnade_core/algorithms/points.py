"""The joined rows as secret points: masked, and then multiplied by anything."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from colonnade_core import spill
from colonnade_core.algorithms.inputs import EACH_BOUND, LARGEST_BOUND, Columns
from colonnade_core.linalg.arrays import Ints, Words, slices, spans, words
from colonnade_core.linalg.fixed_point import Bounds, Grid, Moments
from colonnade_core.linalg.products import inner, matmul
from colonnade_core.linalg.rows import HeldRows, Rows
from colonnade_core.link import LEADER
from colonnade_core.pool import IN_PROCESS, Pool
from colonnade_core.sharing import Engine, Masked, Shares, snp
from colonnade_core.sharing.engine import Bilinear

_BLOCK_VALUES = 1 << 19  # Rows x clusters in one block.
_BLOCKS_A_TASK = 16
_PUBLIC_EXPONENTS = {"standard": 0, "minmax": -1}

_Value = TypeVar("_Value")
Keep = Callable[[Words], Words]  # Stores an array of a block that outlasts the pass.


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


class OwnedBlock(Block):
    """Points of which each holder knows some columns."""

    def __init__(
        self, engine: Engine, span: slice, own: Words, widths: Sequence[int], keep: Keep = in_memory
    ) -> None:
        self.span, self._party, self._widths, self._keep = span, engine.party, widths, keep
        self._parts = [*map(keep, engine.mask_own(own, widths))]
        self._own = own if engine.is_arbiter else self._parts[engine.party]

    @cached_property
    def norms(self) -> Shares:
        return snp.as_shares(self._keep(np.einsum("cr,cr->r", self._own, self._own)))

    @cached_property
    def total(self) -> Shares:
        sums = among_all_columns(self._party, self._own.sum(axis=1), self._widths)
        return snp.concatenate([sums, snp.as_shares(words(self.rows * (self._party == LEADER)))])

    def project(self, engine: Engine, vectors: Masked, add_to: Shares) -> Shares:
        terms = engine.own_terms(vectors)
        for term, columns, part in zip(terms, slices(self._widths), self._parts, strict=True):
            matmul(term[:, columns], part, snp.addend(add_to))
        return add_to

    def combine(self, engine: Engine, weights: Masked, operation: Bilinear = inner) -> Shares:
        sums = list(map(operation, engine.own_terms(weights), self._parts))
        return snp.as_shares(np.concatenate(sums, axis=-1))

    def take(self, rows: Ints | slice) -> Shares:
        return among_all_columns(self._party, self._own[:, rows], self._widths)

    def columns_of(self, holder: int) -> slice:
        return slices(self._widths)[holder]


class TransientBlock(Block):
    """Owned points that each pass masks afresh. For a single pass, that spares storing them."""

    def __init__(
        self, party: int, span: slice, own: Rows, grid: Grid, widths: Sequence[int]
    ) -> None:
        self.span, self._party, self._widths = span, party, widths
        self._own, self._grid = own, grid

    @property
    def norms(self) -> Shares:
        encoded = self._grid.encode(self._own)
        return snp.as_shares(np.einsum("cr,cr->r", encoded, encoded))

    @property
    def total(self) -> Shares:
        count = snp.as_shares(words(self.rows * (self._party == LEADER)))
        return snp.concatenate([self.take(slice(None)).sum(axis=1), count])

    def project(self, engine: Engine, vectors: Masked, add_to: Shares) -> Shares:
        return self.masked(engine).project(engine, vectors, add_to)

    def combine(self, engine: Engine, weights: Masked, operation: Bilinear = inner) -> Shares:
        return self.masked(engine).combine(engine, weights, operation)

    def take(self, rows: Ints | slice) -> Shares:
        encoded = self._grid.encode(np.asarray(self._own)[rows])
        return among_all_columns(self._party, encoded, self._widths)

    def columns_of(self, holder: int) -> slice:
        return slices(self._widths)[holder]

    def masked(self, engine: Engine, keep: Keep = in_memory) -> Block:
        return OwnedBlock(engine, self.span, self._grid.encode(self._own), self._widths, keep)


@dataclass(frozen=True, repr=False)
class Points:
    blocks: Sequence[Block]
    rows: int
    width: int
    bounds: Bounds
    weight: int  # A bound on the sum of the rows' weights. Outside a weighted sample each is 1.
    pool: Pool = IN_PROCESS  # Where the blocks' values lie.

    def beside(self, values: Sequence[_Value]) -> list[tuple[Block, _Value]]:
        """Return each block with its own of the values, which is all that a worker is sent."""
        return list(zip(self.blocks, values, strict=True))

    def at(self, rows: ArrayLike) -> Shares:
        """Return the points at rows that the holders know. The arbiter may give any rows."""
        numbers, places = np.divmod(rows, self.blocks[0].rows)
        wanted = [(self.blocks[n], places[numbers == n]) for n in np.unique(numbers)]
        tasks = (wanted[span] for span in spans(len(wanted), _BLOCKS_A_TASK))
        found = snp.zeros((len(places), self.width))
        found[np.argsort(numbers, kind="stable")] = snp.hstack([*self.pool.map(_take, tasks)]).T
        return found


def _take(wanted: list[tuple[Block, Ints]]) -> Shares:
    taken = []
    for block, rows in wanted:
        taken.append(block.take(rows))
        spill.evict()  # A few rows can bring in all their block, and quickly.
    return snp.hstack(taken)


def among_all_columns(party: int, own: Words, widths: Sequence[int]) -> Shares:
    """Return settled shares of all columns, along the first axis, from each holder's own."""
    shares = np.zeros((sum(widths), *own.shape[1:]), np.uint64)
    shares[sum(widths[:party]) :][: len(own)] = own
    return snp.as_shares(shares)


def fit_grid(engine: Engine, columns: Columns) -> tuple[Grid, Moments]:
    """Choose the fixed-point encoding. Unscaled data open a power-of-two bound to the holders."""
    moments = Moments.of(columns.stored)
    exponent = _PUBLIC_EXPONENTS.get(columns.scaling)
    if exponent is None:
        exponent = engine.announce_largest(moments.exponent, EACH_BOUND, LARGEST_BOUND)
    return Grid.fit(moments, exponent, columns.rows, columns.width), moments


def own_points(
    engine: Engine, columns: Columns, grid: Grid, bounds: Bounds, k: int, *, reused: bool
) -> Points:
    """Return the holders' columns in blocks sized for up to k centres, masked now if `reused`."""
    own, rows, width = columns.stored, columns.rows, columns.width
    blocks = [
        TransientBlock(engine.party, span, own[span], grid, columns.widths)
        for span in spans(rows, _BLOCK_VALUES // max(k, width // 4, 4))
    ]
    if not reused:
        pool = own.pool if isinstance(own, HeldRows) else IN_PROCESS
        return Points(blocks, rows, width, bounds, rows, pool)
    keep = spill.Collection().keep
    masked = engine.map_shards(lambda e, block: block.masked(e, keep), blocks, reused=True)
    return Points(masked, rows, width, bounds, rows)
