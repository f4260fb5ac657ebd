"""One try at one shard: a small job with connections of its own, in a node or in a worker.

As between nodes, a participant only dials, and the business node dials the arbiter.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import grpc

from colonnade.home import Card, Key
from colonnade.home.config import Config
from colonnade.home.identity.cards import fingerprint
from colonnade.node.transport import network
from colonnade.node.transport.job import JobTransport, StopSignal
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1.peer_pb2 import Envelope
from colonnade_core.link import LEADER, Link, ShardTask
from colonnade_core.pool import Pool


@dataclass(frozen=True, repr=False)
class ShardOutcome:
    results: list[Any]
    sent: dict[int, int]
    received: dict[int, int]
    rounds: int
    worker: str = ""
    cpu_seconds: float = 0


@dataclass(frozen=True, repr=False)
class Shard:
    """All that a process needs to act for a party, except the task and its blocks."""

    config: Config
    timeouts: Timeouts
    job_id: str
    party: int
    holders: int
    lane: str  # New for each try, and so are the masks that follow from it.
    key: Key  # Made for the job.
    listeners: Mapping[int, Card]
    callers: Mapping[int, Card]

    def open(self) -> JobTransport:
        transport = JobTransport(self.config, self.timeouts, "", self.job_id, self.party)
        cards = {**self.listeners, **self.callers}
        transport.expect({peer: card.name for peer, card in cards.items()})
        return transport

    def run(self, transport: JobTransport, task: ShardTask, blocks: Sequence[Any]) -> ShardOutcome:
        link = Link(transport, self.party, self.holders)
        link.lane = self.lane
        try:
            for peer, card in self.listeners.items():
                transport.dial(peer, card, self.key, Envelope(), shard=self.lane)
            for peer in self.listeners:
                transport.await_joined(peer)
            transport.await_callers()  # A busy cluster may be slow to start them.
            if self.party == LEADER:
                for peer in transport.streams:  # Or one could finish before another is welcomed.
                    transport.await_ready(peer)
            else:
                transport.say_ready()
            results = task(link, blocks)
            transport.finish(leader_sends_last=True)
        except BaseException as error:
            transport.stop(error)
            raise
        finally:
            transport.close()
        return ShardOutcome(results, link.traffic.sent, link.traffic.received, link.rounds)


class Reception:
    """Admits each awaited caller to its shard, once, by the very key that its node vouched for."""

    def __init__(self) -> None:
        self._awaited: dict[tuple[str, str], tuple[JobTransport, int, Card]] = {}
        self._lock = threading.Lock()

    def serve_on(self, server: grpc.Server) -> None:
        handler: grpc.RpcMethodHandler[bytes, bytes]
        handler = grpc.stream_stream_rpc_method_handler(self._exchange)
        methods = {"ExchangeShard": handler}
        service = grpc.method_handlers_generic_handler(network.PEER_SERVICE, methods)
        server.add_generic_rpc_handlers([service])

    def roots(self) -> bytes:
        with self._lock:
            return b"".join(sorted({card.roots() for _, _, card in self._awaited.values()}))

    @contextmanager
    def awaiting(self, shard: Shard, transport: JobTransport) -> Iterator[None]:
        awaited = {
            (card.fingerprint, shard.lane): (transport, party, card)
            for party, card in shard.callers.items()
        }
        with self._lock:
            self._awaited.update(awaited)
        try:
            yield
        finally:
            with self._lock:
                for key in awaited:
                    self._awaited.pop(key, None)

    def _exchange(
        self, incoming: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        lane = str(dict(context.invocation_metadata()).get(network.SHARD_HEADER))
        with self._lock:
            found = self._awaited.pop((fingerprint(network.certificate(context)), lane), None)
        if found is None or next(incoming, None) is None or found[0].error is not None:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "No shard waits for this caller.")
        transport, party, _ = found
        return transport.accept(party, Envelope(), incoming, context)


Announce = Callable[[str], None]  # Is given where a shard listens, or "" for the node's address.
Place = Callable[[Shard, Sequence[Any], Announce, StopSignal], ShardOutcome]  # Runs one shard.


class NodePool(Pool):
    """A job's pool: it runs the party's own work and its shards on shares.

    This one has no workers, so the node runs both, and meets the others' workers itself.
    """

    def size(self) -> int:
        """Return how many shards its workers can run at once."""
        return 0

    def for_pass(self, task: ShardTask, reception: Reception, *, reused: bool) -> Place:
        """Return what runs each shard of a pass. `reused` results are input to later passes."""

        def run(
            shard: Shard, blocks: Sequence[Any], announce: Announce, signal: StopSignal
        ) -> ShardOutcome:
            transport = shard.open()
            with signal.stopping(transport.stop), reception.awaiting(shard, transport):
                announce("")
                return shard.run(transport, task, blocks)

        return run
