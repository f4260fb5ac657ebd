"""What k-means and k-medoids have in common, and the steps in which they differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from colonnade_core.algorithms.clustering.assignment import (
    Assignment,
    long_sum_shift,
    squared_gaps,
    sum_rows,
)
from colonnade_core.algorithms.clustering.sampling import Sample, take_sample
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.linalg.arrays import words
from colonnade_core.linalg.fixed_point import RESOLUTION_BITS, Moments
from colonnade_core.points.point_table import Points
from colonnade_core.sharing import Bits, Engine, Shares, snp

OnIteration = Callable[[int], None]

ITERATIONS = Disclosure("the number of iterations run", EVERYONE, "all rows")
TOO_CLOSE = Disclosure(
    "whether the clusters lie too close together to be told apart", EVERYONE, "all rows", rare=True
)


class Method(ABC):
    """A method's points and its steps.

    A solution has a row for each cluster, which starts with the centre's coordinates.
    """

    points: Points
    moments: Moments  # Of this holder's columns.
    scale: float  # Of the points' coordinates.
    sum_shift: int  # Low bits that sums of distances lose.
    blurred: bool  # Whether rounding makes some of this holder's distinct rows look alike.

    def sample(self, engine: Engine, columns: Columns, settings: ClusterSettings) -> Sample:
        """Return the points to fit on. A sample's centres may give larger sums of distances."""
        sample = take_sample(engine, self.points, columns, self.moments, settings)
        if sample.points is not self.points:
            self.sum_shift = max(long_sum_shift(self.points), long_sum_shift(sample.points))
        return sample

    def at(self, engine: Engine, rows: list[int]) -> Shares:
        """Return the solution whose centres are these rows."""
        return self.points.at(rows)

    def locate(self, engine: Engine, points: Points, centres: Shares) -> Shares:
        """Return the solution for centres that are among the points, at unknown rows."""
        return centres

    @abstractmethod
    def refine(
        self,
        engine: Engine,
        points: Points,
        solution: Shares,
        max_iter: int,
        on_iteration: OnIteration,
    ) -> tuple[Shares, int]:
        """Return a better solution, and the iterations that it took."""

    def resume(
        self, engine: Engine, points: Points, max_iter: int, on_iteration: OnIteration
    ) -> tuple[Shares, int]:
        """Like `refine`, from a saved model's solution."""
        raise NotImplementedError

    @abstractmethod
    def assign(self, engine: Engine, points: Points, solution: Shares) -> list[Assignment]: ...

    def inertia(self, engine: Engine, points: Points, assignments: list[Assignment]) -> Shares:
        return sum_rows(engine, points, [part.distances for part in assignments], self.sum_shift)

    def within(
        self, engine: Engine, solution: Shares, assignments: list[Assignment], inertia: Shares
    ) -> Shares:
        """Return the sum of squares that the clusters leave unexplained."""
        return inertia

    def too_close(self, engine: Engine, solution: Shares) -> Bits:
        return too_close(engine, solution, self.blurred)

    @abstractmethod
    def model(self, engine: Engine, solution: Shares) -> ModelPart: ...


def too_close(engine: Engine, centres: Shares, blurred: bool) -> Bits:
    """Return for each pair of centres whether rounding may have decided between them.

    That takes both a holder whose distinct rows the encoding blurs, and centres so close that the
    blur matters.
    """
    blur = snp.as_shares(words(blurred << 2 * RESOLUTION_BITS))  # Each holder adds its own.
    return engine.is_negative(squared_gaps(engine, centres) - blur)
