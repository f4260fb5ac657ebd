"""The search among all projected points for the one nearest each of a few targets."""

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Assignment, Centres
from colonnade_core.algorithms.clustering.kmedoids.pca import COORDINATE_BITS
from colonnade_core.points.blocks import Block
from colonnade_core.points.point_table import Points
from colonnade_core.points.shared_blocks import in_runs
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
        prepared, all_rows = Centres.prepare(engine, targets), points.rows

        def search(engine: Engine, block: Block, members: Assignment | None) -> tuple[Bits, Shares]:
            distances = prepared.scores(engine, block) + block.norms
            if members is not None:
                outsiders = engine.negate(members.marks)
                distances += engine.to_ring(outsiders, 64 - _OUTSIDER_BIT) * (1 << _OUTSIDER_BIT)
            return selection.argmin_and_minimum(engine, in_runs(distances, all_rows), 63)

        found = points.map(engine, search, clusters or [None] * len(points.blocks))
        self._in_run, least = zip(*found, strict=True)
        best = selection.argmin(engine, snp.column_stack([limits, *least]).T, 63)
        self.found = engine.negate(best[0])
        self._run = snp.split(
            best[1:].T, np.cumsum([runs.shape[1] for runs in least[:-1]], dtype=int), axis=1
        )

    def fetch(self, engine: Engine) -> Shares:
        """Return each point's coordinates and row in the table, and zeros where none was found."""

        def fetch(engine: Engine, block: Block, in_run: Bits, run: Bits) -> Shares:
            marks = engine.and_(in_run, run).transpose(1, 2, 0)
            chosen = engine.to_ring(marks.reshape(len(marks), -1)[:, : block.rows], COORDINATE_BITS)
            return block.fetch(engine, chosen, COORDINATE_BITS)

        found = self._points.sum(engine, fetch, self._in_run, self._run)
        return engine.widen(found, COORDINATE_BITS)
