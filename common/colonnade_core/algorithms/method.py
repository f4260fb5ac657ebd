"""What k-means and k-medoids have in common, and the steps in which they differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from colonnade_core.algorithms.assignment import Assignment
from colonnade_core.algorithms.inputs import ModelPart
from colonnade_core.algorithms.partition import squared_gaps, sum_rows
from colonnade_core.algorithms.points import Points
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.errors import open_input_error
from colonnade_core.linalg.arrays import words
from colonnade_core.linalg.fixed_point import RESOLUTION_BITS
from colonnade_core.sharing import Engine, Shares, selection, snp

OnIteration = Callable[[int], None]

ITERATIONS = Disclosure("the number of iterations run", EVERYONE, "all rows")
TOO_CLOSE = Disclosure(
    "whether the clusters lie too close together to be told apart", EVERYONE, "all rows", rare=True
)


class Method(ABC):
    """A method's points, masked once, and its steps.

    A solution has a row for each cluster, which starts with the centre's coordinates.
    """

    points: Points
    sample: Points  # The points to fit on, which may be all.
    scale: float  # Of the points' coordinates.
    sum_shift: int  # Low bits that sums of distances lose.
    blurred: bool  # Whether rounding makes some of this holder's distinct rows look alike.

    def at(self, engine: Engine, rows: list[int]) -> Shares:
        """Return the solution whose centres are these rows."""
        return self.points.at(rows)

    def locate(self, engine: Engine, points: Points, centres: Shares) -> Shares:
        """Return the solution whose centres are these of the points, at unknown rows."""
        return centres

    @abstractmethod
    def refine(
        self, engine: Engine, solution: Shares, max_iter: int, on_iteration: OnIteration
    ) -> tuple[Shares, int]:
        """Return a better solution, and the iterations that it took."""

    @abstractmethod
    def assign(self, engine: Engine, points: Points, solution: Shares) -> list[Assignment]: ...

    def inertia(self, engine: Engine, assignments: list[Assignment]) -> Shares:
        return sum_rows(engine, [part.distances for part in assignments], self.sum_shift)

    def within(
        self, engine: Engine, solution: Shares, assignments: list[Assignment], inertia: Shares
    ) -> Shares:
        """Return the sum of squares that the clusters leave unexplained."""
        return inertia

    def check_resolution(self, engine: Engine, solution: Shares) -> None:
        check_resolution(engine, solution, self.blurred)

    @abstractmethod
    def model(self, engine: Engine, solution: Shares) -> ModelPart: ...


def check_resolution(engine: Engine, centres: Shares, blurred: bool) -> None:
    """Refuse a result that rounding may have decided.

    That takes both a holder whose distinct rows the encoding blurs, and two centres so close that
    the blur matters. Only the refusal is opened.
    """
    gaps = squared_gaps(engine, centres)
    blur = snp.as_shares(words(blurred << 2 * RESOLUTION_BITS))  # Each holder adds its own.
    close = engine.is_negative(gaps - blur)
    if engine.announce(selection.any_of(engine, close), TOO_CLOSE):
        raise open_input_error(
            "Some clusters lie too close together, beside the data's full range, to be told apart "
            "exactly. An extreme outlier or, without scaling, one very large column does this: "
            "correct the outlier, scale the columns or lower k."
        )
