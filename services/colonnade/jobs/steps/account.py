"""What a job's openings cost a participant, charged to its ledger before each takes place."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from colonnade.home import Access
from colonnade.home.policy.ledger import Charge, Price
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import JobPlan
from colonnade.tables.ids.packing import packed
from colonnade.v1 import jobs_pb2
from colonnade_core.algorithms.coreset.price import most_default_bits
from colonnade_core.alignment.ids import sorted_tags
from colonnade_core.disclosure import Disclosure, Opening
from colonnade_core.errors import PolicyError, ProtocolError
from colonnade_core.linalg.arrays import Flags, Ints, Words

if TYPE_CHECKING:
    import polars as pl

RARE_ODDS = 2.0**-10  # The assumed chance that a rare bit is 1, before any has been seen.
UNUSABLE_BITS = 10  # For a live row that allows no answer, on top of the answer's price.


class Odds:
    """Prices bits by how often they have been 1 in this job.

    The prices of both outcomes come from one probability that is fixed beforehand, so however the
    bits are steered they carry no more than was paid.
    """

    def __init__(self) -> None:
        self._ones = self._seen = 0

    def prices(self) -> tuple[float, float]:
        """Return the prices of a 0 and of a 1."""
        chance = (self._ones + RARE_ODDS) / (self._seen + 1)
        return -math.log2(1 - chance), -math.log2(chance)

    def note(self, bits: Flags) -> None:
        self._ones += int(np.count_nonzero(bits))
        self._seen += bits.size


class Account:
    """Charges nothing, as at a party that keeps no ledger."""

    def check(self, due: Sequence[Disclosure], answered: Matched) -> None:
        """Refuse, before its work, a job with too few summary bits or nobody left to answer."""

    def pay(self, opened: Disclosure) -> Opening:
        """Charge a summary."""
        return Opening()

    def pay_for_answers(self, people: pl.Series, bits: float, unusable: Flags) -> Flags:
        """Charge each person who has bits left, and return those who have not."""
        return np.zeros_like(unusable)

    def surcharge(self, people: pl.Series, unusable: Flags) -> None:
        """Charge more for live rows that were paid for, and then proved unusable."""

    def short_of(self, people: pl.Series, bits: float, wanted: int) -> Flags:
        """Return who has fewer bits left. Refuse if not even half the `wanted` sample has them."""
        return np.zeros(len(people), np.bool_)

    def owe(self, people: pl.Series, places: Ints, bits: float) -> None:
        """Note a sample's price. It is paid when anything leaves, so a refused job is free."""

    def pay_for_samples(self) -> None:
        """Charge all that is owed."""

    def settle(self, withheld: Flags) -> None:
        """Refund the people whom another participant withholds."""

    def pay_for_all(self, people: pl.Series) -> None:
        """Count predictions under a protocol that is outside the budget, and so withholds none."""

    def describe(self) -> jobs_pb2.Charge | None:
        return None

    @property
    def charge(self) -> Charge | None:
        return None


def open_account(plan: JobPlan, own: OwnData | None, kind: type[LedgerAccount]) -> Account:
    return kind(plan, own) if own and own.permissions.accesses[0].budgets else Account()


