"""Nodes that die, freeze, fill their disk or are cut off: a quick sample of the soak."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from colonnade import connect
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1 import jobs_pb2 as pb
from colonnade_core.errors import NodeError
from support.faults import NODES, Fault, Rig
from support.nodes import Nodes, assert_planted_groups

BRIEF = Timeouts(join=4, silence=1, resume=2)


@pytest.fixture(scope="module")
def rig():
    with Rig(BRIEF) as started:
        yield started


@pytest.mark.parametrize(
    "fault",
    [
        Fault("cut", "telco", "save", 0.1),
        Fault("reset", "arbiter", "score", 0),
        Fault("full", "bank", "job"),
        Fault("full", "telco", "charge"),
        Fault("freeze", "telco", "delete", 0.1),
        Fault("kill", "telco", "save", 0),
    ],
    ids=str,
)
def test_a_fault_leaves_the_books_right(rig, fault):
    rig.survive(fault)


def test_a_call_waits_only_once_for_a_frozen_partner(rig):
    rig.score()
    rig.signal("arbiter", signal.SIGSTOP)
    try:
        with pytest.raises(NodeError, match="lost its connection to arbiter"):
            rig.score()
    finally:
        rig.signal("arbiter", signal.SIGCONT)


def test_a_job_outlasts_many_cuts_and_is_charged_once(rig):
    rig.add("larger", 30_000)
    draw, job_id = random.Random(0), rig.submit("larger")
    for _ in range(6):
        moment, deadline = rig.cables.pieces + draw.randrange(30, 100), time.monotonic() + 1
        while rig.cables.pieces < moment and time.monotonic() < deadline:
            time.sleep(0.001)
        rig.cables.reset(draw.choice(NODES))
    assert_planted_groups(rig.rows(job_id), 30_000)
    assert len(rig.events("telco", "job.resumed", job=job_id)) > 1
    charge = rig.homes["telco"].ledger.charges()[job_id]
    assert (charge.people, charge.bits_per_person) == (30_000, 2)


def test_a_client_outlasts_a_cut(rig):
    address = rig.cables.route("client", "bank", rig.local.address)
    with connect(address, home=rig.local.client.path, progress=False) as connection:
        with ThreadPoolExecutor() as pool, rig.holding_up("telco"):
            result = pool.submit(connection.result, connection.submit(rig.spec()))
            time.sleep(0.2)
            rig.cables.reset("client")
        assert result.result(timeout=60).rows.height == 300


def test_a_slow_but_live_node_is_waited_for(rig):
    with rig.holding_up("telco"):
        job_id = rig.submit()
        time.sleep(max(BRIEF.join, BRIEF.silence) + 0.5)
        assert rig.state(job_id) == pb.Job.STATE_RUNNING
    assert_planted_groups(rig.rows(job_id), 300)


@pytest.mark.soak
def test_a_restarted_node_is_not_waited_for():
    with Nodes(timeouts=Timeouts(resume=600)) as nodes:
        for node in ("telco", "arbiter"):
            job_id = nodes.submit_long()
            nodes.local.restart(node)
            assert nodes.wait(job_id).failure.message == f"bank lost its connection to {node}."
        nodes.assert_serving()
