import grpc
import polars as pl
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from colonnade.business.pages import pages
from colonnade.home import Grant
from colonnade.node.transport.network import MESSAGE_BYTES
from colonnade.v1 import jobs_pb2 as pb
from colonnade.v1.jobs_pb2_grpc import JobsStub
from support.nodes import assert_planted_groups, status_of

Status = grpc.StatusCode


def test_a_job_reports_progress_and_gives_its_rows_in_both_formats(nodes):
    job_id = nodes.submit()
    seen = [update.job for update in nodes.watch(job_id)]
    assert len({job.progress.stage for job in seen}) > 1
    assert seen[-1] == nodes.jobs.GetJob(pb.GetJobRequest(id=job_id)).job
    assert seen[-1] == nodes.jobs.ListJobs(pb.ListJobsRequest(limit=1)).jobs[0]
    assert_planted_groups(rows := nodes.rows(job_id), 300)
    first, page = nodes.jobs.GetResult(pb.GetResultRequest(id=job_id))
    assert first.summary.rows == 300
    assert page.rows == pb.Rows(**rows.to_dict(as_series=False))


@pytest.mark.parametrize("arrow", [False, True])
def test_pages_fit_a_message_even_where_long_ids_lie_together(arrow):
    ids = [f"{number:03000}" for number in range(2000)] + [str(n) for n in range(100_000)]
    rows = pl.DataFrame({"ids": ids}).with_columns(neighbours=pl.concat_arr("ids", "ids"))
    cut = list(pages(rows, arrow=arrow))
    assert max(page.ByteSize() for page in cut) < MESSAGE_BYTES
    if arrow:
        assert pl.concat(pl.read_ipc_stream(page.arrow) for page in cut).equals(rows)
    else:
        assert [each for page in cut for each in page.rows.ids] == ids
        assert [each for page in cut for each in page.rows.neighbours][::2] == ids
    assert len(list(pages(rows.clear(), arrow=arrow))) == 1


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"cluster": pb.ClusterTask(k=[0])}, Status.INVALID_ARGUMENT, "-k"),
        ({"holders": ["telco", "bank"]}, Status.INVALID_ARGUMENT, "business node's own"),
        ({"holders": ["bank", "nobody"]}, Status.INVALID_ARGUMENT, "nobody"),
        ({"holders": ["bank", "arbiter"]}, Status.INVALID_ARGUMENT, "role arbiter"),
        ({"predict": pb.PredictTask(model="none")}, Status.NOT_FOUND, "none"),
        ({"label": "x" * 2_000_000}, Status.INVALID_ARGUMENT, "bytes"),
        ({"label": "x" * MESSAGE_BYTES}, Status.RESOURCE_EXHAUSTED, "larger than max"),
    ],
)
def test_a_bad_request_fails_the_call_with_its_cause(nodes, fields, code, cause):
    error = status_of(nodes.jobs.SubmitJob, pb.SubmitJobRequest(spec=nodes.spec(**fields)))
    assert (error.code(), cause in error.details()) == (code, True)


def test_a_client_sees_only_its_own_jobs(nodes):
    job_id = nodes.submit(align=pb.AlignTask())
    nodes.rows(job_id)
    other = JobsStub(nodes.channel(nodes.stranger("intern", "client", ["bank"])))
    borrowed = nodes.spec(classify=pb.ClassifyTask(k=[1], holdout=0.2, labels_from_job=job_id))
    assert not other.ListJobs(pb.ListJobsRequest()).jobs
    for call, request in [
        (other.GetJob, pb.GetJobRequest(id=job_id)),
        (other.WatchJob, pb.WatchJobRequest(id=job_id)),
        (other.GetResult, pb.GetResultRequest(id=job_id)),
        (other.CancelJob, pb.CancelJobRequest(id=job_id)),
        (other.DeleteJob, pb.DeleteJobRequest(id=job_id)),
        (other.SubmitJob, pb.SubmitJobRequest(spec=borrowed)),
    ]:
        assert status_of(call, request).code() == Status.NOT_FOUND


