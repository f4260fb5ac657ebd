"""Sites as threads, over messaging that behaves as FATE's does. These tests need no FATE."""

import os
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from queue import SimpleQueue

import polars as pl
import pytest

from colonnade import KMeans
from colonnade.fate.job import join_job, run_party
from colonnade.home import Home
from colonnade.node.transport.timeouts import Timeouts
from colonnade.tables import Encoder
from colonnade_core.errors import InputError, NodeError, PolicyError
from colonnade_core.link import ARBITER, LEADER
from support.homes import Homes, customers

PARTIES = {
    "bank": ("guest", "9999"),
    "telco": ("host", "10000"),
    "insurer": ("host", "10002"),
    "judge": ("arbiter", "10001"),
}
MESSAGE_SIZE = 100_000


class Exchange:
    def __init__(self, parties):
        self.parties, self.carried, self.cut_off = parties, [], set()
        self.slots, self.lock = defaultdict(SimpleQueue), threading.Lock()

    def slot(self, *key):
        with self.lock:
            return self.slots[key]


@dataclass
class Messaging:
    exchange: Exchange
    local_party: tuple

    @property
    def parties(self):
        return list(self.exchange.parties.values())

    def get_default_max_message_size(self):
        return MESSAGE_SIZE

    def push_bytes(self, v, name, tag, parties):
        self.exchange.carried.append((self.local_party, parties[0], v))
        if self.local_party not in self.exchange.cut_off:
            self.exchange.slot(self.local_party, parties[0], name, tag).put(v)

    def pull_bytes(self, name, tag, parties):
        return [self.exchange.slot(parties[0], self.local_party, name, tag).get()]


@dataclass
class Rows:
    frame: object
    label: str | None = None

    def save(self, path, id_column):
        self.frame.rename({"id": id_column}).write_parquet(path)


@pytest.fixture
def homes(tmp_path, monkeypatch):
    homes = Homes(tmp_path, holders=3)
    for name, (role, party_id) in PARTIES.items():
        monkeypatch.setenv(f"COLONNADE_HOME_{role.upper()}_{party_id}", str(homes[name].path))
        for other in PARTIES.keys() - {name}:
            homes[name].trust.add(homes[other].card)
    yield homes
    homes.close()


def everywhere(program, exchange=None):
    """Run `program(name, messaging)` at every site, and return each one's result or error."""
    exchange = exchange or Exchange(PARTIES)
    with ThreadPoolExecutor(len(exchange.parties)) as pool:
        runs = {
            name: pool.submit(program, name, Messaging(exchange, party))
            for name, party in exchange.parties.items()
        }
    return {name: run.exception() or run.result() for name, run in runs.items()}


def cluster(name, messaging, read_input=None):
    def make_spec(job, rows):
        return KMeans(3, random_state=0).job_spec(job.data)

    own = Rows(customers(name, range(50, 250)))
    return run_party(messaging, "data", read_input or (lambda: own), make_spec)


def test_a_job_runs_on_the_given_rows_and_equals_the_nodes_own(homes):
    homes.add_customers(range(150))
    outcome = everywhere(cluster)
    homes.add_customers(range(50, 250))
    expected = homes.run(cluster=outcome["bank"].spec.cluster).rows
    assert outcome["bank"].rows.rows() == expected.rows()
    assert [outcome[name] for name in ("telco", "insurer", "judge")] == [None] * 3


@pytest.mark.slow
@pytest.mark.parametrize("has_schema", [True, False])
def test_the_given_rows_set_no_hosts_scales_or_categories(homes, has_schema):
    def table(name):
        plans = pl.Series(["a", "b", "c"] * 1_000)
        return customers(name, range(3_000)).with_columns(plans.alias(f"{name}_plan"))

    for name in homes.holders:
        homes.add(name, table(name))
    if not has_schema:
        homes["telco"].datasets.update("data", lambda dataset: replace(dataset, schema=None))

    def train(name, messaging):
        def make_spec(job, rows):
            spec = KMeans(3, privacy="noisy", fit_bits=2, random_state=0).job_spec(job.data)
            spec.save_as = "model"
            return spec

        shaped = table(name).with_columns(pl.col(pl.Float64) * 2, pl.lit("a").alias(f"{name}_plan"))
        return run_party(messaging, "data", lambda: Rows(shaped), make_spec)

    assert everywhere(train)["bank"].summary.fit_bits == 2
    [info] = homes["telco"].models.list()
    encoder = Encoder.from_json(homes["telco"].models.load(info.id, "bank").setup.encoder)
    deviations = table("telco")["telco_0", "telco_1"].std().row(0)
    assert [each.spread for each in encoder.scales] == pytest.approx([*deviations, 1, 1, 1], 0.05)


