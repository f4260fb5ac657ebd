"""All the points of a job, and the passes over their blocks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import add
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from colonnade_core import spill
from colonnade_core.linalg.arrays import Flags, Ints, Shape, spans
from colonnade_core.linalg.fixed_point import Bounds, Grid, Moments
from colonnade_core.linalg.rows import Rows, pool_of
from colonnade_core.points.blocks import Block, SharedBlock, TransientBlock
from colonnade_core.points.columns import EACH_BOUND, LARGEST_BOUND, Columns
from colonnade_core.pool import IN_PROCESS, Pool
from colonnade_core.sharing import Bits, Engine, Gather, Shares, snp
from colonnade_core.sharing.engine import bits_to_widen
from colonnade_core.sharing.scheduling import BLOCKS_IN_FLIGHT

BLOCK_VALUES = 1 << 19  # Rows x clusters in one block.
_BLOCKS_A_TASK = 16
_PUBLIC_EXPONENTS = {"standard": 0, "minmax": -1}

_Result = TypeVar("_Result")


@dataclass(frozen=True, repr=False)
class Points:
    blocks: Sequence[Block]
    rows: int
    width: int
    bounds: Bounds
    weight: int  # A bound on the sum of the rows' weights. Outside a weighted sample each is 1.
    pool: Pool = IN_PROCESS  # Where the blocks' values lie.

    @property
    def is_long(self) -> bool:
        """Whether a pass has more blocks than run at once."""
        return len(self.blocks) > BLOCKS_IN_FLIGHT

    def map(
        self, engine: Engine, work: Callable[..., _Result], *beside: Sequence[Any]
    ) -> list[_Result]:
        """Return `work(engine, block, ...)` for each block, with its item of each list `beside`.

        It may run on a worker, and more than once, so it must open nothing.
        """
        return engine.schedule.map_shards(work, self.blocks, *beside)

    def sum(self, engine: Engine, work: Callable[..., Shares], *beside: Sequence[Any]) -> Shares:
        return reduce(add, self.map(engine, work, *beside))

    def at(self, rows: ArrayLike) -> Shares:
        """Return the points at rows that the holders know. The arbiter may give any rows."""
        numbers, places = np.divmod(rows, self.blocks[0].rows)
        wanted = [(self.blocks[n], places[numbers == n]) for n in np.unique(numbers)]
        tasks = (wanted[span] for span in spans(len(wanted), _BLOCKS_A_TASK))
        found = snp.zeros((len(places), self.width))
        found[np.argsort(numbers, kind="stable")] = snp.hstack([*self.pool.map(_take, tasks)]).T
        return found


def _take(wanted: list[tuple[Block, Ints]]) -> Shares:
    taken = []
    for block, rows in wanted:
        taken.append(block.take(rows))
        spill.evict()  # A few rows can bring in all their block, and quickly.
    return snp.hstack(taken)


def fit_grid(engine: Engine, columns: Columns, *, may_drift: bool = False) -> tuple[Grid, Moments]:
    """Choose the fixed-point encoding. Unscaled data open a power-of-two bound to the holders.

    So do data that `may_drift`, as their scales were fitted on other rows.
    """
    moments = Moments.of(columns.stored)
    exponent = _PUBLIC_EXPONENTS.get(columns.scaling)
    if exponent is None or may_drift:
        own = moments.exponent if exponent is None else max(moments.exponent, exponent)
        exponent = engine.announce_largest(own, EACH_BOUND, LARGEST_BOUND)
    return Grid.fit(moments, exponent, columns.rows, columns.width), moments


def own_points(
    engine: Engine,
    columns: Columns,
    grid: Grid,
    bounds: Bounds,
    k: int,
    *,
    reused: bool,
    bits: int = 64,
) -> Points:
    """Return the holders' columns in blocks sized for up to k centres, masked now if `reused`.

    Products with them are right modulo 2^bits.
    """
    own, rows, width = columns.stored, columns.rows, columns.width
    blocks = [
        TransientBlock(engine.party, span, own[span], grid, columns.widths, bits)
        for span in spans(rows, BLOCK_VALUES // max(k, width // 4, 4))
    ]
    if not reused:
        return Points(blocks, rows, width, bounds, rows, pool_of(own))
    keep = spill.Collection().keep
    masked = engine.schedule.map_shards(lambda e, block: block.masked(e, keep), blocks, reused=True)
    return Points(masked, rows, width, bounds, rows)


def computed_points(
    engine: Engine, own: Rows, cuts: Sequence[slice], coordinates: Callable[[Engine, Rows], Shares]
) -> list[Block]:
    """Return a block for each cut of the holders' rows, at `coordinates` that nobody knows."""
    keep = spill.Collection().keep

    def make_block(engine: Engine, span: slice, rows: Rows) -> Block:
        return SharedBlock(engine, span, coordinates(engine, rows), keep)

    return engine.schedule.map_shards(make_block, cuts, [own[span] for span in cuts], reused=True)


def map_and_store(
    engine: Engine, work: Callable[..., _Result], blocks: Sequence[Any]
) -> list[_Result]:
    """Return `work` of each block: a dataclass of arrays, which go to disk if all are too large."""
    keep = spill.Collection().keep

    def stored(engine: Engine, block: object) -> Any:
        result: Any = work(engine, block)
        return replace(result, **{name: keep(array) for name, array in vars(result).items()})

    return engine.schedule.map_shards(stored, blocks)


def join_blocks(parts: Iterable[Bits], shape: Shape) -> Bits:
    """Return the bits of all rows, which lie along the last axis, from those of each block."""
    return snp.as_bits(spill.joined((snp.addend(part) for part in parts), shape, np.bool_))


def gather_picks(
    engine: Engine, points: Points, picks: Ints, picked: Flags
) -> tuple[Shares, Shares]:
    """Return every holder's picks in turn, and how many earlier holders picked each too."""
    count, holders = len(picks), range(engine.holders)
    bits, width = bits_to_widen(points.bounds.coordinate), points.width
    paced = points.is_long

    def from_block(engine: Engine, block: Block) -> Shares:
        # Picks in other blocks take rows of zeros, so that nobody learns how many lie in this one.
        here = (block.span.start <= picks) & (picks < block.span.stop)
        rows = np.where(here, picks - block.span.start, block.rows + np.arange(count))
        table = np.zeros((block.rows + count, width + 1), np.uint64)
        table[: block.rows, :-1] = snp.addend(block.take(slice(None))).T
        table[: block.rows, -1] = picked[block.span]
        requests = []
        for owner, chooser in product(holders, holders):
            tables, widths = [table[:, :-1][:, block.columns_of(owner)]], [bits]
            if owner < chooser:
                tables.append(table[:, -1])
                widths.append(pick_count_bits(engine))
            requests.append(Gather(owner, chooser, rows, tables, widths))
        found = snp.zeros((len(holders), count, width + 1))
        gathered = engine.gather(requests, paced=paced)
        for request, (values, *flags) in zip(requests, gathered, strict=True):
            found[request.chooser, :, :-1][:, block.columns_of(request.owner)] += values
            for flag in flags:
                found[request.chooser, :, -1] += flag
        return found.reshape(-1, width + 1)

    found = points.sum(engine, from_block)
    return engine.widen(found[:, :-1], bits), found[:, -1]


def pick_count_bits(engine: Engine) -> int:
    return engine.holders.bit_length() + 1
