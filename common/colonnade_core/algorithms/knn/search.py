"""The search for each query's nearest training rows, on shares.

The threshold algorithm (Fagin, Lotem and Naor, 2001) finds few rows that hold a query's nearest.
Each holder picks the rows nearest by its own component, in secret, and gathers the others'
components for them. A row that nobody picked is, at every holder, no nearer than the first row
that this holder left out. So the sum of those components is a threshold, and the candidates
below it are the nearest of all rows. Everything is ordered by distance and then by row.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from colonnade_core.algorithms.inputs import Scaling, scaling_disclosures
from colonnade_core.algorithms.knn import voting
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
from colonnade_core.linalg.arrays import Floats, Ints, Words, signed, spans, words
from colonnade_core.link import FRAME_BYTES, LEADER
from colonnade_core.progress import Progress
from colonnade_core.sharing import Bits, Engine, Gather, Shares, snp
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
# If the holders' components are independent, this many times the rows wanted are in every
# holder's picks, and so below the threshold. On real data nearly every query needs fewer.
_MARGIN = 4
CELLS_AT_ONCE = FRAME_BYTES // 8  # A longer message would be copied once more.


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
            odd = snp.as_bits((snp.addend(rows) & np.uint64(1)).astype(np.bool_))
            checks[0, : rows.size] = engine.negate(odd).ravel()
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
        """Return the digits, the rows and the labels of the k + 1 nearest, as `gather` does."""
        rows, count = len(self.labels), max(self.settings.ks) + 1
        encoding, label_bits = self.encodings[method.encoding], self.settings.label_bits
        bits = *encoding.digit_bits, (2 * rows).bit_length() + 1, label_bits
        picks = picks_for(rows, count, engine.holders, len(encoding.digit_bits))
        if picks and not method.every_row and isinstance(encoding, FixedPoint):
            fields = gather(engine, encoding, self.labels, label_bits, queries, picks)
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
    searched = holders * picks_for(rows, count, holders, 1) or min(rows, 256 * count)
    weighed = 64 * count * settings.distance_weights
    most = min(BATCH_QUERIES, BATCH_CELLS // rows, SEARCHED_AT_ONCE // max(searched, weighed))
    return spans(queries, max(most, 1))


def _labels(training: TrainingSet) -> Words:
    return words(np.zeros(training.rows, np.int64) if training.labels is None else training.labels)


def _any(engine: Engine, flags: Bits) -> Bits:
    """Return whether any is set, along the last axis."""
    bits = flags.shape[-1].bit_length() + 1
    return engine.is_negative(-engine.to_ring(flags, bits).sum(axis=-1), bits)


def _refuse_any(engine: Engine, out_of_range: Bits) -> None:
    if engine.announce(_any(engine, out_of_range[None]), ANY_OUT_OF_RANGE):
        first = index_bits(argmin(engine, -engine.to_ring(out_of_range, 2)[:, None], 2))
        place = engine.reveal(first, FIRST_OUT_OF_RANGE.sized(len(out_of_range)))
        raise OutOfRangeError(None if place is None else int(place[0]))


def picks_for(rows: int, count: int, holders: int, digits: int) -> int:
    """Return how many rows each holder should pick, or 0 if it is cheaper to search them all."""
    picks = math.ceil(rows * (_MARGIN * count / rows) ** (1 / holders))
    to_gather, to_search = 8 * digits * holders * (holders - 1), 70 * holders - 35  # Bytes a row.
    return picks if to_gather + 1.2 * to_search * holders * picks / rows < to_search else 0


def gather(
    engine: Engine,
    encoding: FixedPoint,
    labels: Words,
    label_bits: int,
    queries: Floats,
    picks: int,
) -> list[Shares]:
    """Return the digits, the rows and the labels of each query's candidates, and of its threshold.

    Row r is given as 2 r + 1. The threshold stands just before a row, so its number is even.
    """

    def gather_for(queries: Floats) -> Shares:
        shape, me = (len(queries), len(labels)), engine.party
        own = np.broadcast_to(np.uint64(0), (len(encoding.digit_bits), *shape))
        nearest = np.zeros((len(queries), picks + 1), np.int64)
        fields = snp.zeros((len(own) + 2, len(queries), engine.holders * picks + 1))
        if not engine.is_arbiter:
            own = encoding.own_digits(queries, slice(0, len(labels)))
            nearest = np.stack([_nearest(digits, picks + 1) for digits in own.swapaxes(0, 1)])
            left_out = own[:, np.arange(len(queries)), nearest[:, -1]]
            fields[:-2, :, -1] = snp.as_shares(left_out)
        fields[-2, :, -1] = engine.constant(2 * nearest[:, -1])

        picked, all_labels = nearest[:, :-1], np.broadcast_to(labels, shape)
        for chooser in range(engine.holders):
            requests = [
                Gather(owner, chooser, picked, [*own, all_labels], [*[64] * len(own), label_bits])
                if owner == LEADER
                else Gather(owner, chooser, picked, list(own), [64] * len(own))
                for owner in range(engine.holders)
            ]
            gathered, part = engine.gather(requests), fields[..., chooser * picks :][..., :picks]
            part[:-2] = snp.sum([snp.stack(tables[: len(own)]) for tables in gathered], axis=0)
            part[-1] = gathered[LEADER][-1]
            if chooser == me:
                part[-2] = snp.as_shares(words(2 * picked + 1))
                # A row that a later holder picks too must count once, so that holder finds it far.
                np.put_along_axis(own[0], picked, encoding.SATURATED + 1, axis=1)
        return fields

    pieces = spans(len(queries), max(CELLS_AT_ONCE // len(labels), 1))
    fields = snp.concatenate([gather_for(queries[piece]) for piece in pieces], axis=1)
    return [*encoding.carried(engine, fields[:-2]), *fields[-2:]]


def _nearest(digits: Words, count: int) -> Ints:
    """Return the rows with the `count` least components, and the last of them last."""
    high = signed(digits[0])
    rank = min(count // 12 + 16, (len(high) - 1) // 16)  # A sample nearly always rules most out.
    near = np.flatnonzero(high <= np.partition(high[::16], rank)[rank])
    near = near if len(near) >= count else np.arange(len(high))
    values = high[near]
    bound = np.partition(values, count - 1)[count - 1]
    tied = near[values == bound]
    if len(digits) > 1:
        tied = tied[np.argsort(digits[1, tied], kind="stable")]
    return np.concatenate([near[values < bound], tied])[:count]