class LedgerAccount(Account):
    """Where a job uses two data sets, the lower of their limits applies."""

    def __init__(self, plan: JobPlan, own: OwnData) -> None:
        self._home, self._permissions = own.home, own.permissions
        self._ledger, self._partner = own.home.ledger, own.permissions.leader
        self._follows, self._noisy = plan.terms.follows, plan.noisy
        self._owed: list[tuple[Words, float]] = []  # Samples' people and prices.
        self._prepaid = 0.0  # What the samples have paid, less the summaries opened since.
        self._model_id = own.model.info.id if own.model else ""
        self._entry = self._ledger.entry(self._partner, plan.id)
        self._approved = own.approved
        self._odds: dict[str, Odds] = {}
        self._lock = threading.RLock()  # Lanes learn their outcomes side by side.
        self._people: _People | None = None
        self._remedies: dict[str, str] = {}
        self._plan = plan
        self._job_bits = 0.0  # The most that one person pays, which remedies quote.

    def check(self, due: Sequence[Disclosure], answered: Matched) -> None:
        per_person, summary = declared_bits(due)
        self._job_bits = max(self._job_bits, per_person + self._fit_bits())
        if per_person:
            self._check_approved(people=answered.count, bits_per_person=per_person)
        if any(each.counted and each.rare for each in due):
            summary -= math.log2(RARE_ODDS)
        access = self._strictest("summary_bits")
        spent = self._ledger.account(self._partner).summary_bits
        if summary and not self._noisy and spent + summary > access.grant.summary_bits:
            raise access.refuse_over("summary_bits")
        ids = answered.among if answered.ids is None else answered.ids
        if ids is None or self._follows or not any(each.about == "each row" for each in due):
            return  # If it follows another job, the leader may need no answer.
        people, price = self._hashed(ids), self._price(per_person)
        if limit := self._lacking_if_all(people, price):
            raise self._refusal(limit)
        if answered.ids is None:
            self._warn(people, price, answered.count)

    def _warn(self, people: _People, price: Price, answered: int) -> None:
        """A dry run knows how many of these people are answered, but not which."""
        for limit, short in self._entry.shortfalls(people.hashes, price).items():
            if short.any():
                outcome = "refuse this job" if short.sum() >= answered else "withhold some answers"
                self._explain(limit, f"may {outcome}")

    def pay(self, opened: Disclosure) -> Opening:
        """Rare bits are charged their worst, and refunded once they are known."""
        if self._noisy:
            return self._draw_on_samples(opened)
        if not opened.rare:
            self._pay_summary(opened.bits)
            return Opening()
        with self._lock:
            odds = self._odds.setdefault(opened.what, Odds())
            prices = odds.prices()
            self._pay_summary(reserved := opened.count * max(prices))

        def refund(bits: Flags) -> None:
            with self._lock:
                odds.note(bits)
                self._pay_summary(float(np.where(bits, prices[1], prices[0]).sum()) - reserved)

        return Opening(on_outcome=refund)

    def pay_for_answers(self, people: pl.Series, bits: float, unusable: Flags) -> Flags:
        self._job_bits = max(self._job_bits, bits)
        lacking = self._pay_for(people, np.ones_like(unusable), price := self._price(bits))
        self._paid = people, ~lacking, price
        return lacking

    def settle(self, withheld: Flags) -> None:
        people, paid, price = self._paid
        if (unused := withheld & paid).any():
            self._entry.refund(self._hashed(people).among(unused)[1], price)

    def short_of(self, people: pl.Series, bits: float, wanted: int) -> Flags:
        self._job_bits = max(self._job_bits, bits)
        lacking = np.zeros(len(people), np.bool_)
        order, hashes = self._hashed(people).among(~lacking)
        lacking[order] = self._entry.shortfalls(hashes, self._price(bits))["bits_per_person"]
        if np.count_nonzero(~lacking) < wanted / 2:
            raise self._refusal("bits_per_person")
        return lacking

    def owe(self, people: pl.Series, places: Ints, bits: float) -> None:
        earlier = self.charge.sampled + sum(len(hashes) for hashes, _ in self._owed)
        self._check_approved(sampled=earlier + len(places), fit_bits=bits)
        sampled = np.zeros(len(people), np.bool_)
        sampled[places] = True
        self._owed.append((self._hashed(people).among(sampled)[1], bits))

    def pay_for_samples(self) -> None:
        with self._lock:
            for hashes, bits in self._owed:
                if not self._entry.pay_for_sample(hashes, self._price(bits)):
                    raise self._refusal("bits_per_person")
                self._prepaid += len(hashes) * bits
            self._owed.clear()

    def pay_for_all(self, people: pl.Series) -> None:
        if self._model_id:
            hashes, price = self._hashed(people).hashes, self._price(0)
            if self._entry.shortfalls(hashes, price)["predictions_per_id"].any():
                raise self._strictest("predictions_per_id").refuse_over("predictions_per_id")
            self._entry.pay_for(hashes, price)

    def pay_for_noise(self, rho: float, rho_allowed: float) -> bool:
        """Charge a privacy loss of `rho`, unless too little is left."""
        if not (paid := self._entry.pay(rho_allowed, rho=rho)):
            self._remedies["epsilon"] = self._strictest("epsilon").explain("epsilon")
        return paid

    @property
    def charge(self) -> Charge:
        return self._entry.charge

    def describe(self) -> jobs_pb2.Charge:
        charge, allowed = self._entry.charge, self._strictest("summary_bits").grant.summary_bits
        return jobs_pb2.Charge(
            people=charge.people,
            bits_per_person=charge.bits_per_person,
            sampled=charge.sampled,
            fit_bits=charge.fit_bits,
            summary_bits=charge.summary_bits,
            summary_bits_left=max(allowed - self._ledger.account(self._partner).summary_bits, 0),
            remedy="\n".join(self._remedies.values()),
        )

    @property
    def _accesses(self) -> list[Access]:
        """Return them as they are now, since the owner may lower a limit during the job."""
        return self._permissions.accesses

    def _pay_for(self, people: pl.Series, rows: Flags, price: Price) -> Flags:
        """Charge these of the people, and return the ones whom a limit leaves out."""
        lacking = np.zeros_like(rows)
        if rows.any():
            order, hashes = self._hashed(people).among(rows)
            for limit, short in self._entry.pay_for(hashes, price).items():
                lacking[order[short]] = True
                if short.any():
                    self._explain(limit)
        return lacking

    def _fit_bits(self) -> float:
        """Return the price of the job's noisy fit, from facts that the leader knows."""
        plan, facts = self._plan, self._permissions.facts
        if not plan.noisy or plan.predicts or plan.terms.kept or not facts.rows:
            return 0
        validated = bool(plan.options.get("holdout"))
        usual = most_default_bits(facts.rows, max(facts.classes, 1), validated=validated)
        return float(plan.options.get("fit_bits") or usual)

    def _refusal(self, limit: str) -> PolicyError:
        return self._strictest(limit).refuse_over(limit, self._job_bits)

    def _explain(self, limit: str, decision: str = "withheld part of this result") -> None:
        self._remedies[limit] = self._strictest(limit).explain(limit, decision, self._job_bits)

    def _draw_on_samples(self, opened: Disclosure) -> Opening:
        with self._lock:
            self._prepaid -= opened.bits
            if opened.rare or self._prepaid < -1e-6:
                message = f"No sample has paid for this opening: {opened.what}."
                raise ProtocolError(message, public=message)
        return Opening()

    def _pay_summary(self, bits: float) -> None:
        access = self._strictest("summary_bits")
        with self._lock:
            if (total := self.charge.summary_bits + bits) <= access.grant.summary_bits:
                self._check_approved(summary_bits=total)  # Or else the policy's limit refuses.
            if bits and not self._entry.pay(access.grant.summary_bits, summary_bits=bits):
                raise access.refuse_over("summary_bits")

    def _check_approved(self, **cost: float) -> None:
        """Tables and terms can change during the wait, but what the owner was shown still holds."""
        if self._approved and any(cost[name] > getattr(self._approved, name) for name in cost):
            message = (
                f"{self._home.config.name} refuses this job: it would now cost more than its owner "
                "approved. Submit it again."
            )
            raise PolicyError(message, public=message)

    def _lacking_if_all(self, people: _People, price: Price) -> str:
        """Return a limit that is to blame if nobody can be answered. Usually a few rows tell."""
        for hashes in (people.hashes[:256], people.hashes):
            lacking = self._entry.shortfalls(hashes, price)
            if not np.any([*lacking.values()], axis=0).all():
                return ""
        return next(limit for limit, short in lacking.items() if short.any())

    def _price(self, bits: float) -> Price:
        allowed = min(self._bits_allowed(access) for access in self._accesses)
        predictions = self._strictest("predictions_per_id").grant.predictions_per_id
        return Price(bits, allowed, self._model_id, predictions)

    def _bits_allowed(self, access: Access) -> float:
        return access.grant.bits_allowed(self._ledger.account(self._partner).renewed)

    def _strictest(self, limit: str) -> Access:
        if limit == "bits_per_person":
            return min(self._accesses, key=self._bits_allowed)
        return min(self._accesses, key=lambda access: getattr(access.grant, limit))

    def _hashed(self, ids: pl.Series) -> _People:
        if self._people is None or self._people.ids is not ids:
            self._people = _People(self._ledger.people_key, ids)
        return self._people


class _People:
    """IDs as the ledger knows them: keyed hashes in ascending order."""

    def __init__(self, key: bytes, ids: pl.Series) -> None:
        self.ids = ids
        tags, self._order = sorted_tags(key, packed(ids))
        self.hashes = tags[0]

    def among(self, rows: Flags) -> tuple[Ints, Words]:
        """Return the places and the hashes of these rows."""
        if rows.all():
            return self._order, self.hashes
        kept = rows[self._order]
        return self._order[kept], self.hashes[kept]


def declared_bits(disclosures: Iterable[Disclosure]) -> tuple[float, float]:
    """Return the most bits for each person and of summaries, if no rare bit is 1."""
    per_person = summary = 0.0
    for each in disclosures:
        if each.about == "each row":
            per_person += each.bits
        else:
            summary += each.bits
    return per_person, summary
