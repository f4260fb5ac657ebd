"""Real nodes under the default-deny policy, driven through the public gRPC API."""

import json
import os
import time
from contextlib import ExitStack

import grpc
import polars as pl
import pytest

from colonnade.home import Consent, Grant, Home, Policy
from colonnade.home.store.files import locked
from colonnade.local import LocalFederation
from colonnade.node.transport.network import open_channel
from colonnade.tables import ReadOptions, read_table
from colonnade.v1 import jobs_pb2 as pb
from colonnade.v1.jobs_pb2_grpc import JobsStub
from support.homes import customers

GENEROUS = Grant(
    frozenset(Consent),
    jobs_per_day=10_000,
    queries_per_day=10**8,
    predictions_per_id=10_000,
    bits_per_person=10**6,
    summary_bits=10**9,
)


class Nodes(ExitStack):
    """`bank` leads. The data set `data` holds customers whose group is their number mod 3."""

    def __init__(self, holders=("bank", "telco"), **options):
        super().__init__()
        self.holders = holders
        self.local = self.enter_context(LocalFederation(holders, open_policy=False, **options))
        self.homes = self.local.homes
        self.jobs = JobsStub(self.channel(self.local.client))
        self.add("data", 300)

    def add(self, name, rows, grant=GENEROUS):
        for holder in self.holders:
            path = self.local.folder / f"private-{holder}-{name}.parquet"
            customers(holder, range(rows)).write_parquet(path)
            schema, policy = read_table(path, ReadOptions()).schema, Policy({"bank": grant})
            self.homes[holder].datasets.add(name, path, schema=schema, policy=policy, replace=True)

    def stranger(self, name, role, pinned_by=()):
        """Return a new home, which no process serves."""
        home = Home.create(self.local.folder / f"{name}.{time.monotonic_ns()}", name, role)
        self.callback(home.close)
        for node in pinned_by:
            self.homes[node].trust.add(home.card)
        return home

    def channel(self, home, node="bank", **options):
        card, address = self.homes[node].card, self.local.addresses[node]
        return self.enter_context(open_channel(home, card, address, **options))

    def spec(self, dataset="data", holders=None, **fields):
        if not fields.keys() & {"align", "cluster", "classify", "predict"}:
            fields["cluster"] = pb.ClusterTask(k=[3])
        data = [pb.DataRef(holder=holder, dataset=dataset) for holder in holders or self.holders]
        return pb.JobSpec(**{"data": data, "seed": 0, **fields})

    def submit(self, *arguments, **fields):
        request = pb.SubmitJobRequest(spec=self.spec(*arguments, **fields))
        return self.jobs.SubmitJob(request, wait_for_ready=True, timeout=60).job.id

    def submit_long(self, dataset="data"):
        """Return the ID of a job that is past its alignment and would run for minutes."""
        job_id = self.submit(dataset, cluster=pb.ClusterTask(k=[12], n_init=100))
        for update in self.watch(job_id):
            assert update.job.state <= pb.Job.STATE_RUNNING, update.job.failure
            if update.job.progress.total:
                break
        return job_id

    def holding_up(self, node):
        """Return a context in which the node lives, but its jobs wait for its audit log."""
        return locked(self.homes[node].path / "audit")

    def state(self, job_id):
        return self.jobs.GetJob(pb.GetJobRequest(id=job_id)).job.state

    def signal(self, node, number):
        os.kill(self.local.pids[node], number)

    def watch(self, job_id):
        return self.jobs.WatchJob(pb.WatchJobRequest(id=job_id), wait_for_ready=True, timeout=240)

    def wait(self, job_id):
        *_, last = self.watch(job_id)
        return last.job

    def rows(self, job_id):
        job = self.wait(job_id)
        assert job.state == pb.Job.STATE_SUCCEEDED, job.failure
        _, *pages = self.jobs.GetResult(pb.GetResultRequest(id=job_id, arrow=True))
        return pl.concat(pl.read_ipc_stream(page.arrow) for page in pages)

    def failure(self, *arguments, **fields):
        job = self.wait(self.submit(*arguments, **fields))
        assert job.state == pb.Job.STATE_FAILED
        return job.failure

    def assert_serving(self):
        assert self.rows(self.submit(align=pb.AlignTask())).height == 300

    def events(self, node, event, **fields):
        """Return entries from the log of the node's present process."""
        fields |= {"event": event, "pid": self.local.pids[node]}
        lines = self.local.log(node).splitlines()
        entries = [json.loads(line) for line in lines if line.startswith("{") and line[-1] == "}"]
        return [each for each in entries if fields.items() <= each.items()]

    def await_event(self, node, event, **fields):
        return eventually(lambda: self.events(node, event, **fields))[-1]


def assert_planted_groups(rows, count):
    assert rows["ids"].to_list() == [f"c{number:05}" for number in range(count)]
    first = rows["clusters"][:3].to_list()
    assert sorted(first) == [0, 1, 2]
    assert rows["clusters"].to_list() == [first[number % 3] for number in range(count)]


def eventually(condition, seconds=60):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def status_of(call, *arguments):
    """Return the error of a call, unary or streaming, that must fail."""
    with pytest.raises(grpc.RpcError) as caught:
        list(call(*arguments, timeout=60))
    return caught.value
