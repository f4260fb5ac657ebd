"""How a business node gathers the parties of a job."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import grpc

from colonnade.home import Card
from colonnade.home.store.files import PRIVATE_FILE
from colonnade.node import logs
from colonnade.node.base import Node, pin_of
from colonnade.node.listener import caller
from colonnade.node.probes import ATTENDING
from colonnade.node.transport.job import JobTransport
from colonnade.node.transport.version import own_version
from colonnade.tables import atomic_file
from colonnade.v1.peer_pb2 import AttendRequest, AttendResponse, Envelope, JobOffer, Open
from colonnade_core.errors import InputError
from colonnade_core.link import ARBITER, Link


class JobDispatcher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._changed = threading.Condition()
        self._pending: dict[tuple[str, str], JobOffer] = {}  # By participant and job ID.
        self._processes: dict[str, bytes] = {}  # By participant.
        self._closed = False
        self._calls = Counter[str]()  # By participant. A new call may overlap a broken one.
        self._listing = threading.Lock()
        self._list_attending()

    def attend(
        self, request: AttendRequest, context: grpc.ServicerContext
    ) -> Iterator[AttendResponse]:
        """Send each unanswered offer. One lost in a broken call is sent again on the next."""
        node = self._node
        name = caller(node.home, context).name
        if self._processes.get(name) != request.process[:16]:
            self._processes[name] = request.process[:16]
            for transport in node.transports():  # It has restarted, so it cannot resume them.
                transport.give_up_on(name)
        context.add_callback(self._wake)
        self._count_call(name, 1)
        logs.info("peer.connected", peer=name)
        try:
            yield AttendResponse()
            sent: set[tuple[str, str]] = set()
            while (offer := self._next_offer(name, sent, context)) is not None:
                caller(node.home, context)  # The pin may have been withdrawn meanwhile.
                yield AttendResponse(offer=offer)
        finally:
            self._count_call(name, -1)
            logs.info("peer.disconnected", peer=name)

    def close(self) -> None:
        self._closed = True
        self._wake()

    def participants(self, holders: Sequence[str]) -> list[Card]:
        """Return the cards of the holders after the first, which must be this node."""
        name, trust = self._node.name, self._node.home.trust
        if holders[0] != name:
            raise InputError(f"The first data set must be the business node's own: {name}:NAME.")
        cards = [trust.get(holder) for holder in holders[1:]]
        for card in cards:
            if card.role != "participant":
                raise InputError(
                    f"{card.name} is pinned with the role {card.role}: it has no data."
                )
        return cards

    def gather(
        self, transport: JobTransport, holders: Sequence[str], *, with_arbiter: bool
    ) -> Link:
        """Return the job's link, once every party is there and ready."""
        cards = dict(enumerate(self.participants(holders), start=1))
        live = transport.live
        arbiter = self._arbiter() if with_arbiter else None
        transport.expect({party: card.name for party, card in cards.items()})
        if arbiter is not None:
            pins = map(pin_of, cards.values())
            request = Open(
                version=own_version(), job_id=transport.job_id, participants=pins, live=live
            )
            transport.expect({ARBITER: arbiter.name})
            transport.dial(ARBITER, arbiter, self._node.home.identity.key(), Envelope(open=request))
            transport.await_joined(ARBITER)
            transport.await_ready(ARBITER)
        # Jobs take their partners' slots in one order, so none holds what another waits for.
        for party in sorted(cards, key=lambda party: cards[party].name):
            offer = JobOffer(
                job_id=transport.job_id,
                party=party,
                holders=len(holders),
                arbiter=pin_of(arbiter) if arbiter else None,
                live=live,
            )
            self._offer_job(transport, cards[party].name, offer)
            transport.await_ready(party)
        return self._node.link(transport, len(holders))

    def _count_call(self, name: str, change: int) -> None:
        self._node.metrics.add("attending", change, name)
        with self._listing:
            self._calls[name] += change
            self._list_attending()

    def _list_attending(self) -> None:
        """Tell `doctor` who is connected. A full disk must not keep a participant out."""
        path = self._node.home.path / ATTENDING
        with suppress(InputError, OSError), atomic_file(path, mode=PRIVATE_FILE) as file:
            file.write("\n".join(+self._calls).encode())

    def _arbiter(self) -> Card:
        arbiters = self._node.home.trust.list("arbiter")
        if len(arbiters) != 1:
            raise InputError(
                f"This job needs one arbiter, and {self._node.name} has pinned {len(arbiters)}. "
                "See: colonnade trust list"
            )
        return arbiters[0]

    def _offer_job(self, transport: JobTransport, name: str, offer: JobOffer) -> None:
        with self._changed:
            self._pending[name, transport.job_id] = offer
            self._changed.notify_all()
        try:
            transport.await_joined(offer.party)
        finally:
            with self._changed:
                del self._pending[name, transport.job_id]

    def _next_offer(
        self, name: str, sent: set[tuple[str, str]], context: grpc.ServicerContext
    ) -> JobOffer | None:
        with self._changed:
            while context.is_active() and not self._closed:
                sent &= self._pending.keys()
                for key, offer in self._pending.items():
                    if key[0] == name and key not in sent:
                        sent.add(key)
                        return offer
                self._changed.wait()
        return None

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
