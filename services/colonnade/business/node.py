"""The business node: the Jobs service for its clients, and the Peer service for participants."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import grpc

from colonnade.business.dispatcher import JobDispatcher
from colonnade.business.queue import JobQueue
from colonnade.business.scorers import Scorers
from colonnade.home import Card, Home, Role
from colonnade.jobs.spec import MAX_HOLDERS, check_spec, model_named
from colonnade.node.base import Node
from colonnade.node.listener import Listener, admitted
from colonnade.node.transport.failures import RefusedCallError, open_error
from colonnade.node.transport.network import EXCHANGE, MESSAGE_BYTES, PEER_SERVICE
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import check_version
from colonnade.scoring.errors import without_cells
from colonnade.v1 import jobs_pb2 as pb
from colonnade.v1.jobs_pb2_grpc import JobsServicer, add_JobsServicer_to_server
from colonnade.v1.peer_pb2 import AttendRequest, AttendResponse, Envelope
from colonnade_core.errors import InputError, NodeError, PolicyError

JOBS_SERVICE = "colonnade.v1.Jobs"

DEFAULT_LISTED, MOST_LISTED = 100, 10_000

_Context = grpc.ServicerContext
_Status = grpc.StatusCode


class Business(Listener):
    SERVICES = (PEER_SERVICE, JOBS_SERVICE)
    ROLES_BY_METHOD: ClassVar[Mapping[str, tuple[Role, ...]]] = {
        f"/{JOBS_SERVICE}/": ("client",),
        f"/{PEER_SERVICE}/Attend": ("participant",),
        EXCHANGE: ("participant",),
    }

    def __init__(self, home: Home, timeouts: Timeouts) -> None:
        super().__init__(home, timeouts)
        self._dispatcher = JobDispatcher(self)
        self._queue = JobQueue(self, self._dispatcher)
        self._scorers = Scorers(self, self._dispatcher)
        api = JobsApi(self, self._queue, self._dispatcher, self._scorers)
        add_JobsServicer_to_server(api, self.server)
        coders = AttendRequest.FromString, AttendResponse.SerializeToString
        attend = grpc.unary_stream_rpc_method_handler(self._dispatcher.attend, *coders)
        self.add_peer_method("Attend", attend)

    def exchange(
        self, card: Card, greeting: Envelope, rest: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        transport = self.job_awaiting(self.name, greeting.join, card)
        try:
            check_version(self.name, card.name, greeting.join.version)
        except RefusedCallError as error:
            transport.stop(error)
            raise
        return transport.accept(greeting.join.party, greeting, rest, context)

    def drain(self) -> None:
        super().drain()
        self._queue.drop_queued()
        self._scorers.close()

    def close(self) -> None:
        self._dispatcher.close()
        super().close()


class JobsApi(JobsServicer):
    """A client sees its own jobs; the saved models are common to all."""

    def __init__(
        self, node: Node, queue: JobQueue, dispatcher: JobDispatcher, scorers: Scorers
    ) -> None:
        self._node, self._queue, self._dispatcher = node, queue, dispatcher
        self._home, self._scorers = node.home, scorers

    def SubmitJob(self, request: pb.SubmitJobRequest, context: _Context) -> pb.SubmitJobResponse:
        spec = request.spec
        options = check_spec(spec)
        self._dispatcher.participants([ref.holder for ref in spec.data])
        if source := options.get("labels_from_job"):
            self._own_job(source)
        if model := model_named(spec):
            self._model_holders(model)
        return pb.SubmitJobResponse(job=self._queue.submit(spec, admitted().name))

    def GetJob(self, request: pb.GetJobRequest, context: _Context) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=self._own_job(request.id))

    def ListJobs(self, request: pb.ListJobsRequest, context: _Context) -> pb.ListJobsResponse:
        limit = min(request.limit or DEFAULT_LISTED, MOST_LISTED)
        response, room = pb.ListJobsResponse(), MESSAGE_BYTES
        for stored in self._home.jobs.list(limit, client=admitted().name):
            job = self._queue.current(stored)
            if (room := room - job.ByteSize() - 8) < 0:
                break
            response.jobs.append(job)
        return response

    def WatchJob(
        self, request: pb.WatchJobRequest, context: _Context
    ) -> Iterator[pb.WatchJobResponse]:
        for job in self._queue.watch(self._own_job(request.id).id, context):
            yield pb.WatchJobResponse(job=job)

    def GetResult(
        self, request: pb.GetResultRequest, context: _Context
    ) -> Iterator[pb.GetResultResponse]:
        job = self._own_job(request.id)
        if job.state != pb.Job.STATE_SUCCEEDED:
            message = f"Job {job.id} has no result: its state is {_state(job)}."
            raise RefusedCallError(_Status.FAILED_PRECONDITION, message)
        self._node.await_warm()
        from colonnade.business.pages import pages

        yield pb.GetResultResponse(summary=self._home.jobs.summary(job.id))
        for rows in self._home.jobs.row_shards(job.id):
            yield from pages(rows, arrow=request.arrow)

    def CancelJob(self, request: pb.CancelJobRequest, context: _Context) -> pb.CancelJobResponse:
        job = self._own_job(request.id)
        self._queue.cancel(job.id, job.client)
        return pb.CancelJobResponse(job=self._queue.get(job.id))

    def DeleteJob(self, request: pb.DeleteJobRequest, context: _Context) -> pb.DeleteJobResponse:
        job = self._own_job(request.id)
        if job.state in (pb.Job.STATE_QUEUED, pb.Job.STATE_RUNNING):
            message = f"Job {job.id} is {_state(job)}. Cancel it or let it end, then delete it."
            raise RefusedCallError(_Status.FAILED_PRECONDITION, message)
        self._queue.store_failures()  # Otherwise it could be stored after its deletion.
        self._home.jobs.delete(job.id)
        self._home.audit.record("job.deleted", job=job.id, asked_by=job.client)
        return pb.DeleteJobResponse()

    def ListDataSets(
        self, request: pb.ListDataSetsRequest, context: _Context
    ) -> pb.ListDataSetsResponse:
        """Ask all the holders at once. A silent partner is only reported."""
        self._node.await_warm()
        from colonnade.jobs.roles.catalogue import list_data_sets

        node = self._node
        holders = [*request.holders] or [
            node.name,
            *(card.name for card in node.home.trust.list("participant")),
        ]
        partners = sorted({*holders} - {node.name})
        self._dispatcher.participants([node.name, *partners])
        own = list_data_sets(node.home, node.name) if node.name in holders else []
        response = pb.ListDataSetsResponse(data_sets=own)
        with ThreadPoolExecutor(MAX_HOLDERS) as pool:
            for part in pool.map(self._data_sets_of, partners):
                response.MergeFrom(part)
        return response

    def ListModels(self, request: pb.ListModelsRequest, context: _Context) -> pb.ListModelsResponse:
        self._node.await_warm()
        from colonnade.jobs.roles.leader import list_models

        return pb.ListModelsResponse(models=list_models(self._home))

    def DeleteModel(
        self, request: pb.DeleteModelRequest, context: _Context
    ) -> pb.DeleteModelResponse:
        holders, client = self._model_holders(request.name), admitted().name
        from colonnade.jobs.roles.leader import delete_model

        transport = self._node.open_own_job()
        with self._node.running(transport):
            link = self._dispatcher.gather(transport, holders, with_arbiter=False)
            delete_model(link, self._home, transport.job_id, request.name, client)
            transport.finish()
            return pb.DeleteModelResponse()
        assert transport.error is not None
        self._model_holders(request.name)  # Another call may have deleted it meanwhile.
        raise RefusedCallError(_Status.ABORTED, self._node.describe(transport.error))

    def Score(self, request: pb.ScoreRequest, context: _Context) -> pb.ScoreResponse:
        self._node.await_warm()
        try:
            return self._scorers.score(request, admitted().name, context.is_active)
        except PolicyError as error:
            raise RefusedCallError(_Status.PERMISSION_DENIED, str(error)) from None
        except InputError:
            self._model_holders(request.model)  # An unknown model has a status of its own.
            raise
        except Exception as error:
            raise without_cells(error) from None

    def _data_sets_of(self, partner: str) -> pb.ListDataSetsResponse:
        from colonnade.jobs.roles.catalogue import ask_for_data_sets

        node = self._node
        transport = node.open_own_job()
        seconds = node.timeouts.join  # Unlike a job, this does not wait for a busy partner.
        late = open_error(
            NodeError, f"{partner} did not answer in {seconds:g} s: it is down or busy."
        )
        timer = threading.Timer(seconds, transport.stop, [late])
        timer.daemon = True
        timer.start()
        try:
            with node.running(transport):
                link = self._dispatcher.gather(transport, [node.name, partner], with_arbiter=False)
                found = ask_for_data_sets(link, partner)
                transport.finish()
                return pb.ListDataSetsResponse(data_sets=found)
        finally:
            timer.cancel()
        assert transport.error is not None
        reason = node.describe(transport.error)
        return pb.ListDataSetsResponse(unreachable=[{"holder": partner, "reason": reason}])

    def _own_job(self, job_id: str) -> pb.Job:
        job = self._queue.get(job_id)
        if job is None or job.client != admitted().name:
            raise RefusedCallError(_Status.NOT_FOUND, f"You have no job {job_id[:80]!r}.")
        return job

    def _model_holders(self, name: str) -> list[str]:
        self._node.await_warm()
        from colonnade.jobs.roles.leader import model_holders

        try:
            return model_holders(self._home, name)
        except InputError as error:
            raise RefusedCallError(_Status.NOT_FOUND, str(error)) from None


def _state(job: pb.Job) -> str:
    return pb.Job.State.Name(job.state).removeprefix("STATE_").lower()
