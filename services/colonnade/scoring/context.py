"""One party's state in a session of live scoring."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from colonnade import tables
from colonnade.jobs import disclosures as shown
from colonnade.jobs.account import JobAccount
from colonnade.jobs.context import JobContext, Matched
from colonnade.jobs.own_data import Files, OwnData
from colonnade.jobs.task import Result
from colonnade.scoring.versions import Versions
from colonnade.v1.session_pb2 import Plan
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.alignment import look_up
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import open_input_error
from colonnade_core.pool import IN_PROCESS, Pool

if TYPE_CHECKING:
    import polars as pl

    from colonnade.home import Home
    from colonnade.home.ledger import Price
    from colonnade_core.linalg.arrays import Flags, Floats, Words


class LiveAccount(JobAccount):
    """One line in the ledger for the whole session. It leaves no receipt, so no call is free."""

    def __init__(self, home: Home, *arguments: Any) -> None:
        super().__init__(home, *arguments)
        self._home, self._earlier = home, None
        self._credit = 0.0  # Summary bits that the ledger has recorded, but no opening has used.
        self.on_paid: Callable[[int], None] = lambda withheld: None  # Before any share leaves.

    def start_round(self) -> None:
        """Refuse a round that the summary bits might not cover."""
        self._remedies.clear()
        self.check([shown.UNUSABLE_VALUES], None)

    def check(self, disclosures: Iterable[Disclosure], answered: pl.Series | None) -> None:
        """A round in which everyone is withheld goes ahead too."""
        super().check(disclosures, None)

    def pay_for_answers(
        self, answered: pl.Series, bits: float, agree: Callable[[Flags], Flags]
    ) -> Flags:
        withheld = super().pay_for_answers(answered, bits, agree)
        self.on_paid(int(withheld.sum()))
        return withheld

    def return_credit(self) -> None:
        super()._pay_summary(-self._credit)
        self._credit = 0

    def _pay_for(self, people: Words, price: Price) -> dict[str, Flags]:
        with self._home.transaction():  # One commit for both, as each waits for the disk.
            self._home.look_ups.find(self._accesses[0], people)
            return super()._pay_for(people, price)

    def _pay_summary(self, bits: float) -> None:
        """Keep a refund for the next round's reservation, which then needs no write."""
        with self._lock:
            if bits > self._credit:
                super()._pay_summary(more := math.ceil(bits - self._credit))
                self._credit += more
            self._credit -= bits


class Encoded(Matched):
    """The leader's matched rows, which it has encoded already to check them."""

    def __init__(self, ids: pl.Series, values: Floats) -> None:
        super().__init__(len(ids))
        self.ids, self.values = ids, values


class LiveContext(JobContext):
    """A prediction whose rows are looked up before each run."""

    counts_as_job = False
    account_type = LiveAccount
    title = "live scoring"

    def __init__(self, *arguments: Any, versions: Versions | None = None) -> None:
        super().__init__(*arguments)
        self._versions = versions  # At a holder.
        if not self.predicts or self.spec.dry_run or self.spec.save_as or self.protocol.meant_for:
            raise open_input_error(
                "Live scoring needs a saved model that was trained with --protocol shares."
            )

    def agree(self, plan: Plan) -> None:
        super().agree(plan)
        if self.link.holders > 1:
            self.declarations.declare(*look_up.DISCLOSURES)

    def align(self) -> Matched:
        return self.answered

    def encode(self, rows: Matched) -> Columns:
        if isinstance(rows, Encoded):
            return Columns(rows.values, self.widths, self.scaling)
        return super().encode(rows)

    def predict(self, matched: Matched) -> Result:
        """Run the model's own prediction, which draws fresh masks, under fresh declarations."""
        self.declarations.start_again()
        self.answered = matched
        self.matched_rows += matched.count
        return self.runner.predict() if matched.count else Result()

    @property
    def withheld(self) -> int:
        """Return how many people of the last round got no answer."""
        rows = self.declarations.withheld
        return 0 if rows is None else int(rows.sum())

    def _read(self, own: OwnData, files: Files, pool: Pool) -> None:
        """The leader's rows come with the calls. A participant keeps its own at hand."""
        assert self.model and self.encoder and self._versions
        self._versions.watch_stored(self.model.info.id, [a.dataset.name for a in own.accesses])
        dataset = own.access(queries=True).dataset
        if self.leads:
            own.table = tables.Table.empty(self.encoder.schema, dataset.options)
        else:
            self._versions.watch_table(dataset.path)
            super()._read(own, files, IN_PROCESS)
