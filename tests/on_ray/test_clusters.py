"""Jobs on Ray give what they give without it."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest

from colonnade.home import Policy
from support.homes import customers
from support.namespaces import Network
from support.nodes import GENEROUS, eventually
from support.ray_sites import ROLES, WORKERS, Sites

pytestmark = pytest.mark.ray

ROWS = 1 << 17
JOBS = {
    "kmeans": "kmeans bank:all telco:all -k 32 --seed 1 --max-iter 2 --save segments",
    "last pass": "predict segments bank:all telco:all",
    "knn": "knn bank:known telco:known -k 3 --label y --query bank:new --query telco:new",
    "kmedoids": "kmedoids bank:all telco:all -k 20 --seed 1 --max-iter 1 --fit-rows all",
    "wide": "kmeans bank:wide telco:wide -k 24 --profiles --seed 1 --max-iter 2",
}


@pytest.fixture(scope="module")
def sites():
    # Ray's socket files need a short path.
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder)) as network:
        sites, random = Sites(network), np.random.default_rng(0)
        for name in ("bank", "telco"):
            frame = pl.DataFrame(random.normal(size=(ROWS, 2))).with_row_index("id")
            sites[name].add("all", frame)
            wide = pl.DataFrame(random.normal(size=(ROWS, 24))).with_row_index("id")
            wide = wide.with_columns(plan=random.choice(["a", "b"], ROWS))
            kept = wide.sample(fraction=0.95, shuffle=True, seed=len(name))
            sites[name].add("wide", kept, files=8 if name == "bank" else 1)
            sites[name].add("new", frame[2000:6096])
            if name == "bank":
                frame = frame.with_columns(y=random.integers(3, size=ROWS))
            sites[name].add("known", frame[:2000], "y" if name == "bank" else None)
        for site in sites.values():
            site.start_cluster()
        yield sites


def outcome(sites, job):
    rows, summary = sites.job(JOBS[job])
    return rows.rows(), summary.get("scores"), summary.get("medoid_ids"), summary.get("profiles")


@pytest.fixture(scope="module")
def embedded(sites):
    sites.serve()
    found = {job: outcome(sites, job) for job in JOBS}
    assert not any(site.events("shard.done") for site in sites.values())
    sites.serve(*ROLES)
    return found


@pytest.mark.parametrize("job", JOBS)
def test_a_job_on_three_clusters_equals_the_embedded_one(sites, embedded, job):
    before = len(sites["telco"].events("shard.done"))
    assert outcome(sites, job) == embedded[job]
    assert len(sites["telco"].events("shard.done")) >= before + WORKERS
    assert [each for site in sites.values() for each in site.events("shard.failed")] == []


def test_a_noisy_fit_on_three_clusters_finds_planted_groups(sites, embedded):
    people = (WORKERS + 1) * ROWS  # A pass of four blocks or fewer stays in the node.
    for name in ("bank", "telco"):
        sites[name].add("groups", customers(name, range(people)))
    before = len(sites["telco"].events("shard.done"))
    rows, summary = sites.job("kmeans bank:groups telco:groups -k 3 --privacy noisy")
    assert summary["fitted_rows"] == 10_000 and len(rows) == people
    groups = rows.select("cluster", planted=pl.col("id").str.slice(1).cast(int) % 3).unique()
    assert len(groups) == groups["cluster"].n_unique() == 3
    assert len(sites["telco"].events("shard.done")) >= before + WORKERS


def test_workers_read_the_files_and_the_node_only_their_headers(sites, embedded):
    nodes = [psutil.Process(sites[name].process.pid) for name in ("bank", "telco")]
    sites.job(command := "align bank:wide telco:wide")  # So that it has loaded its code.
    before = [node.io_counters().read_chars for node in nodes]
    assert len(sites.job(command)[0]) == len(embedded["wide"][0])
    for node, start in zip(nodes, before, strict=True):
        assert node.io_counters().read_chars - start < 0.25 * ROWS * 24 * 8


def test_the_workers_share_the_last_pass_evenly_and_the_node_carries_little(sites, embedded):
    for _ in range(5):  # Until all are up: Ray passes over a worker that is still starting.
        before = {name: len(site.events("shard.done")) for name, site in sites.items()}
        for site in sites.values():
            site.count_bytes()
        assert outcome(sites, "last pass") == embedded["last pass"]
        done = [site.events("shard.done")[before[name] :] for name, site in sites.items()]
        if all(len({shard["worker"] for shard in shards}) >= WORKERS for shards in done):
            break
    for name, site in sites.items():
        node, workers = site.counted_bytes(name), site.counted_bytes(site.workers_host)
        carried, seconds = Counter(), Counter()
        for shard in site.events("shard.done")[before[name] :]:
            carried[shard["worker"]] += shard["bytes"]
            seconds[shard["worker"]] += shard["cpu_seconds"]
        print(f"{name}: node {node / (node + workers):.1%} of the bytes; workers:")
        for worker, size in carried.items():
            print(f"  {size / (node + workers):.1%}, {seconds[worker]:.2f} CPU s")
        assert carried.total() == pytest.approx(workers, rel=0.05)
        assert node < 0.1 * (node + workers)
        assert max(carried.values()) <= 0.3 * (node + workers)


@pytest.mark.parametrize(
    ("name", "job"), [("telco", "kmeans"), ("arbiter", "knn"), ("bank", "last pass")]
)
def test_a_killed_workers_shard_is_done_again_and_charged_once(sites, embedded, name, job):
    site, ledger = sites[name], sites["telco"].home.ledger

    def busy_workers():
        """Return the workers that have a connection to another organisation."""
        hosts = (site.network.addresses[host] for host in (name, site.workers_host))
        others = " and ".join(f"not dst {ip}" for ip in (*hosts, "127.0.0.1"))
        command = site.network.command(site.workers_host, "ss", "-Htnp", others)
        return re.findall(r'"ray::[^"]*",pid=(\d+)', subprocess.check_output(command, text=True))

    def failures():
        return [each for each in site.events("shard.failed") if "worker failed" in each["reason"]]

    before = len(failures())
    for _ in range(5):  # A worker may finish just before it is killed.
        ledger.renew("bank")
        with ThreadPoolExecutor() as pool:
            found = pool.submit(outcome, sites, job)
            while not (found.done() or (busy := busy_workers())):
                time.sleep(0.01)
            if not found.done():
                os.kill(int(busy[0]), signal.SIGKILL)
        assert found.result() == embedded[job]
        if failures()[before:]:
            break
    assert failures()[before:]
    people, bits = ledger.people("bank")
    assert (people, bits) == ((4096, 2) if job == "knn" else (ROWS, 5))


def test_a_job_outlives_the_host_that_holds_its_table(sites, embedded):
    site = sites["telco"]

    def ask_for_approval(required):
        policy = Policy({"bank": replace(GENEROUS, approval=required)})
        site.home.datasets.update("wide", lambda dataset: replace(dataset, policy=policy))

    ask_for_approval(True)  # The job then waits, with its table read.
    with ThreadPoolExecutor() as pool:
        found = pool.submit(outcome, sites, "wide")
        eventually(lambda: site.home.approvals.waiting() or found.done(), 120)
        lost = site.processes(site.workers_host)
        site.add_workers()
        for process in lost:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for job_id in site.home.approvals.waiting():
            site.home.approvals.decide(job_id, approved=True)
    ask_for_approval(False)
    assert found.result() == embedded["wide"]


@pytest.mark.parametrize("shards", [1, 3, 16])
def test_the_number_of_shards_changes_nothing(sites, embedded, shards):
    sites.serve(*ROLES, shards=shards, rows=ROWS)
    for job in ("kmeans", "last pass", "knn"):
        before = len(sites["telco"].events("shard.done"))
        assert outcome(sites, job) == embedded[job]
        lanes = [each["lane"] for each in sites["telco"].events("shard.done")[before:]]
        assert max(Counter(lane.rpartition("/")[0] for lane in lanes).values()) == shards
    assert [each for site in sites.values() for each in site.events("shard.failed")] == []


@pytest.mark.parametrize("on_ray", [["telco"], ["bank", "arbiter"]])
def test_a_party_on_ray_works_with_one_that_is_not(sites, embedded, on_ray):
    sites.serve(*on_ray)
    assert outcome(sites, "last pass") == embedded["last pass"]
    for name, site in sites.items():
        assert {bool(each["worker"]) for each in site.events("shard.done")} == {name in on_ray}


def test_doctor_checks_the_cluster_and_one_without_authentication_is_refused(sites, embedded):
    telco = sites["telco"]

    def verdict(**variables):
        said = telco.run("colonnade", "doctor", "--home", telco.folder, **variables)
        assert "Ray cluster:" in said.stdout, said.stdout + said.stderr
        return next(line for line in said.stdout.splitlines() if "Ray cluster:" in line)

    telco.configure(telco.head)
    assert verdict().startswith("ok") and f"{WORKERS} cores" in verdict()
    assert verdict(RAY_AUTH_TOKEN="wrong").startswith("FAIL")

    telco.start_head(6380, RAY_AUTH_MODE="disabled")
    telco.head = f"{telco.ip}:6380"
    sites.serve("telco")
    assert "has no authentication" in verdict(RAY_AUTH_MODE="disabled")
    with pytest.raises(AssertionError, match="telco: Its Ray cluster cannot be used"):
        outcome(sites, "last pass")
