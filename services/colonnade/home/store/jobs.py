"""A business node's jobs: their state and summary in SQLite, their rows in Parquet files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import Message

from colonnade.home.names import is_name
from colonnade.home.store.database import Database
from colonnade.home.store.files import PRIVATE_FILE
from colonnade.home.store.migrations import upgrade_summary
from colonnade.tables import atomic_file
from colonnade.tables.wording import LONGEST_QUOTED
from colonnade.v1.jobs_pb2 import Failure, Job, Summary
from colonnade_core import spill
from colonnade_core.errors import open_input_error

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import ReadOptions
    from colonnade.tables.ids.spellings import People

_QUOTED = re.compile(r"""(?<!\w)(['"])(.*?)\1""")  # An apostrophe in a word opens no quotation.


class Provenance(NamedTuple):
    """What a later job needs to know of a result, to reuse it."""

    fingerprint: str  # Of the inputs and settings that decide its answers.
    fitted_by: str  # The job that first made its fit.
    coverage: bytes  # What it has besides the answers, and under which policies.


class JobStore:
    def __init__(self, database: Database, results: Path) -> None:
        self._database = database
        self._results = results

    def put(self, job: Job, summary: Summary | None = None) -> None:
        stored_summary = None if summary is None else summary.SerializeToString()
        statement = (
            "INSERT INTO jobs (id, client, state, job, summary) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET state = excluded.state, job = excluded.job, "
            "summary = coalesce(excluded.summary, summary)"
        )
        record = job.id, job.client, job.state, job.SerializeToString(), stored_summary
        self._database.execute(statement, *record)

    def put_result(
        self, job: Job, summary: Summary, rows: pl.DataFrame, provenance: Provenance | None = None
    ) -> None:
        """Store the rows first, so that a job which has succeeded always has them."""
        self._write_rows(job.id, rows)
        try:
            with self._database.transaction():
                self.put(job, summary)
                if provenance:
                    update = "UPDATE jobs SET fingerprint = ?, fitted_by = ?, coverage = ?"
                    self._database.execute(f"{update} WHERE id = ?", *provenance, job.id)
        except BaseException:
            self._rows_file(job.id).unlink()
            raise

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._jobs("id = ?", job_id)), None)

    def summary(self, job_id: str) -> Summary | None:
        query = "SELECT summary FROM jobs WHERE id = ? AND summary NOT NULL"
        found = self._database.row(query, job_id)
        return upgrade_summary(Summary.FromString(found[0])) if found else None

    def alike(self, fingerprint: str) -> dict[str, Provenance]:
        """Return the jobs with this fingerprint that have their rows, by ID, newest first."""
        query = "SELECT id, fingerprint, fitted_by, coverage FROM jobs WHERE fingerprint = ?"
        found = self._database.execute(f"{query} ORDER BY number DESC", fingerprint)
        return {job: Provenance(*rest) for job, *rest in found if self._rows_file(job).exists()}

    def fitted_by(self, job_id: str) -> str:
        """Return the job that first made this one's fit, as far as is known."""
        query = "SELECT fitted_by FROM jobs WHERE id = ? AND fitted_by NOT NULL"
        return str(next(iter(self._database.row(query, job_id)), job_id))

    def fits(self) -> set[str]:
        """Return the jobs whose fit is under way, or is that of a stored result."""
        query = "SELECT coalesce(fitted_by, id) FROM jobs WHERE state NOT IN (?, ?)"
        found = self._database.execute(query, Job.STATE_FAILED, Job.STATE_CANCELLED)
        return {job for (job,) in found}

    def rows(self, job_id: str) -> pl.DataFrame:
        from colonnade.tables.storage.shards import collect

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
        """Delete the rows first, so that a crash cannot leave rows without their job."""
        self._rows_file(job_id).unlink(missing_ok=True)
        self._database.execute("DELETE FROM jobs WHERE id = ?", job_id)

    def erase(self, people: People, readings: Mapping[str, ReadOptions]) -> int:
        """Remove people from every stored result and job, and return how many jobs changed.

        `readings` are those of the registered data sets, by name.
        """
        changed = 0
        for job in self.list(-1):
            reading = readings.get(job.spec.data[0].dataset) if job.spec.data else None
            queries = job.spec.classify.query
            answered = readings.get(queries[0].dataset) if queries else reading
            summary = self.summary(job.id)
            in_rows = self._erase_rows(job.id, people, answered, reading)
            in_record = sum(_blank(each, people, reading) for each in (job, summary) if each)
            if in_record:
                self.put(job, summary)
            changed += bool(in_rows or in_record)
        return changed

    def _erase_rows(
        self, job_id: str, people: People, answered: ReadOptions | None, trained: ReadOptions | None
    ) -> bool:
        if not self._rows_file(job_id).exists():
            return False
        import polars as pl

        before = self.rows(job_id)
        rows = before.filter(~people.among(before["ids"], answered))
        if "neighbours" in rows:
            named = before["neighbours"].explode().unique()
            gone = pl.element().is_in(named.filter(people.among(named, trained)).implode())
            blanked = pl.when(gone).then(pl.lit("")).otherwise(pl.element())
            rows = rows.with_columns(pl.col("neighbours").arr.eval(blanked))
        if rows.equals(before):
            return False
        self._write_rows(job_id, rows)
        return True

    def fail_unfinished(self) -> None:
        """Close the jobs that a crash left queued or running."""
        for job in self._jobs("state IN (?, ?)", Job.STATE_QUEUED, Job.STATE_RUNNING):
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

    def _jobs(self, condition: str, *values: object) -> list[Job]:
        rows = self._database.execute(f"SELECT job FROM jobs WHERE {condition}", *values)
        return [Job.FromString(stored) for (stored,) in rows]

    def list(self, limit: int = 100, client: str | None = None) -> list[Job]:
        """Return the latest jobs, of one client or of all, newest first."""
        condition = "client = coalesce(?, client) ORDER BY number DESC LIMIT ?"
        return self._jobs(condition, client, limit)


def _blank(message: Message, people: People, reading: ReadOptions | None) -> bool:
    """Blank the people in every field named `..._ids`, and where a failure quotes them."""
    import polars as pl

    def blanked(texts: Sequence[str]) -> list[str]:
        ids = pl.Series([*texts], dtype=pl.String)
        return ids.set(people.among(ids, reading), "").to_list() if texts else []

    before = message.SerializeToString()
    for field, value in message.ListFields():
        if field.name.endswith("_ids"):
            value[:] = blanked(value)
        elif isinstance(value, Failure):
            cited = [text for _, text in _QUOTED.findall(value.message)]
            for text, left in zip(cited, blanked(cited), strict=True):
                cut_short = len(text) == LONGEST_QUOTED and text.endswith("...")
                if left != text or (cut_short and people.begin_with(text[:-3])):
                    value.message = value.message.replace(repr(text), "''")
        elif isinstance(value, Message):
            _blank(value, people, reading)
    return message.SerializeToString() != before
