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
from colonnade_core.pool import Held, Pool, Result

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


Rows: TypeAlias = NDArray[Any] | HeldRows


def map_rows(
    function: Callable[..., Result], length: int, rows: Rows, *beside: NDArray[Any]
) -> Iterator[tuple[slice, Result]]:
    """Apply a function, where the rows lie, to each `length` of them and of the arrays `beside`."""
    length = max(length, 1)
    spans = spill.shards(len(rows), length)
    if not isinstance(rows, HeldRows):
        return ((span, function(*(each[span] for each in (rows, *beside)))) for span in spans)

    def run(parts: list[Rows]) -> list[Result]:
        return [result for _, result in map_rows(function, length, *map(np.asarray, parts))]

    at_once = length * max(PIECE_CELLS // (length * rows.shape[1]), 1)
    arrays: list[Rows] = [rows, *beside]
    tasks = ([each[span] for each in arrays] for span in spill.shards(len(rows), at_once))
    return zip(spans, chain.from_iterable(rows.pool.map(run, tasks)), strict=True)
