"""The arbiter's node: it admits to a job only the parties that the job's leader has named."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import grpc

from colonnade.home import Card, Role
from colonnade.node.base import find_pinned, is_job_id
from colonnade.node.failures import RefusedCallError
from colonnade.node.listener import Listener
from colonnade.node.network import EXCHANGE
from colonnade.node.session import Session, not_a_party
from colonnade.node.version import check_version
from colonnade.v1.peer_pb2 import Envelope, Join, Open
from colonnade_core.link import ARBITER, LEADER, Link


class Arbiter(Listener):
    ROLES_BY_METHOD: ClassVar[Mapping[str, tuple[Role, ...]]] = {
        EXCHANGE: ("business", "participant")
    }

    def exchange(
        self, card: Card, greeting: Envelope, rest: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        if card.role == "participant":
            return self._find(card, greeting.join).accept(greeting.join.party, rest, context)
        session = self._open(card, greeting.open)
        outgoing = session.accept(LEADER, rest, context)
        self.run_in_thread(session, lambda: self._assist(session))
        return outgoing

    def _open(self, leader: Card, request: Open) -> Session:
        if not is_job_id(request.job_id):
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
        if (session := self.open_session(leader.name, request.job_id, ARBITER)) is None:
            raise not_a_party()
        session.expect(names)
        return session

    def _find(self, participant: Card, request: Join) -> Session:
        """Return the job of the leader whom the participant pins, if it is that party there."""
        leader = find_pinned(self.home.trust.list("business"), request.leader)
        session = self.session_awaiting(leader.name if leader else "", request, participant)
        check_version(self.name, participant.name, request.version)
        return session

    def _assist(self, session: Session) -> None:
        with self.turn(session):
            from colonnade.jobs.arbiter import assist

            session.say_ready()
            link = Link(session, ARBITER, len(session.streams))
            assist(link, self.home, session.job_id, session.leader)
        session.finish()


def _refusal(message: str) -> RefusedCallError:
    return RefusedCallError(grpc.StatusCode.FAILED_PRECONDITION, message)
