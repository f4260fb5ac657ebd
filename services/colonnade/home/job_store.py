"""A business node's jobs: their state and summary in SQLite, their rows in Parquet files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import Message

from colonnade.home.database import Database
from colonnade.home.names import is_name
from colonnade.home.stored import PRIVATE_FILE
from colonnade.tables import atomic_file
from colonnade.v1.jobs_pb2 import Failure, Job, Summary
from colonnade_core import spill
from colonnade_core.errors import open_input_error

if TYPE_CHECKING:
    import polars as pl


class JobStore:
    def __init__(self, database: Database, results: Path) -> None:
        self._database = database
        self._results = results

    def put(self, job: Job, summary: Summary | None = None) -> None:
        stored_summary = None if summary is None else summary.SerializeToString()
        with self._database.transaction() as connection:
            connection.execute(
                "INSERT INTO jobs (id, client, state, job, summary) VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET state = excluded.state, job = excluded.job, "
                "summary = coalesce(excluded.summary, summary)",
                (job.id, job.client, job.state, job.SerializeToString(), stored_summary),
            )

    def put_result(self, job: Job, summary: Summary, rows: pl.DataFrame) -> None:
        """Store the rows first, so that a job which has succeeded always has them."""
        self._write_rows(job.id, rows)
        try:
            self.put(job, summary)
        except BaseException:
            self._rows_file(job.id).unlink()
            raise

    def get(self, job_id: str) -> Job | None:
        found = self._select("job FROM jobs WHERE id = ?", job_id)
        return Job.FromString(found[0]) if found else None

    def summary(self, job_id: str) -> Summary | None:
        found = self._select("summary FROM jobs WHERE id = ? AND summary NOT NULL", job_id)
        return Summary.FromString(found[0]) if found else None

    def rows(self, job_id: str) -> pl.DataFrame:
        from colonnade.tables.shards import collect

        return collect(self.row_shards(job_id))

    def row_shards(self, job_id: str) -> Iterator[pl.DataFrame]:
        import polars as pl

        path = self._rows_file(job_id)
        if not path.exists():
            raise open_input_error(f"No rows are stored for job {job_id}.")
        with path.open("rb") as file:  # One version of it, even if people are erased meanwhile.
            scan = pl.scan_parquet(file)
            for span in spill.shards(scan.select(pl.len()).collect().item()):
                yield scan.slice(span.start, span.stop - span.start).collect()

    def delete(self, job_id: str) -> None:
        """Delete the rows first, so that a crash leaves none that no job leads to."""
        self._rows_file(job_id).unlink(missing_ok=True)
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM jobs WHERE id = ?", (job_id,))

    def erase(self, ids: pl.Series) -> int:
        """Remove people from every stored result and job, and return how many results changed."""
        import polars as pl

        changed, gone = 0, set(ids)
        for job in self.list(-1):
            summary = self.summary(job.id)
            if summary is not None and self._rows_file(job.id).exists():
                before = self.rows(job.id)
                rows = before.filter(~pl.col("ids").is_in(ids.implode()))
                if "neighbours" in rows:
                    named = pl.when(pl.element().is_in(ids.implode())).then(pl.lit(""))
                    blanked = pl.col("neighbours").arr.eval(named.otherwise(pl.element()))
                    rows = rows.with_columns(blanked)
                if not rows.equals(before):
                    changed += 1
                    self._write_rows(job.id, rows)
            if sum(_blank(message, gone) for message in (job, summary) if message is not None):
                self.put(job, summary)
        return changed

    def fail_unfinished(self) -> None:
        """Close the jobs that a crash left queued or running."""
        unfinished = (Job.STATE_QUEUED, Job.STATE_RUNNING)
        for stored in self._select("job FROM jobs WHERE state IN (?, ?)", *unfinished):
            job = Job.FromString(stored)
            job.state = Job.STATE_FAILED
            job.failure.kind = Failure.KIND_NODE
            job.failure.message = "The business node stopped before the job ended. Submit it again."
            job.end_time.GetCurrentTime()
            self._rows_file(job.id).unlink(missing_ok=True)
            self.put(job)

    def _write_rows(self, job_id: str, rows: pl.DataFrame) -> None:
        with atomic_file(self._rows_file(job_id), mode=PRIVATE_FILE) as file:
            rows.write_parquet(file, compression="lz4", statistics=False)

    def _rows_file(self, job_id: str) -> Path:
        if not is_name(job_id):
            raise open_input_error(f"{job_id[:80]!r} is not the ID of a job.")
        return self._results / f"{job_id}.parquet"

    def _select(self, query: str, *values: str | int | None) -> list[bytes]:
        with self._database.transaction() as connection:
            return [row[0] for row in connection.execute(f"SELECT {query}", values)]

    def list(self, limit: int = 100, client: str | None = None) -> list[Job]:
        """Return the latest jobs, of one client or of all, newest first."""
        found = self._select(
            "job FROM jobs WHERE client = coalesce(?, client) ORDER BY number DESC LIMIT ?",
            client,
            limit,
        )
        return [Job.FromString(stored) for stored in found]


def _blank(message: Message, gone: set[str]) -> bool:
    """Blank these IDs in every field named `..._ids`, and where a failure quotes them."""
    before = message.SerializeToString()
    for field, value in message.ListFields():
        if field.name.endswith("_ids"):
            value[:] = ["" if each in gone else each for each in value]
        elif isinstance(value, Failure):
            value.message = re.sub(
                "'([^']*)'", lambda quoted: "''" if quoted[1] in gone else quoted[0], value.message
            )
        elif isinstance(value, Message):
            _blank(value, gone)
    return message.SerializeToString() != before
