"""Lloyd's k-means on shares. Nothing is opened but one stop bit an iteration."""

from collections.abc import Callable

import numpy as np

from colonnade_core.algorithms.assignment import Centres
from colonnade_core.algorithms.partition import (
    add_blocks,
    means_of,
    member_totals,
    squared_gaps,
)
from colonnade_core.algorithms.points import Block, Points
from colonnade_core.errors import open_input_error
from colonnade_core.linalg.fixed_point import RESOLUTION_BITS, Bounds, Moments
from colonnade_core.sharing import Engine, Factor, Shares, selection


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
    all_totals = _column_totals(engine, points)
    [present] = engine.factors(centres)
    for iteration in range(1, max_iter + 1):
        totals = _cluster_totals(engine, points, Centres.of(engine, present), all_totals)
        means, empty = means_of(engine, points, totals)
        centres = means + engine.product(engine.factors(empty)[0], present)
        previous, [present] = present, engine.factors(centres)
        on_iteration(iteration)
        if iteration == max_iter or _has_settled(engine, present - previous, tolerance):
            break
    return centres, iteration


def scaled_tolerance(
    tol: float, moments: Moments, scale: float, width: int, bounds: Bounds
) -> Shares:
    """Return shares of `tol` times the mean variance of all holders' columns."""
    terms = np.minimum(moments.variances * scale * scale * tol, bounds.distance) / max(width, 1)
    tolerance: Shares = terms.astype(np.uint64).sum(keepdims=True)
    return tolerance


def check_resolution(engine: Engine, centres: Shares, blurred: bool) -> None:
    """Refuse a result that rounding may have decided.

    That takes both a holder whose distinct rows the encoding blurs, and two centres so close that
    the blur matters. Only the refusal is opened.
    """
    gaps = squared_gaps(engine, centres)
    close = engine.is_negative(gaps - np.uint64(blurred << 2 * RESOLUTION_BITS))
    if engine.announce(selection.any_of(engine, close)):
        raise open_input_error(
            "Some clusters lie too close together, beside the data's full range, to be told apart "
            "exactly. An extreme outlier or, with --scale none, one very large column does this: "
            "correct the outlier, scale the columns or lower k."
        )


def _column_totals(engine: Engine, points: Points) -> Shares:
    """Return the sum of all points, and their count as a last column."""
    sums = np.sum([block.total for block in points.blocks], axis=0)
    return np.concatenate([sums, engine.constant(points.rows)])


def _cluster_totals(engine: Engine, points: Points, centres: Centres, all_totals: Shares) -> Shares:
    """Return the sum of each centre's nearest points, and their count as a last column."""

    def add_up(engine: Engine, block: Block) -> Shares:
        marks = centres.nearest(engine, block, points.bounds.distance_bits)
        # The first cluster has whatever the others lack, which saves its row of traffic.
        return member_totals(engine, points, block, marks[1:])

    others = add_blocks(engine, points, engine.map_blocks(add_up, points.blocks))
    return np.vstack([all_totals - others.sum(axis=0), others])


def _has_settled(engine: Engine, shifts: Factor, tolerance: Shares) -> bool:
    moved = engine.is_negative(tolerance - engine.product(shifts, shifts).sum(keepdims=True))
    return engine.announce(engine.negate(moved))