def test_a_model_is_deleted_at_every_holder(nodes):
    nodes.rows(nodes.submit(save_as="brief"))
    assert [model.name for model in nodes.jobs.ListModels(pb.ListModelsRequest()).models] == [
        "brief"
    ]
    assert len(nodes.homes["telco"].models.list()) == 1
    nodes.jobs.DeleteModel(pb.DeleteModelRequest(name="brief"))
    assert not nodes.homes["telco"].models.list() and not nodes.homes["bank"].models.list()
    again = status_of(nodes.jobs.DeleteModel, pb.DeleteModelRequest(name="brief"))
    assert again.code() == Status.NOT_FOUND


def test_a_deleted_job_leaves_only_its_audit_entries(nodes):
    bank, kept, job_id = nodes.homes["bank"], nodes.submit(), nodes.submit()
    nodes.rows(job_id)
    assert list(bank.path.rglob(f"{job_id}*"))
    nodes.jobs.DeleteJob(request := pb.DeleteJobRequest(id=job_id))
    assert not list(bank.path.rglob(f"{job_id}*")) and bank.jobs.get(job_id) is None
    assert status_of(nodes.jobs.DeleteJob, request).code() == Status.NOT_FOUND
    assert len(nodes.rows(kept)) == 300
    last = [entry for entry in bank.audit.entries() if entry["details"].get("job") == job_id][-1]
    assert (last["event"], last["details"]["asked_by"]) == ("job.deleted", nodes.wait(kept).client)


def test_a_job_must_end_before_it_is_deleted(nodes):
    request = pb.DeleteJobRequest(id=nodes.submit_long())
    assert status_of(nodes.jobs.DeleteJob, request).code() == Status.FAILED_PRECONDITION
    nodes.jobs.CancelJob(pb.CancelJobRequest(id=request.id))
    nodes.wait(request.id)
    nodes.jobs.DeleteJob(request)
    assert nodes.homes["bank"].jobs.get(request.id) is None


def test_cancel_frees_every_node(nodes):
    job_id = nodes.submit_long()
    early = status_of(nodes.jobs.GetResult, pb.GetResultRequest(id=job_id))
    assert early.code() == Status.FAILED_PRECONDITION
    nodes.jobs.CancelJob(pb.CancelJobRequest(id=job_id))
    assert nodes.wait(job_id).state == pb.Job.STATE_CANCELLED
    for node in nodes.homes:
        assert nodes.await_event(node, "job.ended", job=job_id)["outcome"] == "cancelled"


def test_a_refusal_names_its_node_and_only_the_business_node_reads_it(nodes):
    nodes.add("guarded", 300, Grant())
    for _ in range(5):  # The cause must win every race with its echoes.
        failure = nodes.failure("guarded", align=pb.AlignTask())
        assert failure.kind == pb.Failure.KIND_POLICY
        assert failure.message.startswith("telco") and "guarded" in failure.message
    assert "guarded" not in nodes.local.log("arbiter")


@pytest.mark.parametrize("owner", ["bank", "telco"])
def test_no_cell_or_path_leaves_its_owner_in_an_error_or_a_log(nodes, owner):
    nodes.add(name := f"broken-{owner}", 300)
    path = nodes.homes[owner].datasets.get(name).path
    pl.read_parquet(path).with_columns(id=pl.lit(secret := f"secret-of-{owner}")).write_parquet(
        path
    )
    job = nodes.wait(nodes.submit(name))
    assert job.failure.kind == pb.Failure.KIND_INPUT and owner in job.failure.message
    assert (secret in job.failure.message) == (owner == "bank")
    for node, home in nodes.homes.items():
        nodes.await_event(node, "job.ended", job=job.id)
        told = nodes.local.log(node) + str(list(home.audit.entries()))
        assert (secret in told) == (path.name in told) == (node == owner)


@pytest.mark.parametrize("node", ["bank", "arbiter"])
def test_a_pinned_caller_gets_health_and_reflection(nodes, node):
    channel = nodes.channel(nodes.homes["telco"], node)
    assert HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
    services = ProtoReflectionDescriptorDatabase(channel).get_services()
    assert "colonnade.v1.Peer" in services
    assert ("colonnade.v1.Jobs" in services) == (node == "bank")
