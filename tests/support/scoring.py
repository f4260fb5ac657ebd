"""A session of live scoring whose parties are threads, so that their messages can be recorded."""

from colonnade.home import new_id
from colonnade.scoring.leader import lead_session
from colonnade.scoring.partners import answer_rounds, assist_rounds
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.progress import no_progress
from support.parties import run_parties


def in_session(homes, model, work, dataset="data", **options):
    """Return what `work(session)` does at the leader."""
    spec, job_id = JobSpec(data=homes.refs(dataset), predict={"model": model}), new_id()

    def program(link):
        if link.party == ARBITER:
            return assist_rounds(link, homes["judge"], job_id, "bank")
        home = homes[homes.holders[link.party]]
        if link.party != LEADER:
            return answer_rounds(link, home, job_id, "bank", progress=no_progress)
        with lead_session(link, home, job_id, spec, "analyst", no_progress) as session:
            return work(session)

    return run_parties(program, len(homes.holders), **options)[LEADER]


def afresh(homes, session, rows):
    """Score in a real round, as an erasure at the business node empties its memory."""
    homes["bank"].erasures.begin()
    return session.score([session.read(rows)])
