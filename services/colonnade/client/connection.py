"""A client of a business node's job API."""

import atexit
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import grpc

from colonnade.client.catalogue import Catalogue
from colonnade.client.federation import Federation, Frames
from colonnade.client.folders import default_home
from colonnade.client.progress import progress_bar
from colonnade.client.result import Result, name_columns
from colonnade.home import Card, Home
from colonnade.node.transport.failures import call_error, to_error
from colonnade.node.transport.network import open_channel
from colonnade.node.transport.timeouts import DEFAULT_TIMEOUTS
from colonnade.v1 import jobs_pb2 as api
from colonnade.v1.jobs_pb2_grpc import JobsStub
from colonnade_core.errors import ColonnadeError, InputError, NodeError

_CALL_SECONDS = 60  # For a call that answers at once, or after one exchange with the partners.
_CANCEL_SECONDS = 5
_SCORE_SECONDS = 57  # Longer than a business node waits for a partner, so that it can name it.
_RETRY_SECONDS = 0.2
_T = TypeVar("_T")


def connect(
    address: str | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    frames: Frames = "polars",
    progress: bool = True,
    purpose: str = "",
) -> "Connection":
    """Connect to a business node whose card this client has pinned.

    `address` is HOST:PORT or the node's name, and may be left out if only one is pinned. `home` is
    the folder made by `colonnade init --role client`; by default $COLONNADE_HOME or ~/.colonnade.
    The partners are told the `purpose` with each job.
    """
    client = Home(Path(home).expanduser() if home else default_home())
    card = _business_card(client, address)
    address = None if address == card.name else address
    connection = Connection(client, card, address, frames, progress)
    connection.purpose, connection.resume_seconds = purpose, DEFAULT_TIMEOUTS.resume
    return connection


def _business_card(client: Home, address: str | None) -> Card:
    if client.config.role != "client":
        raise InputError(
            f"{client.path} is the home of a {client.config.role} node, and only a client may "
            "submit jobs. Give --home the folder made by `colonnade init --role client`."
        )
    cards = client.trust.list("business")
    if not cards:
        raise InputError(
            f"{client.path} has pinned no business node. Run `colonnade trust` with its card."
        )
    matching = [card for card in cards if address in (card.name, card.address)] or cards
    if len(matching) > 1:
        choices = ", ".join(f"{card.name} ({card.address})" for card in matching)
        raise InputError(f"several business nodes are pinned; connect to one of: {choices}")
    return matching[0]


