"""One party's state in one job, and the steps that every task is made of.

A task is written once, and every party runs it. A step does nothing at a party that it does not
concern: the arbiter has no table, no policy and no model.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from secrets import token_bytes
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from colonnade import tables
from colonnade.home import Grant, Home, Model
from colonnade.home.store.models import pack_ids
from colonnade.jobs.registry import task_named
from colonnade.jobs.spec import check_settings, protocol_of
from colonnade.jobs.steps import disclosures as shown
from colonnade.jobs.steps import fingerprints
from colonnade.jobs.steps.account import JobAccount
from colonnade.jobs.steps.meter import Usage
from colonnade.jobs.steps.own_data import Files, OwnData, packed
from colonnade.jobs.task import Result
from colonnade.tables.cancellation import cancellable
from colonnade.v1.session_pb2 import Invitation, Plan
from colonnade_core.algorithms.inputs import Columns, ModelPart, Scaling
from colonnade_core.alignment import through_arbiter
from colonnade_core.alignment.limits import OverlapRefusedError
from colonnade_core.disclosure import BUSINESS, EVERYONE, Disclosure, Opening
from colonnade_core.errors import FarRowError, InputError, NodeError, PolicyError, open_input_error
from colonnade_core.linalg.arrays import Flags, Ints
from colonnade_core.linalg.fixed_point import Moments
from colonnade_core.link import ARBITER, LEADER, Link
from colonnade_core.pool import IN_PROCESS, Pool
from colonnade_core.progress import Progress, no_progress

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import Encoder, Table

EXACT = "exact"  # An extra that only an open policy gives: figures that are not rounded.
_CHECK_SECONDS = 0.1  # Between openings, how often a job looks for its owner's changes.
_CHECKS_OF_VALUES = 8  # At most: in fitting, and in encoding each set of rows.


@dataclass(repr=False)
class Matched:
    """Rows that every holder has, in the order of their IDs."""

    count: int
    table: Table | None = None  # None at the arbiter, in a dry run, and once released.
    unmatched: int = 0  # Own rows that some holder lacks.
    among: pl.Series | None = None  # In a dry run, all of this holder's IDs.

    def __post_init__(self) -> None:
        self.ids: pl.Series | None = None if self.table is None else self.table.ids

    def take(self, rows: Ints) -> Matched:
        table = None if self.table is None else self.table.take(rows)
        return Matched(len(rows), table, among=self.among)

    def release(self) -> None:
        """Let go of the table, which is as large as its encoded form. The IDs stay."""
        self.table = None


@dataclass(frozen=True, repr=False)
class Trained:
    """One holder's part of a model that is yet to be saved."""

    k: int
    arrays: ModelPart
    details: dict[str, Any] = field(default_factory=dict)


