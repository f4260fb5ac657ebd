"""What one holder's policy lets a job do, checked at the start and again as the job goes on."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from colonnade.home import Access, Consent, Facts, Home, Model
from colonnade.jobs import weights
from colonnade.jobs.steps.plan import JobPlan
from colonnade_core.alignment.limits import OverlapLimits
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
        if model is None:
            self.training = named
            if queries := plan.options.get("query"):
                self.queried = home.access(queries[0].dataset, leader)
        else:
            self.queried = named
            if not plan.leads and not home.config.open_policy:
                self.training = home.access(model.info.dataset, leader)
        self.permit()
        # The consents that the job could do without, but is given.
        self.extras = [*filter(self.allows, plan.task.extras(plan.options))]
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

    def overlap_limits(self, *, queries: bool) -> OverlapLimits:
        grant = self.access(queries=queries).grant
        return OverlapLimits(0 if queries else grant.min_rows, grant.max_ratio, leader_only=queries)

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


def _facts_of(plan: JobPlan, model: Model | None) -> Facts:
    task, options = plan.task, plan.options
    asked = {*task.consents, *(each.consent_for(options[each.name]) for each in task.options)}
    if plan.spec.data[0].drop and not model:
        asked.add(Consent.DROP)
    consents = frozenset(map(Consent, filter(None, asked)))
    if model:
        # A model lasts only as long as the consents that its training needed. Those that a
        # prediction asks for by its own options are the exception.
        trained = model.setup.facts
        afresh = {each.consent for each in task.options if isinstance(each.consent, str)}
        consents |= trained.consents - afresh
        return replace(trained, consents=consents, algorithm=model.info.algorithm)
    return Facts(
        consents,
        options.get("scaling"),
        max(options.get("k", [0])),
        algorithm=task.name if task.reads_columns else "",
        weights_columns=weights.names_columns(own_weights(plan)),
    )


def own_weights(plan: JobPlan) -> weights.Weights:
    """Return this holder's part of the job's feature weights. A participant is told no other."""
    given, holders = plan.options.get("feature_weights") or {}, plan.spec.data
    if given and plan.leads:
        return weights.of_holder(given, [ref.holder for ref in holders], holders[0].holder)
    return given
