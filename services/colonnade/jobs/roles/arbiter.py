"""The arbiter's part in a job: the same task as the holders', with no data."""

from colonnade.home import Home
from colonnade.jobs.job import Job
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.spec import protocol_of
from colonnade.jobs.steps.plan import JobPlan, receive_invitation, receive_plan
from colonnade.jobs.task import run_task
from colonnade.jobs.values import MAX_K
from colonnade.v1.session_pb2 import Done
from colonnade_core.link import LEADER, Link, expect


def assist(link: Link, home: Home, job_id: str, leader_name: str) -> None:
    with JobAudit(home, job_id, leader_name) as audit:
        run_task(join_job(link, home, audit))
        audit.finished()
        link.send_message(LEADER, Done())


def join_job(link: Link, home: Home, audit: JobAudit, *, live: bool = False) -> Job:
    invitation = receive_invitation(link)
    applies = bool(invitation.algorithm) and 1 <= invitation.k <= MAX_K
    valid = applies == invitation.spec.HasField("predict")
    expect(valid and protocol_of(invitation.spec).needs_arbiter, LEADER, invitation)
    plan = audit.plan = JobPlan.of(link, home.config, audit.job_id, invitation, live=live)
    return audit.accepted(Job(link, home, plan.agreed(receive_plan(link), home.config)))
