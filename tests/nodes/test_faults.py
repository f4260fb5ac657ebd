"""Nodes that die, freeze or are cut off."""

import math
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from colonnade import connect
from colonnade.node.failures import call_error
from colonnade.node.timeouts import Timeouts
from colonnade.v1 import jobs_pb2 as pb
from colonnade.v1.jobs_pb2_grpc import JobsStub
from support.cables import Cables
from support.nodes import Nodes, assert_planted_groups, eventually

ROWS = 2000
SHORT = Timeouts(join=6, silence=2, resume=4)
NODES = ("bank", "telco", "arbiter")
FAULTS = ("kill", "freeze", "cut")


class Rig(Nodes):
    def __init__(self, timeouts):
        self.cables = Cables()
        super().__init__(route=self.cables.route, timeouts=timeouts)
        self.enter_context(closing(self.cables))
        self.jobs = JobsStub(self.channel(self.local.client, timeouts=timeouts))
        self.add("large", ROWS)
        self.assert_clusters()

    def assert_clusters(self):
        start = self.cables.pieces
        assert_planted_groups(self.rows(self.submit("large", save_as="whole")), ROWS)
        self.job_pieces = self.cables.pieces - start

    def submit_until(self, model, draw):
        """Submit a job and return at a random moment, often while its model is saved."""
        folder = self.homes["telco"].path / "models"
        files, moment = set(folder.iterdir()), self.cables.pieces + draw.random() * self.job_pieces
        while_saving = draw.random() < 1 / 3
        job_id = self.submit("large", save_as=model)
        deadline = time.monotonic() + 60
        while set(folder.iterdir()) <= files and (while_saving or self.cables.pieces < moment):
            assert time.monotonic() < deadline, self.wait(job_id)
            time.sleep(0.001)
        time.sleep(draw.random() * 0.005)
        return job_id

    def strike(self, fault, node):
        if fault == "cut":
            self.cables.cut(node)
        else:
            self.signal(node, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)

    def heal(self, fault, node):
        self.cables.reconnect()
        if fault == "kill":
            self.local.restart(node)
        else:
            self.signal(node, signal.SIGCONT)
        # The client's own connection may have been the casualty.
        eventually(self._answers)

    def assert_idle(self):
        """Every job that a node's present process has started ends there."""

        def idle(node):
            started, ended = (
                {each["job"] for each in self.events(node, event)}
                for event in ("job.started", "job.ended")
            )
            return started <= ended

        eventually(lambda: all(map(idle, NODES)))

    def _answers(self):
        try:
            return self.jobs.ListModels(pb.ListModelsRequest(), timeout=60) is not None
        except grpc.RpcError:
            return False


@pytest.fixture(scope="module")
def rig():
    with Rig(SHORT) as started:
        yield started


def survive(rig, fault, node, seed):
    """Strike a node at a seeded moment of a job that saves a model, and check all that follows."""
    model = f"{fault}-{node}-{seed}"
    job_id = rig.submit_until(model, random.Random(model))
    rig.strike(fault, node)
    struck = time.monotonic()
    try:
        try:
            *_, last = rig.jobs.WatchJob(pb.WatchJobRequest(id=job_id), timeout=60)
            complaint = last.job.failure.message
        except grpc.RpcError as error:
            assert (node, error.code()) == ("bank", grpc.StatusCode.UNAVAILABLE)
            complaint = str(call_error(error, node))
        print(f"{model}: {time.monotonic() - struck:.1f} s, {complaint[:70]!r}")
    finally:
        rig.heal(fault, node)

    succeeded = rig.wait(job_id).state == pb.Job.STATE_SUCCEEDED
    if succeeded:
        assert_planted_groups(rig.rows(job_id), ROWS)
    else:
        assert node in complaint
    rig.assert_clusters()
    rig.assert_idle()
    bank, telco = rig.homes["bank"].models, rig.homes["telco"].models
    assert {each.id for each in bank.list()} == {each.id for each in telco.list()}
    assert not bank.staged("bank") and not telco.staged("bank")
    if succeeded or model in {each.name for each in bank.list()}:
        predicted = rig.rows(rig.submit("large", predict=pb.PredictTask(model=model)))
        assert_planted_groups(predicted, ROWS)


