"""One party's job, once its plan is agreed: the steps that every task is made of.

A task is written once, and every party runs it. A step does nothing at a party that it does not
concern: the arbiter has no table, no policy and no model.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade import tables
from colonnade.home import Consent, Home, Model
from colonnade.home.store.models import pack_ids
from colonnade.jobs.steps.account import LedgerAccount, open_account
from colonnade.jobs.steps.aligning import Aligner, Matched
from colonnade.jobs.steps.budget import Budget
from colonnade.jobs.steps.disclosures import (
    SAMPLE,
    SAMPLE_SIZE,
    UNUSABLE_VALUES,
    WITHHELD,
    JobDeclarations,
)
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import JobPlan
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.disclosure import BUSINESS, Disclosure, Opening
from colonnade_core.errors import FarRowError, InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.fixed_point import Moments
from colonnade_core.link import Link
from colonnade_core.progress import no_progress

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Usage:
    """A party's clock and counters at one moment or, subtracted, over a stretch."""

    seconds: float
    rounds: int
    sent: Counter[int]
    received: Counter[int]

    @classmethod
    def of(cls, link: Link) -> Usage:
        traffic = link.traffic
        with traffic.lock:
            return cls(time.perf_counter(), link.rounds, +traffic.sent, +traffic.received)

    def __sub__(self, earlier: Usage) -> Usage:
        return Usage(
            self.seconds - earlier.seconds,
            self.rounds - earlier.rounds,
            self.sent - earlier.sent,
            self.received - earlier.received,
        )


