"""A participant's and the arbiter's parts in a session of live scoring."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial

import numpy as np

from colonnade.home import Home
from colonnade.jobs.job import Job
from colonnade.jobs.roles.arbiter import join_job
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.participant import accept_job
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import receive_invitation
from colonnade.scoring import MAX_ROWS
from colonnade.scoring.errors import hiding_cells
from colonnade.scoring.rounds import LiveAccount, Rounds, Versions
from colonnade.tables import Encoder, Table
from colonnade.tables.cancellation import CHECK_SECONDS
from colonnade.tables.ids.packing import packed
from colonnade.v1.jobs_pb2 import Charge
from colonnade.v1.session_pb2 import Refusal, Round, TableVersion
from colonnade_core.alignment.look_up import Directory, Index
from colonnade_core.errors import CancelledError, InputError, PolicyError
from colonnade_core.linalg.arrays import Flags, Floats
from colonnade_core.link import ARBITER, LEADER, Link, expect
from colonnade_core.progress import Progress

LEAST_PAUSE_SECONDS, MOST_PAUSE_SECONDS = 5.0, 60.0
_PAUSE_IN_READS = 10  # So that reading a large table takes a small share of the node's time.
_USABLE_PAUSES = 3  # Rows outlast a read that fails, as one of a half-written file may.


class CurrentTable:
    """Rereads a participant's rows, as a source's files do not show reliably if they changed.

    It reads in a thread of its own, so that calls wait only for rows that are overdue.
    """

    def __init__(self) -> None:
        self.version, self._is_listed = 1, True
        self._quickest = math.inf  # A slower read may only have waited for a lock.
        self._reading, self._closed = threading.Lock(), threading.Event()

    def read(self, own: OwnData) -> None:
        started = time.monotonic()
        own.read({}, lenient=True)
        self._latest, self._read_at = own, time.monotonic()
        self._quickest = min(self._quickest, self._read_at - started)

    @contextmanager
    def kept_up(self, own: OwnData) -> Iterator[None]:
        read = partial(copy_context().run, self._keep_reading, own)  # In the job's spill space.
        threading.Thread(target=read, name="reader", daemon=True).start()
        try:
            yield
        finally:
            self._closed.set()

    def take_up(self, own: OwnData, audit: JobAudit) -> None:
        """Give the job the latest rows. A change to them, or an erasure, raises `version`."""
        if not self._is_usable():
            while not self._reading.acquire(timeout=CHECK_SECONDS):
                own.report_reading()
            try:
                if not self._is_usable():
                    self._read_again(own, own.progress)
            finally:
                self._reading.release()
        latest = self._latest
        old, new = own.table, latest.table
        assert old is not None and new is not None
        if new is old:
            return
        same_ids, changed = new.ids.equals(old.ids), latest.erasure_mark != own.erasure_mark
        own.table, own.erasure_mark = new, latest.erasure_mark
        if new.fingerprint != old.fingerprint:  # It also differs for the same rows in a new order.
            changed |= new.unreadable != old.unreadable or not new.frame.equals(old.frame)
            audit.record("job.reread", latest.unseen, fingerprint=new.fingerprint, rows=new.rows)
        self._is_listed &= same_ids
        if changed or not same_ids:
            self.version += 1

    def listed(self, table: Table, directory: Directory) -> Directory:
        """Return the directory of the rows last taken up. Call it only within a look-up."""
        was_listed, self._is_listed = self._is_listed, True
        return directory if was_listed else directory.replace(packed(table.ids))

    @property
    def _pause(self) -> float:
        return min(max(_PAUSE_IN_READS * self._quickest, LEAST_PAUSE_SECONDS), MOST_PAUSE_SECONDS)

    def _is_usable(self) -> bool:
        is_recent = time.monotonic() - self._read_at < _USABLE_PAUSES * self._pause
        return is_recent and self._latest.erasure_mark == self._latest.home.erasures.mark()

    def _keep_reading(self, own: OwnData) -> None:
        failed = False
        while not self._closed.wait(self._pause / 5 if failed else self._pause):
            try:
                with self._reading:
                    self._read_again(own, self._raise_if_closed)
                failed = False
            except Exception:  # If it lasts, a round reads for itself and reports the cause.
                failed = True

    def _raise_if_closed(self, stage: str, done: int, total: int) -> None:
        if self._closed.is_set():
            raise CancelledError("The session has ended.")

    def _read_again(self, own: OwnData, progress: Progress) -> None:
        self.read(OwnData(own.home, own.permissions.leader, own.plan, own.model, progress))


def answer_rounds(link: Link, home: Home, job_id: str, leader: str, *, progress: Progress) -> None:
    """Look up the people whom the leader asks for, as far as this node's policy allows."""
    with JobAudit(home, job_id, leader) as audit:
        versions, invitation, current = Versions(home), receive_invitation(link), CurrentTable()

        def read(own: OwnData) -> None:
            versions.watch(own)
            current.read(own)

        plan, own = accept_job(link, home, invitation, audit, progress, read, live=True)
        rounds = Rounds(audit.accepted(Job(link, home, plan, own, LiveAccount)))
        assert own.table is not None
        directory = Directory.start(link, packed(own.table.ids))
        with current.kept_up(own):
            for asked in _rounds(link):
                if not (stale := versions.changed()):
                    current.take_up(own, audit)
                number = 0 if stale or not _is_permitted(own) else current.version
                link.send_message(LEADER, TableVersion(number=number))
                if asked and stale:
                    _refuse(directory, "")
                elif asked:
                    directory = current.listed(own.table, directory)
                    with hiding_cells():
                        _answer(rounds, own, directory, audit, asked)
        audit.finished()