@pytest.mark.parametrize(
    ("fault", "node"),
    [("kill", "bank"), ("kill", "telco"), ("freeze", "arbiter"), ("cut", "telco")],
)
def test_a_fault_fails_the_job_by_name_and_spares_the_next(rig, fault, node):
    survive(rig, fault, node, seed=0)


def ride_out(rig, node, seed, seconds, reset=False):
    """Cut a node off at a seeded moment. The job must end as if nothing had happened."""
    model = f"cut-{node}-{seed}-{seconds:.0f}"
    job_id = rig.submit_until(model, random.Random(model))
    rig.cables.cut(node)
    if reset:
        rig.cables.reset(node)
    time.sleep(seconds)
    rig.cables.reconnect()
    assert_planted_groups(rig.rows(job_id), ROWS)
    rig.assert_idle()
    for home in map(rig.homes.get, NODES):
        events = [each["event"] for each in home.audit.entries() if job_id in str(each)]
        assert events.count("job.finished") == 1 and "job.failed" not in events
    assert all(job_id in {each.id for each in rig.homes[name].models.list()} for name in NODES[:2])


@pytest.mark.parametrize(("node", "reset"), [("bank", True), ("telco", False), ("arbiter", True)])
def test_a_job_outlasts_a_cut(rig, node, reset):
    ride_out(rig, node, seed=0, seconds=1, reset=reset)


def test_a_job_outlasts_many_cuts_and_is_charged_once(rig):
    rig.add("larger", 30_000)
    draw, job_id = random.Random(0), rig.submit("larger")
    while rig.state(job_id) <= pb.Job.STATE_RUNNING:
        moment, deadline = rig.cables.pieces + draw.randrange(30, 150), time.monotonic() + 1
        while rig.cables.pieces < moment and time.monotonic() < deadline:
            time.sleep(0.001)
        rig.cables.reset(draw.choice(NODES))
    assert_planted_groups(rig.rows(job_id), 30_000)
    assert len(rig.events("telco", "job.resumed", job=job_id)) > 3
    charge = rig.homes["telco"].ledger.charges()[job_id]
    assert (charge.people, charge.bits_per_person) == (30_000, pytest.approx(math.log2(3), 0.01))


def test_a_restarted_node_is_not_waited_for():
    with Nodes(timeouts=Timeouts(resume=600)) as nodes:
        for node in ("telco", "arbiter"):
            job_id = nodes.submit_long()
            nodes.local.restart(node)
            assert nodes.wait(job_id).failure.message == f"bank lost its connection to {node}."
        nodes.assert_serving()


def test_a_client_outlasts_a_cut(rig):
    address = rig.cables.route("client", "bank", rig.local.address)
    with connect(address, home=rig.local.client.path, progress=False) as connection:
        with ThreadPoolExecutor() as pool, rig.holding_up("telco"):
            result = pool.submit(connection.result, connection.submit(rig.spec()))
            time.sleep(0.2)
            rig.cables.reset("client")
        assert result.result(timeout=60).rows.height == 300


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(1, 301))
def test_three_hundred_cuts(rig, seed):
    ride_out(rig, NODES[seed % 3], seed, seconds=seed % 5 / 4, reset=seed % 2 == 0)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(1, 101))
def test_a_hundred_faults(rig, seed):
    survive(rig, FAULTS[seed % 3], NODES[seed // 3 % 3], seed)


@pytest.mark.soak
@pytest.mark.parametrize("node", NODES)
def test_the_default_timeouts_end_a_job_within_a_minute(node):
    with Rig(Timeouts()) as rig:
        for fault in FAULTS:
            survive(rig, fault, node, seed=0)
        ride_out(rig, node, seed=0, seconds=20)
        ride_out(rig, node, seed=1, seconds=20, reset=True)


def test_a_slow_but_live_node_is_waited_for(rig):
    with rig.holding_up("telco"):
        job_id = rig.submit()
        time.sleep(max(SHORT.join, SHORT.silence) + 1)
        assert rig.state(job_id) == pb.Job.STATE_RUNNING
    assert_planted_groups(rig.rows(job_id), 300)
