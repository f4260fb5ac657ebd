"""Keeps a participant's rows current during a session, by one rule for every kind of source.

A source's files do not show reliably whether its rows have changed, so it is simply read again.
"""

import threading
import time
from dataclasses import dataclass

from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.steps.own_data import OwnData, Unseen, packed
from colonnade.scoring.context import LiveContext
from colonnade.tables import Table
from colonnade.tables.cancellation import CHECK_SECONDS, cancellable
from colonnade_core.alignment.look_up import Directory
from colonnade_core.errors import CancelledError
from colonnade_core.pool import IN_PROCESS

LEAST_PAUSE_SECONDS, MOST_PAUSE_SECONDS = 5.0, 60.0
_PAUSE_IN_READS = 10  # So that reading a large table takes a small share of the node's time.
_USABLE_PAUSES = 3  # Rows outlast a read that fails, as one of a half-written file may.


@dataclass(frozen=True, repr=False)
class _Reading:
    table: Table
    unseen: Unseen
    erasure_mark: bytes  # As it was before the read.
    ended: float


class CurrentTable:
    """Reads in a thread of its own, so that calls wait only for rows that are overdue."""

    def __init__(self, job: LiveContext) -> None:
        assert job.own is not None and job.table is not None
        self._job = job
        self._latest = _Reading(job.table, job.own.unseen, job.erasure_mark, job.read_ended)
        self._quickest = job.read_seconds  # A slower read may only have waited for a lock.
        self._reading, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_reading, name="table-reader", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def take_up(self, directory: Directory, audit: JobAudit) -> Directory:
        """Give the job the latest rows, and return the directory of their IDs."""
        if not self._is_usable():
            while not self._reading.acquire(timeout=CHECK_SECONDS):
                self._job.check_reading()
            try:
                if not self._is_usable():
                    with cancellable(self._job.check_reading):
                        self._read()
            finally:
                self._reading.release()
        latest = self._latest
        old, new = self._job.table, latest.table
        assert old is not None
        if new is old:
            return directory
        self._job.table = new
        if new.fingerprint != old.fingerprint:
            audit.record("job.reread", latest.unseen, fingerprint=new.fingerprint, rows=new.rows)
        return directory if new.ids.equals(old.ids) else directory.replace(packed(new.ids))

    @property
    def _pause(self) -> float:
        return min(max(_PAUSE_IN_READS * self._quickest, LEAST_PAUSE_SECONDS), MOST_PAUSE_SECONDS)

    def _is_usable(self) -> bool:
        latest = self._latest
        is_recent = time.monotonic() - latest.ended < _USABLE_PAUSES * self._pause
        return is_recent and latest.erasure_mark == self._job.home.erasures.mark()

    def _keep_reading(self) -> None:
        failed = False
        while not self._closed.wait(self._pause / 5 if failed else self._pause):
            try:
                with self._reading, cancellable(self._check_open):
                    self._read()
                failed = False
            except Exception:  # If it lasts, a round reads for itself and reports the cause.
                failed = True

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise CancelledError("The session has ended.")

    def _read(self) -> None:
        job, started = self._job, time.monotonic()
        assert job.own is not None and job.encoder is not None
        mark = job.home.erasures.mark()
        own = OwnData(job.home, job.own.leader, job.spec, job.task, job.options, job.model)
        own.read({}, IN_PROCESS, joined=True, model_schema=job.encoder.schema, lenient=True)
        assert own.table is not None
        self._latest = _Reading(own.table, own.unseen, mark, time.monotonic())
        self._quickest = min(self._quickest, self._latest.ended - started)
