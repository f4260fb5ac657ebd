"""What every node does: warm up, keep track of its jobs, and stop in good order."""

import gc
import math
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

from colonnade.home import Card, Home, new_id
from colonnade.node import logs, tuning
from colonnade.node.cluster.ray_cluster import RayCluster
from colonnade.node.cluster.ray_pool import RayPool
from colonnade.node.cluster.shard import NodePool, Reception
from colonnade.node.cluster.workers import JobWorkers
from colonnade.node.metrics import Metrics
from colonnade.node.transport import failures
from colonnade.node.transport.failures import open_error
from colonnade.node.transport.job import JobTransport, not_a_party
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1.jobs_pb2 import Failure
from colonnade.v1.peer_pb2 import Join, Pin
from colonnade_core import spill
from colonnade_core.errors import ColonnadeError, NodeError
from colonnade_core.link import LEADER, Link

WAITING_JOBS = 128  # How many jobs of one business node may wait at a partner.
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
        self.reception = Reception()
        self._cluster = RayCluster(home.config.ray) if home.config.ray else None
        self._transports: dict[tuple[str, str], JobTransport] = {}  # By leader's name and job ID.
        self._transports_changed = threading.Condition()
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
        """Import the jobs' code. Jobs wait for this, so that their timings leave it out."""
        try:
            role = self.home.config.role
            import_module(f"colonnade.jobs.roles.{'leader' if role == 'business' else role}")
            if role != "arbiter":
                import_module("colonnade.tables.encoding")
            gc.freeze()  # So that no collection during a job walks those modules again.
        except Exception as error:
            logs.crash("node.warm_up_failed", error)  # Jobs that need the code will report it.
        self._warm.set()

    def await_warm(self) -> None:
        self._warm.wait()

    def tick(self) -> None:
        """Do the upkeep that is due every second."""
        if self._has_garbage:  # A failed job's traceback holds its arrays in a cycle.
            self._has_garbage = False
            gc.collect()
        if time.monotonic() >= self._tidy_at and all(each.live for each in self.transports()):
            self._tidy_at = math.inf
            tuning.release_memory()

    def drain(self) -> None:
        """Take no more jobs, and leave other nodes' sessions, which never end by themselves."""
        self.draining = True
        for transport in self.transports():
            if transport.live and transport.party != LEADER:
                transport.stop(self.stopping_error())

    def wait_until_idle(self, timeout: float) -> bool:
        with self._transports_changed:
            return self._transports_changed.wait_for(lambda: not self._transports, timeout)

    def stop_jobs(self) -> None:
        for transport in self.transports():
            transport.stop(self.stopping_error())
        self.wait_until_idle(_PARTING_SECONDS)

    def transports(self) -> list[JobTransport]:
        """Return those of the jobs that are open now."""
        with self._transports_changed:
            return list(self._transports.values())

    def stopping_error(self) -> ColonnadeError:
        return open_error(NodeError, f"{self.name} is shutting down. Submit the job again later.")

    def open_job(
        self, leader: str, job_id: str, party: int, *, live: bool = False
    ) -> JobTransport | None:
        """Return the transport of a new job, which `running` must close; None if there is one."""
        with self._transports_changed:
            if (leader, job_id) in self._transports:
                return None
            transport = JobTransport(self.home.config, self.timeouts, leader, job_id, party)
            transport.live = live
            self._transports[leader, job_id] = transport
            return transport

    def open_own_job(self, job_id: str = "", *, live: bool = False) -> JobTransport:
        """Return the transport of a new job that this node leads."""
        transport = self.open_job(self.name, job_id or new_id(), LEADER, live=live)
        assert transport is not None
        return transport

    def link(self, transport: JobTransport, holders: int) -> Link:
        """Return the link of a job whose parties are all there."""
        link = Link(transport, transport.party, holders)
        pool = RayPool(self._cluster, transport.raise_if_failed) if self._cluster else NodePool()
        link.workers = JobWorkers(self.home, self.timeouts, transport, self.reception, pool)
        return link

    def job_awaiting(self, leader: str, join: Join, participant: Card) -> JobTransport:
        """Return the job in which this participant is the party that it claims to be."""
        transport = self._transports.get((leader, join.job_id))
        stream = transport.streams.get(join.party) if transport else None
        if transport is None or stream is None or stream.name != participant.name:
            raise not_a_party()
        return transport

    def has_room_for(self, leader: str) -> bool:
        held = sum(each.leader == leader for each in self.transports())
        return held < self.home.config.limits.concurrent_jobs + WAITING_JOBS

    def run_in_thread(self, transport: JobTransport, work: Callable[[], None]) -> None:
        """Run a job's part. Whatever it raises ends the job on every node."""

        def run() -> None:
            with self.running(transport):
                work()

        threading.Thread(target=run, name=f"job-{transport.job_id}", daemon=True).start()

    @contextmanager
    def running(self, transport: JobTransport) -> Iterator[None]:
        started = time.monotonic()
        self.metrics.add("jobs_running", 1)
        logs.info("job.started", job=transport.job_id, leader=transport.leader)
        try:
            with spill.job_space(str(self.home.path)):
                yield
        except Exception as error:
            self.fail(transport, error)
        finally:
            self._close_job(transport, started)
            with self._transports_changed:
                del self._transports[transport.leader, transport.job_id]
                self._has_garbage = True
                self._tidy_at = time.monotonic() + self.timeouts.idle
                self._transports_changed.notify_all()

    def fail(self, transport: JobTransport, error: Exception) -> None:
        if not isinstance(error, ColonnadeError):
            logs.crash("job.crashed", error, job=transport.job_id)
        transport.stop(error)

    def describe(self, error: BaseException) -> str:
        """Return an error's full text, for this node's own log and clients."""
        if isinstance(error, ColonnadeError):
            return str(error)
        if isinstance(error, OSError | sqlite3.OperationalError):
            return f"{self.name} failed: {error}. Check that its disk has room."
        return f"{self.name} failed: {error!r}"

    @contextmanager
    def turn(self, transport: JobTransport) -> Iterator[None]:
        """Wait for the warm-up, and for room under the limit of concurrent jobs."""
        if transport.live:  # A session is mostly idle, so it has a limit of its own.
            self._admit_session(transport.leader)
            yield
            return
        while not (self._warm.wait(_POLL_SECONDS) and self._slots.acquire(timeout=_POLL_SECONDS)):
            transport.raise_if_failed()
        try:
            yield
        finally:
            self._slots.release()

    def _admit_session(self, leader: str) -> None:
        most = self.home.config.limits.concurrent_jobs

        def has_room() -> bool:
            return sum(each.live and each.leader == leader for each in self.transports()) <= most

        self.await_warm()
        with self._transports_changed:
            if not self._transports_changed.wait_for(has_room, _PARTING_SECONDS):
                message = (
                    f"{self.name} keeps at most {most} sessions of live scoring for one business "
                    "node (limits.concurrent_jobs in its config.toml)."
                )
                raise open_error(NodeError, message)

    def _close_job(self, transport: JobTransport, started: float) -> None:
        error = transport.close()
        seconds = time.monotonic() - started
        outcome = "succeeded"
        if error is not None:
            outcome = Failure.Kind.Name(failures.kind_of(error)).removeprefix("KIND_").lower()
        self.metrics.add("jobs_running", -1)
        self.metrics.add("jobs", 1, outcome)
        self.metrics.add("job_seconds", seconds)
        for stream in transport.streams.values():
            self.metrics.add("sent_bytes", stream.sent_bytes, stream.name)
            self.metrics.add("received_bytes", stream.received_bytes, stream.name)
        fields = {"job": transport.job_id, "outcome": outcome, "seconds": round(seconds, 3)}
        if error is None:
            logs.info("job.ended", **fields)
        else:
            logs.warning("job.ended", **fields, reason=self.describe(error))


def pin_of(card: Card) -> Pin:
    return Pin(fingerprints=[each.fingerprint for each in card.in_force()])


def find_pinned(cards: list[Card], pin: Pin) -> Card | None:
    """Return the card that matches a pin sent by another node, if exactly one does."""
    wanted = set(pin.fingerprints)
    found = [card for card in cards if wanted.intersection(pin_of(card).fingerprints)]
    return found[0] if len(found) == 1 else None
