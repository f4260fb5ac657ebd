"""The search among all projected points for the one nearest each of a few targets."""

import numpy as np

from colonnade_core.algorithms.assignment import Assignment, Centres
from colonnade_core.algorithms.pca import COORDINATE_BITS
from colonnade_core.algorithms.points import Points
from colonnade_core.algorithms.shared_points import in_runs
from colonnade_core.sharing import Bits, Engine, Shares, selection, snp

_OUTSIDER_BIT = 61  # Added to the distance of a row that is no member, it outweighs any other.


class NearestRows:
    """For each target, the first of the nearest rows, if its squared distance is below a limit.

    With `clusters`, target j is offered only the members of cluster j.
    """

    def __init__(
        self,
        engine: Engine,
        points: Points,
        targets: Shares,
        limits: Shares,
        clusters: list[Assignment] | None = None,
    ) -> None:
        self._points = points
        prepared = Centres.prepare(engine, targets)

        def search(engine: Engine, number: int) -> tuple[Bits, Shares]:
            block = points.blocks[number]
            distances = prepared.scores(engine, block) + block.norms
            if clusters is not None:
                outsiders = engine.negate(clusters[number].marks)
                distances += engine.to_ring(outsiders, 64 - _OUTSIDER_BIT) * (1 << _OUTSIDER_BIT)
            return selection.argmin_and_minimum(engine, in_runs(distances, points.rows), 63)

        self._in_run, least = zip(
            *engine.map_blocks(search, range(len(points.blocks))), strict=True
        )
        best = selection.argmin(engine, snp.column_stack([limits, *least]).T, 63)
        self.found = engine.negate(best[0])
        self._run = snp.split(best[1:].T, np.cumsum([runs.shape[1] for runs in least]), axis=1)

    def fetch(self, engine: Engine) -> Shares:
        """Return each point's coordinates and row in the table, and zeros where none was found."""

        def fetch(engine: Engine, number: int) -> Shares:
            block = self._points.blocks[number]
            marks = engine.and_(self._in_run[number], self._run[number]).transpose(1, 2, 0)
            chosen = engine.to_ring(marks.reshape(len(marks), -1)[:, : block.rows], COORDINATE_BITS)
            return block.fetch(engine, chosen, COORDINATE_BITS)

        found = snp.sum(engine.map_blocks(fetch, range(len(self._in_run))), axis=0)
        return engine.widen(found, COORDINATE_BITS)
