"""kNN on shares: only the answers and the rounded scores are opened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from colonnade_core.algorithms.inputs import Columns, Scaling
from colonnade_core.algorithms.knn import answers, search, validation
from colonnade_core.algorithms.knn.types import (
    UNLABELLED,
    Neighbours,
    Predictions,
    Request,
    TrainingSet,
)
from colonnade_core.algorithms.knn.validation import Scores
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.linalg.arrays import Flags, Floats, Ints
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine
from colonnade_core.sharing.cost import Cost, estimate_cost
from colonnade_core.sharing.engine import SHUFFLED_ORDER
from colonnade_core.sharing.openings import tell_participants

MASKED_OUT_OF_RANGE = Disclosure(
    "which live queries cannot be classified exactly, under masks that only participants know",
    EVERYONE,
)


@dataclass(frozen=True, repr=False)
class Outcome:
    """Every party learns k. The leader alone learns the rest, as far as it was requested."""

    k: int
    scores: Scores | None = None
    predictions: Predictions | None = None


def disclosures(request: Request, rows: int, holders: int, scaling: Scaling) -> list[Disclosure]:
    """Return all that one call of `classify` shows, with this many training rows."""
    settings = request.settings
    return [
        *(answers.disclosures(settings, rows) if request.answered else ()),
        *(validation.disclosures(settings) if request.held_out else ()),
        *search.disclosures(request.queries, holders, scaling),
    ]


def classify(
    engine: Engine,
    training: TrainingSet,
    queries: Floats,
    truth: Ints | None,
    request: Request,
    progress: Progress = no_progress,
) -> Outcome:
    """Classify the queries, of which each holder passes its own columns.

    To validate, the leader passes their true classes too.
    """
    neighbours = search.find_neighbours(engine, training, queries, request.settings, progress)
    return conclude(engine, neighbours, training, truth, request)


def live_disclosures(request: Request, rows: int, holders: int) -> list[Disclosure]:
    """Return all that one call of `classify_live` shows."""
    masked = MASKED_OUT_OF_RANGE.sized(2, request.queries * holders)
    return [*answers.disclosures(request.settings, rows), SHUFFLED_ORDER, masked]


def classify_live(
    engine: Engine,
    training: TrainingSet,
    queries: Floats,
    request: Request,
    pay: Callable[[], Flags],
    withhold: Callable[[Flags], None],
) -> Outcome:
    """Classify the queries, and show the leader nothing but an answer or none for each.

    Before the answers, the participants are told to `withhold` those that are out of range. They
    `pay` first, which gives the queries that get no answer anyway. Of those they are told nothing.
    """
    neighbours, out_of_range = search.find_in_one_pass(engine, training, queries, request.settings)
    withhold(known := tell_participants(engine, out_of_range, MASKED_OUT_OF_RANGE, pay()))
    outcome = conclude(engine, neighbours, training, None, request)
    if outcome.predictions:
        outcome.predictions.withheld[known] = True  # At a leader that has no participant.
    return outcome


def conclude(
    engine: Engine,
    neighbours: Neighbours,
    training: TrainingSet,
    truth: Ints | None,
    request: Request,
) -> Outcome:
    """Score every k and choose one, and then open the answers for that k alone."""
    settings, scores = request.settings, None
    if request.held_out:
        known = np.full(request.queries, UNLABELLED) if truth is None else truth
        sizes = training.class_sizes(settings.classes)
        parts = validation.Truth(*np.split(known, [request.held_out]))
        k, scores = validation.validate(engine, neighbours, parts, sizes, settings)
        settings = replace(settings, ks=(k,))
    [k] = settings.ks
    if not request.answered:
        return Outcome(k, scores)
    answered = neighbours[: request.answered]
    return Outcome(k, scores, answers.predict(engine, answered, training, settings))


def estimate(request: Request, rows: int, widths: Sequence[int]) -> Cost:
    """Return the cost of `classify` if no batch is searched twice."""
    random = np.random.default_rng(0)
    columns = Columns(random.random((rows, widths[0])), tuple(widths), "standard")
    labels = np.arange(rows) % request.settings.classes
    queries = np.zeros((request.queries, widths[0]))
    training = TrainingSet(columns, labels, np.zeros(rows, np.bool_))
    return estimate_cost(lambda e: classify(e, training, queries, None, request), len(widths))
