"""A participant's and the arbiter's parts in a session of live scoring."""

from collections.abc import Iterator
from functools import partial

from colonnade.home import Home
from colonnade.jobs.job import Matched
from colonnade.jobs.roles.arbiter import join_job
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.invitations import expect, receive_invitation
from colonnade.jobs.roles.participant import accept_job
from colonnade.jobs.steps.own_data import packed
from colonnade.scoring import MAX_ROWS
from colonnade.scoring.context import LiveContext
from colonnade.scoring.current_table import CurrentTable
from colonnade.scoring.errors import hiding_cells
from colonnade.scoring.versions import Versions
from colonnade.v1.jobs_pb2 import Charge
from colonnade.v1.session_pb2 import Refusal, Round
from colonnade_core.alignment.look_up import Directory, Index
from colonnade_core.errors import PolicyError
from colonnade_core.link import LEADER, Link
from colonnade_core.progress import Progress


def answer_rounds(link: Link, home: Home, job_id: str, leader: str, *, progress: Progress) -> None:
    """Look up the people whom the leader asks for, as far as this node's policy allows."""
    with JobAudit(home, job_id, leader) as audit:
        versions, invitation = Versions(home), receive_invitation(link)
        context = partial(LiveContext, versions=versions)
        job = accept_job(link, home, job_id, leader, invitation, audit, progress, {}, context)
        assert isinstance(job, LiveContext) and job.table is not None
        directory = Directory.start(link, packed(job.table.ids))
        table = CurrentTable(job)
        try:
            for asked in _rounds(link):
                if versions.changed():
                    _refuse(job, directory, "")
                else:
                    directory = table.take_up(directory, audit)
                    with hiding_cells():
                        _answer(job, directory, audit, asked)
        finally:
            table.close()
        audit.finished()


def assist_rounds(link: Link, home: Home, job_id: str, leader: str) -> None:
    with JobAudit(home, job_id, leader) as audit:
        job = join_job(link, home, job_id, audit, LiveContext)
        assert isinstance(job, LiveContext)
        index = Index.start(link, lambda size: home.config.check_size(rows=size))
        for asked in _rounds(link):
            job.predict(Matched(len(index.match(asked).rows)))
        audit.finished()


def _rounds(link: Link) -> Iterator[int]:
    """Yield how many IDs each round asks for."""
    while True:
        link.rounds = 0
        begun = link.receive_message(LEADER, Round)
        expect(begun.ids <= MAX_ROWS, LEADER, begun)
        if not begun.ids:
            return
        yield begun.ids


def _answer(job: LiveContext, directory: Directory, audit: JobAudit, asked: int) -> None:
    own, account, look_ups = job.own, job.account, job.home.look_ups
    assert own is not None and own.table is not None
    access, least_matches = own.access(queries=True), 0
    try:
        own.permit()  # A grant can run out.
        if account:
            with job.home.transaction():  # The IDs count before anyone learns which match.
                own.spend(queries=asked)
                least_matches = look_ups.ask(access, asked)
    except PolicyError as error:
        audit.record("job.scored", sent=asked, reason=str(error))
        _refuse(job, directory, str(error))
        return

    found = directory.answer(asked, least_matches)
    if found.refused_by == job.link.party:
        reason = str(access.refuse_over("max_ratio"))
        audit.record("job.scored", sent=asked, reason=reason)
        job.link.send_message(LEADER, Refusal(reason=reason))
        return
    if account and found.refused_by is not None:
        look_ups.withdraw(access, asked)
    matched = Matched(len(found.rows), own.table.take(found.rows))

    def record(withheld: int) -> None:
        audit.record("job.scored", sent=asked, matched=matched.count, withheld=withheld)

    job.on_withheld = record  # So that no crash or full disk keeps an answer out of the log.
    job.predict(matched)
    if not matched.count:
        record(0)
    if job.withheld:
        job.link.send_message(LEADER, Charge(remedy=job.remedy))


def _refuse(job: LiveContext, directory: Directory, reason: str) -> None:
    """Take no part in a round. The leader hears from the first participant that refuses."""
    if directory.answer(0, 0).refused_by == job.link.party:
        job.link.send_message(LEADER, Refusal(reason=reason))
