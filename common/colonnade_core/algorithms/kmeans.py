"""Lloyd's k-means on shares. Nothing is opened but one stop bit an iteration."""

from collections.abc import Callable

import numpy as np

from colonnade_core.algorithms.assignment import Centres
from colonnade_core.algorithms.partition import means_of, nearest_totals, squared_gaps
from colonnade_core.algorithms.points import Points
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.errors import open_input_error
from colonnade_core.linalg.arrays import words
from colonnade_core.linalg.fixed_point import RESOLUTION_BITS, Bounds, Moments
from colonnade_core.sharing import Bits, Engine, Masked, Shares, StopBits, selection, snp

ITERATIONS = Disclosure("the number of iterations run", EVERYONE, "all rows")
TOO_CLOSE = Disclosure(
    "whether the clusters lie too close together to be told apart", EVERYONE, "all rows", rare=True
)


def lloyd(
    engine: Engine,
    points: Points,
    centres: Shares,
    max_iter: int,
    tolerance: Shares,
    on_iteration: Callable[[int], None],
) -> tuple[Shares, int]:
    """Return the final centres and the number of iterations run.

    An empty cluster keeps its centre. As in scikit-learn, the loop ends once the centres' total
    squared shift is at most the tolerance; unchanged labels give a shift of exactly zero.
    """
    [present] = engine.mask(centres)
    stop = StopBits(ITERATIONS.sized(max_iter))
    for iteration in range(1, max_iter + 1):
        totals = nearest_totals(engine, points, Centres.of(engine, present))
        means, empty = means_of(engine, points, totals)
        centres = means + engine.product(engine.mask(empty)[0], present)
        previous, [present] = present, engine.mask(centres)
        on_iteration(iteration)
        shifts = present - previous
        if iteration == max_iter or stop.announce(engine, _converged(engine, shifts, tolerance)):
            break
    return centres, iteration


def scaled_tolerance(
    tol: float, moments: Moments, scale: float, width: int, bounds: Bounds
) -> Shares:
    """Return shares of `tol` times the mean variance of all holders' columns."""
    terms = np.minimum(moments.variances * scale * scale * tol, bounds.distance) / max(width, 1)
    return snp.as_shares(terms.astype(np.uint64).sum(keepdims=True))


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
            "exactly. An extreme outlier or, with --scale none, one very large column does this: "
            "correct the outlier, scale the columns or lower k."
        )


def _converged(engine: Engine, shifts: Masked, tolerance: Shares) -> Bits:
    moved = engine.is_negative(tolerance - engine.product(shifts, shifts).sum())
    return engine.negate(moved)
