"""k-means on a coreset's few weighted cells.

Waiting is most of the cost, so every start of every k is a row of one array, and all take the same
fixed number of iterations. Nothing is opened.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Centres, means_of, squared_gaps
from colonnade_core.algorithms.clustering.scores import symmetric
from colonnade_core.algorithms.coreset.growing import Coreset
from colonnade_core.algorithms.coreset.price import REACH
from colonnade_core.linalg.arrays import slices
from colonnade_core.linalg.fixed_point import Bounds
from colonnade_core.linalg.products import matmul
from colonnade_core.points.blocks import WeightedBlock
from colonnade_core.points.point_table import Points
from colonnade_core.sharing import Engine, Shares, selection, snp

MOST_ITERATIONS = 4
_STARTS, _MOST_CANDIDATES = 8, 32
_SCORES_AT_ONCE = 1 << 18  # A large k gets fewer starts.


@dataclass(frozen=True, repr=False)
class Partition:
    """The best clusters of the cells for one k."""

    centres: Shares
    members: Shares  # Ones and zeros, clusters by cells.


class Cells:
    def __init__(self, engine: Engine, coreset: Coreset) -> None:
        (count, width), weight = coreset.centres.shape, coreset.max_count
        coordinates = snp.ascontiguousarray(coreset.centres.T)
        self.block = WeightedBlock(
            engine, slice(0, count), coordinates, snp.zeros(count), coreset.counts
        )
        bounds = Bounds(REACH, weight * REACH, (2 * REACH) ** 2)
        self.points = Points([self.block], count, width, bounds, weight)
        self.coreset, self.gaps = coreset, squared_gaps(engine, coreset.centres)

    def partition(
        self, engine: Engine, ks: Sequence[int], least_starts: int, iterations: int
    ) -> list[Partition]:
        """Return the best of several starts for each of some ascending k."""
        affordable = _SCORES_AT_ONCE // (len(ks) * ks[-1] * self.points.rows)
        starts = max(least_starts, min(affordable, _STARTS))
        # Every array has a row for each cluster of each k, and then an axis for the starts.
        used = np.arange(ks[-1]) < np.array(ks)[:, None]
        centres = self._greedy_starts(engine, ks[-1], starts)[np.nonzero(used)[1]]
        width, bits = self.points.width, self.points.bounds.distance_bits + 1
        for _ in range(iterations):
            prepared = Centres.prepare(engine, centres.reshape(-1, width))
            scores = snp.zeros((*used.shape, starts, self.points.rows))
            scores += engine.constant(self.points.bounds.distance + 1)
            scores[used] = prepared.scores(engine, self.block).reshape(len(centres), starts, -1)
            marks = selection.argmin(engine, scores.transpose(1, 0, 2, 3), bits)
            members = engine.to_ring(marks.transpose(1, 0, 2, 3)[used])
            totals = self.block.totals(engine, members.reshape(-1, self.points.rows), 64)
            centres = means_of(engine, self.points, totals)[0].reshape(centres.shape)

        between = engine.multiply(centres, totals[:, :-1].reshape(centres.shape)).sum(axis=2)
        merits = snp.stack([between[clusters].sum(axis=0) for clusters in slices(ks)], axis=1)
        best = engine.to_ring(selection.argmin(engine, -merits)).T[np.nonzero(used)[0]]
        found = engine.multiply(best[..., None], snp.dstack([centres, members])).sum(axis=1)
        return [Partition(found[part, :width], found[part, width:]) for part in slices(ks)]

    def _greedy_starts(self, engine: Engine, k: int, starts: int) -> Shares:
        """Return k cells for each start, clusters by starts by columns.

        Each is the one of some random candidates that leaves the least sum of squares.
        """
        count, bounds = self.points.rows, self.points.bounds
        distances = snp.as_shares(symmetric(snp.addend(self.gaps), count))
        table = snp.hstack([distances, self.coreset.centres])
        [rows] = engine.mask(table)
        random = np.random.RandomState(0)  # The noise already makes every fit differ.
        chosen = [table[random.randint(count, size=starts)]]
        closest = chosen[0][:, :count]
        for _ in range(k - 1):
            order = random.random_sample((count, starts)).argsort(axis=0)
            candidates = order[: min(count // 2, _MOST_CANDIDATES)]
            gains = engine.negative_part(distances[candidates] - closest, bounds.distance_bits)[1]
            losses = engine.multiply(gains, self.coreset.counts, np.matmul)
            best = selection.argmin(
                engine, losses, (bounds.distance * self.points.weight).bit_length() + 1
            )
            marks = snp.zeros((starts, count))
            marks[np.arange(starts), candidates] = engine.to_ring(best)
            chosen.append(engine.product(engine.mask(marks, settled=True)[0], rows, matmul))
            change = chosen[-1][:, :count] - closest
            closest = closest + engine.negative_part(change, bounds.distance_bits)[1]
        return snp.stack(chosen)[..., count:]
