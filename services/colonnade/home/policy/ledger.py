"""The bits that each partner has been told of this node's data, for life and over all data sets.

Every charge is one transaction that checks its limit too, and is durable before the opening that it
pays for. So no number of jobs, processes or crashes gets more than is recorded.
"""

from __future__ import annotations

import hmac
import math
import secrets
import time
from dataclasses import dataclass
from functools import cached_property
from sqlite3 import Connection
from typing import TYPE_CHECKING, NamedTuple

from colonnade.home.policy.access import today
from colonnade.home.store.database import Database

if TYPE_CHECKING:
    from colonnade.home.policy.tally import Tally
    from colonnade_core.linalg.arrays import Flags, Words

_STEPS_A_BIT = 1024  # A person's bits are counted in these, rounded up.


class Account(NamedTuple):
    """What a partner has spent since its last renewal."""

    summary_bits: float = 0
    rho: float = 0  # Of differentially private profiles, as zero-concentrated privacy loss.
    renewed: float = 0


class Charge(NamedTuple):
    """What one job has cost."""

    summary_bits: float = 0
    rho: float = 0
    people: int = 0
    bits_per_person: float = 0
    sampled: int = 0  # People in a noisy fit or its validation.
    fit_bits: float = 0  # The most that one of them paid for that.


@dataclass(frozen=True)
class Price:
    """The price of one answer, with the limits that each person is held to."""

    bits: float
    bits_allowed: float
    model: str = ""  # The saved model that gives the answer, if any.
    predictions_allowed: int = 0


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    @cached_property
    def key(self) -> bytes:
        """The key for hashing IDs and inputs. It is stored with the hashes, as they need it."""
        fresh = secrets.token_bytes(32)
        self._database.execute("INSERT OR IGNORE INTO ledger_key VALUES (1, ?)", fresh)
        return bytes(self._database.row("SELECT key FROM ledger_key")[0])

    @property
    def people_key(self) -> bytes:
        return hmac.digest(self.key, b"people", "sha256")

    def partners(self) -> list[str]:
        return [name for (name,) in self._database.execute("SELECT DISTINCT partner FROM charges")]

    def bits_about(self, partner: str, people: Words) -> tuple[float, float]:
        """Return the bits given about these people in all, and since the last renewal."""
        with self._database.transaction() as connection:
            earlier, recent = (
                int(_tally(connection, f"{scope}:{partner}").read(people).sum()) / _STEPS_A_BIT
                for scope in ("earlier", "bits")
            )
        return earlier + recent, recent

    def account(self, partner: str) -> Account:
        query = "SELECT summary_bits, rho, renewed FROM accounts WHERE partner = ?"
        return Account(*self._database.row(query, partner))

    def people(self, partner: str) -> tuple[int, float]:
        """Return how many people a partner has had answers for, and the most bits for one."""
        with self._database.transaction() as connection:
            buckets = _tally(connection, f"bits:{partner}").buckets()
            found = [(int((counts > 0).sum()), int(counts.max())) for _, counts in buckets]
        most = max((most for _, most in found), default=0)
        return sum(people for people, _ in found), most / _STEPS_A_BIT

    def charges(self) -> dict[str, Charge]:
        """Return what each job has cost, by its ID."""
        query = (
            "SELECT job, sum(summary_bits), sum(rho), sum(people), max(bits_per_person), "
            "sum(sampled), max(fit_bits) FROM charges GROUP BY job"
        )
        return {job: Charge(*cost) for job, *cost in self._database.execute(query)}

    def renew(self, partner: str) -> None:
        with self._database.transaction() as connection:
            _tally(connection, f"bits:{partner}").move_to(_tally(connection, f"earlier:{partner}"))
            connection.execute("REPLACE INTO accounts VALUES (?, 0, 0, ?)", (partner, time.time()))

    def entry(self, partner: str, job_id: str) -> Entry:
        return Entry(self._database, partner, job_id)


