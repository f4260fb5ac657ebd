"""What a coreset costs each person, and so its size and its noise. All follows from public sizes.

If one row moves a vector of integer sums by at most R, discrete Gaussian noise of scale s lets the
sums tell at most R^2 / 2s^2 nats about that row, even to someone who knows all the others
(Canonne, Kamath and Steinke, 2020). The prices of successive sums add up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

RADIUS = 1 << 10  # Of a whole clipped row, in steps of the grid.
# Centres stay well within 3 radii. One beyond would only lose or gain rows, and never fail a job.
REACH = 3 * RADIUS
DISTANCE_BITS = ((RADIUS + REACH) ** 2).bit_length() + 1
# What each held-out row pays. A rare class's scores need it, and no partner may know of one.
HELD_OUT_BITS = 1.0

_USUAL_ROWS, _ROWS_A_CLUSTER = 10_000, 500
_USUAL_CELLS, _CELLS_A_CLUSTER, _CELLS_A_CLASS = 64, 4, 16
_LEAST_BITS, _MOST_BITS = 0.25, 1.0
_LAST_SHARE = 0.35  # Of the price, for the pass that gives the final centres.
_LEAST_SPREAD = 1e-12


@dataclass(frozen=True)
class Pass:
    """The noise of one Lloyd pass."""

    sum_noise: float
    count_noise: float
    prior: int  # A cell of this many rows moves half way from its last centre to its noisy mean.

    @classmethod
    def costing(cls, bits: float, widths: Sequence[int], spreads: Sequence[float]) -> "Pass":
        width = sum(widths)
        for_counts = bits / (1 + 2 * math.sqrt(width))
        sum_noise = noise_scale(RADIUS, bits - for_counts)
        deviation = grid_scale(widths, spreads) * math.sqrt(_total(spreads) / width)
        return cls(sum_noise, noise_scale(1, for_counts), math.ceil(0.7 * sum_noise / deviation))


def noise_scale(sensitivity: float, bits: float) -> float:
    """Return the noise under which sums that a row moves by this norm tell `bits` about it."""
    return sensitivity / math.sqrt(2 * bits * math.log(2))


def sample_size(k: int = 1, classes: int = 1) -> int:
    """Return how many rows to fit on, if the table has them."""
    return max(_USUAL_ROWS * (2 if classes > 2 else 1), _ROWS_A_CLUSTER * k)


def default_bits(rows: int, classes: int = 1) -> float:
    """Return what each of a sample's rows pays. A small sample needs more from each."""
    return min(max(round(1250 * max(classes, 2) / max(rows, 1), 2), _LEAST_BITS), _MOST_BITS)


def most_default_bits(rows: int, classes: int, *, validated: bool) -> float:
    """Return the most that one person pays by default, whether fitted on or held out."""
    return max(default_bits(rows, classes), HELD_OUT_BITS if validated else 0)


def most_cells(k: int = 1, classes: int = 1) -> int:
    return max(_USUAL_CELLS, 1 << (_CELLS_A_CLUSTER * k - 1).bit_length(), _CELLS_A_CLASS * classes)


def radii(widths: Sequence[int], spreads: Sequence[float]) -> list[float]:
    """Return the length to which each holder clips its part of a row, in the columns' units."""
    lengths = [math.sqrt(max(spread, _LEAST_SPREAD)) for spread in spreads]
    return [
        length + min(4, length * max(1.25, 3 / math.sqrt(max(width, 1))))
        for length, width in zip(lengths, widths, strict=True)
    ]


def grid_scale(widths: Sequence[int], spreads: Sequence[float]) -> float:
    """Return the steps of the grid in one unit, so that the holders' radii make up RADIUS."""
    return RADIUS / math.sqrt(sum(radius * radius for radius in radii(widths, spreads)))


def rows_a_cell(widths: Sequence[int], spreads: Sequence[float], bits: float) -> float:
    """Return the rows at which the noise in a cell's mean is as large as the table's spread."""
    noise = Pass.costing(_LAST_SHARE * bits, widths, spreads).sum_noise
    return noise / grid_scale(widths, spreads) * math.sqrt(sum(widths) / _total(spreads))


def cell_count(
    rows: int,
    widths: Sequence[int],
    spreads: Sequence[float],
    bits: float,
    cells: int,
    classes: int = 1,
) -> int:
    """Return how many cells, up to `cells`, have enough rows for their means to outweigh noise."""
    a_class = min(
        int(rows / rows_a_cell(widths, spreads, bits) / (2 * classes - 1)), cells // classes
    )
    return classes << max(a_class.bit_length() - 1, 0)


def level_bits(bits: float, splits: int) -> list[list[float]]:
    """Divide the price among the passes before the first split, and those after each."""
    weights = [[0.5], *([2 ** (0.75 * level)] * 2 for level in range(splits))]
    unit = (1 - _LAST_SHARE) * bits / sum(map(sum, weights))
    levels = [[unit * weight for weight in level] for level in weights]
    levels[-1].append(_LAST_SHARE * bits)
    return levels


def _total(spreads: Sequence[float]) -> float:
    return sum(max(spread, _LEAST_SPREAD) for spread in spreads)
