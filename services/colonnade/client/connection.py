"""A client of a business node's job API, and the catalogue that it fetches."""

import atexit
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import grpc

from colonnade.client.federation import Federation, Frames
from colonnade.client.folders import default_home
from colonnade.client.progress import progress_bar
from colonnade.client.result import Result, name_columns
from colonnade.home import Card, Home
from colonnade.node.transport.failures import call_error, to_error
from colonnade.node.transport.network import open_channel
from colonnade.node.transport.timeouts import DEFAULT_TIMEOUTS
from colonnade.report.text import wrapped
from colonnade.report.wording import counted
from colonnade.v1 import jobs_pb2 as api
from colonnade.v1.jobs_pb2 import Allowance, DataSetInfo, Feature, ListDataSetsResponse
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

    def catalogue(self, *holders: str) -> "Catalogue":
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


class Catalogue(Mapping[str, DataSetInfo]):
    """Each data set under the name that `join` takes. Printing it describes them all."""

    def __init__(self, response: ListDataSetsResponse) -> None:
        self._data_sets = {f"{each.holder}:{each.name}": each for each in response.data_sets}
        self.unreachable = {each.holder: each.reason for each in response.unreachable}

    def __getitem__(self, name: str) -> DataSetInfo:
        return self._data_sets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data_sets)

    def __len__(self) -> int:
        return len(self._data_sets)

    def __repr__(self) -> str:
        entries = {name: list(_facts(info)) for name, info in self.items()}
        entries |= {holder: [f"not listed: {why}"] for holder, why in self.unreachable.items()}
        blocks = ("\n".join([name, *map(wrapped, facts)]) for name, facts in entries.items())
        return "\n\n".join(blocks) or "No data set is open to you."


def _facts(info: DataSetInfo) -> Iterator[str]:
    if info.description:
        yield f"about: {info.description}"
    if info.id_column:
        yield f"ID column: {info.id_column}"
    if info.id_kind:
        yield f"kind of ID: {info.id_kind}"
    if info.label:
        yield f"label: {info.label}"
    width = f" ({info.encoded_columns:,} encoded)" if info.HasField("encoded_columns") else ""
    yield f"columns{width}: {', '.join(map(_column, info.columns)) or 'not described'}"
    if info.consents or info.HasField("allowance"):
        yield f"consents: {', '.join(info.consents) or 'none'}"
    if info.HasField("allowance"):
        yield from _allowance(info.allowance, "profiles" in info.consents)


def _column(column: Feature) -> str:
    kind = Feature.Kind.Name(column.kind).removeprefix("KIND_").lower()
    if column.categories:
        kind = counted(len(column.categories), "category", "categories")
    return column.name if column.kind == Feature.KIND_NUMBER else f"{column.name} ({kind})"


def _allowance(left: Allowance, has_profiles: bool) -> Iterator[str]:
    bits = f"{left.bits_per_person:,.0f} for each person"
    if left.people_answered:
        people = counted(left.people_answered, "person", "people")
        bits = f"at least {left.least_bits_left:,.4g} of {bits} ({people} answered so far)"
    yield f"bits left: {bits}; {left.summary_bits_left:,.0f} for summaries"
    if has_profiles:
        yield f"profiles: {left.profiles_left:.0%} of the privacy budget left"
    yield f"left today: {left.jobs_left_today:,} jobs, {left.queries_left_today:,} queries"
    terms = [f"{' or '.join(left.scalings)} scaling"]
    if left.algorithms:
        terms.append(f"only {', '.join(left.algorithms)}")
    if left.until:
        terms.append(f"until {left.until}")
    if left.needs_approval:
        terms.append("each job waits for approval")
    yield f"terms: {'; '.join(terms)}"
    yield "limits: " + " ".join(f"{name}={left.limits[name]:.15g}" for name in sorted(left.limits))
