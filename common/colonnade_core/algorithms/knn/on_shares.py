"""kNN on shares: only each query's class is opened, unless the settings ask for more."""

import itertools
from collections.abc import Sequence

import numpy as np

from colonnade_core.algorithms.inputs import Columns
from colonnade_core.algorithms.knn import voting
from colonnade_core.algorithms.knn.components import Components
from colonnade_core.algorithms.knn.rulers import FixedPoint, FloatingPoint, Ruler
from colonnade_core.algorithms.knn.search import Search
from colonnade_core.algorithms.knn.types import KnnSettings, Predictions, TrainingSet
from colonnade_core.linalg.arrays import Flags, Floats, signed, spans, words
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine, Shares
from colonnade_core.sharing.engine import BLOCKS_IN_FLIGHT
from colonnade_core.sharing.rehearsal import Cost, rehearse
from colonnade_core.sharing.selection import any_of

_COMPARISONS_IN_FLIGHT = 1 << 23
_BATCH_QUERIES = 256  # One doubtful query has its whole batch searched again.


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
    3. Vote. The leader learns the classes, and which queries were still in doubt.
    """
    largest, labels, widths = max(settings.ks), training.labels, training.columns.widths
    components = Components.of(training, settings.p, engine.announce_largest)
    fixed = FixedPoint(components, widths) if settings.p <= FixedPoint.MAX_P else None
    floating = FloatingPoint(components, widths)

    label_bits = np.uint64(voting.label_bits(settings.classes))
    tags = np.zeros(training.rows, np.uint64)
    if labels is not None:
        tags = np.arange(training.rows, dtype=np.uint64) << label_bits | words(labels)
    room = _queries_in_flight(training.rows, settings)
    batches = spans(len(queries), min(room, _BATCH_QUERIES))
    alone = len(batches) == 1 or room < BLOCKS_IN_FLIGHT * _BATCH_QUERIES
    search = Search.over(engine, tags, largest + 1, alone=alone)
    sizes = training.class_sizes(settings.classes)
    done = itertools.count(1)

    def nearest(engine: Engine, batch: Floats) -> tuple[Ruler, Shares, Shares, Flags | None]:
        if fixed:
            keys, tags = search.nearest(engine, fixed, batch)
            if not engine.announce(any_of(engine, fixed.doubts(engine, keys, settings))):
                return fixed, keys, tags, np.zeros(len(batch), np.bool_)
        keys, tags = search.nearest(engine, floating, batch)
        doubts = engine.to_ring(floating.doubts(engine, keys, settings)).sum(axis=1)
        return floating, keys, tags, engine.reveal(engine.is_negative(-doubts))

    def answer(engine: Engine, batch: slice) -> Predictions | None:
        ruler, keys, tags, doubtful = nearest(engine, queries[batch])
        keys, tags = keys[:, :largest], tags[:, :largest]
        weights = voting.weigh(engine, ruler, keys) if settings.distance_weights else None
        classes, probabilities = voting.vote(engine, tags, weights, sizes, settings)
        found = engine.reveal(tags) if settings.neighbours else None
        progress("classifying", next(done), len(batches))
        if classes is None or doubtful is None:
            return None
        neighbours = None if found is None else signed(found >> label_bits)
        return Predictions(classes, doubtful, probabilities, neighbours)

    progress("classifying", 0, len(batches))
    answers = list(filter(None, engine.map_blocks(answer, batches, one_by_one=alone)))
    return Predictions.joined(answers) if answers else None


def estimate(rows: int, widths: Sequence[int], queries: int, settings: KnnSettings) -> Cost:
    """Return the cost of `classify` if no batch is searched twice."""
    columns = Columns(np.zeros((rows, widths[0])), tuple(widths), "standard")
    labels, asked = np.arange(rows) % settings.classes, np.zeros((queries, widths[0]))
    training = TrainingSet(columns, labels, np.zeros(rows, np.bool_))
    return rehearse(lambda engine: classify(engine, training, asked, settings), len(widths))


def _queries_in_flight(rows: int, settings: KnnSettings) -> int:
    largest = max(settings.ks)
    comparisons = rows + 8 * largest**2 + 4 * largest * settings.classes
    return max(_COMPARISONS_IN_FLIGHT // comparisons, 1)
