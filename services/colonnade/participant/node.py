"""The participant's node: it attends each business node that it has pinned, and opens no port."""

import secrets
import threading

import grpc

from colonnade.home import Card, Home
from colonnade.home.names import is_id
from colonnade.jobs.spec import MAX_HOLDERS
from colonnade.node import logs
from colonnade.node.base import Node, find_pinned, pin_of
from colonnade.node.probes import HEARTBEAT
from colonnade.node.transport.failures import TLS_HINT, open_error, printable
from colonnade.node.transport.job import JobTransport
from colonnade.node.transport.network import open_channel
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import own_version
from colonnade.v1.peer_pb2 import AttendRequest, Envelope, JobOffer, Join
from colonnade.v1.peer_pb2_grpc import PeerStub
from colonnade_core.errors import CancelledError, PolicyError
from colonnade_core.link import ARBITER, LEADER

_PROCESS = secrets.token_bytes(16)  # Lets a business node see that this one has restarted.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Participant(Node):
    def __init__(self, home: Home, timeouts: Timeouts) -> None:
        super().__init__(home, timeouts)
        # By card and own key, so that a change in either makes a new connection.
        self._subscriptions: dict[tuple[Card, str], JobSubscription] = {}

    def start(self) -> None:
        self.tick()

    def tick(self) -> None:
        super().tick()
        key = self.home.identity.key().fingerprint
        wanted = {(card, key) for card in self.home.trust.list("business")}
        for stale in self._subscriptions.keys() - wanted:
            self._subscriptions.pop(stale).close()
        for card, _ in wanted - self._subscriptions.keys():
            self._subscriptions[card, key] = JobSubscription(self, card)
        for transport in self.transports():  # One that waits for its leader would not notice.
            try:
                self.home.approvals.raise_if_cancelled(transport.job_id)
            except CancelledError as error:
                transport.stop(error)
        self.metrics.set("jobs_waiting", len(self.home.approvals.pending))
        (self.home.path / HEARTBEAT).touch()

    def drain(self) -> None:
        super().drain()
        (self.home.path / HEARTBEAT).unlink(missing_ok=True)

    def close(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.close()

    def answer(self, leader: Card, offer: JobOffer) -> None:
        if not (is_id(offer.job_id) and 0 < offer.party < offer.holders <= MAX_HOLDERS):
            logs.warning("summons.refused", peer=leader.name, reason="It is malformed.")
        elif leader != self.home.trust.find(leader.name):
            logs.warning("summons.refused", peer=leader.name, reason="Its pin has just changed.")
        elif not self.has_room_for(leader.name):
            logs.warning("summons.refused", peer=leader.name, reason="Too many jobs wait.")
        elif transport := self.open_job(leader.name, offer.job_id, offer.party, live=offer.live):
            self.run_in_thread(transport, lambda: self._take_part(transport, leader, offer))

    def _take_part(self, transport: JobTransport, leader: Card, offer: JobOffer) -> None:
        join = Join(
            version=own_version(), job_id=offer.job_id, party=offer.party, leader=pin_of(leader)
        )
        key = self.home.identity.key()
        transport.expect({LEADER: leader.name})
        transport.dial(LEADER, leader, key, Envelope(join=join))
        transport.await_joined(LEADER)
        if self.draining:
            raise self.stopping_error()
        if offer.HasField("arbiter"):
            arbiter = self._pinned_arbiter(leader, offer)
            transport.expect({ARBITER: arbiter.name})
            transport.dial(ARBITER, arbiter, key, Envelope(join=join))
            transport.await_joined(ARBITER)
        with self.turn(transport):
            from colonnade.jobs.roles.participant import take_part
            from colonnade.scoring.partners import answer_rounds

            transport.say_ready()
            link = self.link(transport, offer.holders)
            run = answer_rounds if offer.live else take_part
            run(
                link,
                self.home,
                offer.job_id,
                leader.name,
                progress=lambda *_: transport.raise_if_failed(),
            )
        transport.finish()

    def _pinned_arbiter(self, leader: Card, offer: JobOffer) -> Card:
        """Accept only a pinned arbiter: a leader that ran its own could remove every mask."""
        if card := find_pinned(self.home.trust.list("arbiter"), offer.arbiter):
            return card
        message = f"{self.name} has not pinned the arbiter that {leader.name} uses."
        self.home.audit.record(
            "job.refused", job=offer.job_id, asked_by=leader.name, reason=message
        )
        raise open_error(PolicyError, message)


class JobSubscription:
    """A standing call to one business node, made again whenever it breaks."""

    def __init__(self, node: Participant, card: Card) -> None:
        self._node, self._card = node, card
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        threading.Thread(target=self._keep_calling, name=f"attend-{card.name}", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._channel is not None:
                self._channel.close()

    def _keep_calling(self) -> None:
        pause, reported = 0.0, False
        while not self._closed.wait(pause):
            try:
                connected, reason = self._call()
            except Exception as error:  # Such as a key file that cannot be read just now.
                connected, reason = False, repr(error)
            if connected:
                pause, reported = 0, False
            if not reported and not self._closed.is_set():
                logs.warning("peer.unreachable", peer=self._card.name, reason=reason, hint=TLS_HINT)
            pause, reported = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE), True

    def _call(self) -> tuple[bool, str]:
        """Take offers until the call ends. Return whether it connected, and why it ended."""
        node, name = self._node, self._card.name
        with self._lock:
            if self._closed.is_set():
                return False, "closed"
            channel = open_channel(node.home, self._card, timeouts=node.timeouts)
            self._channel = channel
            responses = PeerStub(channel).Attend(AttendRequest(process=_PROCESS))
        connected = False
        try:
            for response in responses:
                if not connected:
                    connected = True
                    node.metrics.add("attending", 1, name)
                    logs.info("peer.connected", peer=name)
                if response.HasField("offer"):
                    node.answer(self._card, response.offer)
        except grpc.RpcError as error:
            return connected, printable(error.details() or "")
        finally:
            channel.close()
            node.metrics.add("attending", -1 if connected else 0, name)
        return connected, "it ended the call"
