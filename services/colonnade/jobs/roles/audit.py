"""The entries that a job leaves in a node's audit log."""

from __future__ import annotations

import logging
from types import TracebackType
from typing import Any

from google.protobuf.json_format import MessageToDict

from colonnade.home import Home
from colonnade.jobs.job import JobContext
from colonnade.jobs.steps.own_data import Unseen
from colonnade_core.errors import CancelledError, ColonnadeError, PolicyError

_logger = logging.getLogger(__name__)
_logger.addHandler(logging.NullHandler())  # A job outside a node prints nothing by itself.


class JobAudit:
    """Records who asked for what, on which data, and how it ended, with what it disclosed.

    A job that broke off is recorded with all that it may have disclosed by then. The log is kept
    for good, so it holds no cell, ID or path, not even the node's own.
    """

    def __init__(self, home: Home, job_id: str, asked_by: str) -> None:
        self._audit = home.audit
        self._job = {"job": job_id, "asked_by": asked_by}
        self._finished = False
        self.job: JobContext | None = None

    def __enter__(self) -> JobAudit:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or self._finished:  # A job has one ending.
            return
        event = {PolicyError: "job.refused", CancelledError: "job.cancelled"}
        name = next((name for of, name in event.items() if isinstance(error, of)), "job.failed")
        public = error.public if isinstance(error, ColonnadeError) else None
        reason = str(error) if isinstance(error, PolicyError) else public or type(error).__name__
        details = {**self._job, "reason": reason, **self._request(), **self._outcome()}
        self._audit.record_soon(name, **details)

    def record(self, event: str, unseen: Unseen | None = None, **details: Any) -> None:
        """Any `unseen` categories also go to the node's log, as a warning."""
        if unseen:
            details["unseen_categories"] = unseen
            fields = {"job": self._job["job"], "unseen_categories": unseen}
            _logger.warning("job.unseen_categories", extra={"fields": fields})
        self._audit.record(event, **self._job, **details)

    def waiting(self) -> None:
        self.record("job.waiting", **self._request())

    def accepted(self) -> None:
        unseen = self.job.own.unseen if self.job and self.job.own else None
        self.record("job.accepted", unseen, **self._request())

    def finished(self) -> None:
        self.record("job.finished", **self._outcome())
        self._finished = True

    def _request(self) -> dict[str, Any]:
        if self.job is None:
            return {}
        job = self.job
        spec = MessageToDict(job.spec, preserving_proto_field_name=True)
        settings = spec.get(job.task.field, {})
        for name, value in settings.items():
            if isinstance(value, list) and name in job.task.private_options:  # It may quote data.
                settings[name] = len(value)
        request: dict[str, Any] = {"spec": spec, "task": job.title}
        if job.own:
            plan = job.plan
            holders = zip(plan.names, plan.widths, plan.fingerprints, strict=False)
            request |= {
                "fingerprints": job.own.fingerprints,
                "holders": [{"name": n, "columns": w, "inputs": f} for n, w, f in holders],
                "lists": {"business": list(plan.leaders_lists), "own": job.own.list_sizes},
            }
        return request

    def _outcome(self) -> dict[str, Any]:
        if self.job is None:
            return {}
        job = self.job
        outcome = {"rows": job.matched_rows, "disclosed": job.declarations.by_role()}
        return outcome | ({"charged": job.account.charge._asdict()} if job.account else {})
