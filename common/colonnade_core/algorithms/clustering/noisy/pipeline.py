"""From holders' columns to the leader's result, by way of a noisy coreset.

Only the coreset and one noisy sum of squares read the sampled rows. The centres, the choice of k
and the scores follow from those alone, and a label from the centres and that person's own row.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from colonnade_core.algorithms.clustering import pipeline, scores
from colonnade_core.algorithms.clustering.assignment import CLUSTERS, Assignment, means_of
from colonnade_core.algorithms.clustering.models import MODEL_SHAPE, KMeansModel, NoisyKMeansModel
from colonnade_core.algorithms.clustering.noisy.cells import MOST_ITERATIONS, Cells, Partition
from colonnade_core.algorithms.clustering.profiles import step as profiles
from colonnade_core.algorithms.clustering.types import Clustering, ClusterSettings
from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.coreset.clipping import ClippingGrid
from colonnade_core.algorithms.coreset.growing import Coreset, NoisyLloyd, grow
from colonnade_core.algorithms.coreset.noise import TAIL, Draw, add_noise, discrete_gaussian
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import words
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine, Shares, snp
from colonnade_core.sharing.functions import divide

_SQUARES_SHARE = 0.1  # Of the price, for the sum of squares.
_SQUARES_REACH = 2  # Far rows hold much of the variance, so that sum clips squares this far out.
_LEAST_CELLS_A_CLUSTER = 4  # Cells come in powers of two, so this leaves at least 2.
_MARGIN = 2  # In units of that sum's noise.
_LEAST_COUNT = 2.5  # Of a cell that is scored, in units of its noise.
_LANES = 16


def most_clusters(rows: int, widths: Sequence[int], spreads: Sequence[float], bits: float) -> int:
    """Return the largest k that a sample can bear. Beyond it, clusters would be mostly noise."""
    a_cell = price.rows_a_cell(widths, spreads, (1 - _SQUARES_SHARE) * bits)
    return int(rows / a_cell / _LEAST_CELLS_A_CLUSTER)


def disclosures(
    settings: ClusterSettings, rows: int, widths: Sequence[int], *, fits: bool
) -> list[Disclosure]:
    """Return all that `fit`, or else taking a kept model, and the labels and profiles show."""
    shown = [MODEL_SHAPE]
    if fits:
        shown = pipeline.score_disclosures(replace(settings, all_scores=settings.init != "saved"))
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
    squares = _sum_of_squares(engine, sample, coreset.grid, spreads, _SQUARES_SHARE * bits, draw)
    progress("clustering", 0, 1)
    partitions, scorer = engine.schedule.side_by_side(
        lambda e: Cells(e, coreset).partition(e, ks, settings.n_init, iterations),
        lambda e: _Scorer(e, coreset, squares, sample.rows, settings),
    )
    progress("scoring", 0, 1)
    trials = engine.schedule.map_side_by_side(scorer.score, partitions, _LANES)
    chosen = partitions[pipeline.choose(engine, trials, scorer.total, settings)]
    model = NoisyKMeansModel(coreset.grid, engine.settle(chosen.centres))
    scored = pipeline.reveal_scores(engine, trials, [iterations] * len(ks))
    return Clustering(len(chosen.centres), iterations, model.to_arrays(), scores=scored)


def refit(
    engine: Engine,
    sample: Columns,
    settings: ClusterSettings,
    spreads: Sequence[float],
    bits: float,
    saved: KMeansModel,
) -> Clustering:
    """Move a noisy model's centres by one noisy Lloyd pass, and open the variance explained.

    The other scores need cells that are smaller than the clusters.
    """
    k, grid = len(saved.clusters), saved.grid
    assert isinstance(grid, ClippingGrid)
    noise = price.Pass.costing((1 - _SQUARES_SHARE) * bits, sample.widths, spreads)
    classes = np.zeros(k, np.int64)
    lloyd = NoisyLloyd(engine, sample, grid, k)
    centres, counts = lloyd.move(engine, saved.clusters, classes, noise)
    most = sample.rows + k * math.ceil(TAIL * noise.count_noise)
    cells = Coreset(centres, counts, classes, grid, most, noise.count_noise)
    squares = _sum_of_squares(
        engine, sample, grid, spreads, _SQUARES_SHARE * bits, discrete_gaussian
    )
    scorer = _Scorer(engine, cells, squares, sample.rows, settings)
    explained = scores.percent_explained(engine, scorer.inside, scorer.total)
    trial = pipeline.Trial(k, {"variance_explained": explained}, scorer.inside)
    model = NoisyKMeansModel(grid, engine.settle(centres))
    scored = pipeline.reveal_scores(engine, [trial], [1])
    return Clustering(k, 1, model.to_arrays(), scores=scored)


def _sum_of_squares(
    engine: Engine,
    sample: Columns,
    grid: ClippingGrid,
    spreads: Sequence[float],
    bits: float,
    draw: Draw,
) -> Shares:
    """Return the sum of the rows' squared norms, of which each holder adds its own part.

    The registered spreads give it without noise, unless the matched rows are unlike the whole
    tables. So their figure is taken, but held within a margin of the noisy sum.
    """
    steps = replace(grid, reach=_SQUARES_REACH * grid.reach).encode(sample.stored)
    own = snp.as_shares(words(int((steps * steps).sum())))
    noise = price.noise_scale(_SQUARES_REACH * price.RADIUS**2, bits)
    scale = price.grid_scale(sample.widths, spreads)
    registered = engine.constant(round(sample.rows * sum(spreads) * scale * scale))
    excess, margin = (
        add_noise(engine, own, noise, draw) - registered,
        engine.constant(round(_MARGIN * noise)),
    )
    below, above = engine.negative_part(snp.stack([margin + excess, margin - excess]))[1]
    return registered + below - above


class _Scorer:
    """Scores clusters of cells as if they were the rows, which lie scattered round their cells."""

    def __init__(
        self,
        engine: Engine,
        coreset: Coreset,
        squares: Shares,
        rows: int,
        settings: ClusterSettings,
    ) -> None:
        # Noise gives empty cells small counts, and such a cell could pass for a cluster.
        least = engine.constant(round(_LEAST_COUNT * coreset.count_noise))
        real = engine.to_ring(engine.is_negative(least - coreset.counts))
        counts = engine.multiply(real, coreset.counts)
        cells = Cells(engine, replace(coreset, counts=counts))
        self._cells, self._choose, block = cells, settings.choose, cells.block
        # Noise changes the number of rows that the cells stand for.
        mean_square = divide(engine, squares, engine.constant(rows), 0)
        of_cells = block.weigh(engine, block.norms).sum(keepdims=True)
        inside = engine.multiply(mean_square, counts.sum(keepdims=True)) - of_cells
        inside -= engine.negative_part(inside)[1]
        self._variance = divide(engine, inside, counts.sum(keepdims=True), 0)
        # Rows near a border leave their cell's cluster for a nearer one. On real and generated
        # tables, that explains about 3/128 of the variance inside the cells.
        self._relabelled = engine.truncate(3 * inside, 7)
        self.inside, self._squares = inside, of_cells + inside
        self.total = self._within(engine, block.total[None])
        self._silhouette = scores.CellSilhouette(
            engine, cells.gaps, counts, self._variance, cells.points.weight
        )

    def score(self, engine: Engine, partition: Partition) -> pipeline.Trial:
        k, members = len(partition.centres), engine.settle(partition.members)

        def explain(engine: Engine) -> pipeline.Trial:
            within = self._within(engine, self._cells.block.totals(engine, members, 64))
            of_rows = within - self._relabelled if k > 1 else within
            rounded = {"variance_explained": scores.percent_explained(engine, of_rows, self.total)}
            return pipeline.Trial(k, rounded, within)

        def separate(engine: Engine) -> pipeline.Trial:
            trial, summed = engine.schedule.side_by_side(
                explain, lambda e: self._silhouette.total(e, members)
            )
            trial.hundredths["silhouette"] = self._silhouette.hundredths(engine, summed)
            return trial if self._choose == "elbow" else replace(trial, merit=summed)

        def overlap(engine: Engine) -> Shares:
            marks = snp.addend(members) % 2 == 1  # The lowest bits are shares too.
            clusters = Assignment(np.packbits(marks, axis=1), snp.zeros(marks.shape[1]))
            return scores.davies_bouldin(engine, self._cells.points, [clusters], self._variance)

        if k == 1:
            return explain(engine)
        trial, davies_bouldin = engine.schedule.side_by_side(separate, overlap)
        trial.hundredths["davies_bouldin"] = davies_bouldin
        return trial

    def _within(self, engine: Engine, totals: Shares) -> Shares:
        """Return the rows' sum of squares round the means of clusters with these totals."""
        means = means_of(engine, self._cells.points, totals)[0]
        within = self._squares - engine.multiply(means, totals[:, :-1]).sum()
        return within - engine.negative_part(within)[1]
