"""What every node does: warm up, keep track of its jobs, and stop in good order."""

import gc
import math
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from colonnade.home import Card, Home
from colonnade.node import failures, logs, tuning
from colonnade.node.failures import open_error
from colonnade.node.metrics import Metrics
from colonnade.node.session import Session, not_a_party
from colonnade.node.timeouts import Timeouts
from colonnade.v1.jobs_pb2 import Failure
from colonnade.v1.peer_pb2 import Join, Pin
from colonnade_core.errors import ColonnadeError, NodeError

WAITING_JOBS = 128  # Beyond its running jobs, what a partner holds for one business node.
_POLL_SECONDS = 0.1  # How soon a job that waits for its turn sees that it has failed.
_PARTING_SECONDS = 5


class Node(ABC):
    def __init__(self, home: Home, timeouts: Timeouts) -> None:
        self.home = home
        self.name = home.config.name
        self.timeouts = timeouts
        self.metrics = Metrics()
        self.port = 0  # Of a node that listens.
        self.draining = False
        self._sessions: dict[tuple[str, str], Session] = {}  # By leader's name and job ID.
        self._sessions_changed = threading.Condition()
        self._slots = threading.Semaphore(home.config.limits.concurrent_jobs)
        self._warm = threading.Event()
        self._has_garbage = False
        self._tidy_at = math.inf

    @abstractmethod
    def start(self) -> None:
        """Begin to take jobs, without blocking."""

    @abstractmethod
    def close(self) -> None:
        """Close the node's connections."""

    def warm_up(self) -> None:
        """Load the code of the jobs, which wait for that so that it is not on their clock."""
        try:
            from colonnade.jobs import tasks

            tasks.warm_up(self.home.config.role)
            gc.freeze()  # So that no collection during a job walks those modules again.
        except Exception as error:
            logs.crash("node.warm_up_failed", error)  # The jobs that need it will fail by name.
        self._warm.set()

    def await_warm(self) -> None:
        self._warm.wait()

    def tick(self) -> None:
        """Do the chores of one second."""
        if self._has_garbage:  # A failed job's traceback holds its arrays in a cycle.
            self._has_garbage = False
            gc.collect()
        if time.monotonic() >= self._tidy_at and not self._sessions:
            self._tidy_at = math.inf
            tuning.release_memory()

    def drain(self) -> None:
        """Take no more jobs."""
        self.draining = True

    def wait_until_idle(self, timeout: float) -> bool:
        with self._sessions_changed:
            return self._sessions_changed.wait_for(lambda: not self._sessions, timeout)

    def stop_jobs(self) -> None:
        with self._sessions_changed:
            sessions = list(self._sessions.values())
        for session in sessions:
            session.stop(self.stopping_error())
        self.wait_until_idle(_PARTING_SECONDS)

    def stopping_error(self) -> ColonnadeError:
        return open_error(NodeError, f"{self.name} is shutting down. Submit the job again later.")

    def open_session(self, leader: str, job_id: str, party: int) -> Session | None:
        """Return the session of a new job, which `running` must close; None if there is one."""
        with self._sessions_changed:
            if (leader, job_id) in self._sessions:
                return None
            session = Session(self.home, self.timeouts, leader, job_id, party)
            self._sessions[leader, job_id] = session
            return session

    def session_awaiting(self, leader: str, join: Join, participant: Card) -> Session:
        """Return the job in which this participant is the party that it claims to be."""
        session = self._sessions.get((leader, join.job_id))
        stream = session.streams.get(join.party) if session else None
        if session is None or stream is None or stream.name != participant.name:
            raise not_a_party()
        return session

    def has_room_for(self, leader: str) -> bool:
        with self._sessions_changed:
            held = sum(name == leader for name, _ in self._sessions)
        return held < self.home.config.limits.concurrent_jobs + WAITING_JOBS

    def run_in_thread(self, session: Session, work: Callable[[], None]) -> None:
        """Run a job's part. Whatever it raises ends the job on every node."""

        def run() -> None:
            with self.running(session):
                work()

        threading.Thread(target=run, name=f"job-{session.job_id}", daemon=True).start()

    @contextmanager
    def running(self, session: Session) -> Iterator[None]:
        started = time.monotonic()
        self.metrics.add("jobs_running", 1)
        logs.info("job.started", job=session.job_id, leader=session.leader)
        try:
            yield
        except Exception as error:
            self.fail(session, error)
        finally:
            error_in_job = session.close()
            self._account(session, error_in_job, time.monotonic() - started)
            with self._sessions_changed:
                del self._sessions[session.leader, session.job_id]
                self._has_garbage = True
                self._tidy_at = time.monotonic() + self.timeouts.idle
                self._sessions_changed.notify_all()

    def fail(self, session: Session, error: Exception) -> None:
        if not isinstance(error, ColonnadeError):
            logs.crash("job.crashed", error, job=session.job_id)
        session.stop(error)

    def describe(self, error: BaseException) -> str:
        """Return an error's text for this node's own staff."""
        if isinstance(error, ColonnadeError):
            return str(error)
        return f"{self.name} failed: {error!r}"

    @contextmanager
    def turn(self, session: Session) -> Iterator[None]:
        """Wait for the warm-up, and for room under the limit of concurrent jobs."""
        while not (self._warm.wait(_POLL_SECONDS) and self._slots.acquire(timeout=_POLL_SECONDS)):
            session.raise_if_failed()
        try:
            yield
        finally:
            self._slots.release()

    def _account(self, session: Session, error: BaseException | None, seconds: float) -> None:
        outcome = "succeeded"
        if error is not None:
            outcome = Failure.Kind.Name(failures.kind_of(error)).removeprefix("KIND_").lower()
        self.metrics.add("jobs_running", -1)
        self.metrics.add("jobs", 1, outcome)
        self.metrics.add("job_seconds", seconds)
        for stream in session.streams.values():
            self.metrics.add("sent_bytes", stream.sent_bytes, stream.name)
            self.metrics.add("received_bytes", stream.received_bytes, stream.name)
        fields = {"job": session.job_id, "outcome": outcome, "seconds": round(seconds, 3)}
        if error is None:
            logs.info("job.ended", **fields)
        else:
            logs.warning("job.ended", **fields, reason=self.describe(error))


def is_job_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", text) is not None


def pin_of(card: Card) -> Pin:
    return Pin(fingerprints=[each.fingerprint for each in card.in_force()])


def find_pinned(cards: list[Card], pin: Pin) -> Card | None:
    """Return the one of this node's own pins that another node's pin stands for."""
    wanted = set(pin.fingerprints)
    found = [card for card in cards if wanted.intersection(pin_of(card).fingerprints)]
    return found[0] if len(found) == 1 else None
