"""One holder's tables and model in a job, and what its policy allows. The arbiter has none."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from colonnade import tables
from colonnade.home import Access, Consent, DataSet, Facts, Home, Model
from colonnade.home.policy.ledger import Charge
from colonnade.jobs import weights
from colonnade.jobs.steps.plan import JobPlan
from colonnade.tables import Scales, Schema
from colonnade.tables.cancellation import cancellable
from colonnade.tables.locations import Location
from colonnade.tables.wording import listed, match_name, quoted, unseen_notes
from colonnade_core.errors import InputError, open_input_error
from colonnade_core.pool import IN_PROCESS, Pool
from colonnade_core.progress import Progress

_CHECK_SECONDS = 0.1  # Between openings, how often a job looks for its owner's changes.


class Permissions:
    """Access to the training data set and to the queried one, either of which a job may lack.

    Making one checks the policy on the job's settings, before any file is opened.
    """

    def __init__(self, home: Home, leader: str, plan: JobPlan, model: Model | None) -> None:
        self._home, self._plan, self.leader = home, plan, leader
        self.facts = _facts_of(plan, model)
        self.training: Access | None = None
        self.queried: Access | None = None
        named = home.access(plan.spec.data[0].dataset, leader)
        if model is None or not plan.predicts:
            self.training = named
            if model and not (plan.leads or home.config.open_policy):
                _check_start(named, model)
            if queries := plan.options.get("query"):
                self.queried = home.access(queries[0].dataset, leader)
        else:
            self.queried = named
            if not plan.leads and not home.config.open_policy:
                self.training = home.access(model.info.dataset, leader)
        self.permit()
        # The consents that the job could do without, but is given.
        self.extras = [*filter(self.allows, plan.task.extras(plan.options))]
        if plan.may_be_noisy and all(each.allows(Consent.EXACT) for each in self.accesses):
            self.extras.append(Consent.EXACT.value)
        self._versions: list[object] = []  # Of the data sets' entries, when they were last read.
        self._checked = 0.0
        self._reserved_queries = 0

    @property
    def accesses(self) -> list[Access]:
        """Return one for each data set whose policy applies."""
        by_name = {each.dataset.name: each for each in (self.queried, self.training) if each}
        return list(by_name.values())

    def access(self, *, queries: bool) -> Access:
        access = self.queried if queries else self.training
        assert access is not None
        return access

    def allows(self, consent: str) -> bool:
        return self.training is not None and self.training.allows(Consent(consent))

    def permit(self, **facts: Any) -> None:
        """Check the policy again, with more facts that this holder has verified."""
        self.facts = replace(self.facts, **facts)
        if self.training:
            self.training.check(self.facts)
        if self.queried:
            self.queried.check(self.facts.of_queries())

    def check_again(self) -> None:
        """Stop if the owner has cancelled the job, or taken back anything that it was allowed."""
        home, self._checked = self._home, time.monotonic()
        home.approvals.raise_if_cancelled(self._plan.id)
        if self._plan.holders == 1:
            return
        versions: list[object] = [home.datasets.version(a.dataset.name) for a in self.accesses]
        if versions != self._versions:
            self.training, self.queried = (
                each and replace(each, grant=home.access(each.dataset.name, self.leader).grant)
                for each in (self.training, self.queried)
            )
            self._versions = versions
        self.permit()
        if self.training:
            self.training.check(Facts(frozenset(map(Consent, self.extras))))

    def watching(self, progress: Progress) -> Progress:
        """Return a function that reports progress, and checks the policy again now and then."""

        def report(stage: str, done: int, total: int) -> None:
            progress(stage, done, total)
            if time.monotonic() > self._checked + _CHECK_SECONDS:
                self.check_again()

        return report

    def check_room(self, **amounts: Any) -> None:
        """Refuse what today's limits on some data set leave no room for."""
        for access in self.accesses:
            access.spend(**amounts, check_only=True)

    def spend(self, **amounts: Any) -> None:
        """Count towards today's limits on each data set, or on none if one would refuse."""
        self.check_room(**amounts)
        for access in self.accesses:
            access.spend(**amounts)

    def reserve_queries(self, count: int) -> None:
        """Check that there is room for them. They are spent when answers are opened."""
        self._reserved_queries += count
        self.check_room(queries=self._reserved_queries)

    def spend_reserved_queries(self) -> None:
        if self._reserved_queries:
            self.spend(queries=self._reserved_queries)
            self._reserved_queries = 0


def _check_start(access: Access, model: Model) -> None:
    """The new model stems from the old one's data, so the same policy must govern it."""
    if access.dataset.name != model.info.dataset:
        raise open_input_error(
            f"--start-from needs the data set that trained the model, {model.info.dataset}, and "
            f"not {access.dataset.name}."
        )


