"""Principal components of all holders' columns together, min-max normalised and weighted.

1. The holders compute shares of the covariance C, exactly.
2. The leader draws a rotation Q, and Q C Q' is opened to the arbiter. That shows it the
   eigenvalues and nothing else, since every matrix with those is equally likely.
3. The arbiter picks the components to keep, and shares their weights and eigenvectors, which are
   rotated back.
4. The holders find each component's range, and scale it to the root of its weight.

Plain squared distances between the resulting points are the method's weighted distances. No holder
learns a covariance, a loading, a weight, a range or a projection.
"""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from colonnade_core.algorithms.inputs import Columns, Rows
from colonnade_core.crypto.streams import SEED_BYTES, Stream
from colonnade_core.disclosure import THE_ARBITER, Disclosure
from colonnade_core.errors import open_input_error
from colonnade_core.linalg.arrays import Words, signed, spans, words
from colonnade_core.linalg.fixed_point import Bounds, Grid, Moments, fraction_bits
from colonnade_core.linalg.products import inner, matmul
from colonnade_core.points.blocks import block_spans, in_runs, project_own
from colonnade_core.points.point_table import Points, computed_points
from colonnade_core.progress import Progress
from colonnade_core.sharing import Engine, Shares, selection, snp
from colonnade_core.sharing.functions import divide, wide_product

COLUMN_LIMIT = 2_000  # Time grows with the cube of the columns.
POINT_BITS = 30  # Fraction bits of the points, which lie within 1 of each other and of zero.
COORDINATE_BITS = POINT_BITS + 2  # Enough for a coordinate, or for a row's number.
AXIS_BITS = 31  # The extra fraction bits of a row times an axis.
NULL_SHARE = 1e-10  # A component with less of the variance is dropped.

EIGENVALUES = Disclosure(
    "the eigenvalues of the covariance of all the columns, and so how many components are kept",
    THE_ARBITER,
    "all rows",
    2**64,
)

_INPUT_BITS = 29
_UNIT_BITS = 60  # Of rotations and eigenvectors.
_WEIGHT_BITS = 20
# Columns are stretched by unequal amounts of about this size. That splits repeated eigenvalues,
# whose eigenvectors would otherwise depend on the rotation.
_NUDGE = 2.0**-24


