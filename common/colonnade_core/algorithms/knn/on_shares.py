"""kNN on shares: only each query's class is opened, unless the settings ask for more."""

from collections.abc import Sequence

import numpy as np

from colonnade_core.algorithms.inputs import Columns, Scaling, scaling_disclosures
from colonnade_core.algorithms.knn import voting
from colonnade_core.algorithms.knn.components import Components
from colonnade_core.algorithms.knn.encodings import DistanceEncoding, FixedPoint, FloatingPoint
from colonnade_core.algorithms.knn.search import Search
from colonnade_core.algorithms.knn.types import KnnSettings, Predictions, TrainingSet
from colonnade_core.disclosure import BUSINESS, EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Flags, Floats, spans, words
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.cost import Cost, estimate_cost
from colonnade_core.sharing.engine import BLOCKS_IN_FLIGHT
from colonnade_core.sharing.selection import any_of

_COMPARISONS_IN_FLIGHT = 1 << 23
_BATCH_QUERIES = 256  # One query at risk has its whole batch searched again.

SECOND_SEARCH = Disclosure(
    "for each batch of queries, whether it took one search or two", EVERYONE, "all rows", rare=True
)
ANY_OUT_OF_RANGE = Disclosure(
    "whether any query cannot be classified exactly", EVERYONE, "all rows", rare=True
)
OUT_OF_RANGE = Disclosure("if so, which queries those are", BUSINESS, "each row")
NEIGHBOURS = Disclosure(
    "their neighbours' IDs, by every holder's consent", BUSINESS, "each row", consent="neighbours"
)


def disclosures(
    settings: KnnSettings, rows: int, queries: int, holders: int, scaling: Scaling
) -> list[Disclosure]:
    """Return all that one call of `classify` shows."""
    return [
        *scaling_disclosures(scaling, holders),
        *voting.disclosures(settings),
        *[_neighbours(rows, settings)] * settings.neighbours,
        SECOND_SEARCH.sized(2, len(_batches(rows, queries, settings))),
        ANY_OUT_OF_RANGE,
        OUT_OF_RANGE,
    ]


def classify(
    engine: Engine,
    training: TrainingSet,
    queries: Floats,
    settings: KnnSettings,
    progress: Progress = no_progress,
) -> Predictions | None:
    """Classify the queries, of which each holder passes its own columns. The leader has the labels.

    For each batch of queries:
    1. Find the k + 1 nearest rows in fixed point, and check that rounding cannot have decided.
    2. If it may have, for any query, search again in floating point. All parties learn that bit.
    3. Vote.

    The leader then learns all the classes, and which queries are out of range.
    """
    largest, labels, widths = max(settings.ks), training.labels, training.columns.widths
    components = Components.of(training, settings.p, lambda: engine)
    fixed = FixedPoint(components, widths) if settings.p <= FixedPoint.MAX_P else None
    floating = FloatingPoint(components, widths)

    label_bits = np.uint64(voting.label_bits(settings.classes))
    tags = np.zeros(training.rows, np.uint64)
    if labels is not None:
        tags = np.arange(training.rows, dtype=np.uint64) << label_bits | words(labels)
    room = _queries_in_flight(training.rows, settings)
    batches = _batches(training.rows, len(queries), settings)
    alone = len(batches) == 1 or room < BLOCKS_IN_FLIGHT * _BATCH_QUERIES
    search = Search.over(engine, snp.as_shares(tags), largest + 1, alone=alone)
    sizes = training.class_sizes(settings.classes)

    def nearest(engine: Engine, batch: Floats) -> tuple[DistanceEncoding, Shares, Shares, Bits]:
        if fixed:
            keys, tags = search.nearest(engine, fixed, batch)
            risky = any_of(engine, fixed.rounding_risks(engine, keys, settings))
            if not engine.announce(risky, SECOND_SEARCH):
                return fixed, keys, tags, snp.zero_bits(len(batch))
        keys, tags = search.nearest(engine, floating, batch)
        risks = engine.to_ring(floating.rounding_risks(engine, keys, settings)).sum(axis=1)
        return floating, keys, tags, engine.is_negative(-risks)

    def answer(engine: Engine, batch: slice) -> tuple[DistanceEncoding, voting.Votes, Shares, Bits]:
        encoding, keys, tags, out_of_range = nearest(engine, queries[batch])
        keys, tags = keys[:, :largest], tags[:, :largest]
        weights = voting.weigh(engine, encoding, keys) if settings.distance_weights else None
        votes = voting.vote(engine, tags, weights, sizes, settings)
        progress("classifying", batch.stop, len(queries))
        return encoding, votes, tags[:, : largest * settings.neighbours].copy(), out_of_range

    progress("classifying", 0, len(queries))
    if not batches:
        return None
    answers = engine.map_blocks(answer, batches, one_by_one=alone)
    encodings, votes, found, out_of_range = zip(*answers, strict=True)
    far = (
        _reveal_out_of_range(engine, snp.concatenate(out_of_range))
        if floating in encodings
        else None
    )
    classes, probabilities = voting.reveal(engine, votes, sizes, settings)
    neighbours = None
    if settings.neighbours:
        opened = engine.reveal(snp.concatenate(found), _neighbours(training.rows, settings))
        neighbours = None if opened is None else opened >> int(label_bits)
    if classes is None:
        return None
    far = np.zeros(len(queries), np.bool_) if far is None else far
    return Predictions(classes, far, probabilities, neighbours)


def estimate(rows: int, widths: Sequence[int], queries: int, settings: KnnSettings) -> Cost:
    """Return the cost of `classify` if no batch is searched twice."""
    columns = Columns(np.zeros((rows, widths[0])), tuple(widths), "standard")
    labels, asked = np.arange(rows) % settings.classes, np.zeros((queries, widths[0]))
    training = TrainingSet(columns, labels, np.zeros(rows, np.bool_))
    return estimate_cost(lambda engine: classify(engine, training, asked, settings), len(widths))


def _neighbours(rows: int, settings: KnnSettings) -> Disclosure:
    return NEIGHBOURS.sized(rows << voting.label_bits(settings.classes), max(settings.ks))


def _reveal_out_of_range(engine: Engine, out_of_range: Bits) -> Flags | None:
    """Open which queries are out of range, which takes a single bit if none is."""
    if not engine.announce(any_of(engine, out_of_range), ANY_OUT_OF_RANGE):
        return None
    opened = engine.reveal(out_of_range[None], OUT_OF_RANGE)
    return None if opened is None else opened.astype(np.bool_)


def _batches(rows: int, queries: int, settings: KnnSettings) -> list[slice]:
    return spans(queries, min(_queries_in_flight(rows, settings), _BATCH_QUERIES))


def _queries_in_flight(rows: int, settings: KnnSettings) -> int:
    largest = max(settings.ks)
    comparisons = rows + 8 * largest**2 + 4 * largest * settings.classes
    return max(_COMPARISONS_IN_FLIGHT // comparisons, 1)
