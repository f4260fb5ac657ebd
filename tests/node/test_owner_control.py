"""The ledger and approval between real processes, which run jobs at once and are killed."""

import signal

import pytest

from colonnade.cli import main
from colonnade.home.policy.ledger import Charge
from colonnade.v1 import jobs_pb2 as pb
from support.homes import granting
from support.nodes import Nodes, eventually

FOUR = pb.ClusterTask(k=[4], max_iter=2)  # Two bits a person.


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as started:
        started.add("asked", 300, granting(approval=True))
        yield started


@pytest.fixture
def ledger(nodes):
    nodes.homes["telco"].ledger.renew("bank")
    return nodes.homes["telco"].ledger


@pytest.fixture
def owner(nodes, capsys, monkeypatch):
    """Return a function that runs one of the telco's `jobs` commands, and gives its output."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, expect=0):
        assert main(["jobs", *arguments, "--home", str(nodes.homes["telco"].path)]) == expect
        return "".join(capsys.readouterr())

    return run


def state_at_owner(owner, job_id):
    lines = (line.split() for line in owner("list").splitlines())
    return next((words[5] for words in lines if words[:1] == [job_id]), None)


def waiting_job(nodes, owner, seed):
    job_id = nodes.submit("asked", cluster=FOUR, seed=seed)
    eventually(lambda: state_at_owner(owner, job_id) == "waiting")
    return job_id


def test_only_the_approved_of_three_waiting_jobs_runs(nodes, ledger, owner):
    approved, rejected, cancelled = (waiting_job(nodes, owner, seed) for seed in range(3))
    owner("reject", rejected)
    assert "its owner rejected it" in nodes.wait(rejected).failure.message
    nodes.jobs.CancelJob(pb.CancelJobRequest(id=cancelled))
    eventually(lambda: state_at_owner(owner, cancelled) == "cancelled")
    assert "not waiting" in owner("approve", cancelled, expect=2)
    assert ledger.people("bank") == (0, 0) and not ledger.account("bank").summary_bits
    owner("approve", approved)
    assert nodes.rows(approved).height == 300 and ledger.people("bank") == (300, 2)


def test_an_owner_cancels_a_running_job(nodes, ledger, owner):
    running = nodes.submit(cluster={"k": range(2, 13), "init": "INIT_RANDOM"}, seed=30)
    eventually(lambda: ledger.charges().get(running, Charge()).summary_bits > 0)
    owner("cancel", running)
    assert "The owner of telco cancelled" in nodes.wait(running).failure.message
    eventually(lambda: state_at_owner(owner, running) == "cancelled")
    assert ledger.people("bank") == (0, 0)


def test_jobs_at_once_get_just_the_answers_that_are_recorded(nodes, ledger):
    nodes.add("limited", 300, granting())
    jobs = [nodes.submit("limited", cluster=FOUR, seed=seed) for seed in range(10, 16)]
    succeeded = [job for job in jobs if nodes.wait(job).state == pb.Job.STATE_SUCCEEDED]
    answered = {job: nodes.rows(job)["clusters"].count() for job in succeeded}
    assert sum(answered.values()) == 4 * 300 and ledger.people("bank") == (300, 8)
    assert answered == {job: ledger.charges()[job].people for job in succeeded}


def test_a_killed_participant_keeps_its_charges_and_forgets_who_waited(nodes, ledger, owner):
    nodes.add("once", 300, granting(bits_per_person=2, summary_bits=10**6))
    first = nodes.rows(nodes.submit("once", cluster=FOUR, seed=20))
    waiting = waiting_job(nodes, owner, 21)
    running = nodes.submit(cluster={"k": range(2, 13), "init": "INIT_RANDOM"})
    eventually(lambda: ledger.charges().get(running, Charge()).summary_bits > 20)
    nodes.signal("telco", signal.SIGKILL)
    nodes.local.restart("telco")

    assert {nodes.wait(job).state for job in (waiting, running)} == {pb.Job.STATE_FAILED}
    assert ledger.charges()[running].summary_bits > 20, "for the iterations that it had begun"
    assert "2 bits of answers" in nodes.failure("once", cluster=FOUR, seed=22).message
    assert nodes.rows(nodes.submit("once", cluster=FOUR, seed=20)).equals(first)
    assert ledger.people("bank") == (300, 2)
    assert {state_at_owner(owner, job) for job in (waiting, running)} == {"unfinished"}
    assert "not waiting" in owner("approve", waiting, expect=2)
