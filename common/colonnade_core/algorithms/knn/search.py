"""The search for each query's nearest training rows, on shares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.knn.encodings import DistanceEncoding
from colonnade_core.linalg.arrays import Floats, Words, spans
from colonnade_core.linalg.products import inner
from colonnade_core.sharing import Engine, Masked, Shares, snp
from colonnade_core.sharing.ranking import mark_least, run_length, run_minima

_HALVINGS_IN_A_TILE = 3  # After these, tiles are small enough to share their rounds.


@dataclass(frozen=True, repr=False)
class Search:
    """The first step of `mark_least`, spelled out so that no array has a mark for every row.

    Run r holds the rows from r * length on. Arrays have the runs along their last axis.
    """

    rows: int
    count: int
    tags: Masked  # A secret word for each training row, to be fetched with its key.
    alone: bool  # Whether no other search is in flight, so that memory allows several tiles to be.

    @classmethod
    def over(cls, engine: Engine, tags: Shares, count: int, *, alone: bool) -> Search:
        """Prepare to find `count` rows, which may be one more than there are. Tags are settled."""
        length = run_length(len(tags), count)
        padded = snp.zeros((max(-(-len(tags) // length), count), length))
        padded.reshape(-1)[: len(tags)] = tags
        [hidden] = engine.mask(snp.ascontiguousarray(padded.T), settled=True)
        return cls(len(tags), count, hidden, alone)

    def nearest(
        self, engine: Engine, encoding: DistanceEncoding, queries: Floats
    ) -> tuple[Shares, Shares]:
        """Return the keys and the tags of each query's nearest rows, nearest first.

        1. Tile by tile, measure the keys, open them under a mask, and take each run's minimum.
        2. Mark the best runs, and fetch their keys and tags by a product with the marks.
        3. Rank what was fetched.
        """
        length, runs = self.tags.opened.shape
        bits = encoding.ceiling.bit_length() + 1
        tiles = spans(runs, max(encoding.tile // (len(queries) * length), 1))

        def measure(engine: Engine, tile: slice) -> tuple[Masked, Shares]:
            rows = np.arange(tile.start, tile.stop) * length + np.arange(length)[:, None]
            keys = encoding.keys(engine, queries, rows.reshape(-1)).reshape(-1, *rows.shape)
            if rows[-1, -1] >= self.rows:
                keys[:, rows >= self.rows] = engine.constant(encoding.ceiling)
            hidden = engine.mask_compactly(keys, settled=encoding.settled)
            return hidden, run_minima(engine, keys, bits, max(length >> _HALVINGS_IN_A_TILE, 1))

        measured = engine.map_blocks(measure, tiles, one_by_one=not self.alone)
        hidden, halved = zip(*measured, strict=True)
        minima = run_minima(engine, snp.concatenate(halved, axis=2), bits)[:, 0]
        [best] = engine.mask(mark_least(engine, minima, self.count, encoding.ceiling, ranked=False))

        fetched = snp.zeros((2, len(queries), self.count, length))
        for tile, keys in zip(tiles, hidden, strict=True):
            fetched[0] += engine.product(_within(best, tile), keys, _fetch_own)
        fetched[1] = engine.product(best, self.tags, _fetch_common)
        fetched = fetched.reshape(2, len(queries), -1, 1)

        marks = mark_least(engine, fetched[0, ..., 0], self.count, encoding.ceiling, ranked=True)
        keys, tags = engine.multiply(marks, fetched, np.matmul)[..., 0]
        return keys, tags


def _within(marks: Masked, tile: slice) -> Masked:
    return marks.map(lambda array: array[..., tile])


def _fetch_own(marks: Words, runs: Words) -> Words:
    return np.stack([inner(*of_query) for of_query in zip(marks, runs, strict=True)])


def _fetch_common(marks: Words, runs: Words) -> Words:
    return inner(marks.reshape(-1, marks.shape[-1]), runs).reshape(*marks.shape[:-1], -1)
