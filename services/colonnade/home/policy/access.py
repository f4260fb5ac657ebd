"""One partner's use of one data set: the policy's decisions, as refusals that say how to fix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from colonnade.home.config import Config
from colonnade.home.names import check_name
from colonnade.home.policy.daily_limits import Budgets, Spent
from colonnade.home.policy.grants import (
    PUBLISHED_PROTOCOLS,
    UNLIMITED,
    Consent,
    Facts,
    Grant,
    Objection,
    objections,
    over_limit,
)
from colonnade.home.store.datasets import DataSet, DataSets
from colonnade_core.errors import PolicyError


@dataclass(frozen=True)
class Access:
    owner: str
    partner: str
    dataset: DataSet
    grant: Grant
    budgets: Budgets | None  # None where nothing is counted.

    def allows(self, consent: Consent) -> bool:
        return consent in self.grant.consents

    def check(self, facts: Facts) -> None:
        if self.partner == self.owner:  # Its `min-rows` limits only the overlap with a partner.
            facts = replace(facts, rows=None)
        if found := list(objections(self.grant, facts)):
            raise self._refusal(found)

    def refuse_over(self, limit: str) -> PolicyError:
        return self._refusal([over_limit(self.grant, limit)])

    def explain(self, limit: str, decision: str = "withheld part of this result") -> str:
        """Say why a limit withheld something, and how the owner can allow it."""
        return self._explanation(decision, [over_limit(self.grant, limit)])

    def spend(
        self, *, jobs: int = 0, dry_runs: int = 0, queries: int = 0, check_only: bool = False
    ) -> None:
        """Charge today's budgets, all or nothing."""
        if self.budgets is None:
            return
        name, wanted = self.dataset.name, Spent(jobs, dry_runs, queries)
        limit = self.budgets.spend(name, self.partner, self.grant, wanted, check_only=check_only)
        if limit:
            raise self.refuse_over(limit)

    def _refusal(self, found: Sequence[Objection]) -> PolicyError:
        message = self._explanation("refuses this job", found)
        return PolicyError(message, public=message)

    def _explanation(self, decision: str, found: Sequence[Objection]) -> str:
        allow = [] if self.partner == self.owner else ["--allow", self.partner]
        options = " ".join([*allow, *(each.option for each in found)])
        return (
            f"{self.owner} {decision} on its data set {self.dataset.name}: "
            f"{'; '.join(each.reason for each in found)}.\n"
            f"{self.owner} can allow it with: "
            f"colonnade dataset update {self.dataset.name} {options}"
        )


def open_access(
    config: Config, datasets: DataSets, budgets: Budgets, name: str, partner: str
) -> Access:
    owner = config.name
    dataset = datasets.find(check_name(name, "data set"))
    if dataset and config.open_policy:
        return Access(owner, partner, dataset, UNLIMITED, None)
    if dataset and partner == owner:
        return Access(owner, partner, dataset, own_grant(dataset, owner), None)
    if dataset and partner in dataset.policy.grants:
        return Access(owner, partner, dataset, dataset.policy.grants[partner], budgets)
    if partner == owner:
        message = (
            f"{owner} has no data set named {name}.\n"
            f"{owner} can add it with: colonnade dataset add {name} FILE"
        )
    else:
        # One message for both causes, so that a partner cannot probe for names.
        message = (
            f"{owner} has no data set named {name} that {partner} may use.\n"
            f"If it has one, {owner} can allow it with: "
            f"colonnade dataset update {name} --allow {partner}"
        )
    raise PolicyError(message, public=message)


def own_grant(dataset: DataSet, owner: str) -> Grant:
    """Return what a business node may do with its own data.

    Results go to its own clients, so nothing limits them. But a published protocol runs only where
    every holder's policy names it, and partners must not probe for this node's IDs or labels.
    """
    own = dataset.policy.grants.get(owner, Grant())
    consents = UNLIMITED.consents - (PUBLISHED_PROTOCOLS - own.consents)
    return replace(UNLIMITED, consents=consents, min_rows=own.min_rows, max_ratio=own.max_ratio)
