"""The arbiter's part in a job: the same task as the holders', with no data."""

from collections.abc import Callable

from colonnade.home import Home
from colonnade.jobs.job import JobContext
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.invitations import expect, receive_invitation, receive_plan
from colonnade.jobs.spec import protocol_of
from colonnade.jobs.values import MAX_K
from colonnade.v1.session_pb2 import Done
from colonnade_core.link import LEADER, Link


def assist(link: Link, home: Home, job_id: str, leader_name: str) -> None:
    with JobAudit(home, job_id, leader_name) as audit:
        join_job(link, home, job_id, audit).run()
        audit.finished()
        link.send_message(LEADER, Done())


def join_job(
    link: Link,
    home: Home,
    job_id: str,
    audit: JobAudit,
    context: Callable[..., JobContext] = JobContext,
) -> JobContext:
    invitation = receive_invitation(link)
    applies = bool(invitation.algorithm) and 1 <= invitation.k <= MAX_K
    valid = applies == invitation.spec.HasField("predict")
    expect(valid and protocol_of(invitation.spec).needs_arbiter, LEADER, invitation)
    job = audit.job = context(link, home, job_id, invitation)
    job.agree(receive_plan(link))
    audit.accepted()
    return job
