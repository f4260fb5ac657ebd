"""From holders' columns to the leader's result, by way of a noisy coreset.

Only the coreset and one noisy sum of squares read the sampled rows. The centres, the choice of k
and the scores follow from those alone, and a label from the centres and that person's own row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from colonnade_core.algorithms.clustering import pipeline, scores
from colonnade_core.algorithms.clustering.assignment import CLUSTERS, Assignment, means_of
from colonnade_core.algorithms.clustering.models import MODEL_SHAPE, NoisyKMeansModel
from colonnade_core.algorithms.clustering.noisy.cells import MOST_ITERATIONS, Cells, Partition
from colonnade_core.algorithms.clustering.profiles import step as profiles
from colonnade_core.algorithms.clustering.types import Clustering, ClusterSettings
from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.coreset.clipping import ClippingGrid
from colonnade_core.algorithms.coreset.growing import grow
from colonnade_core.algorithms.coreset.noise import Draw, add_noise, discrete_gaussian
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import words
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine, Shares, snp
from colonnade_core.sharing.functions import divide

_SQUARES_SHARE = 0.1  # Of the price, for the sum of squares.
_SQUARES_REACH = 2  # Far rows hold much of the variance, so that sum clips squares this far out.
_LEAST_CELLS_A_CLUSTER = 2
_LANES = 16


def most_clusters(rows: int, widths: Sequence[int], spreads: Sequence[float], bits: float) -> int:
    """Return the largest k that a sample can bear. Beyond it, clusters would be mostly noise."""
    cells = price.cell_count(rows, widths, spreads, (1 - _SQUARES_SHARE) * bits, rows + 1)
    return cells // _LEAST_CELLS_A_CLUSTER


def disclosures(
    settings: ClusterSettings, rows: int, widths: Sequence[int], *, fits: bool
) -> list[Disclosure]:
    """Return all that `fit`, or else taking a kept model, and the labels and profiles show."""
    shown = [MODEL_SHAPE]
    if fits:
        shown = [
            *pipeline.score_disclosures(replace(settings, all_scores=True)),
        ]
    if settings.scores_only:
        return shown
    return [*shown, CLUSTERS.sized(max(settings.ks)), *profiles.disclosures(settings, rows, widths)]


def fit(
    engine: Engine,
    sample: Columns,
    settings: ClusterSettings,
    spreads: Sequence[float],
    bits: float,
    progress: Progress = no_progress,
    draw: Draw = discrete_gaussian,
) -> Clustering:
    """Fit each k, choose one, and open the rounded scores of all. The model gives the labels."""
    ks, iterations = sorted(settings.ks), min(settings.max_iter, MOST_ITERATIONS)
    for_cells, most = (1 - _SQUARES_SHARE) * bits, price.most_cells(ks[-1])
    coreset = grow(engine, sample, spreads, for_cells, most, draw=draw, progress=progress)
    squares = _sum_of_squares(engine, sample, coreset.grid, _SQUARES_SHARE * bits, draw)
    progress("clustering", 0, 1)
    cells = Cells(engine, coreset)
    partitions, scorer = engine.schedule.side_by_side(
        lambda e: cells.partition(e, ks, settings.n_init, iterations),
        lambda e: _Scorer(e, cells, squares, sample.rows, settings),
    )
    progress("scoring", 0, 1)
    trials = engine.schedule.map_side_by_side(scorer.score, partitions, _LANES)
    chosen = partitions[pipeline.choose(engine, trials, scorer.total, settings)]
    model = NoisyKMeansModel(coreset.grid, engine.settle(chosen.centres))
    scored = pipeline.reveal_scores(engine, trials, [iterations] * len(ks))
    return Clustering(len(chosen.centres), iterations, model.to_arrays(), scores=scored)


def _sum_of_squares(
    engine: Engine, sample: Columns, grid: ClippingGrid, bits: float, draw: Draw
) -> Shares:
    """Return the noisy sum of the rows' squared norms. Each holder adds its own part."""
    steps = replace(grid, reach=_SQUARES_REACH * grid.reach).encode(sample.stored)
    own = snp.as_shares(words(int((steps * steps).sum())))
    return add_noise(engine, own, price.noise_scale(_SQUARES_REACH * price.RADIUS**2, bits), draw)


class _Scorer:
    """Scores clusters of cells as if they were the rows, which lie scattered round their cells."""

    def __init__(
        self, engine: Engine, cells: Cells, squares: Shares, rows: int, settings: ClusterSettings
    ) -> None:
        self._cells, self._choose = cells, settings.choose
        block, counts = cells.block, cells.coreset.counts
        # Noise changes the number of rows that the cells stand for.
        mean_square = divide(engine, squares, engine.constant(rows), 0)
        of_cells = block.weigh(engine, block.norms).sum(keepdims=True)
        inside = engine.multiply(mean_square, counts.sum(keepdims=True)) - of_cells
        inside -= engine.negative_part(inside)[1]
        self._variance = divide(engine, inside, counts.sum(keepdims=True), 0)
        mean = means_of(engine, cells.points, block.total[None])[0]
        self._of_mean = engine.multiply(mean[0], block.total[:-1]).sum(keepdims=True)
        self.total = of_cells + inside - self._of_mean
        self._silhouette = scores.CellSilhouette(
            engine, cells.gaps, counts, self._variance, cells.points.weight
        )

    def score(self, engine: Engine, partition: Partition) -> pipeline.Trial:
        k, within = len(partition.centres), self.total + self._of_mean - partition.between
        within -= engine.negative_part(within)[1]

        def explain(engine: Engine) -> pipeline.Trial:
            rounded = {"variance_explained": scores.percent_explained(engine, within, self.total)}
            return pipeline.Trial(k, rounded, within)

        def separate(engine: Engine) -> pipeline.Trial:
            trial = explain(engine)
            summed = self._silhouette.total(engine, partition.members)
            trial.hundredths["silhouette"] = self._silhouette.hundredths(engine, summed)
            return trial if self._choose == "elbow" else replace(trial, merit=summed)

        def overlap(engine: Engine) -> Shares:
            marks = snp.addend(partition.members) % 2 == 1  # The lowest bits are shares too.
            clusters = Assignment(np.packbits(marks, axis=1), snp.zeros(marks.shape[1]))
            return scores.davies_bouldin(engine, self._cells.points, [clusters], self._variance)

        if k == 1:
            return explain(engine)
        trial, davies_bouldin = engine.schedule.side_by_side(separate, overlap)
        trial.hundredths["davies_bouldin"] = davies_bouldin
        return trial
