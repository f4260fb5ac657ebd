"""One party's state in a session of live scoring."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade import tables
from colonnade.jobs.job import JobContext, Matched
from colonnade.jobs.steps import disclosures as shown
from colonnade.jobs.steps.account import JobAccount
from colonnade.jobs.steps.own_data import Files, OwnData
from colonnade.jobs.task import Result
from colonnade.scoring.versions import Versions
from colonnade.v1.session_pb2 import Plan
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.alignment import look_up
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.errors import InputError, open_input_error
from colonnade_core.pool import IN_PROCESS, Pool

if TYPE_CHECKING:
    import polars as pl

    from colonnade.home import Home
    from colonnade.tables import Table
    from colonnade_core.linalg.arrays import Flags, Floats

UNUSABLE_ROWS = Disclosure("which live rows have values that allow no answer", BUSINESS, "each row")
_UNUSABLE_BITS = 10  # On top of the answer's price.


class LiveAccount(JobAccount):
    """One line in the ledger for the whole session. It leaves no receipt, so no call is free."""

    def __init__(self, home: Home, *arguments: Any) -> None:
        super().__init__(home, *arguments)
        self._home, self._earlier = home, None

    def pay_for_round(
        self, asked: pl.Series, bits: float, unusable: Flags
    ) -> tuple[Flags, list[str]]:
        """Charge each person who has bits left. Return who has not, and how to allow more.

        Whether a row is usable shows only for those who pay. So nobody pays less than a bit or is
        refunded, or the leader could try model after model on them for nothing. An unusable row
        may overdraw, so that the same people can pay for either outcome.
        """
        people, usual = self._hashed(asked), self._price(max(bits, 1))
        dearer = replace(
            usual,
            bits=usual.bits + _UNUSABLE_BITS,
            bits_allowed=usual.bits_allowed + _UNUSABLE_BITS,
        )
        lacking, limits = np.zeros_like(unusable), set()
        with self._home.transaction():  # One commit for all, as each waits for the disk.
            self._home.look_ups.find(self._accesses[0], people.hashes)
            for rows, price in ((unusable, dearer), (~unusable, usual)):
                if not rows.any():
                    continue
                order, hashes = people.among(rows)
                for limit, short in self._entry.pay_for(hashes, price).items():
                    lacking[order[short]] = True
                    if short.any():
                        limits.add(limit)
        return lacking, [self._strictest(limit).explain(limit) for limit in sorted(limits)]


class Encoded(Matched):
    """A holder's matched rows, which it has encoded already to check them."""

    def __init__(self, ids: pl.Series, values: Floats) -> None:
        super().__init__(len(ids))
        self.ids, self.values = ids, values


class LiveContext(JobContext):
    """A prediction whose rows are looked up before each run. It declares no summary."""

    counts_as_job = False
    account_type = LiveAccount
    title = "live scoring"

    def __init__(self, *arguments: Any, versions: Versions | None = None) -> None:
        super().__init__(*arguments)
        self._versions = versions  # At a holder.
        self._unusable: Flags = np.zeros(0, np.bool_)  # Of the round's rows.
        self.remedy = ""  # Why this holder withheld any of them.
        self.on_withheld: Callable[[int], None] = lambda count: None  # Before any answer leaves.
        self.read_ended = self.read_seconds = 0.0  # Of a participant's first read of its table.
        if not self.predicts or self.spec.dry_run or self.spec.save_as or self.protocol.meant_for:
            raise open_input_error(
                "Live scoring needs a saved model that was trained with --protocol shares."
            )

    def agree(self, plan: Plan) -> None:
        super().agree(plan)
        if self.link.holders > 1:
            self.declarations.declare(*look_up.DISCLOSURES)

    @property
    def withholds(self) -> bool:
        return self.holds

    def declare(self, *disclosures: Disclosure) -> None:
        # An unusable row shows as a withheld answer, and has no opening of its own.
        self.declarations.declare(*disclosures, shown.WITHHELD, UNUSABLE_ROWS.sized(2, 0))

    def checking_values(self, rows: Matched) -> AbstractContextManager[None]:  # type: ignore[override]
        """A participant's values stop no round, as `predict` has set the unusable ones aside."""
        return super().checking_values(rows) if self.leads else nullcontext()

    def align(self) -> Matched:
        return self.answered

    def encode(self, rows: Matched) -> Columns:
        if isinstance(rows, Encoded):
            return Columns(rows.values, self.widths, self.scaling)
        return super().encode(rows)

    def predict(self, matched: Matched) -> Result:
        """Run the model's own prediction, which draws fresh masks, under fresh declarations."""
        self.declarations.start_again()
        self._unusable, self.remedy = np.zeros(matched.count, np.bool_), ""
        if matched.count and matched.table is not None:
            values, self._unusable = self._usable_values(matched.table)
            matched = Encoded(matched.table.ids, values)
        self.answered = matched
        self.matched_rows += matched.count
        return self.runner.predict() if matched.count else Result()

    def rule_out(self, rows: Flags) -> None:
        """Give no answer for these of the round's rows."""
        self._unusable |= rows
        if self.link.holders == 1:  # A leader that is alone makes no opening, which would do this.
            self.declarations.withheld = self.withhold(0, lambda own: own)

    def withhold(self, bits: float, agree: Callable[[Flags], Flags]) -> Flags:
        lacking, remedies = np.zeros_like(self._unusable), list[str]()
        if isinstance(self.account, LiveAccount) and self.answered.ids is not None:
            lacking, remedies = self.account.pay_for_round(self.answered.ids, bits, self._unusable)
        if (self._unusable & ~lacking).any():
            remedies.append(
                f"{self.home.config.name} gives no answer for a person who has a value that is "
                "unreadable, or too far outside the training data. Have each holder check that "
                "person's row."
            )
        self.remedy, own = "\n".join(remedies), lacking | self._unusable
        withheld = agree(own) | own
        self.on_withheld(int(withheld.sum()))
        return withheld

    @property
    def withheld(self) -> int:
        """Return how many people of the last round got no answer."""
        rows = self.declarations.withheld
        return 0 if rows is None else int(rows.sum())

    def _usable_values(self, table: Table) -> tuple[Floats, Flags]:
        """Encode a participant's rows, and mark the unusable ones, which become the mean row."""
        assert self.model and self.encoder
        try:
            columns = Columns(self.encoder.transform(table), self.widths, self.scaling)
            self.runner.check_rows(columns, self.model.arrays)
        except InputError:
            if table.rows == 1:
                return np.array([[each.fill for each in self.encoder.scales]]), np.ones(1, np.bool_)
            halves = map(table.take, np.array_split(np.arange(table.rows), 2))
            values, unusable = zip(*map(self._usable_values, halves), strict=True)
            return np.concatenate(values), np.concatenate(unusable)
        return columns.own, np.array([each in table.unreadable for each in table.ids])

    def _read(self, own: OwnData, files: Files, pool: Pool) -> None:
        """The leader's rows come with the calls. A participant keeps its own at hand."""
        assert self.model and self.encoder and self._versions
        self._versions.watch_stored(self.model.info.id, [a.dataset.name for a in own.accesses])
        dataset = own.access(queries=True).dataset
        if self.leads:
            own.table = tables.Table.empty(self.encoder.schema, dataset.options)
        else:
            started = time.monotonic()
            own.read(files, IN_PROCESS, joined=True, model_schema=self.encoder.schema, lenient=True)
            self.read_ended = time.monotonic()
            self.read_seconds = self.read_ended - started
