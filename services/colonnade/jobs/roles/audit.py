"""The entries that a job leaves in a node's audit log."""

from __future__ import annotations

import logging
from typing import Any

from google.protobuf.json_format import MessageToDict

from colonnade.home import Home
from colonnade.jobs.job import Job
from colonnade.jobs.steps.disclosures import JobDeclarations
from colonnade.jobs.steps.own_data import OwnData, Unseen
from colonnade.jobs.steps.plan import JobPlan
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
        self.job_id, self.asked_by = job_id, asked_by
        # Each is set once it is known, so that a job which is refused early is described too.
        self.plan: JobPlan | None = None
        self.own: OwnData | None = None
        self._running: Job | None = None

    def __enter__(self) -> JobAudit:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or self._finished:  # Only one ending is recorded for a job.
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

    def waiting(self, **quoted: Any) -> None:
        self.record("job.waiting", **self._request(), **quoted)
        _logger.warning("job.waiting", extra={"fields": self._job})

    def accepted(self, job: Job) -> Job:
        self.plan, self._running = job.plan, job
        self.record("job.accepted", self.own.unseen if self.own else None, **self._request())
        return job

    def finished(self) -> None:
        self.record("job.finished", **self._outcome())
        self._finished = True

    def _request(self) -> dict[str, Any]:
        plan, own = self.plan, self.own
        if plan is None:
            return {}
        spec = MessageToDict(plan.spec, preserving_proto_field_name=True)
        settings = spec.get(plan.task.field, {})
        for name, value in settings.items():
            if isinstance(value, list) and name in plan.task.private_options:  # It may quote data.
                settings[name] = len(value)
        request = {"spec": spec, "task": "live scoring" if plan.live else plan.task.title}
        if own is None:
            return request
        terms = plan.terms
        holders = zip(terms.names, terms.widths, terms.fingerprints, strict=False)
        return request | {
            "fingerprints": dict(own.readings),
            "holders": [{"name": n, "columns": w, "inputs": f} for n, w, f in holders],
            "lists": {"business": list(terms.leaders_lists), "own": own.list_sizes},
        }

    def _outcome(self) -> dict[str, Any]:
        if (job := self._running) is None:
            if (plan := self.plan) is None:
                return {}
            early = {"rows": 0, "disclosed": JobDeclarations(plan).by_role()}
            if plan.has_arbiter and plan.holds and not plan.leads and plan.terms.widths:
                early["unconfirmed"] = "The arbiter did not confirm it, so no ID or value left."
            return early
        outcome = {"rows": job.matched_rows, "disclosed": job.declarations.by_role()}
        if job.plan.terms.repeats:
            outcome["repeated"] = True
        charge = job.account.charge
        return outcome if charge is None else outcome | {"charged": charge._asdict()}
