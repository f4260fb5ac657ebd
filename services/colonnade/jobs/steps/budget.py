"""Pays for each of a job's openings, and settles who gets no answer.

An opening goes one way: from the engine to the declarations, here, the account and the ledger.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from colonnade.jobs.steps.account import Account
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import Permissions
from colonnade.v1.session_pb2 import Withheld
from colonnade_core import spill
from colonnade_core.disclosure import Disclosure, Opening
from colonnade_core.linalg.arrays import Flags
from colonnade_core.link import LEADER, Link, expect

if TYPE_CHECKING:
    import polars as pl


class Budget:
    """One holder's. It `withholds` answers unless nobody keeps a ledger of them."""

    def __init__(
        self, link: Link, permissions: Permissions | None, account: Account, *, withholds: bool
    ) -> None:
        self._link, self._permissions, self._withholds = link, permissions, withholds
        self.account = account
        self.on_paid: Callable[[Flags], None] = lambda withheld: None  # Before any answer leaves.
        self.expect_answers(Matched(0))

    def expect_answers(self, rows: Matched) -> None:
        """Say whom the next answers are about."""
        self.answered = rows
        self.unusable = np.zeros(rows.count, np.bool_)  # This holder's values allow no answer.
        self.lacking = self.unusable.copy()  # This holder's ledger allows none.
        self.withheld: Flags | None = None  # By any holder. Known once answers are opened.

    def rule_out(self, rows: Flags) -> None:
        self.unusable |= rows
        if self._link.holders == 1:  # A leader that is alone makes no opening, which would do this.
            self.withheld = self.unusable

    def pay(self, opened: Disclosure) -> Opening:
        if self._permissions:
            self._permissions.check_again()
        if opened.about != "each row":
            return self.account.pay(opened) if opened.counted else Opening()
        if self.withheld is None and self._withholds and self._permissions:
            # A person gets all of an answer or none, so its other parts are paid for now too.
            unopened = self._link.declarations.unopened()
            others = sum(each.bits for each in unopened if each.about == "each row")
            self._permissions.spend_reserved_queries()
            self.withheld = self._pay_for_answers(opened.bits + others)
            self.on_paid(self.withheld)
        return Opening(self.withheld)

    def _pay_for_answers(self, bits: float) -> Flags:
        assert self.answered.ids is not None
        self.lacking = self.account.pay_for_answers(self.answered.ids, bits, self.unusable)
        withheld = self._agree(own := self.lacking | self.unusable) | own
        self.account.settle(withheld)
        return withheld

    def _agree(self, own: Flags) -> Flags:
        """Return the rows that any participant withholds."""
        link = self._link

        def send(peer: int, rows: Flags) -> None:
            packed = np.packbits(rows).tobytes() if rows.any() else b""
            link.send_message(peer, Withheld(rows=packed))

        def receive(peer: int) -> Flags:
            size = -(-len(own) // 8)
            message = link.receive_message(peer, Withheld, size + 16)
            expect(len(message.rows) in (0, size), peer, message)
            packed = np.frombuffer(message.rows.ljust(size, b"\0"), np.uint8)
            return np.unpackbits(packed, count=len(own)).view(np.bool_)

        if link.party != LEADER:
            send(LEADER, own)
            return own | receive(LEADER) if link.holders > 2 else own
        withheld: Flags = np.any([receive(peer) for peer in link.participants], axis=0)
        for peer in link.participants if link.holders > 2 else ():
            send(peer, withheld)
        return withheld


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
