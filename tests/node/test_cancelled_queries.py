"""A job that ends takes its database query with it, at real nodes."""

import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest

from colonnade.home import Policy
from colonnade.tables import ReadOptions, locate
from colonnade.v1 import jobs_pb2 as pb
from support.nodes import GENEROUS, Nodes, eventually
from support.postgres import postgres_server, waiting_queries

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as started:
        yield started


def start_job(nodes, holder, location, sql):
    nodes.add("stuck", 300)
    nodes.homes[holder].datasets.add(
        "stuck", location, ReadOptions(sql=sql), policy=Policy({"bank": GENEROUS}), replace=True
    )
    return nodes.submit("stuck")


@pytest.mark.parametrize("holder", ["bank", "telco"])
def test_cancelling_ends_a_query_that_waits_for_a_lock(nodes, holder):
    with postgres_server() as url, psycopg.connect(url) as owner:
        owner.execute("CREATE TABLE usage (id text); COMMIT; BEGIN; LOCK usage")
        for _ in range(9):  # More than a node runs at once.
            job_id = start_job(nodes, holder, locate(url), "usage")
            eventually(lambda: waiting_queries(owner))
            nodes.jobs.CancelJob(pb.CancelJobRequest(id=job_id))
            eventually(lambda: not waiting_queries(owner), seconds=5)
            assert nodes.wait(job_id).state == pb.Job.STATE_CANCELLED
        nodes.assert_serving()


def test_cancelling_ends_the_sqlite_reader(nodes, tmp_path):
    def is_reading():
        command = ["pgrep", "-P", str(nodes.local.pids["telco"]), "-f", "sources.isolation"]
        return subprocess.run(command, capture_output=True).stdout

    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE t (a)")
    endless = "WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id FROM n) SELECT max(id) FROM n"
    job_id = start_job(nodes, "telco", tmp_path / "a.db", endless)
    eventually(is_reading)
    nodes.jobs.CancelJob(pb.CancelJobRequest(id=job_id))
    eventually(lambda: not is_reading(), seconds=5)
    nodes.assert_serving()
