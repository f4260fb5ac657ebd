"""What a job has declared: charged as it is opened, and put in words for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from colonnade.jobs.roles.invitations import expect
from colonnade.v1.session_pb2 import Withheld
from colonnade_core import spill
from colonnade_core.disclosure import (
    BUSINESS,
    EVERYONE,
    HOLDERS,
    PARTICIPANTS,
    THE_ARBITER,
    Declarations,
    Disclosure,
    Opening,
    Role,
)
from colonnade_core.linalg.arrays import Flags
from colonnade_core.link import LEADER

if TYPE_CHECKING:
    import polars as pl

    from colonnade.jobs.job import JobContext

SETTINGS = Disclosure("the job's settings", PARTICIPANTS)
ANONYMOUS_SETTINGS = Disclosure("the job's settings, without IDs or names", THE_ARBITER)
WIDTHS = Disclosure("each holder's count of encoded columns", EVERYONE)
INPUTS = Disclosure("who the holders are, and whether their inputs have changed", HOLDERS)
LEADERS_LISTS = Disclosure("how many IDs the business node brings", PARTICIPANTS)
WITHHELD = Disclosure("who gets no answer for want of budget", HOLDERS)
UNUSABLE_VALUES = Disclosure(
    "whether a participant's values stopped the job", BUSINESS, "all rows", rare=True
)


class JobDeclarations(Declarations):
    def __init__(self, job: JobContext, roles: Sequence[Role]) -> None:
        super().__init__()
        self._job, self._roles = job, roles  # The roles that the job has.
        self._not_in_dry_run: set[str] = set()
        self.withheld: Flags | None = None  # Of the answered rows, once answers are opened.

    def foresee(self, *disclosures: Disclosure) -> None:
        """Declare what a dry run does not open, but the real job would."""
        self.declare(*disclosures)
        self._not_in_dry_run.update(each.what for each in disclosures)

    def start_again(self) -> None:
        """Allow nothing more of what has been declared, but go on listing it."""
        self.declared = {what: each.sized(1, 0) for what, each in self.declared.items()}
        self._opened.clear()
        self.withheld = None

    def by_role(self) -> dict[str, list[str]]:
        if len(self._roles) == 1:
            return {"business": ["nothing new: the job ran on its own data alone"]}
        return {
            role: [
                "only in the real job: " * (what in self._not_in_dry_run) + what
                for what, disclosure in self.declared.items()
                if role in disclosure.to
            ]
            for role in self._roles
        }

    def _charge(self, opened: Disclosure) -> Opening:
        job = self._job
        job.check_standing()
        if opened.about != "each row":
            return job.account.pay(opened) if job.account and opened.counted else Opening()
        if self.withheld is None and job.withholds:
            # A person gets all of an answer or none, so its other parts are paid for now too.
            others = (each.bits for each in self.unopened() if each.about == "each row")
            self.withheld = job.withhold(opened.bits + sum(others), self._agree)
        return Opening(self.withheld)

    def _agree(self, own: Flags) -> Flags:
        """Return the rows that any participant withholds."""
        link = self._job.link

        def send(peer: int, rows: Flags) -> None:
            link.send_message(peer, Withheld(rows=np.packbits(rows).tobytes() * bool(rows.any())))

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
