"""The most that a job can cost a participant, before any ID is matched.

The task itself says, in a dry run that reaches no peer and in which every row matches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

from colonnade.home import Grant
from colonnade.home.policy.ledger import Charge
from colonnade.jobs.job import Job
from colonnade.jobs.steps.account import RARE_ODDS, UNUSABLE_BITS, Account, declared_bits
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import JobPlan
from colonnade.jobs.task import run_task
from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.knn.types import MAX_CLASSES
from colonnade_core.errors import InputError
from colonnade_core.link import Link

if TYPE_CHECKING:
    from colonnade.tables import Table


@dataclass(frozen=True)
class Quote:
    most: Charge  # In live scoring, the bits are those of one answer.
    discloses: list[str]  # To the business node.


def quote(link: Link, plan: JobPlan, own: OwnData) -> Quote:
    accesses = own.permissions.accesses
    summary_limit = min(each.grant.summary_bits for each in accesses)
    charges, shown = [], dict[str, None]()
    for job, classes in _rehearsals(link, plan, own):
        charges.append(_charge(job, accesses[-1].grant, classes, summary_limit))
        told = job.declarations.declared.values()
        shown |= dict.fromkeys(each.what for each in told if "business" in each.to)
    if not charges:
        rows = max(own.list_sizes)
        renewed = own.home.ledger.account(own.permissions.leader).renewed
        bits = min(each.grant.bits_allowed(renewed) for each in accesses)
        charges.append(Charge(summary_limit, 0, rows, bits, rows, bits))
        shown["whatever its task declares, within the policy's limits"] = None
    return Quote(Charge(*map(max, zip(*charges, strict=True))), [*shown])


def _rehearsals(link: Link, plan: JobPlan, own: OwnData) -> Iterator[tuple[Job, int]]:
    """Yield a dry run for each count of classes that could work. A plugin need not have one."""
    if plan.algorithm.field == "plugin":
        return
    dry = replace(plan, spec=deepcopy(plan.spec))
    dry.spec.dry_run = True
    most = min(MAX_CLASSES, *(each.grant.max_classes for each in own.permissions.accesses))
    for classes in range(1, max(most, 1) + 1):
        own.progress("waiting for approval", 0, 0)
        job = _Rehearsal(silent := _SilentLink(link, classes), own.home, dry, own)
        job.account = Account()
        try:
            run_task(job)
        except InputError:
            pass
        else:
            yield job, classes if silent.told_classes else 1
        if not silent.told_classes:
            return


def _charge(job: Job, grant: Grant, classes: int, summary_limit: int) -> Charge:
    plan, declared = job.plan, job.declarations.declared.values()
    bits, summary = declared_bits(declared)
    people = job.budget.answered.count if any(d.about == "each row" for d in declared) else 0
    if plan.live:
        assert job.own is not None
        bits = max(bits, 1) + (0 if plan.noisy else UNUSABLE_BITS)
        return Charge(people=job.own.list_sizes[0], bits_per_person=bits)
    if not plan.noisy:  # A rare bit is dearest when all before it went the other way.
        rare = (each.count for each in declared if each.counted and each.rare)
        summary += sum(count * math.log2(count / RARE_ODDS) for count in rare if count)
        return Charge(min(math.ceil(summary), summary_limit), 0, people, bits)
    if plan.predicts:
        return Charge(people=people, bits_per_person=bits)
    # The smallest sample that the policy allows pays the most for each person.
    least = max(grant.min_rows, max(plan.options["k"]) * grant.rows_per_k, 1)
    usual = price.most_default_bits(least, classes, validated=bool(plan.options.get("holdout")))
    fit_bits = max(plan.options["fit_bits"] or usual, math.ceil(100 * summary / least) / 100)
    return Charge(0, 0, people, bits, job.matched_rows, fit_bits)


class _Rehearsal(Job):
    def counted(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def permit(self, **facts: Any) -> None:
        pass

    def reserve_queries(self, count: int) -> None:
        pass

    def _align(self, table: Table | None, *, queries: bool) -> Matched:
        assert self.own is not None
        lists = self.own.list_sizes, self.plan.terms.leaders_lists or self.own.list_sizes
        matched = Matched(min(sizes[-1 if queries else 0] for sizes in lists))
        self.declarations.declare(*self.aligner().disclosures(queries=queries))
        self.budget.expect_answers(matched)
        return matched


class _SilentLink(Link):
    """Sends nothing. Before its dry run ends, a task is told only the count of classes."""

    def __init__(self, link: Link, classes: int) -> None:
        super().__init__(link.transport, link.party, link.holders)
        self._classes, self.told_classes = classes, False

    def send(self, peer: int, step: str, payload: object) -> None:
        pass

    def receive_message(self, peer: int, kind: Any, limit: int = 0) -> Any:
        self.told_classes = True
        return kind(classes=self._classes)

    def confirm(self, *facts: object) -> None:
        pass

    def fail(self, message: str) -> NoReturn:
        raise InputError(message)
