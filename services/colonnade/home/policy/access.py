"""One partner's use of one data set: what it has spent today, and refusals that name a remedy."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from colonnade.home.identity.keys import DAY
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
from colonnade.home.store.database import Database
from colonnade.home.store.datasets import DataSet
from colonnade_core.errors import PolicyError

if TYPE_CHECKING:
    from colonnade_core.linalg.arrays import Words


class Spent(NamedTuple):
    jobs: int = 0
    dry_runs: int = 0  # Each learns the size of an overlap, so they are limited as jobs are.
    queries: int = 0


_LIMITED_BY = ("jobs_per_day", "jobs_per_day", "queries_per_day")


class Budgets:
    """What each partner has spent today, by UTC."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def spent(self, dataset: str, partner: str, day: int | None = None) -> Spent:
        key = "day = ? AND dataset = ? AND partner = ?"
        query = f"SELECT jobs, dry_runs, queries FROM spent WHERE {key}"
        return Spent(*self._database.row(query, day or today(), dataset, partner))

    def spend(
        self, dataset: str, partner: str, grant: Grant, wanted: Spent, *, check_only: bool = False
    ) -> str | None:
        """Charge all of it, or charge nothing and return the limit that it would pass."""
        with self._database.transaction() as connection:
            day = today()
            after = Spent(*map(operator.add, self.spent(dataset, partner, day), wanted))
            for limit, more, total in zip(_LIMITED_BY, wanted, after, strict=True):
                if more and total > getattr(grant, limit):
                    return limit
            if not check_only:
                connection.execute("DELETE FROM spent WHERE day < ?", (day,))
                row = day, dataset, partner, *after
                connection.execute("REPLACE INTO spent VALUES (?, ?, ?, ?, ?, ?)", row)
        return None


def today() -> int:
    return int(time.time()) // DAY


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
        if self.partner == self.owner:  # An owner's `min-rows` applies only to alignment.
            facts = replace(facts, rows=None)
        if found := list(objections(self.grant, facts)):
            raise self._refusal(found)

    def refuse_over(self, limit: str, price: float = 0) -> PolicyError:
        return self._refusal([over_limit(self.grant, limit, price)])

    def explain(
        self, limit: str, decision: str = "withheld part of this result", price: float = 0
    ) -> str:
        """Say why a limit withheld something, and how the owner can allow it."""
        return self._explanation(decision, [over_limit(self.grant, limit, price)])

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


def own_grant(dataset: DataSet, owner: str) -> Grant:
    """Return what a business node may do with its own data.

    Results go to its own clients, so nothing limits them. But a published protocol runs only where
    every holder's policy names it, and partners must not probe for this node's IDs or labels.
    """
    own = dataset.policy.grants.get(owner, Grant())
    consents = UNLIMITED.consents - (PUBLISHED_PROTOCOLS - own.consents)
    return replace(UNLIMITED, consents=consents, min_rows=own.min_rows, max_ratio=own.max_ratio)


class LookUps:
    """The daily totals to which live scoring applies `max-ratio`.

    An ID that is missed counts each time. A person who is found counts once in a day, so that
    asking for one known customer again and again earns no room to probe for others.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def ask(self, access: Access, ids: int) -> int:
        """Count IDs as missed until they are found, and return how many of them must match."""
        with self._database.transaction():
            self._database.execute("DELETE FROM look_ups WHERE day < ?", today())
            missed, found = self._add(access, ids, 0)
        overlap = math.ceil((missed + found) / access.grant.max_ratio)
        return max(overlap - found, 0) if overlap > 1 else 0

    def withdraw(self, access: Access, ids: int) -> None:
        """Take back the IDs just asked for, as they were not looked up."""
        self._add(access, -ids, 0)

    def find(self, access: Access, people: Words) -> None:
        """Move these people, given as the ledger's hashes, from missed to found."""
        from colonnade.home.policy.tally import Tally

        with self._database.transaction() as connection:
            # The ledger deletes the tallies of earlier days.
            scope = f"day:{today():07}:found:{access.partner}:{access.dataset.name}"
            tally = Tally(connection, scope)
            new = people[tally.read(people) == 0]
            tally.add(new, 1)
            self._add(access, -len(people), len(new))

    def _add(self, access: Access, missed: int, found: int) -> tuple[int, int]:
        key = today(), access.dataset.name, access.partner
        query = "SELECT missed, found FROM look_ups WHERE day = ? AND dataset = ? AND partner = ?"
        with self._database.transaction():
            before = self._database.row(query, *key) or (0, 0)
            totals = max(before[0] + missed, 0), before[1] + found
            self._database.execute("REPLACE INTO look_ups VALUES (?, ?, ?, ?, ?)", *key, *totals)
        return totals