def assist_rounds(link: Link, home: Home, job_id: str, leader: str) -> None:
    with JobAudit(home, job_id, leader) as audit:
        rounds = Rounds(join_job(link, home, audit, live=True))
        index = Index.start(link, lambda size: home.config.check_size(rows=size))
        for asked in _rounds(link):
            matched = len(index.match(asked).rows)
            rounds.predict(Matched(matched), np.empty((matched, 0)))
        audit.finished()


def _rounds(link: Link) -> Iterator[int]:
    """Yield how many IDs each round asks for. Only a participant has rounds of none."""
    while True:
        link.rounds = 0
        begun = link.receive_message(LEADER, Round)
        expect(begun.ids <= MAX_ROWS, LEADER, begun)
        expect(not begun.only_version or (link.party != ARBITER and not begun.ids), LEADER, begun)
        if not begun.ids and not begun.only_version:
            return
        yield begun.ids


def _is_permitted(own: OwnData) -> bool:
    try:
        own.permissions.check_again()
    except PolicyError:
        return False
    return True


def _answer(
    rounds: Rounds, own: OwnData, directory: Directory, audit: JobAudit, asked: int
) -> None:
    assert own.table is not None and own.encoder is not None
    link, look_ups = directory.link, own.home.look_ups
    access, least_matches = own.permissions.access(queries=True), 0
    try:
        own.permissions.permit()  # A grant can run out.
        if access.budgets:
            with own.home.transaction():  # The IDs count before anyone learns which match.
                own.permissions.spend(queries=asked)
                least_matches = look_ups.ask(access, asked)
    except PolicyError as error:
        audit.record("job.scored", sent=asked, reason=str(error))
        _refuse(directory, str(error))
        return

    found = directory.answer(asked, least_matches)
    if found.refused_by == link.party:
        reason = str(access.refuse_over("max_ratio"))
        audit.record("job.scored", sent=asked, reason=reason)
        link.send_message(LEADER, Refusal(reason=reason))
        return
    if access.budgets and found.refused_by is not None:
        look_ups.withdraw(access, asked)
    if not len(found.rows):
        audit.record("job.scored", sent=asked, matched=0, withheld=0)
        return

    table = own.table.take(found.rows)

    def record(withheld: Flags) -> None:
        counts = {"matched": len(withheld), "withheld": int(withheld.sum())}
        if unreadable := len(table.unreadable.intersection(table.ids)):
            counts["unreadable"] = unreadable
        audit.record("job.scored", None, sent=asked, **counts)

    # It is called before any answer leaves, so no crash or full disk keeps one out of the log.
    rounds.job.budget.on_paid = record
    if rounds.job.plan.noisy:  # Every row gets an answer, as a refusal would disclose something.
        rounds.predict(Matched.of(table), np.asarray(own.encoder.transform(table)))
    else:
        rounds.predict(Matched.of(table), *_usable_values(rounds, own.encoder, table))
    if rounds.withheld:
        link.send_message(LEADER, Charge(remedy=rounds.remedy()))


def _usable_values(rounds: Rounds, encoder: Encoder, table: Table) -> tuple[Floats, Flags]:
    """Encode the rows, and mark the unusable ones, which become the mean row."""
    try:
        columns = rounds.columns(np.asarray(encoder.transform(table)))
        rounds.predictor.check_rows(columns)
    except InputError:
        if table.rows == 1:
            return np.array([[each.fill for each in encoder.scales]]), np.ones(1, np.bool_)
        halves = map(table.take, np.array_split(np.arange(table.rows), 2))
        values, unusable = zip(*(_usable_values(rounds, encoder, h) for h in halves), strict=True)
        return np.concatenate(values), np.concatenate(unusable)
    return columns.own, np.array([each in table.unreadable for each in table.ids])


def _refuse(directory: Directory, reason: str) -> None:
    """Take no part in a round. The leader hears from the first participant that refuses."""
    if directory.answer(0, 0).refused_by == directory.link.party:
        directory.link.send_message(LEADER, Refusal(reason=reason))
