"""Exact k-means from a saved model's centres."""

from colonnade_core.algorithms.clustering.assignment import cluster_means
from colonnade_core.algorithms.clustering.kmeans import KMeans
from colonnade_core.algorithms.clustering.method import OnIteration
from colonnade_core.algorithms.clustering.models import KMeansModel
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import words
from colonnade_core.points.point_table import Points
from colonnade_core.sharing import Engine, Shares, snp


class Refit(KMeans):
    """The saved model assigns the rows first, on its own grid. The rest is on a grid for them.

    A fit that stopped at its tolerance, or saw only a sample, would move on even on the same rows.
    So the saved centres are kept, in secret, unless some holder's rows have `changed`.
    """

    def __init__(
        self,
        engine: Engine,
        columns: Columns,
        settings: ClusterSettings,
        saved: KMeansModel,
        changed: bool,
    ) -> None:
        super().__init__(engine, columns, settings)
        self._columns, self._changed = columns, changed
        self._saved = KMeansModel(saved.grid, saved.clusters)  # The arbiter knows no other kind.

    def resume(
        self, engine: Engine, points: Points, max_iter: int, on_iteration: OnIteration
    ) -> tuple[Shares, int]:
        assignments = self._saved.assign(engine, self._columns)
        centres, more = cluster_means(engine, self.points, assignments)[0], 0
        if max_iter > 1:
            centres, more = self.refine(engine, points, centres, max_iter - 1, on_iteration)
        changes = snp.as_shares(words([self._changed]))  # Each holder adds its own.
        same = engine.to_ring(engine.is_negative(changes - engine.constant(1)))
        return centres + engine.multiply(same[None], self._saved.clusters - centres), more + 1