@dataclass(frozen=True, repr=False)
class Projection:
    """The secret linear map from holders' columns to points."""

    grid: Grid
    widths: Sequence[int]
    axes: Shares  # Components by columns. Those of dropped components are zero.
    kept: Shares

    def points(self, engine: Engine, own: Rows, k: int) -> Points:
        """Project fitted rows, in blocks sized for up to k centres."""
        [axes] = engine.mask(self.axes)
        width = sum(self.widths)

        def project(engine: Engine, rows: Rows) -> Shares:
            products = project_own(engine, axes, self.grid.encode(rows), self.widths)
            return engine.truncate(products + engine.constant(1 << AXIS_BITS - 1), AXIS_BITS)

        def in_pieces(engine: Engine, rows: Rows) -> Shares:
            """Truncating takes several times the memory of its values."""
            return snp.hstack([project(engine, rows[p]) for p in block_spans(len(rows), width)])

        blocks = computed_points(engine, own, block_spans(len(own), max(k, width // 3)), in_pieces)
        reach = (1 << POINT_BITS) + (1 << POINT_BITS - 8)  # With room for rounding.
        bounds = Bounds(reach, len(own) * reach, reach**2)
        return Points(blocks, len(own), len(self.axes), bounds, len(own))


def fit(
    engine: Engine,
    columns: Columns,
    coarse: Grid,
    moments: Moments,
    components: int | float | None,
    progress: Progress,
) -> Projection:
    """Return the projection on a count of components, on a share of the variance, or on all."""
    count = _most_components(columns, components)
    bits = fraction_bits(columns.rows, columns.width)
    extra = min(_INPUT_BITS - bits, bits)
    scale = math.ldexp(coarse.scale, extra)
    grid = Grid(coarse.origins, np.rint(moments.means * scale), scale, coarse.reach * 4**extra)

    progress("finding components", 0, 3)
    covariance = _covariance(engine, columns, grid, extra)
    rotation = draw_rotation(engine, columns.width, secrets.token_bytes(SEED_BYTES))
    rotated = wide_product(engine, rotation, covariance, _UNIT_BITS, matmul)
    rotated = wide_product(engine, rotated, rotation, _UNIT_BITS, inner)
    share = components if isinstance(components, float) else None
    decompose = partial(eigendecompose, count=count, share=share, extra=extra)
    answer = engine.reveal_to_arbiter(rotated, EIGENVALUES, decompose, (count, columns.width + 3))
    vectors = _face_one_way(
        engine, wide_product(engine, answer[:, 3:], rotation, _UNIT_BITS, matmul)
    )
    kept, gains, weights = answer[:, :3].T

    progress("finding components", 1, 3)
    ranges = _ranges(
        engine, columns, grid, wide_product(engine, vectors, gains[:, None], _UNIT_BITS)
    )
    lengths = divide(engine, weights, ranges, POINT_BITS + AXIS_BITS - _WEIGHT_BITS)
    axes = wide_product(engine, vectors, lengths[:, None], _UNIT_BITS)
    progress("finding components", 2, 3)
    return Projection(grid, columns.widths, axes, kept.sum(keepdims=True))


def _most_components(columns: Columns, components: int | float | None) -> int:
    """Return a public bound, so that no shape shows how many components are kept."""
    if not 0 < columns.width <= COLUMN_LIMIT:
        raise open_input_error(
            f"k-medoids takes 1 to {COLUMN_LIMIT:,} encoded columns, and the data have "
            f"{columns.width:,}. Leave some out, or use k-means."
        )
    count = components if isinstance(components, int) else columns.width
    if count > columns.width:
        raise open_input_error(
            f"{count} components are more than there are encoded columns: {columns.width}."
        )
    return min(count, max(columns.rows - 1, 1))


def _covariance(engine: Engine, columns: Columns, grid: Grid, extra: int) -> Shares:
    """Return the sums of products of columns, less 2 * `extra` bits so that they fit a word."""

    def products(engine: Engine, rows: Rows) -> Shares:
        values = grid.encode(rows)
        halves = np.empty((2 * len(values), values.shape[1]), np.uint64)
        halves[0::2] = tops = words(signed(values) + (1 << extra - 1) >> extra)
        halves[1::2] = values - (tops << np.uint64(extra))
        return engine.own_gram(halves, sizes)

    def add_up(engine: Engine, rows: Rows) -> Shares:
        pieces = block_spans(len(rows), width)
        return reduce(add, (products(engine, rows[piece]) for piece in pieces))

    width, sizes = columns.width, [2 * width for width in columns.widths]
    # Wide tables get long blocks, or a matrix for each would outgrow the data.
    cuts = spans(columns.rows, max(block_spans(columns.rows, width)[0].stop, 32 * width))
    sums = reduce(add, engine.schedule.map_shards(add_up, [columns.stored[span] for span in cuts]))
    high, mixed, low = sums[0::2, 0::2], sums[0::2, 1::2], sums[1::2, 1::2]
    return high + engine.truncate(mixed + mixed.T + engine.truncate(low, extra), extra)


def draw_rotation(engine: Engine, width: int, seed: bytes) -> Shares:
    """Return a uniformly random rotation that the leader alone knows, times the nudge."""
    rotation = np.eye(width)
    if engine.is_leader and engine.holders > 1:
        drawn = Stream(seed, "rotation").words((2, width, width))
        radii, angles = (drawn + 1.0) / 2.0**64
        rotation, triangle = np.linalg.qr(np.sqrt(-np.log(radii)) * np.cos(2 * np.pi * angles))
        rotation *= np.copysign(1, triangle.diagonal())
    stretches = 1 + _NUDGE * np.expm1(np.arange(width) / width)
    return engine.constant(np.rint(np.ldexp(rotation * stretches, _UNIT_BITS)))


def eigendecompose(rotated: Words, count: int, share: float | None, extra: int) -> Words:
    """At the arbiter, return a row for each component: kept, gain, weight and eigenvector.

    The gain is the largest power of two with which the component's range stays under 2^61, and
    the weight is given as its root, times the gain.
    """
    matrix = signed(rotated).astype(np.float64)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    total, values, vectors = matrix.trace(), values[::-1][:count], vectors.T[::-1][:count]
    kept = values > max(NULL_SHARE * total, 4 * len(matrix))  # Less may be mere rounding.
    kept &= values[0] * 4**extra > 2.0**38  # Data that are nearly zero would overflow weights.
    if share is not None:
        kept &= values.cumsum() - values <= share * total
    answer = np.zeros((count, len(matrix) + 3))
    values = values[kept]
    gains = np.exp2(np.floor(60 - extra - np.log2(values * 1.1) / 2))
    weights = np.ldexp(np.sqrt(values / values.sum()) * gains, _WEIGHT_BITS)
    answer[kept] = np.column_stack(
        [kept[kept], gains, weights, np.ldexp(vectors[kept], _UNIT_BITS)]
    )
    return words(np.rint(answer))


def _face_one_way(engine: Engine, vectors: Shares) -> Shares:
    """Fix each eigenvector's sign. It changes no distance, but would change their rounding."""
    direction = words(np.random.RandomState(0).randint(1 << 24, size=vectors.shape[1]))
    backwards = engine.to_ring(engine.is_negative(engine.truncate(vectors, 30) @ direction))
    return vectors - engine.multiply(2 * backwards[:, None], vectors)


def _ranges(engine: Engine, columns: Columns, grid: Grid, axes: Shares) -> Shares:
    """Return the greatest less the least projection on each axis."""
    [factor] = engine.mask(axes)
    widths, searched = columns.widths, columns.rows * len(axes) // 16

    def extremes(engine: Engine, rows: Rows) -> Shares:
        values = project_own(engine, factor, grid.encode(rows), widths)
        half = -(-values.shape[1] // 2)
        first, second = values[:, :half], values[:, -half:]
        _, drop = engine.negative_part(second - first, 63)  # One comparison serves both ends.
        runs = in_runs(snp.vstack([first + drop, drop - second]), searched)
        return selection.minimum(engine, runs, 63)

    blocks = [columns.stored[span] for span in block_spans(columns.rows, columns.width)]
    runs = snp.hstack(engine.schedule.map_shards(extremes, blocks))
    least, negated_greatest = snp.split(selection.minimum(engine, runs.T, 63), 2)
    return -negated_greatest - least
