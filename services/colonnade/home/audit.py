"""The audit log: one JSON line an event, each holding the hash of the line before.

A second file, the head, records where the log ends, so that a log cut short is noticed. Whoever
can write both can forge both; a head's hash kept elsewhere (an anchor) exposes that too.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import BinaryIO

from colonnade.home.stored import (
    PRIVATE_FILE,
    Document,
    check_format,
    locked,
    parsing,
    read_document,
    write_document,
)
from colonnade_core.errors import ColonnadeError

FORMAT = 1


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

    def record(self, event: str, /, **details: object) -> None:
        """Append an event durably. Any number of threads and processes may do so at once."""
        with locked(self._folder), open(self._log, "a+b", opener=_open_private) as log:
            head = self._catch_up(log)
            entry = {
                "format": FORMAT,
                "number": head.entries + 1,
                "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
                "event": event,
                "details": details,
                "previous": head.hash,
            }
            line = json.dumps(entry, default=str).encode() + b"\n"
            log.write(line)
            log.flush()
            os.fsync(log.fileno())
            write_document(self._head, {"format": FORMAT, **asdict(head.after(line))})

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
        return any(
            entry["event"] == event and details.items() <= entry["details"].items()
            for entry in self.entries()
        )

    def export(self, file: BinaryIO) -> None:
        """Copy the lines as they are, so that the chain can be checked elsewhere."""
        file.writelines(self._lines())

    def _lines(self) -> Iterator[bytes]:
        if self._log.exists():
            with self._log.open("rb") as log:
                yield from (line for line in log if line.endswith(b"\n"))

    def _read_head(self) -> Head:
        if not self._head.exists():
            return Head()
        with parsing(self._head, "an audit log's head"):
            document = read_document(self._head, FORMAT)
            return Head(document["entries"], document["hash"], document["size"])

    def _follows(self, line: bytes, head: Head) -> bool:
        try:
            entry = json.loads(line)
            version, link = int(entry["format"]), (entry["number"], entry["previous"])
        except (ValueError, LookupError, TypeError):
            return False
        check_format(version, FORMAT, self._log)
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


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE_FILE)
