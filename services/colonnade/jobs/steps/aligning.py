"""Finding the rows that every holder has, within each holder's limits on the overlap."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.home import Config
from colonnade.jobs.steps.disclosures import JobDeclarations
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import JobPlan
from colonnade.tables.ids.packing import packed
from colonnade_core.alignment import through_arbiter
from colonnade_core.alignment.limits import OverlapLimits, OverlapRefusedError
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import InputError, NodeError, PolicyError
from colonnade_core.linalg.arrays import Flags, Ints
from colonnade_core.link import Link

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import Table


@dataclass(repr=False)
class Matched:
    """Rows that every holder has, in the order of their IDs."""

    count: int
    table: Table | None = None  # None at the arbiter, in a dry run, and once released.
    ids: pl.Series | None = None  # None at the arbiter and in a dry run.
    unmatched: int = 0  # Own rows that some holder lacks.
    among: pl.Series | None = None  # In a dry run, all of this holder's IDs.
    marks: Flags | None = None  # Which of this holder's rows an alignment matched.

    @classmethod
    def of(cls, table: Table, unmatched: int = 0) -> Matched:
        return cls(table.rows, table, table.ids, unmatched)

    def take(self, rows: Ints | Flags) -> Matched:
        if self.table is not None:
            return Matched.of(self.table.take(rows))
        return Matched(int(rows.sum()) if rows.dtype == np.bool_ else len(rows), among=self.among)

    def release(self) -> None:
        """Let go of the table, which is as large as its encoded form. The IDs stay."""
        self.table = None


class Aligner:
    def __init__(
        self, link: Link, config: Config, plan: JobPlan, declarations: JobDeclarations
    ) -> None:
        self._link, self._config, self._plan, self._declarations = link, config, plan, declarations
        self._method: Any = through_arbiter
        if not plan.protocol.needs_arbiter:  # Slow to load, and most jobs do without.
            self._method = import_module("colonnade_core.alignment.diffie_hellman")

    def align(self, own: OwnData | None, table: Table | None, *, queries: bool) -> Matched:
        try:
            matched = self._match(own, table, queries)
            self._declare(queries)
            if not matched.count:
                self._link.fail(
                    f"The {'rows to predict' if queries else 'data sets'} have no ID in common. "
                    "Check that --id names the same kind of ID everywhere; IDs are text, so 007 is "
                    "not 7."
                )
        except NodeError:  # The others may have had their answer before this party was cut off.
            self._declare(queries)
            raise
        except (InputError, PolicyError) as error:
            if table is not None and (cause := table.few_matches_cause()):
                error.args = (f"{error} {cause}",)  # Partners are told only `error.public`.
            raise
        self._config.check_size(rows=matched.count, columns=sum(self._plan.widths))
        return matched

    def disclosures(self, *, queries: bool, count_only: bool = False) -> list[Disclosure]:
        found = self._method.disclosures(self._link.holders, count_only=count_only)
        ids = "query IDs" if queries else "IDs"
        return [replace(each, what=each.what.replace("IDs", ids)) for each in found]

    def _declare(self, queries: bool) -> None:
        now = self.disclosures(queries=queries, count_only=self._plan.spec.dry_run)
        self._declarations.declare(*now)
        self._declarations.foresee(*(d for d in self.disclosures(queries=queries) if d not in now))

    def _match(self, own: OwnData | None, table: Table | None, queries: bool) -> Matched:
        link, plan = self._link, self._plan
        if own is None or table is None:
            judged = through_arbiter.judge(link, lambda size: self._config.check_size(rows=size))
            return Matched(judged.matched)
        if link.holders == 1:
            return Matched(table.rows) if plan.spec.dry_run else Matched.of(table)
        grant = own.permissions.access(queries=queries).grant
        least = 0 if queries else grant.min_rows
        limits = OverlapLimits(least, grant.max_ratio, leader_only=queries)
        terms: list[Any] = [packed(table.ids), limits]
        if self._method is through_arbiter:
            terms += plan.terms.leaders_lists[-1:] if queries else plan.terms.leaders_lists[:1]
        try:
            if plan.spec.dry_run:
                overlap = self._method.count(link, *terms)
                return Matched(overlap, unmatched=table.rows - overlap, among=table.ids)
            rows = self._method.match(link, *terms)
        except OverlapRefusedError as refusal:
            raise own.permissions.access(queries=queries).refuse_over(refusal.limit) from None
        unmatched = table.rows - len(rows)
        if unmatched and (cause := table.few_matches_cause(rows)):
            own.notes.append(cause)
        marks = np.zeros(table.rows, np.bool_)
        marks[rows] = True
        return replace(Matched.of(table.take(marks), unmatched), marks=marks)
