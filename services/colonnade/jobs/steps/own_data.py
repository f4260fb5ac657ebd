"""One holder's own side of a job: its tables, and its policy's say over them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade import tables
from colonnade.home import Access, Consent, DataSet, Facts, Home, Model
from colonnade.jobs import weights
from colonnade.jobs.options import Options
from colonnade.jobs.task import Task
from colonnade.tables.wording import listed, match_name, quoted, unseen_notes
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core import spill
from colonnade_core.alignment.ids import IdList
from colonnade_core.alignment.limits import OverlapLimits
from colonnade_core.errors import InputError, open_input_error
from colonnade_core.pool import Pool

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import Schema, Table

# By data set name: a file to read in place of the registered one, under the same policy.
Files = Mapping[str, Path]
# By data set name and column: how many cells fit no known category. For their owner alone.
Unseen = dict[str, dict[str, int]]


class OwnData:
    """The training data set and the queried one, either of which a job may lack.

    Making one checks the policy on the job's settings, before any file is opened.
    """

    def __init__(
        self,
        home: Home,
        leader: str,
        spec: JobSpec,
        task: Task,
        options: Options,
        model: Model | None,
    ) -> None:
        self._home, self._spec, self._task, self._options = home, spec, task, options
        self.leader = leader
        self._weights = options.get("feature_weights") or {}
        if self._weights and leader == home.config.name:  # A participant is told its part alone.
            self._weights = weights.of_holder(self._weights, [r.holder for r in spec.data], leader)
        self.training: Access | None = None
        self.queried: Access | None = None
        self.extras: list[str] = []  # The consents that the job can do without, but was given.
        self._versions: list[object] = []  # Of the data sets' entries, when last read.
        asked = {option.consent_for(options[option.name]) for option in task.options}
        asked |= {*task.consents, *[Consent.DROP] * bool(spec.data[0].drop and not model)}
        consents = frozenset(map(Consent, filter(None, asked)))
        if model:
            # A model lasts only as long as every consent that its training needed, but for those
            # that a prediction asks for afresh.
            trained = model.setup.facts
            afresh = {each.consent for each in task.options if isinstance(each.consent, str)}
            consents |= trained.consents - afresh
            self.facts = replace(trained, consents=consents, algorithm=model.info.algorithm)
            if leader != home.config.name and not home.config.open_policy:
                self.training = home.access(model.info.dataset, leader)
            self.queried = home.access(spec.data[0].dataset, leader)
        else:
            k, algorithm = max(options.get("k", [0])), task.name * task.reads_columns
            self.facts = Facts(consents, options.get("scaling"), k, algorithm=algorithm)
            if weights.names_columns(self._weights):
                self.facts = replace(self.facts, weights_columns=True)
            self.training = home.access(spec.data[0].dataset, leader)
            if queries := options.get("query"):
                self.queried = home.access(queries[0].dataset, leader)
        self.permit()

        self.table: Table | None = None
        self.queries: Table | None = None
        # Names and fingerprints. A data set that is read twice may have changed in between.
        self.readings: list[tuple[str, str]] = []
        self.column_weights: dict[str, float] = {}  # Empty if the job has none.
        self.id_column = ""
        self.rows_read = 0
        self.list_sizes: list[int] = []
        self.notes: list[str] = []
        self.unseen: Unseen = {}

    def read(
        self,
        files: Files,
        pool: Pool,
        *,
        joined: bool,
        model_schema: Schema | None,
        lenient: bool = False,
    ) -> None:
        if model_schema is not None:
            self.table = self._read_new_rows(files, model_schema, joined, pool, lenient)
        else:
            self.table = self._read_training_rows(files, joined, pool)
        if self._weights:
            holder = self._spec.data[0].holder
            self.column_weights = weights.by_column(self._weights, holder, self.table.schema)
        self.id_column, self.rows_read = self.table.id_column, self.table.rows
        self.notes += self._take_notes(self.table, queries=model_schema is not None)
        self.list_sizes.append(self.table.rows)
        if self._options.get("query"):
            self.queries = self._read_new_rows(files, self.table.schema, joined, pool)
            notes = self._take_notes(self.queries, queries=True)
            self.notes += (f"Queries: {note}" for note in notes)
            self.list_sizes.append(self.queries.rows)

    @property
    def fingerprints(self) -> dict[str, str]:
        return dict(self.readings)

    @property
    def accesses(self) -> list[Access]:
        """Return one for each data set whose policy applies."""
        return [
            *{each.dataset.name: each for each in (self.queried, self.training) if each}.values()
        ]

    def reread_policy(self) -> None:
        """Refuse to go on if the owner has taken back anything that the job was allowed."""
        versions: list[object] = [
            self._home.datasets.version(each.dataset.name) for each in self.accesses
        ]
        if versions != self._versions:
            self.training, self.queried = (
                each
                and replace(each, grant=self._home.access(each.dataset.name, self.leader).grant)
                for each in (self.training, self.queried)
            )
            self._versions = versions
        self.permit()
        if self.training:
            self.training.check(Facts(frozenset(map(Consent, self.extras))))

    def permit(self, **facts: Any) -> None:
        """Check the policy again, with more facts that this holder has verified."""
        self.facts = replace(self.facts, **facts)
        if self.training:
            self.training.check(self.facts)
        if self.queried:
            self.queried.check(self.facts.of_queries())

    def allows(self, consent: str) -> bool:
        return self.training is not None and self.training.allows(Consent(consent))

    def access(self, *, queries: bool) -> Access:
        access = self.queried if queries else self.training
        assert access is not None
        return access

    def overlap_limits(self, *, queries: bool) -> OverlapLimits:
        grant = self.access(queries=queries).grant
        return OverlapLimits(0 if queries else grant.min_rows, grant.max_ratio, leader_only=queries)

    def spend(self, *, check_only: bool = False, **amounts: int) -> None:
        """Charge today's budgets of each data set used, and of neither if one would refuse."""
        for checking in (True, *[False] * (not check_only)):
            for access in self.accesses:
                access.spend(**amounts, check_only=checking)

    def _take_notes(self, table: Table, *, queries: bool) -> list[str]:
        """Keep a table's counts of unseen categories, and return all the notes on it."""
        if counts := table.count_unseen():
            self.unseen[self.access(queries=queries).dataset.name] = counts
        return [*table.notes, *unseen_notes(counts)]

    def _read_training_rows(self, files: Files, joined: bool, pool: Pool) -> Table:
        dataset = self.access(queries=False).dataset
        path = files.get(dataset.name, dataset.path)
        options = dataset.options
        if not self._task.reads_columns:
            table = tables.read_ids(path, options, joined=joined, pool=pool)
        else:
            asked = self._spec.data[0].drop
            _check_drops(dataset, asked)
            drop = (*options.drop, *asked, *filter(None, [options.label]))
            options = replace(options, label=self._options.get("label"), drop=drop)
            leads = self.leader == self._home.config.name
            extra = self._task.extra_columns(self._spec) if leads else ()
            table = tables.read_table(
                path, options, schema=dataset.schema, joined=joined, pool=pool, extra=extra
            )
            if self.allows("profiles") and self.access(queries=False).budgets:
                self._add_missing_bounds(table)
        self.readings.append((dataset.name, table.fingerprint))
        return table

    def _add_missing_bounds(self, table: Table) -> None:
        """Fix, once, the bounds of a data set that was registered without them."""
        from colonnade.tables.encoding.bounds import column_bounds

        access = self.access(queries=False)
        numeric = {each.name for each in table.schema.columns if each.kind in ("number", "date")}
        if numeric - access.dataset.bounds.keys():
            found = column_bounds(table)
            dataset = self._home.datasets.update(
                access.dataset.name, lambda now: replace(now, bounds=found | now.bounds)
            )
            self.training = replace(access, dataset=dataset)

    def _read_new_rows(
        self, files: Files, schema: Schema, joined: bool, pool: Pool, lenient: bool = False
    ) -> Table:
        """Read the training columns, as far as the new rows' own registration offers them."""
        access = self.access(queries=True)
        dataset, options = access.dataset, access.dataset.options
        if dataset.schema is None:
            drops = Consent.DROP in self.facts.consents
        else:
            _check_offered(dataset, schema, dataset.schema)
            drops = bool(lacking_columns(dataset.schema, schema))
        access.check(Facts(frozenset([Consent.DROP] * drops)))
        path = files.get(dataset.name, dataset.path)
        drop = (*options.drop, *filter(None, [options.label]))
        options = replace(options, label=None, drop=drop)
        table = tables.read_table(
            path, options, schema=schema, joined=joined, pool=pool, lenient=lenient
        )
        _check_offered(dataset, schema, table.schema)
        self.readings.append((dataset.name, table.fingerprint))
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


def packed(ids: pl.Series) -> IdList:
    lengths, end = spill.empty((len(ids),), np.int64), 0
    for span in spill.shards(len(ids)):
        lengths[span] = ids[span].str.len_bytes().to_numpy()
    data = spill.empty((int(lengths.sum()),), np.uint8)
    for span in spill.shards(len(ids)):
        text = np.frombuffer(ids[span].str.join("").item().encode(), np.uint8)
        start, end = end, end + len(text)
        data[start:end] = text
    return IdList(data, lengths)
