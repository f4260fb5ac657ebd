"""Pays for each of a job's openings, and settles who gets no answer.

An opening goes one way: from the engine to the declarations, here, the account and the ledger.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from colonnade.jobs.steps.account import Account, declared_bits
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import Permissions
from colonnade.jobs.steps.plan import JobPlan
from colonnade.v1.session_pb2 import SampleSize, Withheld
from colonnade_core import spill
from colonnade_core.disclosure import Disclosure, Opening
from colonnade_core.linalg.arrays import Flags, Ints
from colonnade_core.link import ARBITER, LEADER, Link, expect

if TYPE_CHECKING:
    import polars as pl


class Budget:
    """One holder's."""

    def __init__(
        self, link: Link, plan: JobPlan, permissions: Permissions | None, account: Account
    ) -> None:
        self._link, self._plan, self._permissions, self.account = link, plan, permissions, account
        self.stored: pl.DataFrame | None = None  # The leader's rows of the job that this follows.
        self.on_paid: Callable[[Flags], None] = lambda withheld: None  # Before any answer leaves.
        self.samples: list[tuple[int, float]] = []  # Sizes and prices, a noisy fit's first.
        self.expect_answers(Matched(0))

    def expect_answers(self, rows: Matched) -> None:
        """Say whom the next answers are about."""
        self.answered = rows
        self.unusable = np.zeros(rows.count, np.bool_)  # This holder's values allow no answer.
        self.lacking = self.unusable.copy()  # This holder's ledger allows none.
        self.known = self.unusable.copy()  # The leader has the answer, and gets none again.
        self.withheld: Flags | None = None  # By any holder. Known once answers are opened.
        self._withheld_ahead: Flags | None = None

    def pay_ahead(self) -> Flags:
        """Pay before other participants learn which rows are unusable, as they tell the leader.

        Return the rows that are withheld already, of which they must learn nothing.
        """
        if self._link.holders < 3 or not (self._plan.withholds and self._permissions):
            return np.zeros_like(self.unusable)
        self._permissions.check_again()
        self._withheld_ahead = self._pay_for_answers(0)
        return self._withheld_ahead

    def rule_out(self, rows: Flags) -> None:
        if self._withheld_ahead is not None:
            assert self.answered.ids is not None
            rows = rows & ~self._withheld_ahead
            self.account.surcharge(self.answered.ids, rows)
        self.unusable |= rows
        if self._link.holders == 1:  # A leader that is alone makes no opening, which would do this.
            self.withheld = self.unusable

    def sample(self, rows: Matched, wanted: int, bits: float) -> Ints:
        """Draw among those who can pay `bits` and still be answered, and return their places.

        Unaltered software makes the summaries from the noisy fit alone, at no further cost. Altered
        software could fill them with anything, so the sample pays at least their size.
        """
        from colonnade_core.algorithms.clustering.sampling import draw_rows

        link, wanted = self._link, min(wanted, rows.count)
        answer_bits, summary_bits = declared_bits(link.declarations.declared.values())
        unpaid = summary_bits - sum(size * price for size, price in self.samples)
        if rows.ids is None:
            size = link.receive_message(LEADER, SampleSize)
            expect(size.rows <= wanted, LEADER, size)
            places = np.arange(size.rows)
        else:
            able = np.ones(rows.count, np.bool_)
            if self._plan.withholds:
                needed = max(bits, unpaid / max(wanted, 1))
                if rows.ids is self.answered.ids:
                    needed += answer_bits
                able = ~self._agree(self.account.short_of(rows.ids, needed, wanted))
            places = np.flatnonzero(able)
            places = places[draw_rows(len(places), wanted, self._plan.spec.seed)]
            if self._plan.leads and self._plan.has_arbiter:
                link.send_message(ARBITER, SampleSize(rows=len(places)))
        link.confirm(len(places))
        self.samples.append((len(places), price := max(bits, unpaid / max(len(places), 1))))
        if rows.ids is not None:
            self.account.owe(rows.ids, places, price)
        return places

    def pay(self, opened: Disclosure) -> Opening:
        if self._permissions:
            self._permissions.check_again()
        if opened.counted:
            self.account.pay_for_samples()
        if opened.about != "each row":
            return self.account.pay(opened) if opened.counted else Opening()
        if self.withheld is None and self._plan.withholds and self._permissions:
            if self._withheld_ahead is None:
                self.withheld = self._pay_for_answers(opened.bits)
            else:
                self.withheld = self._agree(self._withheld_ahead | self.unusable)
            self.on_paid(self.withheld)
        return Opening(None if self.withheld is None else self.withheld | self.known)

    def with_known(self, rows: pl.DataFrame) -> pl.DataFrame:
        """At the leader, add the stored answers to the opened ones, in the order of their IDs."""
        if self.stored is None or not self.known.any():
            return rows
        import polars as pl

        known = self.stored.filter(self.known)
        both = pl.concat([known, rows.join(known, on="ids", how="anti")], how="vertical_relaxed")
        return self.stored.select("ids").join(both, on="ids", maintain_order="left")

    def _pay_for_answers(self, bits: float) -> Flags:
        ids = self.answered.ids
        assert ids is not None and self._permissions
        # A person gets all of an answer or none, so its other parts are paid for now too.
        unopened = self._link.declarations.unopened()
        bits += sum(each.bits for each in unopened if each.about == "each row")
        self._permissions.spend_reserved_queries()
        if self._plan.terms.follows:
            self.known = self._agree_on_known(ids)
        due = ~self.known
        people = ids if due.all() else ids.filter(due)
        self.lacking[due] = self.account.pay_for_answers(people, bits, self.unusable[due])
        withheld = self._agree((self.lacking | self.unusable) & due)
        self.account.settle(withheld[due])
        return withheld

    def _agree_on_known(self, ids: pl.Series) -> Flags:
        """A false claim gains the leader nothing, as it only takes answers away."""
        if self._link.party != LEADER:
            return self._receive(LEADER, len(ids))
        known, stored = self.known, self.stored
        if stored is not None and stored["ids"].equals(ids):
            known = stored.to_series(1).is_not_null().to_numpy()
        for peer in self._link.participants:
            self._send(peer, known)
        return known

    def _agree(self, own: Flags) -> Flags:
        """Return the rows that any holder withholds."""
        link = self._link
        if link.party != LEADER:
            self._send(LEADER, own)
            return own | self._receive(LEADER, len(own)) if link.holders > 2 else own
        withheld: Flags = np.any(
            [self._receive(peer, len(own)) for peer in link.participants], axis=0
        )
        for peer in link.participants if link.holders > 2 else ():
            self._send(peer, withheld)
        return withheld | own

    def _send(self, peer: int, rows: Flags) -> None:
        packed = np.packbits(rows).tobytes() if rows.any() else b""
        self._link.send_message(peer, Withheld(rows=packed))

    def _receive(self, peer: int, rows: int) -> Flags:
        size = -(-rows // 8)
        message = self._link.receive_message(peer, Withheld, size + 16)
        expect(len(message.rows) in (0, size), peer, message)
        packed = np.frombuffer(message.rows.ljust(size, b"\0"), np.uint8)
        return np.unpackbits(packed, count=rows).view(np.bool_)


def blank_withheld(rows: pl.DataFrame, ids: pl.Series, withheld: Flags) -> pl.DataFrame:
    """Return a row for each ID, which is empty if it is withheld. `rows` may lack those."""
    from colonnade.tables.storage.shards import collect

    def blank() -> Iterator[pl.DataFrame]:
        end = 0
        for span in spill.shards(len(ids)):
            people = ids[span].to_frame("ids")
            answered = people.filter(~withheld[span])
            start, end = end, end + len(answered)
            given = rows[span] if len(rows) == len(ids) else rows[start:end]
            answers = given.join(answered, on="ids")
            yield people.join(answers, on="ids", how="left", maintain_order="left")

    return collect(blank())
