"""What the leader is told of each query. It depends on that row and the noisy model alone."""

import numpy as np

from colonnade_core.algorithms.inputs import Columns
from colonnade_core.algorithms.knn.answers import BANDS, CLASSES, PROBABILITIES, normalised
from colonnade_core.algorithms.knn.noisy import calibration
from colonnade_core.algorithms.knn.noisy.vote import Cells, Vote, map_votes
from colonnade_core.algorithms.knn.types import KnnSettings, Predictions
from colonnade_core.disclosure import Disclosure
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Bits, Engine, Shares, snp
from colonnade_core.sharing.selection import index_bits


def disclosures(settings: KnnSettings) -> list[Disclosure]:
    """Return what `predict` opens, in the order that it does."""
    classes, levels = settings.classes, len(calibration.levels(settings.classes))
    if settings.bands:
        return [BANDS.sized(len(settings.bands) + 1)]
    if not settings.probabilities:
        return [CLASSES.sized(classes)]
    if classes == 2:  # The class follows from the level.
        return [PROBABILITIES.sized(levels)]
    return [CLASSES.sized(classes), PROBABILITIES.sized(levels, classes)]


def predict(
    engine: Engine,
    cells: Cells,
    queries: Columns,
    settings: KnnSettings,
    progress: Progress = no_progress,
) -> Predictions | None:
    """Let the cells vote, for a single k, and open the outcome to the leader."""
    if settings.bands:
        return _bands(engine, cells, queries, settings, progress)
    shown, values = disclosures(settings), calibration.levels(settings.classes)
    by_level = settings.probabilities and settings.classes == 2

    def answer(engine: Engine, span: slice, votes: list[Vote]) -> tuple[Bits, Shares]:
        [vote] = votes
        winners = snp.zero_bits(0) if by_level else index_bits(vote.winners(engine))
        if not settings.probabilities:
            return winners, snp.zeros(0)
        return winners, engine.to_ring(vote.above(engine), 8).sum(axis=0).T

    blocks = map_votes(engine, cells, queries, settings.ks, answer, progress)
    winners, steps = zip(*blocks, strict=True)
    classes = levels = withheld = None
    if not by_level:
        classes, withheld = engine.answer(snp.hstack(winners), shown[0])
    if settings.probabilities:
        levels, withheld = engine.answer(snp.concatenate(steps), shown[-1])
    if withheld is None:
        withheld = np.zeros(queries.rows, np.bool_)
    if by_level and levels is not None:
        classes = levels[:, 0] // (len(values) // 2)
        levels = np.hstack([len(values) - 1 - levels, levels])
    if classes is None:
        return None
    return Predictions(classes, withheld, None if levels is None else normalised(values[levels]))


def _bands(
    engine: Engine, cells: Cells, queries: Columns, settings: KnnSettings, progress: Progress
) -> Predictions | None:
    cuts = cells.cuts[settings.ks[0]][calibration.levels_within(settings.bands)]

    def band(engine: Engine, span: slice, votes: list[Vote]) -> Shares:
        return engine.to_ring(votes[0].above(engine, cuts)[:, 0], 8).sum(axis=0)

    blocks = map_votes(engine, cells, queries, settings.ks, band, progress)
    bands, withheld = engine.answer(snp.concatenate(blocks), *disclosures(settings))
    if withheld is None:
        withheld = np.zeros(queries.rows, np.bool_)
    return None if bands is None else Predictions(bands, withheld, banded=True)
