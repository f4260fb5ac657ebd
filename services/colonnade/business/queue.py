"""The jobs that have not ended: they wait in order, run, and are watched and cancelled."""

import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc

from colonnade.business.dispatcher import JobDispatcher
from colonnade.home import new_id
from colonnade.node import logs
from colonnade.node.base import Node
from colonnade.node.transport import failures
from colonnade.node.transport.failures import RefusedCallError
from colonnade.node.transport.job import JobTransport
from colonnade.v1.jobs_pb2 import Failure, Job, JobSpec, Progress
from colonnade_core.errors import CancelledError, ColonnadeError, NodeError

_PROGRESS_SECONDS = 0.1  # Between reports within one stage.
_CANCEL_SECONDS = 2  # For a cancelled job to end before the call answers.


@dataclass
class _Entry:
    job: Job  # Replaced, never changed, so that readers need no copy.
    transport: JobTransport | None = None  # Once it has left the queue.
    reported: float = 0
    ended: bool = False


class JobQueue:
    def __init__(self, node: Node, dispatcher: JobDispatcher) -> None:
        self._node, self._dispatcher = node, dispatcher
        self._store = node.home.jobs
        self._limits = node.home.config.limits
        self._changed = threading.Condition()
        self._entries: dict[str, _Entry] = {}  # In order of arrival.
        self._unstored: dict[str, Job] = {}  # Those that failed while the disk was full.

    def submit(self, spec: JobSpec, client: str) -> Job:
        job = Job(id=new_id(), spec=spec, state=Job.STATE_QUEUED, client=client)
        job.create_time.GetCurrentTime()
        with self._changed:
            if self._node.draining:
                message = str(self._node.stopping_error())
                raise RefusedCallError(grpc.StatusCode.UNAVAILABLE, message)
            if len(self._queued()) >= self._limits.queued_jobs:
                message = (
                    f"{self._limits.queued_jobs} jobs are waiting, which is the limit of "
                    f"{self._node.name}. Submit this one when some have ended."
                )
                raise RefusedCallError(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
            self.store_failures()
            self._store.put(job)
            self._entries[job.id] = _Entry(job)
            self._node.metrics.add("jobs_queued", 1)
            logs.info("job.submitted", job=job.id, client=client)
            self._dispatch()
        return job

    def get(self, job_id: str) -> Job | None:
        entry = self._entries.get(job_id)
        return entry.job if entry else self._unstored.get(job_id) or self._store.get(job_id)

    def current(self, stored: Job) -> Job:
        entry = self._entries.get(stored.id)
        return entry.job if entry else self._unstored.get(stored.id, stored)

    def store_failures(self) -> None:
        with self._changed:
            for job in list(self._unstored.values()):
                self._store.put(job)
                del self._unstored[job.id]

    def watch(self, job_id: str, context: grpc.ServicerContext) -> Iterator[Job]:
        if (entry := self._entries.get(job_id)) is None:
            yield from filter(None, [self.get(job_id)])
            return
        context.add_callback(self._wake)
        job, ended = None, False
        while not ended:
            with self._changed:
                while entry.job is job and context.is_active():
                    self._changed.wait()
                job, ended = entry.job, entry.ended or not context.is_active()
            yield job

    def cancel(self, job_id: str, client: str) -> None:
        error = CancelledError(f"{client} cancelled the job.", public="The job was cancelled.")
        with self._changed:
            if (entry := self._entries.get(job_id)) is None:
                return
            if entry.transport is None:
                self._drop(entry, error)
            else:
                entry.transport.stop(error)
                self._changed.wait_for(lambda: entry.ended, _CANCEL_SECONDS)

    def drop_queued(self) -> None:
        with self._changed:
            for entry in self._queued():
                self._drop(entry, self._node.stopping_error())

    def _queued(self) -> list[_Entry]:
        return [entry for entry in self._entries.values() if entry.transport is None]

    def _drop(self, entry: _Entry, error: ColonnadeError) -> None:
        self._node.metrics.add("jobs_queued", -1)
        self._fail(entry, error)

    def _dispatch(self) -> None:
        queued = self._queued()
        room = self._limits.concurrent_jobs - (len(self._entries) - len(queued))
        for entry in [] if self._node.draining else queued[:room]:
            self._node.metrics.add("jobs_queued", -1)
            transport = entry.transport = self._node.open_own_job(entry.job.id)
            self._publish(entry, _with(entry.job, state=Job.STATE_RUNNING))
            self._node.run_in_thread(transport, partial(self._run, entry, transport))

    def _run(self, entry: _Entry, transport: JobTransport) -> None:
        try:
            self._lead(entry, transport)
        except Exception as error:
            self._node.fail(transport, error)
            self._fail(entry, transport.error or error)

    def _lead(self, entry: _Entry, transport: JobTransport) -> None:
        home, job = self._node.home, entry.job
        progress = partial(self._report, entry, transport)
        progress("waiting for the nodes", 0, 0)
        with self._node.turn(transport):
            from colonnade.jobs.roles.leader import Outcome, lead, needs_arbiter

            holders = [ref.holder for ref in job.spec.data]
            link = self._dispatcher.gather(
                transport, holders, with_arbiter=needs_arbiter(job.spec, home)
            )

            def keep(outcome: Outcome) -> None:
                nonlocal job
                job = _ended(entry.job, Job.STATE_SUCCEEDED)
                self._store.put_result(job, outcome.summary, outcome.rows, outcome.provenance)

            lead(link, home, job.id, job.spec, job.client, progress, keep=keep)
            transport.finish()  # So that a client finds the partners' models and audit logs whole.
        self._end(entry, job)

    def _report(
        self, entry: _Entry, transport: JobTransport, stage: str, done: int, total: int
    ) -> None:
        transport.raise_if_failed()
        now = time.monotonic()
        if stage != entry.job.progress.stage or now - entry.reported > _PROGRESS_SECONDS:
            entry.reported = now
            progress = Progress(stage=stage, done=done, total=total)
            self._publish(entry, _with(entry.job, progress=progress))

    def _fail(self, entry: _Entry, error: BaseException) -> None:
        kind = failures.kind_of(error)
        state = Job.STATE_CANCELLED if kind == Failure.KIND_CANCELLED else Job.STATE_FAILED
        job = _ended(entry.job, state)
        text = _name_parties(self._node.describe(error), entry.job.spec)
        job.failure.CopyFrom(Failure(kind=kind, message=text))
        try:
            self._store.put(job)
        except NodeError:
            self._unstored[job.id] = job
        finally:  # Even with a full disk, the watchers must hear and the slot come free.
            self._end(entry, job)

    def _end(self, entry: _Entry, job: Job) -> None:
        with self._changed:
            entry.ended = True
            self._publish(entry, job)
            del self._entries[job.id]
            self._dispatch()

    def _publish(self, entry: _Entry, job: Job) -> None:
        with self._changed:
            entry.job = job
            self._changed.notify_all()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _with(job: Job, **changes: Any) -> Job:
    return Job(**{field.name: value for field, value in job.ListFields()} | changes)


def _ended(job: Job, state: Job.State.ValueType) -> Job:
    ended = _with(job, state=state)
    ended.end_time.GetCurrentTime()
    return ended


def _name_parties(text: str, spec: JobSpec) -> str:
    """Add the holder's name to each "participant N": the core and arbiter know only numbers."""

    def named(match: re.Match[str]) -> str:
        party = int(match[1])
        return f"{match[0]} ({spec.data[party].holder})" if party < len(spec.data) else match[0]

    return re.sub(r"\bparticipant ([0-9]{1,4})\b", named, text)
