"""What the parties to live scoring share: its rounds, their price, and when a session is stale."""

from __future__ import annotations

import math
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from colonnade.home import Home
from colonnade.home.identity.keys import DAY
from colonnade.jobs.job import Job
from colonnade.jobs.steps.account import UNUSABLE_BITS, LedgerAccount
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.disclosures import WITHHELD
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.task import Predictor, Result
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.alignment import look_up
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Flags, Floats

if TYPE_CHECKING:
    import polars as pl


UNUSABLE_ROWS = Disclosure("which live rows have values that allow no answer", BUSINESS, "each row")


class LiveAccount(LedgerAccount):
    """One line in the ledger for the whole session.

    Whether a row is usable shows only for those who pay. So nobody pays less than a bit or is
    refunded, or the leader could try model after model on them for nothing.
    """

    def pay_for_answers(self, people: pl.Series, bits: float, unusable: Flags) -> Flags:
        """An unusable row may overdraw, so that the same people can pay for either outcome."""
        usual = self._usual = self._price(max(bits, 1))
        self._job_bits = usual.bits
        dearer = replace(
            usual,
            bits=usual.bits + UNUSABLE_BITS,
            bits_allowed=usual.bits_allowed + UNUSABLE_BITS,
        )
        self._remedies.clear()
        with self._home.transaction():  # One commit for all, as each waits for the disk.
            self._home.look_ups.find(self._accesses[0], self._hashed(people).hashes)
            return self._pay_for(people, unusable, dearer) | self._pay_for(people, ~unusable, usual)

    def surcharge(self, people: pl.Series, unusable: Flags) -> None:
        if unusable.any():
            hashes, usual = self._hashed(people).among(unusable)[1], self._usual
            dearer = replace(usual, bits=usual.bits + UNUSABLE_BITS, bits_allowed=math.inf)
            with self._home.transaction():  # The prediction has been counted, and stays so.
                self._entry.refund(hashes, replace(usual, model=""))
                self._entry.pay_for(hashes, replace(dearer, model=""))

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
        shown = [*self.predictor.disclosures(rows.count), WITHHELD]
        if not job.plan.noisy:  # An unusable row shows as a withheld answer, with no opening.
            shown.append(UNUSABLE_ROWS.sized(2, 0))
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


_Version = tuple[int, ...] | None


class Versions:
    """Tells whether a session's model, policies or pins have changed, without reading them.

    Create it before they are read, so that no change is missed.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        folders = (home.path / name for name in ("datasets", "models", "trust"))
        self._at_start = {file: _version(file) for folder in folders for file in folder.iterdir()}
        self._watched: dict[Path, _Version] = {}
        self._expiry = 0.0

    def watch(self, own: OwnData) -> None:
        """Watch a model's part, the data sets' entries with their policies, and the pins."""
        assert own.model is not None
        model_id = own.model.info.id
        datasets = [each.dataset.name for each in own.permissions.accesses]
        for file, version in self._at_start.items():
            kind = file.parent.name
            if file.suffix == ".pin" or file.stem in (
                datasets if kind == "datasets" else [model_id]
            ):
                self._watched[file] = version
        named = {file.stem for file in self._watched}
        existed = named >= {model_id, *datasets}  # False if one was added after the start.
        # No approval, and no certificate, lasts for ever.
        self._expiry = time.monotonic() + DAY if existed else 0.0

    def changed(self) -> bool:
        watched = self._watched.items()
        return time.monotonic() > self._expiry or any(_version(p) != was for p, was in watched)


def _version(path: Path) -> _Version:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
