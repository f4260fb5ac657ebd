"""One party's rounds in a session of live scoring: a job's model, applied again and again."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from colonnade.jobs.job import Job
from colonnade.jobs.steps.account import LedgerAccount
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.disclosures import WITHHELD
from colonnade.jobs.task import Predictor, Result
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.alignment import look_up
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Flags, Floats

if TYPE_CHECKING:
    import polars as pl

UNUSABLE_ROWS = Disclosure("which live rows have values that allow no answer", BUSINESS, "each row")
_UNUSABLE_BITS = 10  # On top of the answer's price.


class LiveAccount(LedgerAccount):
    """One line in the ledger for the whole session.

    Whether a row is usable shows only for those who pay. So nobody pays less than a bit or is
    refunded, or the leader could try model after model on them for nothing.
    """

    def pay_for_answers(self, people: pl.Series, bits: float, unusable: Flags) -> Flags:
        """An unusable row may overdraw, so that the same people can pay for either outcome."""
        usual = self._price(max(bits, 1))
        dearer = replace(
            usual,
            bits=usual.bits + _UNUSABLE_BITS,
            bits_allowed=usual.bits_allowed + _UNUSABLE_BITS,
        )
        self._remedies.clear()
        with self._home.transaction():  # One commit for all, as each waits for the disk.
            self._home.look_ups.find(self._accesses[0], self._hashed(people).hashes)
            return self._pay_for(people, unusable, dearer) | self._pay_for(people, ~unusable, usual)

    def settle(self, withheld: Flags) -> None:
        pass


class Rounds:
    """Each round draws fresh masks under fresh declarations, and declares no summary."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.predictor: Predictor = job.plan.runner(job).predictor()
        if job.link.holders > 1:
            job.declarations.declare(*look_up.DISCLOSURES)

    def columns(self, values: Floats) -> Columns:
        return Columns(values, self.job.plan.widths, self.job.plan.scaling)

    def predict(self, rows: Matched, values: Floats, unusable: Flags | None = None) -> Result:
        """Answer for rows that this holder has encoded, other than the `unusable` ones."""
        job = self.job
        job.declarations.start_again()
        job.budget.expect_answers(rows)
        job.matched_rows += rows.count
        if not rows.count:
            return Result()
        if unusable is not None:
            job.budget.rule_out(unusable)
        # An unusable row shows as a withheld answer, and has no opening of its own.
        shown = *self.predictor.disclosures(rows.count), WITHHELD, UNUSABLE_ROWS.sized(2, 0)
        job.declarations.declare(*shown)
        return self.predictor.predict(rows, self.columns(values))

    @property
    def withheld(self) -> int:
        """Return how many people of the last round got no answer."""
        rows = self.job.budget.withheld
        return 0 if rows is None else int(np.count_nonzero(rows))

    def remedy(self) -> str:
        """Say why this holder withheld any of them."""
        budget, charge = self.job.budget, self.job.account.describe()
        remedies = [charge.remedy] if charge and charge.remedy else []
        if (budget.unusable & ~budget.lacking).any():
            remedies.append(
                f"{self.job.home.config.name} gives no answer for a person who has a value that is "
                "unreadable, or too far outside the training data. Have each holder check that "
                "person's row."
            )
        return "\n".join(remedies)
