"""The entries that a job leaves in a node's audit log."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from google.protobuf.json_format import MessageToDict

from colonnade.home import Home
from colonnade.jobs.session import Session
from colonnade_core.errors import CancelledError, ColonnadeError, PolicyError


class Trail:
    """Records who asked for what, on which data, and how it ended, with what it disclosed.

    A job that broke off is recorded with all that it may have disclosed by then. The log is kept
    for good, so it holds no cell, ID or path, not even the node's own.
    """

    def __init__(self, home: Home, job_id: str, asked_by: str) -> None:
        self._audit = home.audit
        self._job = {"job": job_id, "asked_by": asked_by}
        self.session: Session | None = None

    def __enter__(self) -> Trail:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            return
        event = {PolicyError: "job.refused", CancelledError: "job.cancelled"}
        name = next((name for of, name in event.items() if isinstance(error, of)), "job.failed")
        public = error.public if isinstance(error, ColonnadeError) else None
        reason = str(error) if isinstance(error, PolicyError) else public or type(error).__name__
        self.record(name, reason=reason, **self._request(), **self._outcome())

    def record(self, event: str, **details: Any) -> None:
        self._audit.record(event, **self._job, **details)

    def accepted(self) -> None:
        self.record("job.accepted", **self._request())

    def finished(self) -> None:
        self.record("job.finished", **self._outcome())

    def _request(self) -> dict[str, Any]:
        if self.session is None:
            return {}
        spec = MessageToDict(self.session.spec, preserving_proto_field_name=True)
        for task, quoting in (("cluster", "init_ids"), ("classify", "rules")):
            if quoting in spec.get(task, ()):
                spec[task][quoting] = len(spec[task][quoting])
        holding = self.session.holding
        return {"spec": spec, "fingerprints": holding.fingerprints if holding else {}}

    def _outcome(self) -> dict[str, Any]:
        if self.session is None:
            return {}
        return {"rows": self.session.matched_rows, "disclosed": self.session.disclosures.by_role}
