"""Each cluster's means in original units: the leader's always, a partner's by its consent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from colonnade.jobs.job import Job
from colonnade.jobs.spec import describe_columns, encoded_names
from colonnade.jobs.steps.aligning import Matched
from colonnade.v1.jobs_pb2 import Feature, Profile
from colonnade.v1.session_pb2 import ProfileColumns
from colonnade_core.algorithms.clustering.profiles import step
from colonnade_core.algorithms.clustering.profiles.sums import SMALLEST_PROFILED, Members
from colonnade_core.algorithms.clustering.types import WITHHELD, ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.linalg.rows import Rows, map_rows
from colonnade_core.link import LEADER, expect
from colonnade_core.sharing import start_engine

_BLOCK_CELLS = 1 << 16
_SPREAD_ROWS = 5_000  # Enough for a rough standard deviation.


class Profiles:
    """One party's side. Make it while the matched table is still there."""

    def __init__(self, job: Job, matched: Matched, settings: ClusterSettings) -> None:
        self._job, party, table = job, job.link.party, matched.table
        self._encoder = job.own.encoder if job.own else None
        self._partners = sorted({*settings.profiled, *settings.noisily_profiled})
        self._settings, self._rows, self._terms = settings, matched.count, ProfileColumns()
        self._transformed: dict[int, Floats] = {}  # Their means do not follow from scaled values.
        self.originals: Rows | None = None
        self._private = table if party in settings.noisily_profiled else None
        if self._encoder is None or table is None:
            return
        if job.plan.leads:
            self._transformed = self._encoder.transformed_columns(table)
        elif party in settings.profiled:
            self.originals = self._encoder.originals(table)
            # Without them the leader could not tell a large difference from a small one.
            spreads = _deviations(_some(self.originals))
            if table.rows < SMALLEST_PROFILED:
                spreads[:] = 0
            self._terms.deviations.extend(float(f"{spread:.2g}") for spread in spreads)
            self._terms.columns.extend(describe_columns(self._encoder.schema))

    def gather(
        self, columns: Columns, k: int, labels: Ints | None, means: dict[int, Floats] | None = None
    ) -> list[Profile]:
        """Return the leader the profiles of its `labels`. Every party must call it.

        A protocol that has opened the partners' exact means gives them as `means`.
        """
        job, noisy, sums = self._job, None, dict[int, Ints]()
        members = Members.of(labels, self._rows, k)
        if self._private is not None:
            from colonnade.tasks.clustering.private_profiles import private_columns

            self._terms, noisy = private_columns(job, self._private, k)
        if self._partners and means is None:
            engine, widths = start_engine(job.link), job.plan.widths
            means, sums = step.reveal(
                engine, self._settings, widths, members, self.originals, noisy
            )
        if job.link.party in self._partners:
            job.link.send_message(LEADER, self._terms)
        if self._encoder is None or labels is None:
            return []
        own = self._encoder.unscale(_cluster_means(columns.stored, labels, k))
        rows = self._encoder.unscale(_some(columns.stored))
        for position, values in self._transformed.items():
            own[:, [position]] = _cluster_means(values[:, None], labels, k)
            rows[:, [position]] = _some(values[:, None])
        profiles = self._of(LEADER, describe_columns(self._encoder.schema), _deviations(rows), own)
        for party in self._partners:
            terms = job.link.receive_message(party, ProfileColumns)
            if party in sums:
                profiles += self._noisy(party, terms, sums[party], members.sizes)
            elif means:
                profiles += self._exact(party, terms, means[party])
        return profiles

    def _exact(self, party: int, terms: ProfileColumns, means: Floats) -> list[Profile]:
        expect(_width(terms) == len(terms.deviations) == means.shape[1], party, terms)
        return self._of(party, terms.columns, np.array(terms.deviations), means)

    def _noisy(self, party: int, terms: ProfileColumns, sums: Ints, sizes: Ints) -> list[Profile]:
        from colonnade.tasks.clustering.private_profiles import means_and_margins

        expect(_width(terms) == len(terms.lows) == len(terms.highs) <= sums.shape[1], party, terms)
        means, margins = means_and_margins(sums[:, : _width(terms)], sizes, terms)
        deviations = np.subtract(terms.highs, terms.lows) / 4
        return self._of(party, terms.columns, deviations, means, margins)

    def _of(
        self,
        party: int,
        columns: Sequence[Feature],
        deviations: Floats,
        means: Floats,
        margins: Floats | None = None,
    ) -> list[Profile]:
        encoded = ((column, name) for column in columns for name in encoded_names(column))
        return [
            Profile(
                holder=self._job.plan.spec.data[party].holder,
                column=name,
                means=means[:, place].tolist(),
                margins=[] if margins is None else margins[:, place].tolist(),
                source=column.name,
                kind=column.kind,
                deviation=0 if column.categories else deviations[place],
            )
            for place, (column, name) in enumerate(encoded)
        ]


def _width(terms: ProfileColumns) -> int:
    return sum(len(encoded_names(column)) for column in terms.columns)


def _some(rows: Rows) -> Floats:
    step = max(len(rows) // _SPREAD_ROWS, 1)
    pieces = map_rows(lambda part: part[::step].copy(), step * -(-_BLOCK_CELLS // step), rows)
    return np.vstack([piece for _, piece in pieces])


def _deviations(rows: Floats) -> Floats:
    with np.errstate(all="ignore"):  # Squares of the largest values overflow.
        deviations: Floats = np.nan_to_num(rows.std(axis=0), posinf=0)
    return deviations


def _cluster_means(points: Rows, labels: Ints, k: int) -> Floats:
    width = points.shape[1]

    def add_up(rows: Floats, groups: Ints) -> tuple[Floats, Ints]:
        groups = np.where(groups == WITHHELD, k, groups)
        cells = groups[:, None] * width + np.arange(width)
        sums = np.bincount(cells.ravel(), rows.ravel(), (k + 1) * width).astype(np.float64)
        return sums.reshape(k + 1, width)[:k], np.bincount(groups, minlength=k + 1)[:k, None]

    sums, counts = np.zeros((k, width)), np.zeros((k, 1), np.int64)
    for _, part in map_rows(add_up, max(_BLOCK_CELLS // max(width, 1), k), points, labels):
        sums += part[0]
        counts += part[1]
    with np.errstate(invalid="ignore"):  # An empty cluster has no mean.
        return sums / counts
