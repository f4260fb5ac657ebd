"""The business node's sessions of live scoring: each starts at a call, and ends when idle.

Calls that wait for a session go through its next round together.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from colonnade.business.dispatcher import JobDispatcher
from colonnade.jobs.spec import check_spec
from colonnade.node.base import Node
from colonnade.node.transport.failures import peer_error, printable
from colonnade.node.transport.job import JobTransport
from colonnade.scoring import MAX_ROWS
from colonnade.scoring.errors import without_cells
from colonnade.v1 import jobs_pb2 as api
from colonnade_core.errors import CancelledError, ColonnadeError, InputError, NodeError

if TYPE_CHECKING:
    from colonnade.scoring.leader import CallRows, Session

_BATCH_WAIT_SECONDS = 0.025
_TRIES = 8  # For one call. Each holder's changed model or policy can restart the session.
_POLL_SECONDS = 0.5  # How soon a caller that has gone, or a partner's end, is noticed.

_Result = TypeVar("_Result")


class _TryAgainError(Exception):
    """A call got no answer through no fault of its own, and may be tried again."""

    def __init__(self, cause: ColonnadeError, *, alone: bool = False, failed: bool = False) -> None:
        self.cause, self.alone = cause, alone
        self.failed = failed  # Its session or round failed, and did not just end.


@dataclass(eq=False)
class _Call:
    client: str
    is_wanted: Callable[[], bool]
    rows: CallRows
    alone: bool  # It gets its own round, as another call may have made its last one fail.
    outcome: Future[api.ScoreResponse] = field(default_factory=Future)


class Scorers:
    def __init__(self, node: Node, dispatcher: JobDispatcher) -> None:
        self._node, self._dispatcher = node, dispatcher
        self._lock = threading.Lock()
        self._scorers: dict[bytes, _Scorer] = {}  # By what they score, the least recent first.
        self._most = node.home.config.limits.concurrent_jobs
        self._slots = threading.Semaphore(self._most)

    def score(
        self, request: api.ScoreRequest, client: str, is_wanted: Callable[[], bool]
    ) -> api.ScoreResponse:
        from colonnade.scoring.columns import from_columns

        frame, alone = None if request.list_columns else from_columns(request.columns), False
        task = api.PredictTask(
            model=request.model, probabilities=request.probabilities, bands=request.bands
        )
        spec = api.JobSpec(data=request.data, predict=task, purpose=request.purpose)
        for _ in range(_TRIES):
            with self._using(spec, client) as scorer:
                session = _wait_for(scorer.started, is_wanted)
                if session.changed():
                    scorer.end()
                    continue
                if frame is None:
                    return api.ScoreResponse(used_columns=session.used_columns)
                call = _Call(client, is_wanted, session.read(frame), alone)
                # A later try could wait for a lost partner a second time, and pass a minute in all.
                last_try = time.monotonic() + self._node.timeouts.silence
                try:
                    scorer.add(call)
                    return _wait_for(call.outcome, is_wanted)
                except _TryAgainError as again:
                    lost = again.failed and isinstance(again.cause, NodeError)
                    if (alone and again.alone) or (lost and time.monotonic() > last_try):
                        raise again.cause from None
                    alone |= again.alone
        raise NodeError("The holders' models or policies keep changing. Try again later.")

    def close(self) -> None:
        with self._lock:
            for scorer in self._scorers.values():
                scorer.end()

    @contextmanager
    def _using(self, spec: api.JobSpec, client: str) -> Iterator[_Scorer]:
        """Give the session for a call, and keep it from being evicted until the call is over."""
        key, node = spec.SerializeToString(deterministic=True), self._node
        with self._lock:
            if node.draining:
                raise node.stopping_error()
            scorer = self._scorers.pop(key, None)
            if scorer is None or scorer.ended:
                spec = self._completed(spec)
                self._evict(self._most)
                scorer = _Scorer(node, self._dispatcher, spec, client, self._slot)
            self._scorers[key] = scorer
            scorer.callers += 1
        try:
            yield scorer
        finally:
            with self._lock:
                scorer.callers -= 1
                if not scorer.callers and self._scorers.get(key) is not scorer:
                    scorer.end()

    @contextmanager
    def _slot(self, transport: JobTransport) -> Iterator[None]:
        """Wait until an evicted session has ended, as the partners limit the sessions too."""
        while not self._slots.acquire(timeout=_POLL_SECONDS):
            transport.raise_if_failed()
            with self._lock:  # Later sessions may have taken the slots that came free.
                self._evict(1, only_started=True)
        try:
            yield
        finally:
            self._slots.release()

    def _evict(self, limit: int, *, only_started: bool = False) -> None:
        """At the limit, stop sending calls to one session. It ends once its calls are over."""
        scorers = self._scorers = {k: each for k, each in self._scorers.items() if not each.ended}
        keys = [k for k, each in scorers.items() if each.started.done() or not only_started]
        if len(keys) >= limit:
            # One that is starting goes last, as it may be waiting for an owner's approval.
            key = min(keys, key=lambda k: (not scorers[k].started.done(), scorers[k].callers > 0))
            if not (evicted := scorers.pop(key)).callers:
                evicted.end()

    def _completed(self, asked: api.JobSpec) -> api.JobSpec:
        """Return the spec with the business node's own data set, or refuse it."""
        own, spec = self._node.name, api.JobSpec()
        self._node.home.finish_saves()
        info = self._node.home.models.find(asked.predict.model, own)
        if not asked.data or asked.data[0].holder != own:
            spec.data.append(api.DataRef(holder=own, dataset=info.dataset))
        spec.MergeFrom(asked)
        check_spec(spec)
        if [ref.holder for ref in spec.data] != list(info.holders):
            partners = ", ".join(info.holders[1:]) or "no partner"
            raise InputError(f"The model '{info.name}' needs a data set from {partners}.")
        return spec


