"""Spreads a job's passes over workers, if any of its parties has a Ray cluster.

The nodes agree on the shards, and vouch for the job's keys and for each shard's addresses, over
their pinned link. If any party's try at a shard fails, all try again. A shard opens nothing, so it
is never charged, and only the results of the try that all have finished are used.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed, wait
from dataclasses import replace
from functools import partial
from typing import Any

from colonnade.home import TLS_NAME, Card, Home, Key, Role
from colonnade.home.identity.cards import Certificate
from colonnade.home.names import split_address
from colonnade.node import logs
from colonnade.node.cluster.shard import NodePool, Place, Reception, Shard, ShardOutcome
from colonnade.node.transport.job import JobTransport, StopSignal
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1.peer_pb2 import ShardAddress, ShardVerdict, WorkerCount, WorkerKey
from colonnade_core import spill
from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.errors import ColonnadeError, InputError, NodeError
from colonnade_core.link import ARBITER, LEADER, Link, ShardTask

TRIES = 4
_BLOCKS_A_SHARD = 16  # At most. A shard then has about a million rows.
_IN_A_NODE = 4  # Shards at a time, at a party without a cluster.
_MOST_AT_ONCE = 256
GRACE_SECONDS = 3  # For a try to end by itself once another party's has failed.
_KEY_SECONDS = 30 * 24 * 3600  # Longer than any job. Only that job admits the key.
_ROLES: dict[int, Role] = {LEADER: "business", ARBITER: "arbiter"}

_Ending = ShardOutcome | ColonnadeError

WORKERS = Disclosure(
    "the sizes of the Ray clusters, the workers' addresses, and which shards are done again",
    EVERYONE,
)


class JobWorkers:
    def __init__(
        self,
        home: Home,
        timeouts: Timeouts,
        job: JobTransport,
        reception: Reception,
        pool: NodePool,
    ) -> None:
        self._home, self._job, self._reception = home, job, reception
        self._timeouts = replace(timeouts, resume=0)  # A shard that is cut off is done again.
        self.pool = pool
        self._lock, self._passes = threading.Lock(), Counter[str]()  # By lane.
        self._at_once: int | None = None
        self._cards: dict[int, Card] = {}  # Of the peers' keys for this job.

    def map(
        self, link: Link, task: ShardTask, blocks: Sequence[Any], *, reused: bool
    ) -> list[Any] | None:
        if not (at_once := self._agree(link)):
            return None
        place = self.pool.for_pass(task, self._reception, reused=reused)
        self._passes[link.lane] += 1
        name = f"pass{self._passes[link.lane]}"  # A new lane, so that no mask is used twice.
        count = shard_count(len(blocks), at_once)

        def run(number: int) -> tuple[list[Any], int]:
            own = blocks[number * len(blocks) // count : (number + 1) * len(blocks) // count]
            lane = link.fork(f"{name}/{number}")
            try:
                return self._run_shard(lane, place, own), lane.rounds
            except BaseException as error:
                link.transport.abort(error)  # The other shards may be waiting for a peer.
                raise

        with spill.thread_pool(at_once, "shard") as pool:
            done = list(pool.map(run, range(count)))
        link.rounds = max(rounds for _, rounds in done)
        return [result for results, _ in done for result in results]

    def _agree(self, link: Link) -> int:
        """Return how many shards run at once, or 0 if no party has workers."""
        with self._lock:
            if self._at_once is None:
                setup = Link(link.transport, link.party, link.holders)
                setup.lane = "workers"
                self._at_once = self._agree_on_count(setup)
                setup.confirm(self._at_once)
                if self._at_once:
                    link.declarations.declare(WORKERS)
                    self._exchange_keys(setup)
            return self._at_once

    def _agree_on_count(self, link: Link) -> int:
        own = min(self.pool.size(), _MOST_AT_ONCE)
        if link.party != LEADER:
            link.send_message(LEADER, WorkerCount(count=own))
            return min(link.receive_message(LEADER, WorkerCount).count, own or _IN_A_NODE)
        counts = [own, *(link.receive_message(p, WorkerCount).count for p in self._job.streams)]
        agreed = min(count or _IN_A_NODE for count in counts) if any(counts) else 0
        for peer in self._job.streams:
            link.send_message(peer, WorkerCount(count=agreed))
        return agreed

    def _exchange_keys(self, link: Link) -> None:
        """Each key goes straight to each peer, so the business node cannot stand in for another."""
        from colonnade.home.identity import certificates

        until = int(time.time()) + _KEY_SECONDS
        self._key = key = Key(*certificates.generate([TLS_NAME], until), until)

        def claim(party: int) -> bytes:
            return f"colonnade workers {self._job.job_id} {party}".encode()

        signature = certificates.sign(key.private_pem, claim(link.party))
        for peer in self._job.streams:
            link.send_message(peer, WorkerKey(certificate=key.certificate_pem, signature=signature))
        for peer, stream in self._job.streams.items():
            given = link.receive_message(peer, WorkerKey, limit=1 << 12)
            if fault := certificates.find_fault(given.certificate, 0, given.signature, claim(peer)):
                raise stream.fault(f"gave its workers a key that cannot be used: {fault}")
            held = (Certificate(given.certificate.decode(), until),)
            self._cards[peer] = Card(stream.name, _ROLES.get(peer, "participant"), "", 0, held)

    def _run_shard(self, link: Link, place: Place, blocks: Sequence[Any]) -> list[Any]:
        for number in range(TRIES):
            attempt = partial(self._try_shard, link.fork(str(number)), place, blocks)
            outcome, all_finished = self._together(link.fork(f"verdict{number}"), attempt)
            if all_finished:
                assert isinstance(outcome, ShardOutcome)
                with link.traffic.lock:
                    link.traffic.sent.update(outcome.sent)
                    link.traffic.received.update(outcome.received)
                link.rounds += outcome.rounds
                logs.info(
                    "shard.done",
                    job=self._job.job_id,
                    lane=link.lane,
                    worker=outcome.worker,
                    bytes=sum(outcome.sent.values()) + sum(outcome.received.values()),
                    cpu_seconds=round(outcome.cpu_seconds, 3),
                )
                return outcome.results
            cause = "Another party's try failed." if isinstance(outcome, ShardOutcome) else outcome
            logs.warning("shard.failed", job=self._job.job_id, lane=link.lane, reason=cause)
        failed = f"{self._home.config.name} gave up on a shard after {TRIES} tries."
        raise NodeError(f"{failed} {cause}", public=failed)

    def _try_shard(
        self, link: Link, place: Place, blocks: Sequence[Any], signal: StopSignal
    ) -> _Ending:
        """The arbiter starts first, then the leader, and then one participant after another.

        All jobs take their places in this order, so no two shards wait for each other's.
        """
        given = {peer: link.receive_message(peer, ShardAddress) for peer in self._job.dialled}
        callers = {peer: card for peer, card in self._cards.items() if peer not in given}
        untold = sorted(callers, key=lambda peer: callers[peer].name)
        if link.party in link.participants:
            untold = [LEADER]

        def tell(message: ShardAddress) -> None:
            while untold:
                link.send_message(peer := untold.pop(), message)
                if link.party == LEADER:
                    link.receive_message(peer, ShardAddress)  # It has started, or failed to.

        listeners = {peer: self._listener(peer, each.address) for peer, each in given.items()}
        identity = self._job.job_id, link.party, link.holders, link.lane, self._key
        shard = Shard(self._home.config, self._timeouts, *identity, listeners, callers)
        try:
            if absent := [listeners[peer].name for peer, each in given.items() if each.failed]:
                raise NodeError(f"{absent[0]} could not start it.")
            return place(shard, blocks, lambda at: tell(ShardAddress(address=at)), signal)
        except ColonnadeError as error:
            self._job.raise_if_failed()
            tell(ShardAddress(failed=True))
            return error

    def _listener(self, peer: int, address: str) -> Card:
        if not address:
            return self._job.dialled[peer]
        try:
            split_address(address)
        except InputError:
            raise self._job.streams[peer].fault("gave a malformed address of a worker") from None
        return replace(self._cards[peer], address=address)

    def _together(
        self, link: Link, attempt: Callable[[StopSignal], _Ending]
    ) -> tuple[_Ending, bool]:
        """Run this party's try, which stops if another's fails, and say whether all finished."""
        signal, leads = StopSignal(), link.party == LEADER
        peers = list(self._job.streams) if leads else [LEADER]

        def own_try() -> _Ending:
            ending = attempt(signal)
            if not leads:
                link.send_message(LEADER, ShardVerdict(finished=isinstance(ending, ShardOutcome)))
            return ending

        with self._job.stopped.stopping(signal.stop), spill.thread_pool(1 + len(peers)) as pool:
            own = pool.submit(own_try)
            heard = [pool.submit(link.receive_message, peer, ShardVerdict) for peer in peers]
            pending: list[Future[Any]] = [own, *heard]
            try:
                endings = (each.result() for each in as_completed(pending))
                finished = all(map(_has_finished, endings))
            except BaseException as error:
                signal.stop(error)
                link.transport.abort(error)
                raise
            for peer in peers if leads else ():
                link.send_message(peer, ShardVerdict(finished=finished))
            if wait([own], GRACE_SECONDS).not_done:
                signal.stop(NodeError("Another party's try failed."))
        if not (leads or finished) and heard[0].result().finished:
            raise self._job.streams[LEADER].fault("went on after a shard had failed")
        return own.result(), finished


def shard_count(blocks: int, at_once: int) -> int:
    """Return a multiple of the shards that run at once, so that no worker idles at the end."""
    return min(blocks, at_once * -(-blocks // (at_once * _BLOCKS_A_SHARD)))


def _has_finished(ending: object) -> bool:
    return ending.finished if isinstance(ending, ShardVerdict) else isinstance(ending, ShardOutcome)