class Connection(Federation):
    """The federation that one business node leads."""

    def __init__(
        self, client: Home, card: Card, address: str | None, frames: Frames, progress: bool
    ) -> None:
        super().__init__(frames, progress)
        self.purpose = ""  # For each job that states none of its own.
        self.resume_seconds = 0.0  # For a connection that breaks during a job to come back.
        self._has_answered = False
        self._node = card.name
        self._channel = open_channel(client, card, address)
        self._stub = JobsStub(self._channel)
        atexit.register(self.close)  # A notebook seldom closes, and unnamed models must still go.

    def __repr__(self) -> str:
        return f"<connection to {self._node}>"

    def submit(self, spec: api.JobSpec) -> str:
        """Queue a job, and return its ID at once."""
        request = api.SubmitJobRequest(spec=spec)
        request.spec.purpose = spec.purpose or self.purpose
        job_id = self._call(self._stub.SubmitJob, request).job.id
        self._has_answered = True
        return job_id

    def wait(self, job_id: str) -> api.Job:
        """Wait for a job to end, and raise its failure. An interrupt leaves it running."""
        hint = f"\nIf job {job_id} runs on, `colonnade jobs result` can fetch it later."

        def watch() -> api.Job:
            updates = self._stub.WatchJob(api.WatchJobRequest(id=job_id))
            try:
                for update in updates:
                    job, self._has_answered = update.job, True
                    if job.state == api.Job.STATE_SUCCEEDED:
                        return job
                    if job.state in (api.Job.STATE_FAILED, api.Job.STATE_CANCELLED):
                        raise to_error(job.failure)
                    waiting = "queued" if job.state == api.Job.STATE_QUEUED else "starting"
                    show(job.progress.stage or waiting, job.progress.done, job.progress.total)
            finally:
                updates.cancel()
            raise NodeError(f"{self._node} stopped reporting on job {job_id} before it ended")

        with self._calling(hint), progress_bar(self.progress) as show:
            return self._resuming(watch, job_id)

    def result(self, job_id: str) -> Result:
        """Wait for a job to end, and fetch its result."""
        import polars as pl  # Loads while the nodes work.

        from colonnade.tables.storage.shards import collect

        def fetch() -> Result:
            parts = self._stub.GetResult(api.GetResultRequest(id=job_id, arrow=True))
            summary = next(parts).summary
            pages = (name_columns(pl.read_ipc_stream(part.arrow), summary) for part in parts)
            return Result(job_id, job.spec, summary, collect(pages))

        job = self.wait(job_id)
        with self._calling():
            return self._resuming(fetch, job_id)

    def cancel(self, job_id: str) -> api.Job:
        """Stop a job on every node. One that has ended stays as it is."""
        request = api.CancelJobRequest(id=job_id)
        return self._call(self._stub.CancelJob, request, _CANCEL_SECONDS).job

    def delete_job(self, job_id: str) -> None:
        """Delete a job that has ended, with its result. A model that it saved stays."""
        self._call(self._stub.DeleteJob, api.DeleteJobRequest(id=job_id))

    def job(self, job_id: str) -> api.Job:
        """Return a job as it stands."""
        return self._call(self._stub.GetJob, api.GetJobRequest(id=job_id)).job

    def jobs(self, limit: int = 100) -> list[api.Job]:
        """List jobs, newest first."""
        return list(self._call(self._stub.ListJobs, api.ListJobsRequest(limit=limit)).jobs)

    def catalogue(self, *holders: str) -> Catalogue:
        """List the data sets that are open to this client: those of `holders`, or of all."""
        request = api.ListDataSetsRequest(holders=holders)
        return Catalogue(self._call(self._stub.ListDataSets, request))

    def models(self) -> list[api.Model]:
        return list(self._call(self._stub.ListModels, api.ListModelsRequest()).models)

    def delete_model(self, name: str) -> None:
        self._call(self._stub.DeleteModel, api.DeleteModelRequest(name=name))

    def score(self, request: api.ScoreRequest) -> api.ScoreResponse:
        request.purpose = request.purpose or self.purpose
        with self._calling():
            try:  # It waits for a business node that is restarting.
                return self._stub.Score(request, timeout=_SCORE_SECONDS, wait_for_ready=True)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise
        raise NodeError(
            f"{self._node} gave no score in {_SCORE_SECONDS} s. It may be down, or a partner may "
            "still be reading its table or awaiting its owner's approval. Call again later."
        )

    def run(self, spec: api.JobSpec) -> Result:
        job_id = self.submit(spec)
        try:
            return self.result(job_id)
        except KeyboardInterrupt:
            with suppress(ColonnadeError):
                self.cancel(job_id)
            raise

    def _close(self) -> None:
        atexit.unregister(self.close)
        for name in self._unnamed_models:
            try:
                self.delete_model(name)
            except InputError:
                pass  # Its fit failed, so nothing was saved.
            except ColonnadeError as error:
                warnings.warn(f"the model {name} is left on the nodes: {error}", stacklevel=3)
        self._channel.close()

    def _call(
        self, method: Callable[..., _T], request: object, timeout: float = _CALL_SECONDS
    ) -> _T:
        with self._calling():
            return method(request, timeout=timeout)

    def _resuming(self, read: Callable[[], _T], job_id: str) -> _T:
        """Read again whenever the connection breaks, if the node is soon back."""
        while True:
            try:
                return read()
            except grpc.RpcError as error:
                broke = self._has_answered and error.code() == grpc.StatusCode.UNAVAILABLE
                if not (broke and self._comes_back(job_id)):
                    raise

    def _comes_back(self, job_id: str) -> bool:
        deadline = time.monotonic() + self.resume_seconds
        while (left := deadline - time.monotonic()) > 0:
            with suppress(grpc.RpcError):
                self._stub.GetJob(api.GetJobRequest(id=job_id), timeout=left)
                return True
            time.sleep(_RETRY_SECONDS)
        return False

    @contextmanager
    def _calling(self, hint_if_lost: str = "") -> Iterator[None]:
        self._check_open()
        try:
            yield
        except grpc.RpcError as error:
            failure = call_error(error, self._node)
            if isinstance(failure, NodeError):
                failure = NodeError(f"{failure}{hint_if_lost}")
            raise failure from None