class _Scorer:
    """One session, with the thread that runs its rounds."""

    def __init__(
        self,
        node: Node,
        dispatcher: JobDispatcher,
        spec: api.JobSpec,
        client: str,
        slot: Callable[[JobTransport], AbstractContextManager[None]],
    ) -> None:
        self._node, self._dispatcher, self._spec, self._client = node, dispatcher, spec, client
        self.started: Future[Session] = Future()
        self.ended = False
        self.callers = 0  # Counted under the lock of `Scorers`.
        self._slot = slot
        self._changed = threading.Condition()
        self._waiting: list[_Call] = []
        self._in_round: list[_Call] = []
        self._transport = node.open_own_job(live=True)
        node.run_in_thread(self._transport, self._run_in_slot)

    def add(self, call: _Call) -> None:
        with self._changed:
            if self.ended:
                raise _TryAgainError(NodeError("The session has ended."))
            self._waiting.append(call)
            self._changed.notify()

    def end(self, failure: ColonnadeError | None = None) -> None:
        """Take no more rounds. The calls that wait go to the next session."""
        with self._changed:
            self.ended = True
            for call in self._waiting:
                ending = failure or NodeError("The session has ended.")
                call.outcome.set_exception(_TryAgainError(ending, failed=failure is not None))
            self._waiting = []
            self._changed.notify()
        if not self.started.done():  # It may be waiting for an owner's approval.
            cause = "is shutting down, or has more sessions than limits.concurrent_jobs"
            self._transport.stop(CancelledError(f"{self._node.name} {cause}."))

    def _run_in_slot(self) -> None:
        try:
            with self._slot(self._transport):
                self._run()
        except ColonnadeError as error:  # It was ended while it waited.
            self._fail(error)

    def _run(self) -> None:
        from colonnade.scoring.leader import lead_session

        transport, holders = self._transport, [ref.holder for ref in self._spec.data]
        try:
            link = self._dispatcher.gather(transport, holders, with_arbiter=len(holders) > 1)
            job = link, self._node.home, transport.job_id, self._spec, self._client
            with lead_session(*job, lambda *_: transport.raise_if_failed()) as session:
                self.started.set_result(session)
                while self._take_calls():
                    start, served = time.monotonic(), len(self._in_round)
                    self._round(session)
                    self._wait_for_batch(served, time.monotonic() - start)
            transport.finish()
        except Exception as error:
            logged = without_cells(error) if self.started.done() else error
            self._node.fail(transport, logged)
            self._fail(error if transport.error is logged else transport.error or error)

    def _take_calls(self) -> bool:
        """Wait for calls, and take as many as go together. Return False to end the session."""
        deadline = time.monotonic() + self._node.timeouts.session
        with self._changed:
            while not self.ended:
                self._transport.raise_if_failed()
                self._waiting = [call for call in self._waiting if call.is_wanted()]
                if self._waiting:
                    self._in_round = _next_batch(self._waiting)
                    self._waiting = [call for call in self._waiting if call not in self._in_round]
                    return True
                if time.monotonic() > deadline:
                    self.end()
                else:
                    self._changed.wait(_POLL_SECONDS)
        return False

    def _wait_for_batch(self, served: int, seconds: float) -> None:
        """Under load, wait briefly for the clients just served to call again.

        Otherwise clients split into two alternating batches, each costing about as much as one.
        """
        with self._changed:
            if self._waiting or served > 1:
                due = len(self._waiting) + served
                patience = min(seconds, _BATCH_WAIT_SECONDS)
                self._changed.wait_for(lambda: self.ended or len(self._waiting) >= due, patience)

    def _round(self, session: Session) -> None:
        from colonnade.scoring.leader import Refused

        calls = self._in_round
        outcome = session.score([call.rows for call in calls])
        if isinstance(outcome, Refused) and not outcome.reason:
            with self._changed:
                self._waiting, self._in_round = self._waiting + calls, []
                self.end()
            return
        session.record([c.client for c in calls], [c.rows for c in calls], outcome)
        if isinstance(outcome, Refused):
            failure = api.Failure(kind=api.Failure.KIND_POLICY, message=outcome.reason)
            self._fail_round(peer_error(outcome.holder, failure))
            return
        self._in_round = []
        for call, response in zip(calls, outcome, strict=True):
            response.remedy = printable(response.remedy)
            call.outcome.set_result(response)

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, ColonnadeError):
            error = NodeError(self._node.describe(error))
        self.end(error)
        if not self.started.done():
            self.started.set_exception(error)
        self._fail_round(error)

    def _fail_round(self, error: ColonnadeError) -> None:
        """Try a call once more, by itself, if another's rows or a lost node may be to blame."""
        calls, self._in_round = self._in_round, []
        blameless = len(calls) > 1 or isinstance(error, NodeError)
        for call in calls:
            again = _TryAgainError(error, alone=True, failed=True)
            call.outcome.set_exception(again if blameless else error)


def _next_batch(calls: list[_Call]) -> list[_Call]:
    """Return the first call, and the others that fit in its round without an ID coming twice."""
    first, *others = calls
    taken, ids = [first], set(first.rows.ids)
    for call in () if first.alone else others:
        own = set(call.rows.ids)
        if not call.alone and ids.isdisjoint(own) and len(ids) + len(own) <= MAX_ROWS:
            taken.append(call)
            ids |= own
    return taken


def _wait_for(future: Future[_Result], is_wanted: Callable[[], bool]) -> _Result:
    while not wait([future], _POLL_SECONDS).done:
        if not is_wanted():
            raise CancelledError("The caller has gone.")
    return future.result()
