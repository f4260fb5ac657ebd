"""One party's part of a saved clustering, and how it places new rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from typing_extensions import Self

from colonnade_core.algorithms.clustering.assignment import (
    CLUSTERS,
    Assignment,
    Centres,
    reveal_labels,
)
from colonnade_core.algorithms.coreset.clipping import ClippingGrid, clipped_points
from colonnade_core.algorithms.inputs import Columns, ModelPart, Rows
from colonnade_core.disclosure import THE_ARBITER, Disclosure
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.linalg.fixed_point import Bounds, Grid
from colonnade_core.linalg.products import matmul
from colonnade_core.points.blocks import Block, among_all_columns, block_spans
from colonnade_core.points.point_table import Points, map_and_store, own_points
from colonnade_core.sharing import Engine, Shares, snp
from colonnade_core.sharing.functions import wide_product

MODEL_SHAPE = Disclosure("the model's method and number of clusters", THE_ARBITER)
SLOPE_BITS = 30


@dataclass(frozen=True, repr=False)
class ClusterModel(ABC):
    grid: Grid
    clusters: Shares  # Settled, with a row for each.

    STORED_AS: ClassVar[str]
    EXTRA_COLUMNS: ClassVar[int] = 0
    GRID: ClassVar[type[Grid]] = Grid

    @classmethod
    def from_arrays(cls, arrays: ModelPart) -> Self:
        return cls(cls.GRID.from_arrays(arrays), snp.as_shares(arrays[cls.STORED_AS]))

    @classmethod
    def of_arbiter(cls, k: int, width: int) -> Self:
        """The arbiter stores nothing, as its addend is zero."""
        return cls(cls.GRID.of_arbiter(), snp.zeros((k, width + cls.EXTRA_COLUMNS)))

    def to_arrays(self) -> ModelPart:
        return {self.STORED_AS: snp.addend(self.clusters), **self.grid.to_arrays()}

    @staticmethod
    def disclosures(k: int) -> list[Disclosure]:
        """Return all that `predict` shows."""
        return [CLUSTERS.sized(k), MODEL_SHAPE]

    def check_rows(self, own: Floats) -> None:
        """Refuse new rows that lie too far outside the training rows. It takes no other party."""
        self.grid.check(own)

    def predict(self, engine: Engine, columns: Columns) -> Ints | None:
        """Return the leader the cluster of each new row. The rows must have passed `check_rows`."""
        return reveal_labels(engine, self.assign(engine, columns))

    @abstractmethod
    def assign(self, engine: Engine, columns: Columns) -> list[Assignment]: ...


class KMeansModel(ClusterModel):
    """A cluster is its centre."""

    STORED_AS = "centres"

    def _points(self, engine: Engine, columns: Columns) -> Points:
        anything = (1 << 63) - 1
        bounds, k = Bounds(anything, anything, anything), len(self.clusters)
        return own_points(engine, columns, self.grid, bounds, k, reused=False)

    def assign(self, engine: Engine, columns: Columns) -> list[Assignment]:
        points, centres = self._points(engine, columns), Centres.prepare(engine, self.clusters)
        bits = points.bounds.distance_bits

        def assign(engine: Engine, block: Block) -> Assignment:
            return Assignment.without_distances(engine, centres.scores(engine, block), bits)

        return map_and_store(engine, assign, points.blocks)


class NoisyKMeansModel(KMeansModel):
    """Its centres come from a coreset. Rows are clipped, and so take few bits."""

    GRID = ClippingGrid

    def _points(self, engine: Engine, columns: Columns) -> Points:
        return clipped_points(engine, columns, self.grid, len(self.clusters))


class KMedoidsModel(ClusterModel):
    """A cluster is the slopes and intercept of |c|^2 - 2 c.x, over the holders' own columns."""

    STORED_AS, EXTRA_COLUMNS = "planes", 1

    def assign(self, engine: Engine, columns: Columns) -> list[Assignment]:
        slopes, intercepts = self.clusters[:, :-1], self.clusters[:, -1:]

        def assign(engine: Engine, own: Rows) -> Assignment:
            values = among_all_columns(engine.party, self.grid.encode(own), widths)
            scores = wide_product(engine, slopes, values, SLOPE_BITS, matmul) + intercepts
            return Assignment.without_distances(engine, scores)

        widths = columns.widths
        cuts = block_spans(columns.rows, 4 * max(len(slopes), columns.width))
        return map_and_store(engine, assign, [columns.stored[span] for span in cuts])


MODELS: dict[str, type[ClusterModel]] = {"kmeans": KMeansModel, "kmedoids": KMedoidsModel}
