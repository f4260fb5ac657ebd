"""Keeps a participant's rows current during a session, by one rule for every kind of source.

A source's files do not show reliably whether its rows have changed, so it is simply read again.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial

from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.steps.aligning import packed
from colonnade.jobs.steps.own_data import OwnData
from colonnade.tables.cancellation import CHECK_SECONDS
from colonnade_core.alignment.look_up import Directory
from colonnade_core.errors import CancelledError
from colonnade_core.progress import Progress

LEAST_PAUSE_SECONDS, MOST_PAUSE_SECONDS = 5.0, 60.0
_PAUSE_IN_READS = 10  # So that reading a large table takes a small share of the node's time.
_USABLE_PAUSES = 3  # Rows outlast a read that fails, as one of a half-written file may.


class CurrentTable:
    """Reads in a thread of its own, so that calls wait only for rows that are overdue."""

    def __init__(self) -> None:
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

    def take_up(self, own: OwnData, directory: Directory, audit: JobAudit) -> Directory:
        """Give the job the latest rows, and return the directory of their IDs."""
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
            return directory
        own.table = new
        if new.fingerprint != old.fingerprint:
            audit.record("job.reread", latest.unseen, fingerprint=new.fingerprint, rows=new.rows)
        return directory if new.ids.equals(old.ids) else directory.replace(packed(new.ids))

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
