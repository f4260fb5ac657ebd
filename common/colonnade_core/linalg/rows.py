"""A holder's own matrix, which may lie in its cluster, and passes over its rows."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from colonnade_core import spill
from colonnade_core.pool import IN_PROCESS, Held, Pool, Result

PIECE_CELLS = 1 << 22  # Of one value that a cluster holds, and of one task on its rows.


@dataclass(frozen=True, repr=False)
class HeldRows:
    """A matrix in pieces. A slice of it moves nothing, and `np.asarray` brings it here."""

    pool: Pool
    pieces: Sequence[Held[NDArray[Any]]]
    starts: Sequence[int]  # The row at which each piece begins. In a slice, the first may be < 0.
    shape: tuple[int, int]
    dtype: type[np.generic]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> HeldRows:
        start, stop, _ = span.indices(len(self))
        used = slice(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop))
        starts = [row - start for row in self.starts[used]]
        shape = stop - start, self.shape[1]
        return HeldRows(self.pool, self.pieces[used], starts, shape, self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        matrix = spill.empty(self.shape, self.dtype)
        for start, piece in zip(self.starts, self.pieces, strict=True):
            rows = piece.get()[max(-start, 0) : len(self) - start]
            matrix[max(start, 0) :][: len(rows)] = rows
        return matrix


Rows: TypeAlias = NDArray[Any] | HeldRows  # In the in-process pool, the one piece is the array.


def pool_of(rows: Rows) -> Pool:
    return rows.pool if isinstance(rows, HeldRows) else IN_PROCESS


def map_rows(
    function: Callable[..., Result], length: int, rows: Rows, *beside: NDArray[Any]
) -> Iterator[tuple[slice, Result]]:
    """Apply a function in the rows' pool to `length` rows at a time, and to those of `beside`."""
    length = at_once = max(length, 1)
    if isinstance(rows, HeldRows):  # A task on a cluster must be worth sending.
        at_once *= max(PIECE_CELLS // (length * rows.shape[1]), 1)

    def run(parts: list[Rows]) -> list[Result]:
        arrays = [*map(np.asarray, parts)]
        spans = spill.shards(len(arrays[0]), length)
        return [function(*(each[span] for each in arrays)) for span in spans]

    arrays: list[Rows] = [rows, *beside]
    tasks = ([each[span] for each in arrays] for span in spill.shards(len(rows), at_once))
    results = chain.from_iterable(pool_of(rows).map(run, tasks))
    return zip(spill.shards(len(rows), length), results, strict=True)
