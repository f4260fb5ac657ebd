"""The arbiter's node: it admits to a job only the parties that the job's leader has named."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import grpc

from colonnade.home import Card, Role
from colonnade.home.names import is_id
from colonnade.node.base import find_pinned
from colonnade.node.listener import Listener
from colonnade.node.transport.failures import RefusedCallError
from colonnade.node.transport.job import JobTransport, not_a_party
from colonnade.node.transport.network import EXCHANGE
from colonnade.node.transport.version import check_version
from colonnade.v1.peer_pb2 import Envelope, Open
from colonnade_core.link import ARBITER, LEADER


class Arbiter(Listener):
    ROLES_BY_METHOD: ClassVar[Mapping[str, tuple[Role, ...]]] = {
        EXCHANGE: ("business", "participant")
    }

    def exchange(
        self, card: Card, greeting: Envelope, rest: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        if card.role == "participant":
            leader = find_pinned(self.home.trust.list("business"), greeting.join.leader)
            transport = self.job_awaiting(leader.name if leader else "", greeting.join, card)
            check_version(self.name, card.name, greeting.join.version)
            return transport.accept(greeting.join.party, greeting, rest, context)
        if known := self._transports.get((card.name, greeting.open.job_id)):
            return known.accept(LEADER, greeting, rest, context)
        if greeting.resumed.welcomed:
            raise not_a_party()
        transport = self._open(card, greeting.open)
        outgoing = transport.accept(LEADER, greeting, rest, context)
        self.run_in_thread(transport, lambda: self._assist(transport))
        return outgoing

    def _open(self, leader: Card, request: Open) -> JobTransport:
        if not is_id(request.job_id):
            raise not_a_party()
        check_version(self.name, leader.name, request.version)
        if self.draining:
            raise _refusal(f"{self.name} is shutting down.")
        if not self.has_room_for(leader.name):
            raise _refusal(f"{self.name} holds too many jobs of {leader.name}.")
        pinned = self.home.trust.list("participant")
        names = {LEADER: leader.name}
        for party, pin in enumerate(request.participants, start=1):
            card = find_pinned(pinned, pin)
            if card is None or card.name in names.values():
                raise _refusal(f"{self.name} has not pinned the card of participant {party}.")
            names[party] = card.name
        if len(names) < 2:
            raise _refusal("A job of one holder needs no arbiter.")
        transport = self.open_job(leader.name, request.job_id, ARBITER, live=request.live)
        if transport is None:
            raise not_a_party()
        transport.expect(names)
        return transport

    def _assist(self, transport: JobTransport) -> None:
        with self.turn(transport):
            from colonnade.jobs.roles.arbiter import assist
            from colonnade.scoring.partners import assist_rounds

            transport.say_ready()
            link = self.link(transport, len(transport.streams))
            run = assist_rounds if transport.live else assist
            run(link, self.home, transport.job_id, transport.leader)
        transport.finish()


def _refusal(message: str) -> RefusedCallError:
    return RefusedCallError(grpc.StatusCode.FAILED_PRECONDITION, message)