def _facts_of(plan: JobPlan, model: Model | None) -> Facts:
    task, options = plan.task, plan.options
    asked = {*task.consents, *(each.consent_for(options[each.name]) for each in task.options)}
    if plan.spec.data[0].drop and not model:
        asked.add(Consent.DROP)
    if plan.protocol.published:  # Its own consent covers more.
        asked.discard(Consent.EXACT)
    elif task.reads_columns and not plan.may_be_noisy:
        asked.add(Consent.EXACT)
    consents = frozenset(map(Consent, filter(None, asked)))
    if model:
        # A model lasts only as long as the consents that its training needed. Those that a
        # prediction asks for by its own options are the exception.
        trained = model.setup.facts
        afresh = {each.consent for each in task.options if isinstance(each.consent, str)}
        consents |= trained.consents - afresh if plan.predicts else trained.consents
        return replace(trained, consents=consents, algorithm=model.info.algorithm)
    return Facts(
        consents,
        options.get("scaling"),
        max(options.get("k", [0])),
        algorithm=task.name if task.reads_columns else "",
        weights_columns=any(":" in key for key in own_weights(plan)),
    )


def own_weights(plan: JobPlan) -> weights.Weights:
    """Return this holder's part of the job's feature weights. A participant is told no other."""
    given, holders = plan.options.get("feature_weights") or {}, plan.spec.data
    if given and plan.leads:
        return weights.of_holder(given, [ref.holder for ref in holders], holders[0].holder)
    return given


# By data set name: a file to read in place of the registered one, under the same policy.
Files = Mapping[str, Path]
# By data set name and column: how many cells fit no known category. For their owner alone.
Unseen = dict[str, dict[str, int]]


