import time

import grpc
import psutil
import pytest

from colonnade.v1 import jobs_pb2 as pb
from support.nodes import Nodes, eventually, status_of


def brief(k):
    return pb.ClusterTask(k=[k], init=pb.ClusterTask.INIT_RANDOM, max_iter=1)


def test_eight_jobs_at_once_give_the_answers_that_they_give_alone(nodes):
    def submit(seed):
        return nodes.submit(seed=seed, cluster=brief(4 + seed % 2))

    alone = []
    for seed in range(8):
        alone.append(nodes.rows(job_id := submit(seed)))
        nodes.jobs.DeleteJob(pb.DeleteJobRequest(id=job_id))  # Or it would answer the repeat.
    with nodes.holding_up("telco"):
        together = [submit(seed) for seed in range(8)]
        assert {nodes.state(job_id) for job_id in together} == {pb.Job.STATE_RUNNING}
    assert len({tuple(rows["clusters"]) for rows in alone}) > 4
    for job_id, rows in zip(together, alone, strict=True):
        assert nodes.rows(job_id).equals(rows)


def test_further_jobs_queue_up_to_the_limit(nodes):
    with nodes.holding_up("telco"):
        *running, first, second = [nodes.submit(align=pb.AlignTask()) for _ in range(10)]
        assert nodes.state(first) == nodes.state(second) == pb.Job.STATE_QUEUED
        refusal = status_of(nodes.jobs.SubmitJob, pb.SubmitJobRequest(spec=nodes.spec()))
        assert refusal.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        cancelled = nodes.jobs.CancelJob(pb.CancelJobRequest(id=first)).job
        assert cancelled.state == pb.Job.STATE_CANCELLED
    for job_id in (*running, second):
        assert nodes.rows(job_id).height == 300


def footprint(nodes, node):
    process = psutil.Process(nodes.local.pids[node])
    return process.memory_info().rss >> 20, process.num_threads(), process.num_fds()


def run_in_a_row(nodes, count):
    """Run jobs that succeed, fail and are cancelled, as each frees things in its own way."""
    for number in range(count):
        if number % 10 == 3:
            nodes.failure(cluster=pb.ClusterTask(k=[301]))
        elif number % 10 == 7:
            nodes.jobs.CancelJob(pb.CancelJobRequest(id=nodes.submit_long()))
        else:
            nodes.rows(job_id := nodes.submit(cluster=brief(3)))
            nodes.jobs.DeleteJob(pb.DeleteJobRequest(id=job_id))  # So that the next one fits too.


def assert_flat(nodes, count):
    run_in_a_row(nodes, 10)
    before = {node: footprint(nodes, node) for node in nodes.homes}
    run_in_a_row(nodes, count)
    for node, start in before.items():
        most = [have + slack for have, slack in zip(start, (20, 6, 4), strict=True)]
        eventually(lambda: all(map(int.__le__, footprint(nodes, node), most)))  # noqa: B023
        print(node, "MiB, threads, files:", start, "->", footprint(nodes, node))


@pytest.mark.slow
def test_jobs_in_a_row_leave_memory_threads_and_files_flat(nodes):
    assert_flat(nodes, 10)


@pytest.mark.slow
def test_cancelled_jobs_free_their_arrays_on_a_node_that_is_never_idle():
    def cancel_one():
        task = pb.ClusterTask(k=[6], init=pb.ClusterTask.INIT_RANDOM, n_init=3, fit_rows=400_000)
        job_id = nodes.submit("large", cluster=task)
        while not nodes.jobs.GetJob(pb.GetJobRequest(id=job_id)).job.progress.done:
            time.sleep(0.05)
        nodes.jobs.CancelJob(pb.CancelJobRequest(id=job_id))
        time.sleep(1.2)  # Nodes do their chores once a second.
        return sum(footprint(nodes, node)[0] for node in nodes.homes)

    with Nodes() as nodes:
        nodes.add("large", 400_000)
        sizes = [cancel_one() for _ in range(5)]
    assert min(sizes[-2:]) < max(sizes[:2]) + 200, sizes


@pytest.mark.soak
def test_two_hundred_jobs_in_a_row():
    with Nodes() as nodes:
        assert_flat(nodes, 200)
