"""The leader's reuse of its stored results, which spares its partners' budgets.

Jobs with the same inputs and deciding settings have the same answers. If a stored one has all that
is asked, the new job repeats it, and opens nothing. Otherwise the new job follows it: it runs, but
asks only for the answers that the stored one lacks.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec

from colonnade.home.store.jobs import Provenance
from colonnade.jobs.job import Job
from colonnade.jobs.steps import fingerprints
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import JobPlan
from colonnade.v1.jobs_pb2 import Summary
from colonnade.v1.session_pb2 import Acceptance, Plan

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Coverage:
    """What a job asks for besides its answers, under which policies, and what it did not get."""

    added: frozenset[str]  # The options that only add to the summary.
    extras: list[list[str]]  # By participant.
    limits: list[str]
    allowances: list[str]
    withheld: int = 0
    cut_short: bool = False  # Some budget did not reach.

    def covers(self, asked: Coverage) -> bool:
        if self.limits != asked.limits or not self.added >= asked.added:
            return False
        if self.allowances == asked.allowances:  # Running it again would give no more.
            return True
        return (self.added, self.extras) == (asked.added, asked.extras) and not self.cut_short


class Reuse:
    """One job's. It does nothing unless `look_up` is called."""

    def __init__(self) -> None:
        self.rows: pl.DataFrame | None = None  # Of the earlier job.
        self._summary: Summary | None = None
        self._coverage: Coverage | None = None
        self._fingerprint = self._fitted_by = ""

    def look_up(
        self, own: OwnData, terms: Plan, acceptances: list[Acceptance], kept: set[str]
    ) -> None:
        """Find an earlier job, and put in `terms` how it is used. All holders have `kept` parts."""
        plan, jobs = replace(own.plan, terms=terms), own.home.jobs
        self._fingerprint = _fingerprint(own, plan)
        self._coverage = asked = Coverage(
            frozenset(o.name for o in plan.task.options if o.adds and plan.options[o.name]),
            [list(each.consents) for each in terms.extras],
            [fingerprints.of_limits(own), *(each.limits for each in acceptances)],
            [each.allowance for each in acceptances],
        )
        alike = jobs.alike(self._fingerprint)
        has = {job: msgspec.json.decode(alike[job].coverage, type=Coverage) for job in alike}

        def serves(job: str) -> bool:
            return has[job].covers(asked) and (
                alike[job].fitted_by in kept or not plan.spec.save_as
            )

        if plan.noisy and not plan.predicts:  # A second fit would give other answers.
            alike = {job: of for job, of in alike.items() if serves(job) or of.fitted_by in kept}
        earlier = min(alike, key=lambda job: (not serves(job), has[job].withheld), default=None)
        if earlier is None:
            return
        if plan.spec.dry_run:
            terms.follows = True
            return
        self._summary, self.rows = jobs.summary(earlier), jobs.rows(earlier)
        self._fitted_by = alike[earlier].fitted_by
        terms.kept = self._fitted_by if self._fitted_by in kept else ""
        terms.repeats, terms.follows = serves(earlier), not serves(earlier)
        if terms.repeats:
            self._coverage = has[earlier]

    def complete(self, job: Job, summary: Summary) -> None:
        """Add to a job's summary what comes from the earlier one."""
        earlier, repeats = self._summary, job.plan.terms.repeats
        kept_fit = job.plan.noisy and job.kept
        if earlier is None or not (repeats or kept_fit or job.budget.known.any()):
            return
        for holder in summary.holders[1:]:
            holder.charge.repeated = True
        summary.fitted_rows, summary.fit_bits = earlier.fitted_rows, earlier.fit_bits
        if not repeats:
            if kept_fit and earlier.HasField("cluster") and not summary.cluster.scores:
                summary.cluster.iterations = earlier.cluster.iterations
                summary.cluster.scores.extend(earlier.cluster.scores)
            _check_same_fit(job, earlier, summary)
            return
        summary.rows, summary.withheld = earlier.rows, earlier.withheld
        if detail := earlier.WhichOneof("detail"):
            summary.MergeFrom(Summary(**{detail: getattr(earlier, detail)}))
        for holder, before in zip(summary.holders, earlier.holders, strict=True):
            holder.notes[:] = before.notes
            if before.charge.remedy:
                holder.charge.remedy = before.charge.remedy

    def provenance(self, job: Job, summary: Summary) -> Provenance | None:
        if self._coverage is None or job.plan.spec.dry_run:
            return None
        cut_short = bool(summary.withheld) or any(each.charge.remedy for each in summary.holders)
        coverage = replace(self._coverage, withheld=summary.withheld, cut_short=cut_short)
        fitted_by = self._fitted_by if self._fitted_by and not job.to_keep else job.plan.id
        return Provenance(self._fingerprint, fitted_by, msgspec.json.encode(coverage))


def _fingerprint(own: OwnData, plan: JobPlan) -> str:
    """Cover every holder's inputs, and the settings that decide the answers."""
    settings = {o.name: str(plan.options[o.name]) for o in plan.task.options if not o.adds}
    # These only name inputs, whose contents the holders' own fingerprints cover.
    settings |= {name: str(bool(plan.options.get(name))) for name in ("query", "labels_from_job")}
    settings["privacy"] = str(plan.noisy)
    if own.model:
        settings["model"] = own.home.jobs.fitted_by(own.model.info.id)
    if own.start:
        settings["start_from"] = own.home.jobs.fitted_by(own.start.info.id)
    facts = [plan.task.name, settings, [*plan.terms.names], [*plan.terms.fingerprints]]
    return hashlib.sha256(msgspec.json.encode(facts, order="deterministic")).hexdigest()


def _check_same_fit(job: Job, earlier: Summary, summary: Summary) -> None:
    """PCA's fresh rotation moves the rounding, which on a near tie can lead to other medoids."""
    if summary.cluster.medoid_ids != earlier.cluster.medoid_ids:
        job.link.fail(
            "This fit found other medoids than the stored one whose labels it reuses, as two "
            "choices are nearly tied. Run it again, or give another --seed."
        )
