"""The search for each query's nearest training rows, on shares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from colonnade_core.algorithms.inputs import Scaling, scaling_disclosures
from colonnade_core.algorithms.knn import candidates, voting
from colonnade_core.algorithms.knn.components import Components
from colonnade_core.algorithms.knn.encodings import (
    DistanceEncoding,
    FixedPoint,
    FloatingPoint,
    UnscaledFloatingPoint,
    encodings_to_try,
)
from colonnade_core.algorithms.knn.types import (
    KnnSettings,
    Neighbours,
    OutOfRangeError,
    TrainingSet,
)
from colonnade_core.disclosure import BUSINESS, EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Floats, Words, spans, words
from colonnade_core.progress import Progress
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.engine import SHUFFLED_ORDER
from colonnade_core.sharing.scheduling import BLOCKS_IN_FLIGHT
from colonnade_core.sharing.selection import argmin, index_bits

BATCH_QUERIES = 256  # One query can have its whole batch searched again.
BATCH_CELLS = 1 << 23  # Queries times rows.
SEARCHED_AT_ONCE = 1 << 19

SEARCHED_AGAIN = Disclosure(
    "for each batch of queries, whether it was searched again, among all rows or more precisely",
    EVERYONE,
    "all rows",
    rare=True,
)
ANY_OUT_OF_RANGE = Disclosure(
    "whether any query cannot be classified exactly", EVERYONE, "all rows", rare=True
)
FIRST_OUT_OF_RANGE = Disclosure(
    "the first query that cannot be classified exactly", BUSINESS, "all rows"
)


def disclosures(queries: int, holders: int, scaling: Scaling) -> list[Disclosure]:
    """Return all that one call of `find_neighbours` shows."""
    return [
        *scaling_disclosures(scaling, holders),
        SHUFFLED_ORDER,
        SEARCHED_AGAIN.sized(2, 6 * queries),  # Two bits after each of a batch's three searches.
        ANY_OUT_OF_RANGE,
        FIRST_OUT_OF_RANGE.sized(queries),
    ]


def find_neighbours(
    engine: Engine,
    training: TrainingSet,
    queries: Floats,
    settings: KnnSettings,
    progress: Progress,
) -> Neighbours:
    """Search for the queries, of which each holder passes its own columns, batch by batch.

    The batches go in ever larger groups, and each group starts with the method that those before
    it have often needed.
    """
    components = Components.of(training, settings.p, lambda: engine)
    batches = _batches(training.rows, len(queries), engine.holders, settings)
    encodings = encodings_to_try(components, training.columns.width, settings)
    search = Search(encodings, _labels(training), settings, alone=len(batches) == 1)

    def run(some: list[slice], start: _Method) -> list[_Found]:
        first, alone = partial(search.nearest, method=start), 4 * training.rows > BATCH_CELLS
        ahead = engine.schedule.on_workers(
            first, [queries[batch] for batch in some], one_by_one=alone
        )

        def run_one(engine: Engine, number: int) -> _Found:
            nearest = ahead[number] if ahead else None
            found = search.run(engine, queries[some[number]], start, nearest)
            progress("classifying", some[number].stop, len(queries))
            return found

        return engine.schedule.map_blocks(run_one, range(len(some)), one_by_one=alone)

    progress("classifying", 0, len(queries))
    found = run(batches[:BLOCKS_IN_FLIGHT], _Method(0, every_row=False))
    while rest := batches[len(found) : 4 * len(found)]:
        found += run(rest, _usual([each.method for each in found], len(encodings) - 1))
    if any(each.method.encoding == len(encodings) - 1 for each in found):
        _refuse_any(engine, snp.concatenate([each.out_of_range for each in found]))
    return Neighbours.joined([each.neighbours for each in found])


def find_in_one_pass(
    engine: Engine, training: TrainingSet, queries: Floats, settings: KnnSettings
) -> tuple[Neighbours, Bits]:
    """Search all rows in floating point, and also return which queries are out of range.

    That takes many times the bytes of `find_neighbours`, but shows only the SHUFFLED_ORDER.
    """
    kind = UnscaledFloatingPoint if training.columns.scaling == "none" else FloatingPoint
    encoding = kind(Components.of(training, settings.p, None), training.columns.width)
    batches = _batches(training.rows, len(queries), engine.holders, settings)
    search = Search([encoding], _labels(training), settings, alone=True)
    found = [search.run(engine, queries[batch], _Method(0, every_row=True)) for batch in batches]
    out_of_range = snp.concatenate([each.out_of_range for each in found])
    return Neighbours.joined([each.neighbours for each in found]), out_of_range


@dataclass(frozen=True)
class _Method:
    encoding: int  # Its place among those to try.
    every_row: bool


@dataclass(frozen=True, repr=False)
class _Found:
    neighbours: Neighbours
    out_of_range: Bits
    method: _Method


@dataclass(frozen=True, repr=False)
class Search:
    encodings: list[DistanceEncoding]
    labels: Words  # The leader's, and zeros at the others.
    settings: KnnSettings
    alone: bool  # Whether one batch runs at a time, so that memory allows several tiles at once.

    def run(
        self, engine: Engine, queries: Floats, method: _Method, nearest: list[Shares] | None = None
    ) -> _Found:
        """Search one batch, of which a worker may have found the `nearest`.

        1. Find the k + 1 nearest of the threshold algorithm's candidates, or of all rows.
        2. Check that the threshold is not among them, and that rounding cannot have decided.
        3. Announce those two bits. If either check fails for any query, search again: among all
           rows, or in the next encoding. A query that fails in the last is out of range.
        """
        settings, k = self.settings, max(self.settings.ks)
        encoding = self.encodings[method.encoding]
        *digits, rows, labels = nearest or self.nearest(engine, queries, method)
        keys = encoding.keys(engine, digits)
        if keys.shape[1] == k:  # Every row is a neighbour.
            keys = snp.hstack([keys, engine.constant(np.full((len(keys), 1), encoding.ceiling))])
        risks = encoding.rounding_risks(engine, keys, settings)

        out_of_range = snp.zero_bits(len(queries))
        if encoding is self.encodings[-1]:
            out_of_range = _any(engine, risks)
        else:
            checks = snp.zero_bits((2, max(rows.size, risks.size)))
            checks[0, : rows.size] = engine.negate(_is_odd(rows)).ravel()
            checks[1, : risks.size] = risks.ravel()
            incomplete, imprecise = engine.announce(_any(engine, checks), SEARCHED_AGAIN)
            if incomplete and not method.every_row:
                return self.run(engine, queries, _Method(method.encoding, every_row=True))
            if imprecise:
                return self.run(engine, queries, _Method(method.encoding + 1, method.every_row))

        weights = keys[:, :0]
        if settings.distance_weights:
            weights = voting.weigh(engine, encoding, keys[:, :k])
        neighbours = Neighbours(labels[:, :k], weights, rows[:, : k * settings.neighbours])
        return _Found(neighbours, out_of_range, method)

    def nearest(self, engine: Engine, queries: Floats, method: _Method) -> list[Shares]:
        """Return the digits, the rows and the labels of the k + 1 nearest, as `candidates` does."""
        rows, count = len(self.labels), max(self.settings.ks) + 1
        encoding, label_bits = self.encodings[method.encoding], self.settings.label_bits
        bits = *encoding.digit_bits, (2 * rows).bit_length() + 1, label_bits
        picks = candidates.picks_for(rows, count, engine.holders, len(encoding.digit_bits))
        if picks and not method.every_row and isinstance(encoding, FixedPoint):
            fields = candidates.gather(engine, encoding, self.labels, label_bits, queries, picks)
            return engine.least(fields, bits, count)

        def in_tile(engine: Engine, tile: slice) -> list[Shares]:
            digits = encoding.digits(engine, queries, tile)
            known = 2 * np.arange(tile.start, tile.stop) + 1, self.labels[tile]
            fields = [snp.broadcast_to(engine.constant(each), digits[0].shape) for each in known]
            return engine.least([*digits, *fields], bits, count, settled=encoding.settled)

        tiles = spans(rows, max(SEARCHED_AT_ONCE // len(queries), 2 * count))
        found = engine.schedule.map_blocks(in_tile, tiles, one_by_one=not self.alone)
        if len(found) == 1:
            return found[0]
        return engine.least([snp.hstack(field) for field in zip(*found, strict=True)], bits, count)


def _usual(methods: list[_Method], last_encoding: int) -> _Method:
    """Return the method to start with. Searching again costs budget as well as bytes.

    Floating point, the last encoding, is so expensive that every batch must have needed it.
    """
    often = min(len(methods), max(8, len(methods) // 16))
    encodings = sorted(method.encoding for method in methods)
    encoding = max(encodings[0], min(encodings[-often], last_encoding - 1))
    return _Method(encoding, sum(method.every_row for method in methods) >= often)


def _batches(rows: int, queries: int, holders: int, settings: KnnSettings) -> list[slice]:
    count = max(settings.ks) + 1
    searched = holders * candidates.picks_for(rows, count, holders, 1) or min(rows, 256 * count)
    weighed = 64 * count * settings.distance_weights
    most = min(BATCH_QUERIES, BATCH_CELLS // rows, SEARCHED_AT_ONCE // max(searched, weighed))
    return spans(queries, max(most, 1))


def _labels(training: TrainingSet) -> Words:
    return words(np.zeros(training.rows, np.int64) if training.labels is None else training.labels)


def _is_odd(x: Shares) -> Bits:
    return snp.as_bits((snp.addend(x) & np.uint64(1)).astype(np.bool_))


def _any(engine: Engine, flags: Bits) -> Bits:
    """Return whether any is set, along the last axis."""
    bits = flags.shape[-1].bit_length() + 1
    return engine.is_negative(-engine.to_ring(flags, bits).sum(axis=-1), bits)


def _refuse_any(engine: Engine, out_of_range: Bits) -> None:
    if engine.announce(_any(engine, out_of_range[None]), ANY_OUT_OF_RANGE):
        first = index_bits(argmin(engine, -engine.to_ring(out_of_range, 2)[:, None], 2))
        place = engine.reveal(first, FIRST_OUT_OF_RANGE.sized(len(out_of_range)))
        raise OutOfRangeError(None if place is None else int(place[0]))
