"""The participant's node: it attends each business node that it has pinned, and opens no port."""

from colonnade.home import Card, Home
from colonnade.jobs.spec import MAX_HOLDERS
from colonnade.node import logs
from colonnade.node.base import Node, find_pinned, is_job_id, pin_of
from colonnade.node.failures import open_error
from colonnade.node.probes import HEARTBEAT
from colonnade.node.session import Session
from colonnade.node.timeouts import Timeouts
from colonnade.node.version import own_version
from colonnade.participant.attendance import Attendance
from colonnade.v1.peer_pb2 import Envelope, Join, Summons
from colonnade_core.errors import PolicyError
from colonnade_core.link import ARBITER, LEADER, Link


class Participant(Node):
    def __init__(self, home: Home, timeouts: Timeouts) -> None:
        super().__init__(home, timeouts)
        # By card and own key, so that a change in either makes a new connection.
        self._attendances: dict[tuple[Card, str], Attendance] = {}

    def start(self) -> None:
        self.tick()

    def tick(self) -> None:
        super().tick()
        key = self.home.identity.key().fingerprint
        wanted = {(card, key) for card in self.home.trust.list("business")}
        for stale in self._attendances.keys() - wanted:
            self._attendances.pop(stale).close()
        for card, _ in wanted - self._attendances.keys():
            self._attendances[card, key] = Attendance(self, card, self._answer)
        (self.home.path / HEARTBEAT).touch()

    def drain(self) -> None:
        super().drain()
        (self.home.path / HEARTBEAT).unlink(missing_ok=True)

    def close(self) -> None:
        for attendance in self._attendances.values():
            attendance.close()

    def _answer(self, leader: Card, summons: Summons) -> None:
        if not (is_job_id(summons.job_id) and 0 < summons.party < summons.holders <= MAX_HOLDERS):
            logs.warning("summons.refused", peer=leader.name, reason="It is malformed.")
        elif leader != self.home.trust.find(leader.name):
            logs.warning("summons.refused", peer=leader.name, reason="Its pin has just changed.")
        elif not self.has_room_for(leader.name):
            logs.warning("summons.refused", peer=leader.name, reason="Too many jobs wait.")
        elif session := self.open_session(leader.name, summons.job_id, summons.party):
            self.run_in_thread(session, lambda: self._take_part(session, leader, summons))

    def _take_part(self, session: Session, leader: Card, summons: Summons) -> None:
        join = Join(
            version=own_version(), job_id=summons.job_id, party=summons.party, leader=pin_of(leader)
        )
        session.expect({LEADER: leader.name})
        session.dial(LEADER, leader, Envelope(join=join))
        session.await_joined(LEADER)
        if self.draining:
            raise self.stopping_error()
        if summons.HasField("arbiter"):
            arbiter = self._pinned_arbiter(leader, summons)
            session.expect({ARBITER: arbiter.name})
            session.dial(ARBITER, arbiter, Envelope(join=join))
            session.await_joined(ARBITER)
        with self.turn(session):
            from colonnade.jobs.participant import take_part

            session.say_ready()
            link = Link(session, summons.party, summons.holders)
            take_part(link, self.home, summons.job_id, leader.name)
        session.finish()

    def _pinned_arbiter(self, leader: Card, summons: Summons) -> Card:
        """A leader that chose the arbiter freely could be its own, and see through every mask."""
        if card := find_pinned(self.home.trust.list("arbiter"), summons.arbiter):
            return card
        message = f"{self.name} has not pinned the arbiter that {leader.name} uses."
        self.home.audit.record(
            "job.refused", job=summons.job_id, asked_by=leader.name, reason=message
        )
        raise open_error(PolicyError, message)