def test_lanes_run_at_once_and_the_exchange_reads_nothing(homes):
    secret, exchange = os.urandom(16), Exchange(PARTIES)

    def talk(name, messaging):
        with join_job(messaging, lambda: Home(homes[name].path), "data") as job:
            link = job.link
            peers = [ARBITER, 1, 2] if link.party == LEADER else [LEADER]

            def swap(lane):
                forked, message = link.fork(str(lane)), secret * (30_000 * lane)
                for peer in peers:
                    forked.send(peer, "step", message)
                return all(forked.receive(peer, "step", 1 << 21) == message for peer in peers)

            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(swap, range(4)))

    assert everywhere(talk, exchange) == {name: [True] * 4 for name in PARTIES}
    for sender, receiver, record in exchange.carried:
        assert secret not in record
        assert len(record) <= MESSAGE_SIZE
        assert (sender[0], receiver[0]) != ("host", "host")


def test_a_hosts_policy_applies_and_the_guest_alone_hears_why(homes):
    homes.add_customers(range(150))
    homes.allow("telco", min_rows=1000)
    errors = everywhere(cluster)
    assert all(isinstance(error, PolicyError) for error in errors.values())
    assert "telco" in str(errors["bank"])
    assert "telco" not in f"{errors['insurer']} {errors['judge']}"


def test_a_party_that_cannot_read_its_input_stops_the_others_and_quotes_nothing(homes):
    def unreadable():
        raise OSError("/private/path")

    homes.add_customers(range(150))
    errors = everywhere(lambda name, m: cluster(name, m, unreadable if name == "telco" else None))
    assert isinstance(errors.pop("telco"), OSError)
    assert "telco stopped the job" in str(errors["bank"])
    assert all(isinstance(e, NodeError) and "private" not in str(e) for e in errors.values())


def test_a_party_without_a_home_stops_the_others(homes, monkeypatch, tmp_path):
    monkeypatch.setenv("COLONNADE_HOME_HOST_10000", str(tmp_path / "absent"))
    errors = everywhere(cluster)
    assert isinstance(errors.pop("telco"), InputError)
    assert "host 10000 gave up" in str(errors["bank"])
    assert all(isinstance(error, NodeError) for error in errors.values())


@pytest.mark.parametrize(("site", "unpinned"), [("telco", "bank"), ("judge", "insurer")])
def test_a_key_that_is_not_pinned_is_refused(homes, site, unpinned):
    homes[site].trust.remove(unpinned)
    errors = everywhere(cluster)
    assert "pinned" in str(errors[site])
    assert all(isinstance(error, NodeError) for error in errors.values())


def test_an_arbiter_at_a_holders_site_is_refused(homes):
    errors = everywhere(cluster, Exchange(PARTIES | {"judge": ("arbiter", "10000")}))
    assert all("both the arbiter and a holder" in str(error) for error in errors.values())


def test_a_party_that_falls_silent_is_named(homes):
    exchange, met = Exchange(PARTIES), threading.Barrier(len(PARTIES))

    def wait(name, messaging):
        with join_job(messaging, lambda: Home(homes[name].path), "data", Timeouts(60, 2)) as job:
            met.wait()
            exchange.cut_off.add(PARTIES["telco"])
            job.link.receive(1 if name == "bank" else LEADER, "never", 0)

    errors = everywhere(wait, exchange)
    assert "nothing from host 10000" in str(errors["bank"])
    assert all(isinstance(error, NodeError) for error in errors.values())
