"""The audit log: one JSON line an event, each holding the hash of the line before.

A second file, the head, records where the log ends, so that a log cut short is noticed. Whoever
can write both can forge both; a head's hash kept elsewhere (an anchor) exposes that too.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import BinaryIO

from colonnade.home.store.files import (
    PRIVATE_FILE,
    document_bytes,
    locked,
    opened_document,
    parsing,
    write_document,
)
from colonnade.home.store.migrations import AUDIT, Document
from colonnade_core.errors import ColonnadeError, InputError

_STARTS = ("job.waiting", "job.accepted")
_ENDINGS = ("job.finished", "job.failed", "job.refused", "job.cancelled", "job.unfinished")


class AuditError(ColonnadeError):
    """The log is not as it was written."""


@dataclass(frozen=True)
class Head:
    entries: int = 0
    hash: str = "0" * 64
    size: int = 0  # Of the log, in bytes.

    def after(self, line: bytes) -> "Head":
        return Head(self.entries + 1, hashlib.sha256(line).hexdigest(), self.size + len(line))


class AuditLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._log = folder / "log.jsonl"
        self._head = folder / "head.json"
        self._unwritten: list[tuple[str, Document]] = []

    def record(self, event: str, /, **details: object) -> None:
        """Append an event durably, or not at all. Any threads and processes may do so at once."""
        private = partial(os.open, mode=PRIVATE_FILE)
        with locked(self._folder), open(self._log, "a+b", opener=private) as log:
            while self._unwritten:
                self._append(log, *self._unwritten[0])
                del self._unwritten[0]
            self._append(log, event, details)

    def record_soon(self, event: str, /, **details: object) -> None:
        """Append an event now or, if the disk is full, ahead of the next that fits."""
        try:
            self.record(event, **details)
        except OSError:
            self._unwritten.append((event, details))

    def recover(self) -> None:
        """Clear up after a crash, and give an ending to each job that it left without one."""
        with locked(self._folder):
            for draft in self._folder.glob(".colonnade-*.tmp"):
                draft.unlink()
        running = {}
        for entry in self._entries_of(*_STARTS, *_ENDINGS):
            details = entry["details"]
            if entry["event"] in _STARTS:
                running[details["job"]] = details["asked_by"]
            else:
                running.pop(details["job"], None)
        for job, asked_by in running.items():
            reason = "The node stopped before the job ended."
            self.record_soon("job.unfinished", job=job, asked_by=asked_by, reason=reason)

    def verify(self, anchor: str | None = None) -> Head:
        """Check the whole chain, and that it passes through `anchor`, an earlier head's hash."""
        with locked(self._folder):
            recorded = self._read_head()
        head = Head()
        awaited = {recorded.hash, anchor or head.hash} - {head.hash}
        for line in self._lines():
            if not self._follows(line, head):
                raise AuditError(
                    f"{self._log} was altered: line {head.entries + 1} does not follow from the "
                    "line before it."
                )
            head = head.after(line)
            awaited.discard(head.hash)
        if head.entries < recorded.entries:
            raise AuditError(
                f"{self._log} was cut short: it has {head.entries} of {recorded.entries} entries."
            )
        if recorded.hash in awaited:
            raise AuditError(f"{self._log} was altered: line {recorded.entries} has changed.")
        if not self._head.exists():
            raise AuditError(f"{self._head} is missing, so the log may have been cut short.")
        if awaited:
            raise AuditError(
                f"No entry of {self._log} has the hash {anchor}: the log was rewritten, or "
                "restored from an earlier backup."
            )
        return head

    def entries(self) -> Iterator[Document]:
        with parsing(self._log, "an audit log"):
            yield from map(json.loads, self._lines())

    def has(self, event: str, /, **details: object) -> bool:
        return any(details.items() <= each["details"].items() for each in self._entries_of(event))

    def export(self, file: BinaryIO) -> None:
        """Copy the lines as they are, so that the chain can be checked elsewhere."""
        file.writelines(self._lines())

    def _append(self, log: BinaryIO, event: str, details: Document) -> None:
        head = self._catch_up(log)
        entry = {
            "format": AUDIT.version,
            "number": head.entries + 1,
            "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
            "event": event,
            "details": details,
            "previous": head.hash,
        }
        line = rest = json.dumps(entry, default=str).encode() + b"\n"
        try:
            while rest:  # Unbuffered, so that nothing is left to be written after a failure.
                rest = rest[os.write(log.fileno(), rest) :]
            os.fsync(log.fileno())
        except OSError:
            os.ftruncate(log.fileno(), head.size)
            raise
        # The entry stands even if this fails or is lost, as the next brings the head up to date.
        with suppress(InputError, OSError):
            self._write_head(asdict(head.after(line)))

    def _write_head(self, document: Document) -> None:
        """Overwrite a head of the same length in place, which spares a wait for the disk."""
        data = document_bytes(AUDIT, document)
        if self._head.exists() and self._head.stat().st_size == len(data):
            with open(self._head, "r+b", buffering=0) as file:
                file.write(data)
        else:
            write_document(self._head, AUDIT, document)

    def _entries_of(self, *events: str) -> Iterator[Document]:
        """Parse only these events' lines. Damaged ones are for `verify` to report."""
        wanted = re.compile("|".join(re.escape(f'"event": "{each}"') for each in events).encode())
        for line in filter(wanted.search, self._lines()):
            with suppress(ValueError):
                if (entry := json.loads(line)).get("event") in events:
                    yield entry

    def _lines(self) -> Iterator[bytes]:
        if self._log.exists():
            with self._log.open("rb") as log:
                yield from (line for line in log if line.endswith(b"\n"))

    def _read_head(self) -> Head:
        if not self._head.exists():
            return Head()
        with opened_document(self._head, AUDIT, "an audit log's head") as document:
            return Head(document["entries"], document["hash"], document["size"])

    def _follows(self, line: bytes, head: Head) -> bool:
        try:
            entry = json.loads(line)
            version, link = int(entry["format"]), (entry["number"], entry["previous"])
        except (ValueError, LookupError, TypeError):
            return False
        AUDIT.check(version, self._log)
        return link == (head.entries + 1, head.hash)

    def _catch_up(self, log: BinaryIO) -> Head:
        """Return the head to append to, allowing for a crash in the middle of `record`.

        A log that was tampered with is continued from the recorded head, so the break stays.
        """
        head = self._read_head()
        log.seek(head.size)
        for line in log.readlines():
            if not line.endswith(b"\n"):
                log.truncate(log.seek(-len(line), os.SEEK_END))
            elif self._follows(line, head):
                head = head.after(line)
        end = log.seek(0, os.SEEK_END)
        if not self._head.exists() and end:
            return Head(size=end)
        return Head(head.entries, head.hash, end)
