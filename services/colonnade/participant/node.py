"""The participant's node: it attends each business node that it has pinned, and opens no port."""

from colonnade.home import Card, Home
from colonnade.home.names import is_id
from colonnade.jobs.spec import MAX_HOLDERS
from colonnade.node import logs
from colonnade.node.base import Node, find_pinned, pin_of
from colonnade.node.probes import HEARTBEAT
from colonnade.node.transport.failures import open_error
from colonnade.node.transport.job import JobTransport
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import own_version
from colonnade.participant.subscription import JobSubscription
from colonnade.v1.peer_pb2 import Envelope, JobOffer, Join
from colonnade_core.errors import CancelledError, PolicyError
from colonnade_core.link import ARBITER, LEADER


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
            self._subscriptions[card, key] = JobSubscription(self, card, self._answer)
        self._stop_cancelled_jobs()
        (self.home.path / HEARTBEAT).touch()

    def drain(self) -> None:
        super().drain()
        (self.home.path / HEARTBEAT).unlink(missing_ok=True)

    def close(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.close()

    def _stop_cancelled_jobs(self) -> None:
        """A job that only waits for its leader would not notice by itself."""
        for transport in list(self._transports.values()):
            try:
                self.home.approvals.raise_if_cancelled(transport.job_id)
            except CancelledError as error:
                transport.stop(error)

    def _answer(self, leader: Card, offer: JobOffer) -> None:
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
        """A leader that chose the arbiter freely could be its own, and see through every mask."""
        if card := find_pinned(self.home.trust.list("arbiter"), offer.arbiter):
            return card
        message = f"{self.name} has not pinned the arbiter that {leader.name} uses."
        self.home.audit.record(
            "job.refused", job=offer.job_id, asked_by=leader.name, reason=message
        )
        raise open_error(PolicyError, message)