class Entry:
    """One job's line in the ledger. People are given as keyed hashes, in ascending order."""

    def __init__(self, database: Database, partner: str, job_id: str) -> None:
        self._database, self._partner, self._job_id = database, partner, job_id
        self._number: int | None = None
        self.charge = Charge()

    def pay(self, limit: float, *, summary_bits: float = 0, rho: float = 0) -> bool:
        """Charge one of the two if that keeps within its limit. A negative amount is a refund."""
        with self._database.transaction() as connection:
            account = Ledger(self._database).account(self._partner)
            bits, loss = max(account.summary_bits + summary_bits, 0), account.rho + rho
            if (summary_bits > 0 and bits > limit) or (rho > 0 and loss > limit):
                return False
            values = self._partner, bits, loss, account.renewed
            connection.execute("REPLACE INTO accounts VALUES (?, ?, ?, ?)", values)
            before = self.charge
            after = before._replace(
                summary_bits=before.summary_bits + summary_bits, rho=before.rho + rho
            )
            self._record(connection, after)
        self.charge = after
        return True

    def shortfalls(self, people: Words, price: Price) -> dict[str, Flags]:
        """Return, for each limit, flags for the people who have too little left for an answer."""
        with self._database.transaction() as connection:
            return self._shortfalls(connection, people, price)

    def pay_for(self, people: Words, price: Price) -> dict[str, Flags]:
        """Charge everyone who can be, and return the shortfalls of the others."""
        import numpy as np

        with self._database.transaction() as connection:
            lacking = self._shortfalls(connection, people, price)
            after = self._add(connection, people[~np.any([*lacking.values()], axis=0)], price, +1)
        self.charge = after
        return lacking

    def pay_for_sample(self, people: Words, price: Price) -> bool:
        """Charge all of them, or nobody if one has too little left."""
        with self._database.transaction() as connection:
            if self._shortfalls(connection, people, price)["bits_per_person"].any():
                return False
            tally, amount, _ = self._counters(connection, price)["bits_per_person"]
            tally.add(people, amount)
            before = self.charge
            after = before._replace(
                sampled=before.sampled + len(people), fit_bits=max(before.fit_bits, price.bits)
            )
            self._record(connection, after)
        self.charge = after
        return True

    def refund(self, people: Words, price: Price) -> None:
        with self._database.transaction() as connection:
            after = self._add(connection, people, price, -1)
        self.charge = after

    def _counters(
        self, connection: Connection, price: Price
    ) -> dict[str, tuple[Tally, int, float]]:
        """Return, by limit: its tally, what an answer adds, and the most allowed."""
        steps, most = math.ceil(price.bits * _STEPS_A_BIT), price.bits_allowed * _STEPS_A_BIT
        counters = {"bits_per_person": (_tally(connection, f"bits:{self._partner}"), steps, most)}
        if price.model:
            scope = f"day:{today():07}"
            connection.execute("DELETE FROM tallies WHERE scope > 'day' AND scope < ?", (scope,))
            predictions = _tally(connection, f"{scope}:{price.model}")
            counters["predictions_per_id"] = predictions, 1, price.predictions_allowed
        return counters

    def _shortfalls(self, connection: Connection, people: Words, price: Price) -> dict[str, Flags]:
        return {
            limit: (tally.read(people) > most - amount) & (amount > 0)
            for limit, (tally, amount, most) in self._counters(connection, price).items()
        }

    def _add(self, connection: Connection, people: Words, price: Price, sign: int) -> Charge:
        for tally, amount, _ in self._counters(connection, price).values():
            if amount:
                tally.add(people, sign * amount)
        count = self.charge.people + sign * len(people)
        after = self.charge._replace(people=count, bits_per_person=price.bits)
        self._record(connection, after)
        return after

    def _record(self, connection: Connection, charge: Charge) -> None:
        # If the first write was undone, its number may have gone to another job.
        self._number = connection.execute(
            "REPLACE INTO charges VALUES ((SELECT number FROM charges WHERE number = ?1 AND "
            "job = ?2), ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            (self._number, self._job_id, self._partner, *charge),
        ).lastrowid


def _tally(connection: Connection, scope: str) -> Tally:
    from colonnade.home.policy.tally import Tally  # Opening a home does not load numpy.

    return Tally(connection, scope)
