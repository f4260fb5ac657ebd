"""Three organisations, each with a node and a Ray cluster of two hosts, in network namespaces."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl
import psutil

from colonnade.home import Config, Home, Policy
from colonnade.home.folder import CONFIG
from colonnade.tables import ReadOptions, read_table
from support.namespaces import SUBNET, run
from support.nodes import GENEROUS, eventually

PROGRAMS = Path(sys.executable).parent
ROLES = {"bank": "business", "telco": "participant", "arbiter": "arbiter"}
WORKERS = 4

# Starts a node that cuts every step of a job on so many rows into so many shards.
_CUT_INTO = """
import runpy
from colonnade.node.cluster import workers
from colonnade.tables.sources import parts
from colonnade_core import spill
from colonnade_core.points import point_table
from colonnade_core.algorithms.knn import search
from colonnade_core.alignment import through_arbiter
workers.shard_count = lambda blocks, at_once: min(blocks, {shards})
spill.SHARD_ROWS, parts.LEAST_BYTES = -(-{rows} // {shards}), 0
point_table.BLOCK_VALUES, through_arbiter.TAGS_A_RANGE = 2 * {rows}, {rows} // 16
search.BATCH_QUERIES = 128
runpy.run_module("colonnade", run_name="__main__")
"""


class Site:
    """The node shares a host with the cluster's head, which runs no task."""

    def __init__(self, network, name):
        self.network, self.name, self.process = network, name, None
        self.workers_host, first = f"{name}-workers", len(network.addresses) + 1
        listens = ROLES[name] != "participant"
        network.add_host(name, [7400] * listens, [first + 1])
        network.add_host(self.workers_host, ["7410-7473"] * listens, [first])
        self.ip = network.addresses[name]
        self.head = f"{self.ip}:6379"
        self.folder = network.folder / name
        address = f"{self.ip}:7400" * listens
        self.home = Home.create(self.folder, name, ROLES[name], address=address)
        self.log = network.folder / f"{name}.log"
        self.environment = os.environ | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "HOME": str(self.folder),
        }

    def run(self, program, *arguments, host=None, **variables):
        command = self.network.command(host or self.name, PROGRAMS / program, *arguments)
        environment = self.environment | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def start_head(self, port=6379, **variables):
        folder = self.network.folder / f"{self.name[0]}{port}"
        options = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}"]
        self._start_ray(self.name, *options, "--num-cpus=0", **variables)

    def start_cluster(self, **size):
        self.start_head()
        self.add_workers(**size)

    def add_workers(self, workers=WORKERS, **store):
        self._start_ray(
            self.workers_host, f"--address={self.head}", f"--num-cpus={workers}", **store
        )

    def configure(self, ray):
        replace(Config.load(self.folder / CONFIG), ray=ray).save(self.folder / CONFIG)

    def serve(self, on_ray, **cut):
        if self.process:
            self.process.terminate()
            self.process.wait()
        self.configure(self.head * on_ray)
        program = (
            [sys.executable, "-c", _CUT_INTO.format(**cut)] if cut else [PROGRAMS / "colonnade"]
        )
        command = [*program, "serve", "--home", self.folder]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.network.command(self.name, *command), env=self.environment, stderr=log
            )
        self.network.processes.append(self.process)
        eventually(lambda: self.events("node.started"))

    def add(self, name, frame, label=None, files=1):
        (path := self.network.folder / f"{self.name}-{name}").mkdir(exist_ok=True)
        for number, part in enumerate(frame.iter_slices(-(-len(frame) // files))):
            part.write_parquet(path / f"{number}.parquet")
        path = path if files > 1 else path / "0.parquet"
        options, policy = ReadOptions(label=label), Policy({"bank": GENEROUS})
        schema = read_table(path, options).schema
        self.home.datasets.add(name, path, options, schema=schema, policy=policy)

    def events(self, event):
        lines = self.log.read_text().splitlines(keepends=True)
        entries = [json.loads(line) for line in lines if re.fullmatch(r"\{.*\}\n", line)]
        return [each for each in entries if each["event"] == event]

    def processes(self, host):
        listed = subprocess.check_output(["ip", "netns", "pids", f"{self.network.prefix}-{host}"])
        return [each for each in psutil.process_iter() if b"%d" % each.pid in listed.split()]

    def cpu_seconds(self, host):
        """Return those of the host's processes, and of their children that have ended."""
        seconds = 0
        for process in self.processes(host):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
        return seconds

    def count_bytes(self):
        """Start to count, at each host's firewall, what it exchanges with other organisations."""
        own = ", ".join(self.network.addresses[host] for host in (self.name, self.workers_host))
        chains = "".join(
            f"chain {hook} {{\ntype filter hook {hook} priority 0\n"
            f"ip {end} {SUBNET}.0/24 ip {end} != {{ {own} }} counter\n}}\n"
            for hook, end in (("input", "saddr"), ("output", "daddr"))
        )
        rules = f"table ip tally\ndelete table ip tally\ntable ip tally {{\n{chains}}}\n"
        for host in (self.name, self.workers_host):
            run(f"ip netns exec {self.network.prefix}-{host} nft -f -", input=rules)

    def counted_bytes(self, host):
        listing = subprocess.check_output(self.network.command(host, "nft", "list table ip tally"))
        return sum(map(int, re.findall(rb"bytes (\d+)", listing)))

    def _start_ray(self, host, *options, store_mebibytes=300, **variables):
        own = f"--node-ip-address={self.network.addresses[host]}"
        store = f"--object-store-memory={store_mebibytes << 20}"
        done = self.run("ray", "start", own, store, *options, host=host, **variables)
        assert done.returncode == 0, done.stdout + done.stderr


class Sites(dict):
    def __init__(self, network):
        super().__init__({name: Site(network, name) for name in ROLES})
        self.client = Home.create(network.folder / "analyst", "analyst", "client")
        self.client.trust.add(self["bank"].home.card)
        self["bank"].home.trust.add(self.client.card)
        for site in self.values():
            for other in self.values():
                if other is not site:
                    site.home.trust.add(other.home.card)

    def serve(self, *on_ray, **cut):
        for site in self.values():
            site.serve(site.name in on_ray, **cut)

    def job(self, command):
        """Return a job's rows and its summary."""
        bank = self["bank"]
        for stored in bank.home.jobs.list(-1):  # A repeat would be answered from these.
            bank.home.jobs.delete(stored.id)
        out, summary = bank.folder.with_name("out.parquet"), bank.folder.with_name("out.json")
        files = ["--home", self.client.path, "--out", out, "--summary", summary]
        done = bank.run("colonnade", *command.split(), "--connect", "bank", *files)
        assert done.returncode == 0, done.stderr + "".join(s.log.read_text() for s in self.values())
        return pl.read_parquet(out), json.loads(summary.read_text())