class JobContext:
    """One party's job. `spec` is that party's view, with its own data sets first."""

    counts_as_job = True  # Towards `jobs-per-day`.
    account_type: type[JobAccount] = JobAccount

    def __init__(
        self,
        link: Link,
        home: Home,
        job_id: str,
        invitation: Invitation,
        model: Model | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.link, self.home, self.job_id, self.spec = link, home, job_id, invitation.spec
        self.model, self._progress, self._checked = model, progress, 0.0
        self.erasure_mark = b""  # As it was before the model and the tables were read.
        self.leads, self.holds = link.party == LEADER, link.party != ARBITER
        self.task, self.options = check_settings(self.spec)
        self.options.update(dict.fromkeys(invitation.hidden_options, True))
        self.protocol = protocol_of(self.spec)
        self.scaling: Scaling = self.options.get("scaling", "standard")
        self.predicts = self.spec.HasField("predict")
        # The arbiter has no model, and is told these two.
        algorithm = model.info.algorithm if model else invitation.algorithm
        self.model_k = model.info.k if model else invitation.k
        home.config.check_size(k=max([self.model_k, *self.options.get("k", ())]))
        self.algorithm = task_named(algorithm) if self.predicts else self.task
        self.runner = self.algorithm.runner(self.protocol)(self)

        self.plan = Plan()
        self.own: OwnData | None = None
        self.encoder: Encoder | None = None
        self.trained: Trained | None = None
        self.account: JobAccount | None = None  # At a participant that keeps a ledger.
        self.answered = Matched(0)  # The rows aligned last, unless the task answers others.
        self._unspent_queries = 0
        self.matched_rows = 0
        self.align_seconds = 0.0
        self._aligned = Usage.of(link)
        roles = 1 + (link.holders > 1) + self.protocol.has_arbiter(link.holders)
        self.declarations = link.declarations = shown.JobDeclarations(self, EVERYONE[:roles])
        self.declarations.declare(shown.SETTINGS, shown.ANONYMOUS_SETTINGS)

    @property
    def title(self) -> str:
        return self.task.title

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(self.plan.widths)

    @property
    def table(self) -> Table | None:
        """This holder's whole table, until `align` takes it."""
        return self.own.table if self.own else None

    @table.setter
    def table(self, table: Table) -> None:
        assert self.own is not None
        self.own.table = table

    @property
    def grant(self) -> Grant | None:
        """What this holder's policy gives the leader on the training data."""
        return self.own.training.grant if self.own and self.own.training else None

    @property
    def exact(self) -> bool:
        """Whether no policy asks for figures to be rounded, as in a one-machine run."""
        return self.all_consent(EXACT)

    @property
    def withholds(self) -> bool:
        """Whether this party takes part in withholding the answers that a budget cannot pay for.

        A published protocol gives the leader more than the answers, so it can withhold none.
        """
        return self.holds and not (self.exact or self.protocol.meant_for)

    def progress(self, stage: str, done: int, total: int) -> None:
        self._progress(stage, done, total)
        if time.monotonic() > self._checked + _CHECK_SECONDS:
            self.check_standing()

    def check_reading(self) -> None:
        """Report that tables are being read, and raise if the job has ended."""
        self.progress("reading", 0, 0)

    def check_standing(self) -> None:
        """Stop if, since the job began, its owner has cancelled it or taken back a permission."""
        self._checked = time.monotonic()
        self.home.approvals.raise_if_cancelled(self.job_id)
        if self.own and self.link.holders > 1:
            self.own.reread_policy()

    def secret_seed(self) -> bytes:
        """Return a seed that no other party knows. The leader gets it again in a free rerun."""
        return fingerprints.secret_seed(self) if self.leads and not self.exact else token_bytes()

    def consenting(self, extra: str) -> tuple[int, ...]:
        """Return the participants that consent to one of the task's extras."""
        given = enumerate(self.plan.extras, start=1)
        return tuple(party for party, extras in given if extra in extras.consents)

    def all_consent(self, extra: str) -> bool:
        return len(self.consenting(extra)) == self.link.holders - 1

    def load(self, leader: str, files: Files) -> OwnData:
        """Check this holder's policy on the settings, then read its tables."""
        self.own = OwnData(self.home, leader, self.spec, self.task, self.options, self.model)
        self.own.spend(jobs=int(self.counts_as_job), check_only=True)
        self.check_reading()
        if self.model:
            self.encoder = tables.Encoder.from_json(self.model.setup.encoder)
        # A published protocol works on all its rows at once.
        with cancellable(self.check_reading):
            self._read(self.own, files, IN_PROCESS if self.protocol.meant_for else self.link.pool)
        return self.own

    def _read(self, own: OwnData, files: Files, pool: Pool) -> None:
        schema = self.encoder.schema if self.encoder else None
        own.read(files, pool, joined=self.link.holders > 1, model_schema=schema)

    def agree(self, plan: Plan) -> None:
        """Take up a plan that this party has checked."""
        self.home.config.check_size(columns=sum(plan.widths))
        self.plan = plan
        self.declarations.declare(shown.INPUTS, shown.LEADERS_LISTS)
        if self.task.reads_columns:
            self.declarations.declare(shown.WIDTHS)
        if self.own and self.own.accesses[0].budgets:
            model_id = self.model.info.id if self.model else ""
            fingerprint = fingerprints.of_job(self)
            self.account = self.account_type(
                self.home, self.own, self.job_id, fingerprint, model_id
            )

    def run(self) -> Result:
        if self.own:  # A dry run learns the overlap's size, so it has an allowance of its own.
            self.own.spend(jobs=int(not self.spec.dry_run), dry_runs=int(self.spec.dry_run))
        result = self.runner.predict() if self.predicts else self.runner.run()
        if not self.spec.dry_run:
            self.spend_queries()
            if self.account:
                self.account.close()
        withheld, ids = self.declarations.withheld, self.answered.ids
        if not self.leads:
            return Result()
        if withheld is None or not withheld.any() or ids is None or result.rows is None:
            return result
        return Result(result.detail, shown.blank_withheld(result.rows, ids, withheld))

    def declare(self, *disclosures: Disclosure) -> None:
        """Say all that the work is going to open, which budgets must cover. Nothing else opens."""
        declarations = self.declarations
        disclosures = (*disclosures, shown.UNUSABLE_VALUES.sized(2, _CHECKS_OF_VALUES))
        answers = any(each.about == "each row" for each in disclosures)
        if answers and not (self.exact or self.protocol.meant_for):
            disclosures = (*disclosures, shown.WITHHELD)
        due, answered = [*declarations.unopened(), *disclosures], self.answered
        if self.account and answered.among is not None:
            self.account.foresee(due, answered.among, answered.count)
        elif self.account:
            self.account.check(due, answered.ids)
        (declarations.foresee if self.spec.dry_run else declarations.declare)(*disclosures)
        published = self.protocol.meant_for and not self.spec.dry_run
        if published and self.predicts and self.account and self.answered.ids is not None:
            self.spend_queries()
            self.account.pay_for_all(self.answered.ids)

    @contextmanager
    def checking_values(self, rows: Matched) -> Iterator[None]:
        """Wrap a step that this holder's own values can stop, which is a disclosure too."""
        opening, stopped = Opening(), False
        if self.account:
            opening = self.declarations.open(shown.UNUSABLE_VALUES, BUSINESS, 1)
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

    def check_rows(self, rows: int) -> None:
        """Refuse this many rows of the agreed columns, if they are past this node's limits."""
        self.home.config.check_size(rows=rows, columns=sum(self.widths))

    def align(self) -> Matched:
        """Match the job's rows: the training rows or, for a prediction, the new ones."""
        matched = self._align(self.table, queries=self.predicts)
        self.matched_rows = matched.count
        if self.own and not self.spec.dry_run:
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
            self.own.permit(**facts)

    def reserve_queries(self, count: int) -> None:
        """Check that today's budget has room. They are spent when answers are opened."""
        if self.own and not (self.account and self.account.repeats):
            self._unspent_queries += count
            self.own.spend(queries=self._unspent_queries, check_only=True)

    def spend_queries(self) -> None:
        if self.own and self._unspent_queries:
            self.own.spend(queries=self._unspent_queries)
            self._unspent_queries = 0

    def withhold(self, bits: float, agree: Callable[[Flags], Flags]) -> Flags:
        """Pay for the answers, and return the rows that the holders `agree` get none."""
        self.spend_queries()
        if self.account is None or self.answered.ids is None:
            return agree(np.zeros(self.answered.count, np.bool_))
        return self.account.pay_for_answers(self.answered.ids, bits, agree)

    def fit(self, training: Matched) -> None:
        if self.own and training.table is not None:
            root = 1 / self.options.get("p", 2)  # A weight multiplies a term of the Lp distance.
            factors = {name: weight**root for name, weight in self.own.column_weights.items()}
            with self.checking_values(training):
                self.encoder = tables.Encoder.fit(training.table, self.scaling, factors)
            self.own.notes += self.encoder.notes

    def encode(self, rows: Matched) -> Columns:
        if not self.holds:
            return Columns(np.empty((rows.count, 0)), self.widths, self.scaling)
        assert self.encoder is not None and rows.table is not None
        with self.checking_values(rows):
            own = self.encoder.transform(rows.table)
            if self.scaling == "none" and not self.predicts:
                Moments.of(own)  # Huge values would stop the job later, where that is not charged.
        return Columns(own, self.widths, self.scaling)

    def save(
        self,
        k: int,
        arrays: ModelPart,
        details: dict[str, Any] | None = None,
        people: pl.Series | None = None,
    ) -> None:
        """Keep this part of the model, if the job asks for it, to be saved when the task ends.

        `people` are the IDs of those whose values it holds, so that they can be erased.
        """
        if self.holds and self.spec.save_as:
            ids = {} if people is None else {"ids": pack_ids(people)}
            self.trained = Trained(k, arrays | ids, details or {})

    def cost(self) -> Usage:
        """Return what this party has spent since the end of alignment."""
        return Usage.of(self.link) - self._aligned

    def fail(self, message: str) -> NoReturn:
        """End the job for a cause that every party sees. The leader alone states it."""
        if not self.leads:
            self.link.receive(LEADER, "failure", 0)
        raise open_input_error(message)

    def _align(self, table: Table | None, *, queries: bool) -> Matched:
        start = Usage.of(self.link)
        self.progress("aligning", 0, 0)
        method: Any = through_arbiter
        if not self.protocol.needs_arbiter:
            method = import_module("colonnade_core.alignment.diffie_hellman")
        with _naming_why_few_match(table):
            try:
                matched = self._match(method, table, queries)
            except NodeError:  # The others may have had their answer before this party was cut off.
                self._declare_alignment(method, queries)
                raise
            self._declare_alignment(method, queries)
            if not matched.count:
                self.fail(
                    f"The {'rows to predict' if queries else 'data sets'} have no ID in common. "
                    "Check that --id names the same kind of ID everywhere; IDs are text, so 007 is "
                    "not 7."
                )
        self.check_rows(matched.count)
        self.answered = matched
        if queries:
            self.reserve_queries(matched.count)
        self._aligned = Usage.of(self.link)
        self.align_seconds += self._aligned.seconds - start.seconds
        return matched

    def _declare_alignment(self, method: Any, queries: bool) -> None:
        def of(count_only: bool) -> list[Disclosure]:
            found = method.disclosures(self.link.holders, count_only=count_only)
            ids = "query IDs" if queries else "IDs"
            return [replace(each, what=each.what.replace("IDs", ids)) for each in found]

        now = of(self.spec.dry_run)
        self.declarations.declare(*now)
        self.declarations.foresee(*(each for each in of(False) if each not in now))

    def _match(self, method: Any, table: Table | None, queries: bool) -> Matched:
        if self.own is None or table is None:
            config = self.home.config
            judged = through_arbiter.judge(self.link, lambda size: config.check_size(rows=size))
            return Matched(judged.matched)
        if self.link.holders == 1:
            return Matched(table.rows, None if self.spec.dry_run else table)
        terms: list[Any] = [packed(table.ids), self.own.overlap_limits(queries=queries)]
        if method is through_arbiter:
            terms += self.plan.leaders_lists[-1:] if queries else self.plan.leaders_lists[:1]
        try:
            if self.spec.dry_run:
                overlap = method.count(self.link, *terms)
                return Matched(overlap, None, table.rows - overlap, table.ids)
            rows = method.match(self.link, *terms)
        except OverlapRefusedError as refusal:
            raise self.own.access(queries=queries).refuse_over(refusal.limit) from None
        unmatched = table.rows - len(rows)
        if unmatched and (cause := table.few_matches_cause(rows)):
            self.own.notes.append(cause)
        marks = np.zeros(table.rows, np.bool_)
        marks[rows] = True
        return Matched(len(rows), table.take(marks), unmatched)


@contextmanager
def _naming_why_few_match(table: Table | None) -> Iterator[None]:
    """Add the likely cause to this holder's own message, and not to what its partners are told."""
    try:
        yield
    except (InputError, PolicyError) as error:
        if table is not None and (cause := table.few_matches_cause()):
            error.args = (f"{error} {cause}",)
        raise