class OwnData:
    def __init__(
        self, home: Home, leader: str, plan: JobPlan, model: Model | None, progress: Progress
    ) -> None:
        self.home, self.plan = home, plan
        # The model that the job applies, or else the one that its fit starts from.
        self.model = model if plan.predicts else None
        self.start = None if plan.predicts else model
        self.permissions = Permissions(home, leader, plan, model)
        self.progress = self.permissions.watching(progress)
        self.erasure_mark = home.erasures.mark()  # As it was before the tables were read.
        self.approved: Charge | None = None  # The most that the owner agreed to, if asked.
        self.encoder: tables.Encoder | None = None
        if model:
            self.encoder = tables.Encoder.from_json(model.setup.encoder)
        self.table: tables.Table | None = (
            None  # The training rows or, in a prediction, the new ones.
        )
        self.queries: tables.Table | None = None
        # Names and fingerprints. A data set that is read twice may have changed in between.
        self.readings: list[tuple[str, str]] = []
        self.list_sizes: list[int] = []  # The rows of each table read.
        self.column_weights: dict[str, float] = {}  # Empty if the job has none.
        self.scales: Scales | None = None  # Only in training that may turn out noisy.
        self._registered: tables.Encoder | None = None
        self.id_column = ""
        self.notes: list[str] = []
        self.unseen: Unseen = {}

    def read(self, files: Files, pool: Pool = IN_PROCESS, *, lenient: bool = False) -> None:
        """Read the job's tables. If `lenient`, rows with an unreadable cell are only marked."""
        if self.plan.protocol.published:  # It works on all its rows at once.
            pool = IN_PROCESS
        how = {"joined": self.plan.holders > 1, "pool": pool}
        self.report_reading()
        with cancellable(self.report_reading):
            if self.encoder:
                self.table = self._read_new_rows(files, self.encoder.schema, lenient=lenient, **how)
            else:
                self.table = self._read_training_rows(files, **how)
            if given := own_weights(self.plan):
                holder = self.plan.spec.data[0].holder
                self.column_weights = weights.by_column(given, holder, self.table.schema)
            if self.scales:
                from colonnade.tables.registered import encoder

                settings = self.table.schema, self.plan.scaling, self.column_weights
                self._registered = encoder(self.scales, *settings)
            self.id_column = self.table.id_column
            self.notes += self._record(self.table, queries=self.plan.predicts)
            if self.plan.options.get("query"):
                self.queries = self._read_new_rows(files, self.table.schema, **how)
                self.notes += (f"Queries: {n}" for n in self._record(self.queries, queries=True))

    def registered_encoder(self) -> tables.Encoder:
        """Return a noisy job's encoder, which does not depend on the rows that are matched."""
        assert self._registered is not None
        return self._registered

    def spread(self) -> float:
        """Return the rounded mean squared norm of an encoded row, or 0 if the job is exact."""
        if self.start:
            return float(self.start.details.get("spread", 0))
        if self.scales is None:
            return 0.0
        from colonnade.tables.registered import mean_squared_norm

        return mean_squared_norm(self.scales, self.registered_encoder())

    def report_reading(self) -> None:
        """Like any report of progress, this raises if the job has ended."""
        self.progress("reading", 0, 0)

    def _record(self, table: tables.Table, *, queries: bool) -> list[str]:
        """Keep what the audit log needs of a table, and return the notes on it."""
        name = self.permissions.access(queries=queries).dataset.name
        self.readings.append((name, table.fingerprint))
        self.list_sizes.append(table.rows)
        if counts := table.count_unseen():
            self.unseen[name] = counts
        return [*table.notes, *unseen_notes(counts)]

    def _read_table(self, path: Location, **how: Any) -> tables.Table:
        return self._without_erased(tables.read_table(path, **how))

    def _without_erased(self, table: tables.Table) -> tables.Table:
        if table.numbered or not self.erasure_mark:  # A row's number names nobody.
            return table
        return table.take(~self.home.erased.among(table.ids, table.options))

    def _read_training_rows(self, files: Files, **how: Any) -> tables.Table:
        plan, access = self.plan, self.permissions.access(queries=False)
        dataset, options = access.dataset, access.dataset.options
        path = files.get(dataset.name, dataset.path)
        if not plan.task.reads_columns:
            return self._without_erased(tables.read_ids(path, options, **how))
        _check_drops(dataset, asked := plan.spec.data[0].drop)
        drop = (*options.drop, *asked, *filter(None, [options.label]))
        options = replace(options, label=plan.options.get("label"), drop=drop)
        extra = plan.task.extra_columns(plan.spec) if plan.leads else ()
        how |= {"options": options, "extra": extra}
        # Whoever submits a job may have chosen a stand-in's rows, so they fix nothing.
        whole = cache(lambda: self._read_table(dataset.path, schema=dataset.schema, **how))
        if dataset.name in files:
            table = self._read_table(path, schema=dataset.schema or whole().schema, **how)
        else:
            table = whole()
        if self._may_be_noisy():
            self.scales = self._fixed_scales(dataset, table.schema, whole)
        return table

    def _may_be_noisy(self) -> bool:
        """A holder that is alone, or in a one-machine run, is exact unless the job insists."""
        plan = self.plan
        has_partners = plan.holders > 1 and not self.home.config.open_policy
        return plan.may_be_noisy and (has_partners or plan.options.get("privacy") == "noisy")

    def _fixed_scales(
        self, dataset: DataSet, schema: Schema, whole: Callable[[], tables.Table]
    ) -> Scales:
        """Return the registered scales. Any that are lacking are measured now, and kept."""
        scales = dataset.scales
        if scales and dataset.schema is None and scales.source != whole().fingerprint:
            scales = None  # Its columns follow the file, so its scales must too.
        if scales is None or scales.lacking(schema):
            scales = tables.measure(whole(), scales)
            self.home.datasets.keep_scales(dataset, scales)
        return scales

    def _read_new_rows(self, files: Files, schema: Schema, **how: Any) -> tables.Table:
        """Read the training columns, as far as the new rows' own registration offers them."""
        access = self.permissions.access(queries=not self.start)
        dataset, options = access.dataset, access.dataset.options
        if dataset.schema is None:
            drops = Consent.DROP in self.permissions.facts.consents
        else:
            _check_offered(dataset, schema, dataset.schema)
            drops = bool(lacking_columns(dataset.schema, schema))
        if drops:
            access.check(Facts(frozenset([Consent.DROP])))
        path = files.get(dataset.name, dataset.path)
        options = replace(options, label=None, drop=(*options.drop, *filter(None, [options.label])))
        if self.start:
            _check_drops(dataset, asked := self.plan.spec.data[0].drop)
            label = self.plan.options["label"]
            options = replace(options, label=label, drop=(*options.drop, *asked))
        table = self._read_table(path, options=options, schema=schema, **how)
        _check_offered(dataset, schema, table.schema)
        return table


def lacking_columns(wanted: Schema, present: Schema) -> list[str]:
    """Return the columns that `wanted` uses and `present` does not have."""
    names = [column.name for column in present.columns]
    used = (column.name for column in wanted.columns if column.kind != "unused")
    return [name for name in used if match_name(name, names) is None]


def _check_offered(dataset: DataSet, trained: Schema, offered: Schema) -> None:
    if lacking := lacking_columns(trained, offered):
        raise InputError(
            f"The data set {dataset.name} does not offer every column that training used: "
            f"{listed(lacking)}. Such a column is missing, dropped, the ID or the label, or came "
            "into the file after it was registered."
        )


def _check_drops(dataset: DataSet, names: Sequence[str]) -> None:
    """Refuse a misspelt column, which would stay in the job, and name none of the real ones."""
    if dataset.schema is None:
        return  # Reading the file finds it.
    offered = [column.name for column in dataset.schema.columns]
    for name in names:
        if match_name(name, offered) is None:
            raise open_input_error(
                f"The data set {dataset.name} offers no column {quoted(name)} to --drop."
            )
