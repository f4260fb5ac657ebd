"""Shards between parties over real sockets, each in its node, as without a Ray cluster."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from colonnade.home import Home
from colonnade.node.cluster import workers
from colonnade.node.cluster.shard import NodePool, Reception, Shard
from colonnade.node.listener import Guard
from colonnade.node.metrics import Metrics
from colonnade.node.transport import job as transport
from colonnade.node.transport import network
from colonnade.node.transport.timeouts import Timeouts
from colonnade_core.errors import NodeError
from colonnade_core.link import ARBITER, LEADER

ROLES = {ARBITER: "arbiter", LEADER: "business", 1: "participant", 2: "participant"}
NAMES = {ARBITER: "arbiter", LEADER: "bank", 1: "telco", 2: "shop"}
TIMEOUTS = Timeouts(resume=0)


@pytest.fixture
def run_pass(tmp_path):
    """Return a function that runs a task on one block, and gives each party's results."""
    homes, receptions, cards, servers = {}, {}, {}, []
    for party, role in ROLES.items():
        at = {} if role == "participant" else {"address": "localhost:1", "listen": "127.0.0.1:0"}
        home = homes[party] = Home.create(tmp_path / NAMES[party], NAMES[party], role, **at)
        receptions[party], cards[party] = Reception(), home.card
        if at:
            guard, roots = Guard(home, Metrics(), {}), receptions[party].roots
            server, port = network.open_server(home, TIMEOUTS, guard, roots)
            receptions[party].serve_on(server)
            server.start()
            servers.append(server)
            cards[party] = replace(home.card, address=f"127.0.0.1:{port}")

    def job_of(party):  # A shard is a small job, so one stands in for the whole job.
        listeners = {p: card for p, card in cards.items() if p < party and p <= LEADER}
        callers = {p: card for p, card in cards.items() if p > party and party <= LEADER}
        identity = "job", party, 3, "job", homes[party].identity.key()
        return Shard(homes[party].config, TIMEOUTS, *identity, listeners, callers)

    def run(task, before=lambda party: None):
        def take_part(party):
            class OneWorker(NodePool):
                def size(self):
                    return 1

                def for_pass(self, *given, reused):
                    place = super().for_pass(*given, reused=reused)
                    return lambda *shard: before(party) or place(*shard)

            own = homes[party], TIMEOUTS, transports[party], receptions[party], OneWorker()

            def work(link, blocks):
                return workers.JobWorkers(*own).map(link, task, blocks, reused=False)

            return jobs[party].run(transports[party], work, [0]).results

        jobs = {party: job_of(party) for party in ROLES}
        transports = {party: job.open() for party, job in jobs.items()}
        with ThreadPoolExecutor(len(jobs)) as pool, ExitStack() as stack:
            for party, job in jobs.items():
                stack.enter_context(receptions[party].awaiting(job, transports[party]))
                stack.callback(transports[party].stop, NodeError("The test has ended."))
            return list(pool.map(take_part, ROLES, timeout=120))

    yield run
    for server in servers:
        server.stop(0).wait()


def own_lane(link, blocks):
    """As in every pass, nobody finishes without a word from the leader."""
    if link.party == LEADER:
        for peer in (ARBITER, *link.participants):
            link.send(peer, "last rows", b"")
    else:
        link.receive(LEADER, "last rows", 0)
    return [link.lane]


@pytest.mark.parametrize("failing", ROLES)
def test_a_try_that_one_party_cannot_start_is_made_again_in_a_new_lane(
    run_pass, monkeypatch, failing
):
    monkeypatch.setattr(workers, "GRACE_SECONDS", 0)
    monkeypatch.setattr(transport, "FAILURE_SECONDS", 0.1)
    faults = [NodeError("No place.")]

    def before(party):
        if party == failing and faults:
            raise faults.pop()

    assert run_pass(own_lane, before) == [["job/pass1/0/1"]] * 4


def test_participants_take_their_places_one_after_another(run_pass):
    started, shop_has_started = [], threading.Event()

    def before(party):
        if NAMES[party] == "telco":
            shop_has_started.wait(0.3)
        started.append(NAMES[party])
        if NAMES[party] == "shop":
            shop_has_started.set()

    assert run_pass(own_lane, before) == [["job/pass1/0/0"]] * 4
    assert started == ["arbiter", "bank", "telco", "shop"]


def test_a_party_that_is_slow_to_hear_its_welcome_costs_no_try(run_pass, monkeypatch):
    welcome = transport.JobTransport.read_welcome

    def slowly(self, stream, incoming):
        if (self.party, stream.name) == (1, "bank"):
            threading.Event().wait(0.3)
        return welcome(self, stream, incoming)

    monkeypatch.setattr(transport.JobTransport, "read_welcome", slowly)
    assert run_pass(own_lane) == [["job/pass1/0/0"]] * 4


def test_the_leader_waits_for_its_last_frames_to_cross_a_slow_link(run_pass, monkeypatch):
    monkeypatch.setattr(transport, "FAILURE_SECONDS", 0)
    finish, outgoing = transport.JobTransport.finish, transport.Stream.outgoing

    def impatiently(self, **options):
        self.timeouts = replace(self.timeouts, silence=0)
        finish(self, **options)

    def slowly(self, greeting):
        def delayed(data):
            threading.Event().wait(0.3 * (b"last rows" in data))
            return data

        return map(delayed, outgoing(self, greeting))

    monkeypatch.setattr(transport.JobTransport, "finish", impatiently)
    monkeypatch.setattr(transport.Stream, "outgoing", slowly)
    assert run_pass(own_lane) == [["job/pass1/0/0"]] * 4
