"""One party's state in one job, and the steps that every task is made of.

A task is written once, and every party runs it. A step does nothing at a party that it does not
concern: the arbiter has no table, no policy and no model.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from colonnade import tables
from colonnade.home import Grant, Home, Model
from colonnade.jobs.disclosure import Disclosures
from colonnade.jobs.holding import Files, Holding, packed
from colonnade.jobs.meter import Reading
from colonnade.jobs.spec import protocol_of, scaling_of
from colonnade.v1.jobs_pb2 import ClassifySummary, ClusterSummary, Estimate, JobSpec
from colonnade.v1.session_pb2 import Plan
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.alignment import through_arbiter
from colonnade_core.alignment.limits import OverlapRefusedError
from colonnade_core.errors import FarRowError, InputError, NodeError, open_input_error
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import ARBITER, LEADER, Link
from colonnade_core.progress import Progress, no_progress

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import Encoder, Table


@dataclass(repr=False)
class Matched:
    """Rows that every holder has, in the order of their IDs."""

    count: int
    table: Table | None = None  # None at the arbiter, in a dry run, and once released.
    unmatched: int = 0  # Own rows that some holder lacks.

    def take(self, rows: Ints) -> Matched:
        return Matched(len(rows), None if self.table is None else self.table.take(rows))

    def release(self) -> None:
        """Let go of the table, which is as large as its encoded form."""
        self.table = None


@dataclass(frozen=True, repr=False)
class Result:
    """What a task gives the leader. It is empty at every other party."""

    detail: ClusterSummary | ClassifySummary | Estimate | None = None
    rows: pl.DataFrame | None = None


@dataclass(frozen=True, repr=False)
class Trained:
    """One holder's part of a model that is yet to be saved."""

    algorithm: str
    k: int
    arrays: ModelPart
    details: dict[str, Any] = field(default_factory=dict)


