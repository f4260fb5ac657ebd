"""The arbiter's part in a job: the same task as the holders', with no data."""

from colonnade.home import Home
from colonnade.jobs.audit import Trail
from colonnade.jobs.invitations import expect, receive_invitation, receive_plan
from colonnade.jobs.session import Session
from colonnade.jobs.spec import MAX_K
from colonnade.jobs.tasks import ALGORITHMS, task_for
from colonnade.v1.session_pb2 import Done
from colonnade_core.link import LEADER, Link


def assist(link: Link, home: Home, job_id: str, leader_name: str) -> None:
    with Trail(home, job_id, leader_name) as trail:
        invitation = receive_invitation(link)
        spec = invitation.spec
        session = trail.session = Session(
            link, home, job_id, spec, given_starts=invitation.given_starts
        )
        session.model_k, session.model_algorithm = invitation.k, invitation.algorithm
        known = invitation.algorithm in ALGORITHMS and 1 <= invitation.k <= MAX_K
        valid = known == spec.HasField("predict") and session.protocol != "paillier"
        expect(valid, LEADER, invitation)
        home.config.check_size(k=max([invitation.k, *spec.cluster.k, *spec.classify.k]))
        task = task_for(spec, invitation.algorithm)
        session.agree(receive_plan(link))
        trail.accepted()
        task.run(session)
        trail.finished()
        link.send_message(LEADER, Done())
