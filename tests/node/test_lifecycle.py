"""Starting, stopping and watching over nodes."""

import signal
from dataclasses import replace
from http.client import HTTPConnection

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from colonnade.home import Home, Limits
from colonnade.node.probes import check_health
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1 import jobs_pb2 as pb
from colonnade_core.errors import NodeError
from support.homes import granting
from support.nodes import Nodes, eventually, status_of

ALIGN = pb.AlignTask()


@pytest.fixture(scope="module")
def nodes():
    """Every test leaves these running."""
    with Nodes(timeouts=Timeouts(join=120), limits=Limits(concurrent_jobs=1)) as started:
        yield started


def reconfigure(nodes, node, **settings):
    path = nodes.homes[node].path
    replace(Home(path).config, **settings).save(path / "config.toml")
    nodes.local.restart(node)


def await_exit(nodes, node):
    def report():
        try:
            nodes.local.check()
        except NodeError as error:
            return str(error)

    assert eventually(report).startswith(f"The process of {node} exited with code 0.")
    nodes.local.restart(node)


def test_nodes_start_in_any_order(nodes):
    for node in nodes.homes:
        nodes.signal(node, signal.SIGKILL)
    nodes.local.restart("telco")
    nodes.await_event("telco", "peer.unreachable")
    nodes.local.restart("bank")
    job_id = nodes.submit(align=ALIGN)
    nodes.local.restart("arbiter")
    assert nodes.rows(job_id).height == 300


@pytest.mark.parametrize("node", ["telco", "arbiter", "bank"])
def test_sigterm_lets_a_running_job_end_and_takes_no_more(nodes, node):
    home = Home(nodes.homes[node].path)
    check_health(home)
    with nodes.holding_up("telco"):
        running, queued = nodes.submit(align=ALIGN), nodes.submit(align=ALIGN)
        eventually(lambda: running in str(list(nodes.homes["bank"].audit.entries())))
        nodes.signal(node, signal.SIGTERM)
        nodes.await_event(node, "node.draining")
        with pytest.raises(NodeError, match="not serving"):
            check_health(home)
        if node == "bank":
            assert "bank is shutting down" in nodes.wait(queued).failure.message
            late = status_of(nodes.jobs.SubmitJob, pb.SubmitJobRequest(spec=nodes.spec()))
            assert late.code() == grpc.StatusCode.UNAVAILABLE
        else:
            nodes.jobs.CancelJob(pb.CancelJobRequest(id=queued))
    await_exit(nodes, node)
    assert nodes.rows(running).height == 300


def test_a_second_sigterm_stops_the_running_jobs(nodes):
    job_id = nodes.submit_long()
    nodes.signal("telco", signal.SIGTERM)
    nodes.await_event("telco", "node.draining")
    nodes.signal("telco", signal.SIGTERM)
    assert nodes.wait(job_id).failure.message.startswith("telco is shutting down")
    await_exit(nodes, "telco")


def scraped(port):
    page = HTTPConnection("127.0.0.1", port)
    page.request("GET", "/metrics")
    families = text_string_to_metric_families(page.getresponse().read().decode())
    page.close()
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def test_a_job_that_waits_for_approval_is_logged_and_counted(nodes):
    reconfigure(nodes, "telco", metrics="127.0.0.1:0")
    port = nodes.await_event("telco", "metrics.started")["port"]
    nodes.add("asked", 300, granting(approval=True))
    job_id = nodes.submit("asked", cluster={"k": [2]})
    assert nodes.await_event("telco", "job.waiting")["job"] == job_id
    eventually(lambda: scraped(port)["colonnade_jobs_waiting",] == 1)
    nodes.homes["telco"].approvals.decide(job_id, approved=False)
    eventually(lambda: scraped(port)["colonnade_jobs_waiting",] == 0)


def test_a_partner_with_a_lower_limit_makes_jobs_wait_and_counts_them(nodes):
    reconfigure(nodes, "bank", limits=Limits(concurrent_jobs=4), metrics="127.0.0.1:0")
    fit = {"k": [2], "max_iter": 1}  # The seeds differ, as a repeat would send next to nothing.
    for job_id in [nodes.submit(cluster=fit, seed=seed) for seed in range(101, 105)]:
        assert nodes.rows(job_id).height == 300
    port = nodes.await_event("bank", "metrics.started")["port"]
    eventually(lambda: scraped(port).get(("colonnade_jobs_total", "succeeded")) == 4)
    values = scraped(port)
    assert values["colonnade_jobs_running",] == values["colonnade_jobs_queued",] == 0
    assert values["colonnade_attending", "telco"] == 1
    assert values["colonnade_sent_bytes_total", "arbiter"] > 4 * 300 * 16


@pytest.mark.parametrize("node", ["bank", "telco"])
def test_a_new_key_is_taken_up_without_a_restart(nodes, node):
    home = nodes.homes[node]
    home.identity.rotate(3600)
    for other in {nodes.local.client, *nodes.homes.values()} - {home}:
        if pinned := other.trust.find(node):
            other.trust.add(home.card, address=pinned.address)
    nodes.assert_serving()
    home.identity.finish_rotation()
    nodes.assert_serving()