class Session:
    """One party's job. `spec` is that party's view, with its own data sets first."""

    def __init__(
        self,
        link: Link,
        home: Home,
        job_id: str,
        spec: JobSpec,
        *,
        given_starts: bool = False,
        model: Model | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.link, self.home, self.job_id, self.spec = link, home, job_id, spec
        self.given_starts, self.model, self.progress = given_starts, model, progress
        self.leads = link.party == LEADER
        self.holds = link.party != ARBITER
        self.protocol = protocol_of(spec)
        self.scaling = scaling_of(spec)
        self.model_k = model.info.k if model else 0  # The arbiter is told it.
        self.model_algorithm = model.info.algorithm if model else ""  # And this.
        self.plan = Plan()
        self.holding: Holding | None = None
        self.encoder: Encoder | None = None
        self.trained: Trained | None = None
        self.disclosures = Disclosures(spec, link.holders)
        self.disclose = self.disclosures.add
        self.matched_rows = 0
        self.align_seconds = 0.0
        self._aligned = Reading.of(link)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(self.plan.widths)

    @property
    def table(self) -> Table | None:
        """This holder's whole table, until `align` takes it."""
        return self.holding.table if self.holding else None

    @table.setter
    def table(self, table: Table) -> None:
        assert self.holding is not None
        self.holding.table = table

    @property
    def grant(self) -> Grant | None:
        """What this holder's policy gives the leader on the training data."""
        return self.holding.training.grant if self.holding and self.holding.training else None

    def load(self, leader: str, files: Files) -> Holding:
        """Check this holder's policy on the settings, then read its tables."""
        self.home.config.check_size(k=max([*self.spec.cluster.k, *self.spec.classify.k], default=0))
        self.holding = Holding(self.home, leader, self.spec, self.given_starts, self.model)
        self.progress("reading", 0, 0)
        if self.model:
            self.encoder = tables.Encoder.from_json(self.model.details["encoder"])
        schema = self.encoder.schema if self.encoder else None
        self.holding.read(files, joined=self.link.holders > 1, model_schema=schema)
        return self.holding

    def agree(self, plan: Plan) -> None:
        """Take up a plan that this party has checked, and pay for the job."""
        self.home.config.check_size(columns=sum(plan.widths))
        self.plan = plan
        self.disclosures.add_widths()
        if self.holding:
            self.holding.spend_job()

    def check_rows(self, rows: int) -> None:
        """Refuse this many rows of the agreed columns, if they are past this node's limits."""
        self.home.config.check_size(rows=rows, columns=sum(self.widths))

    def align(self) -> Matched:
        """Match the job's rows: the training rows or, for a prediction, the new ones."""
        matched = self._align(self.table, queries=self.spec.HasField("predict"))
        self.matched_rows = matched.count
        if self.holding and not self.spec.dry_run:
            self.holding.table = None
        return matched

    def align_queries(self) -> Matched:
        matched = self._align(self.holding.queries if self.holding else None, queries=True)
        if self.holding:
            self.holding.queries = None
        return matched

    def permit(self, **facts: Any) -> None:
        """Check this holder's policy on facts that it has verified itself."""
        if self.holding:
            self.holding.permit(**facts)

    def spend_queries(self, count: int) -> None:
        if self.holding:
            self.holding.spend_queries(count)

    def fit(self, training: Matched) -> None:
        if self.holding and training.table is not None:
            self.encoder = tables.Encoder.fit(training.table, self.scaling)
            self.holding.notes += self.encoder.notes

    def encode(self, rows: Matched) -> Columns:
        if not self.holds:
            return Columns(np.empty((rows.count, 0)), self.widths, self.scaling)
        assert self.encoder is not None and rows.table is not None
        return Columns(self.encoder.transform(rows.table), self.widths, self.scaling)

    def save(
        self, algorithm: str, k: int, arrays: ModelPart, details: dict[str, Any] | None = None
    ) -> None:
        """Keep this part of the model, if the job asks for it, to be saved when the task ends."""
        if self.holds and self.spec.save_as:
            self.trained = Trained(algorithm, k, arrays, details or {})

    def cost(self) -> Reading:
        """Return what this party has spent since the end of alignment."""
        return Reading.of(self.link) - self._aligned

    def fail(self, message: str) -> NoReturn:
        """End the job for a cause that every party sees. The leader alone states it."""
        if not self.leads:
            self.link.receive(LEADER, "failure", 0)
        raise open_input_error(message)

    def _align(self, table: Table | None, *, queries: bool) -> Matched:
        start = Reading.of(self.link)
        self.progress("aligning", 0, 0)
        try:
            matched = self._match(table, queries)
        except NodeError:  # The others may have had their answer before this party was cut off.
            self.disclosures.add_alignment(queries=queries)
            raise
        self.disclosures.add_alignment(queries=queries)
        if not matched.count:
            self.fail(
                f"The {'rows to predict' if queries else 'data sets'} have no ID in common. Check "
                "that --id names the same kind of ID everywhere; IDs are text, so 007 is not 7."
            )
        self.check_rows(matched.count)
        if self.holding and queries:
            ids = None if matched.table is None else matched.table.ids
            self.holding.spend_queries(matched.count, ids)
        self._aligned = Reading.of(self.link)
        self.align_seconds += self._aligned.seconds - start.seconds
        return matched

    def _match(self, table: Table | None, queries: bool) -> Matched:
        if self.holding is None or table is None:
            config = self.home.config
            judged = through_arbiter.judge(self.link, lambda size: config.check_size(rows=size))
            return Matched(judged.matched)
        if self.link.holders == 1:
            return Matched(table.rows, None if self.spec.dry_run else table)
        match, count = through_arbiter.match, through_arbiter.count
        if self.protocol == "paillier":
            from colonnade_core.alignment import diffie_hellman

            match, count = diffie_hellman.match, diffie_hellman.count
        ids, limits = packed(table.ids), self.holding.overlap_limits(queries=queries)
        try:
            if self.spec.dry_run:
                overlap = count(self.link, ids, limits)
                return Matched(overlap, None, table.rows - overlap)
            rows = match(self.link, ids, limits)
        except OverlapRefusedError as refusal:
            raise self.holding.access(queries=queries).refuse_overlap(refusal.limit) from None
        unmatched = table.rows - len(rows)
        return Matched(len(rows), table.take(rows) if unmatched else table, unmatched)


@contextmanager
def naming_far_rows(rows: Matched) -> Iterator[None]:
    """Tell a row's owner which ID it is, if one of these rows is too far out to be placed."""
    ids = None if rows.table is None else rows.table.ids
    try:
        yield
    except FarRowError as error:
        assert ids is not None
        raise InputError(
            f"The row with ID {ids[error.row]!r} lies too far outside the training data to be "
            "placed exactly. Correct it or leave it out."
        ) from None