class Meter:
    """Times a job's alignments apart from its work."""

    def __init__(self, link: Link) -> None:
        self._link, self._aligned = link, Usage.of(link)
        self.align_seconds = 0.0

    @contextmanager
    def aligning(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._aligned = Usage.of(self._link)
        self.align_seconds += self._aligned.seconds - start

    def since_alignment(self) -> Usage:
        return Usage.of(self._link) - self._aligned


_CHECKS_OF_VALUES = 8  # At most: in fitting, and in encoding each set of rows.


@dataclass(frozen=True, repr=False)
class Trained:
    """One holder's part of a model that is yet to be saved."""

    k: int
    arrays: ModelPart
    details: dict[str, Any]


class Job:
    def __init__(
        self,
        link: Link,
        home: Home,
        plan: JobPlan,
        own: OwnData | None = None,
        account: type[LedgerAccount] = LedgerAccount,
    ) -> None:
        self.link, self.home, self.plan, self.own = link, home, plan, own
        if plan.has_arbiter:
            link.confirm(*plan.common_view())
        self.options = plan.options
        self.progress = own.progress if own else no_progress
        self.meter = Meter(link)
        self.declarations = link.declarations = JobDeclarations(plan)
        permissions = own.permissions if own else None
        if permissions and plan.may_be_noisy and not plan.noisy:  # The job now rests on it.
            permissions.permit(consents=permissions.facts.consents | {Consent.EXACT})
        self.account = open_account(plan, own, account)
        self.budget = Budget(link, plan, permissions, self.account)
        self.declarations.pay = self.budget.pay
        self.matched_rows = 0
        self.trained: Trained | None = None
        self.to_keep: Trained | None = None
        self.kept: Model | None = None  # This holder's part of the job `plan.terms.kept`.

    @contextmanager
    def counted(self) -> Iterator[None]:
        """Count the work inside as one job, and its answers as queries."""
        dry_run = self.plan.spec.dry_run
        if self.own:  # A dry run learns the overlap's size, so it has an allowance of its own.
            self.own.permissions.spend(jobs=int(not dry_run), dry_runs=int(dry_run))
        yield
        self.account.pay_for_samples()  # A model may be saved with nothing opened.
        if self.own and not dry_run:
            self.own.permissions.spend_reserved_queries()

    def align(self) -> Matched:
        """Match the job's rows: the training rows or, for a prediction, the new ones."""
        matched = self._align(self.own.table if self.own else None, queries=self.plan.predicts)
        self.matched_rows = matched.count
        if self.own and not self.plan.spec.dry_run:
            self.own.table = None
        return matched

    def align_queries(self) -> Matched:
        matched = self._align(self.own.queries if self.own else None, queries=True)
        if self.own:
            self.own.queries = None
        return matched

    def permit(self, **facts: Any) -> None:
        """Check this holder's policy on facts that it has verified itself."""
        if self.own:
            self.own.permissions.permit(**facts)

    def reserve_queries(self, count: int) -> None:
        if self.own:
            self.own.permissions.reserve_queries(count)

    def declare(self, *disclosures: Disclosure) -> None:
        """Declare all that the job will disclose, and check that the budgets cover it."""
        plan, answered = self.plan, self.budget.answered
        shown = list(disclosures)
        if not plan.noisy:
            shown.append(UNUSABLE_VALUES.sized(2, _CHECKS_OF_VALUES))
        elif not plan.predicts:
            shown += [SAMPLE, SAMPLE_SIZE]
        if plan.withholds and any(each.about == "each row" for each in shown):
            shown.append(WITHHELD)
        self.account.check([*self.declarations.unopened(), *shown], answered)
        if plan.spec.dry_run:
            self.declarations.foresee(*shown)
            return
        self.declarations.declare(*shown)
        if plan.protocol.published and plan.predicts and self.own and answered.ids is not None:
            self.own.permissions.spend_reserved_queries()
            self.account.pay_for_all(answered.ids)

    def sample(self, rows: Matched, wanted: int, bits: float) -> Ints:
        """Draw up to `wanted` people for a noisy fit, who pay `bits` each. Return their places."""
        return self.budget.sample(rows, wanted, bits)

    def fit(self, training: Matched) -> None:
        """Fit this holder's encoding and scaling."""
        if self.own and self.own.start:  # It keeps the model's.
            return
        if self.own and self.plan.noisy:  # The partner chooses the matched rows.
            self.own.encoder = self.own.registered_encoder()
        elif self.own and training.table is not None:
            root = 1 / self.options.get("p", 2)  # A weight multiplies a term of the Lp distance.
            factors = {name: weight**root for name, weight in self.own.column_weights.items()}
            with self._checking_values(training):
                self.own.encoder = tables.Encoder.fit(training.table, self.plan.scaling, factors)
            self.own.notes += self.own.encoder.notes

    def encode(
        self, rows: Matched, check: Callable[[Columns], None] = lambda columns: None
    ) -> Columns:
        """Encode and scale this holder's columns, which `check` may then refuse."""
        plan = self.plan
        if self.own is None:
            return Columns(np.empty((rows.count, 0)), plan.widths, plan.scaling)
        assert self.own.encoder is not None and rows.table is not None
        with self._checking_values(rows):
            columns = Columns(self.own.encoder.transform(rows.table), plan.widths, plan.scaling)
            if plan.scaling == "none" and not plan.predicts:
                Moments.of(columns.stored)  # Huge values would stop the job later, uncharged.
            check(columns)
        return columns

    def save(
        self,
        k: int,
        arrays: ModelPart,
        details: dict[str, Any] | None = None,
        people: pl.Series | None = None,
    ) -> None:
        """Hand in this part of the model, to be saved when the task ends if the job asks for it.

        `people` are the IDs of those whose values it holds, so that they can be erased.
        """
        if self.own and self.plan.spec.save_as:
            ids = {} if people is None else {"ids": pack_ids(people)}
            self.trained = Trained(k, arrays | ids, details or {})

    def keep(self, k: int, arrays: ModelPart, details: dict[str, Any] | None = None) -> None:
        """Keep a part that holds no one's row until the job is deleted, even if it is not saved.

        A later job with the same inputs and settings finds it as `kept`.
        """
        if self.own and not (self.plan.unrounded or self.kept):
            self.to_keep = Trained(k, arrays, details or {})

    def aligner(self) -> Aligner:
        return Aligner(self.link, self.home.config, self.plan, self.declarations)

    def _align(self, table: tables.Table | None, *, queries: bool) -> Matched:
        with self.meter.aligning():
            self.progress("aligning", 0, 0)
            matched = self.aligner().align(self.own, table, queries=queries)
        self.budget.expect_answers(matched)
        if queries:
            self.reserve_queries(matched.count)
        return matched

    @contextmanager
    def _checking_values(self, rows: Matched) -> Iterator[None]:
        """Wrap a step that this holder's own values can stop, which is a disclosure too."""
        opening, stopped = Opening(), False
        if self.account.charge is not None and not self.plan.noisy:
            opening = self.declarations.open(UNUSABLE_VALUES, BUSINESS, 1)
        try:
            yield
        except InputError as error:
            stopped = True
            if not isinstance(error, FarRowError) or rows.ids is None:
                raise
            raise InputError(
                f"The row with ID {rows.ids[error.row]!r} lies too far outside the training data "
                "to be placed exactly. Correct it or leave it out."
            ) from None
        finally:
            opening.on_outcome(np.array([stopped]))
