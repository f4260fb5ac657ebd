"""One FATE site's part in a job: it finds the other parties, and runs a node's job code.

The guest is the business node and each host a participant. Once the TLS tunnels are open, frames,
limits and failures are handled by the same code as between gRPC nodes.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from colonnade.client.folders import default_home
from colonnade.client.result import Result, name_columns
from colonnade.fate.tunnel import Messaging, Party, Pipe, Tunnel
from colonnade.home import Card, Home, Role, new_id
from colonnade.home.names import is_id
from colonnade.jobs.roles.arbiter import assist
from colonnade.jobs.roles.leader import lead, needs_arbiter
from colonnade.jobs.roles.participant import take_part
from colonnade.node.transport.job import JobTransport
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import check_version, own_version
from colonnade.tables.wording import match_name
from colonnade.v1.jobs_pb2 import DataRef, JobSpec
from colonnade.v1.peer_pb2 import Envelope, Join, Open, Welcome
from colonnade_core import spill
from colonnade_core.errors import ColonnadeError, InputError, ProtocolError
from colonnade_core.link import ARBITER, LEADER, Link

# FATE starts each party's task by itself, and a party reads its input before it joins.
TIMEOUTS = Timeouts(join=1800, silence=60)

_Message = TypeVar("_Message", bound=Message)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FateJob:
    link: Link
    home: Home
    id: str
    leader: str
    data: list[DataRef]  # At the guest: each holder's data set, its own first.
    has_arbiter: bool


@contextmanager
def join_job(
    messaging: Messaging,
    open_home: Callable[[], Home],
    dataset: str,
    timeouts: Timeouts = TIMEOUTS,
) -> Iterator[FateJob]:
    """Join the other parties. Whatever this party raises from here on ends their tasks too."""
    numbers = _number_parties(messaging.parties)
    own = next(number for number, party in numbers.items() if party == messaging.local_party)
    peers = [peer for peer in numbers if peer != own and min(peer, own) <= LEADER]
    with ExitStack() as stack:
        pipes: list[Pipe] = []
        for peer in peers:
            pipe = Pipe(messaging, numbers[peer], timeouts, after=pipes[-1] if pipes else None)
            pipes.append(stack.enter_context(closing(pipe)))
        home = stack.enter_context(closing(open_home()))
        if home.config.role != _role(own):
            raise InputError(
                f"FATE's {messaging.local_party[0]} needs a home made with --role {_role(own)}, "
                f"and that of {home.path} is {home.config.role}."
            )
        tunnels = {
            peer: Tunnel(pipe, home, server=own < peer)
            for peer, pipe in zip(peers, pipes, strict=True)
        }
        # Every party takes its peers in the same order, so the handshakes cannot deadlock.
        cards = {peer: tunnel.authenticate(_role(peer)) for peer, tunnel in tunnels.items()}
        job_id, data = _exchange_greetings(own, home, tunnels, cards, dataset)
        leader = home.config.name if own == LEADER else cards[LEADER].name
        transport = _FateTransport(home.config, timeouts, leader, job_id, own)
        try:
            transport.start(tunnels, cards)
            link = Link(transport, own, holders=len(numbers.keys() - {ARBITER}))
            with spill.job_space():
                yield FateJob(link, home, job_id, leader, data, ARBITER in numbers)
            transport.finish()
        except BaseException as error:
            transport.stop(error)
            raise
        finally:
            transport.close()


def _number_parties(parties: list[Party]) -> dict[int, Party]:
    guests, hosts, arbiters = (
        sorted(party for party in parties if party[0] == role)
        for role in ("guest", "host", "arbiter")
    )
    if len(guests) != 1 or len(arbiters) > 1:
        raise InputError("A job has one guest, any hosts, and at most one arbiter.")
    numbers = dict(enumerate([*guests, *hosts]))
    if arbiters:
        if any(party_id == arbiters[0][1] for _, party_id in numbers.values()):
            raise InputError(
                f"Party {arbiters[0][1]} is both the arbiter and a holder, so it could unmask the "
                "others' data. Make a third site the arbiter."
            )
        numbers[ARBITER] = arbiters[0]
    return numbers


def _role(party: int) -> Role:
    return "business" if party == LEADER else "arbiter" if party == ARBITER else "participant"


def _exchange_greetings(
    own: int, home: Home, tunnels: dict[int, Tunnel], cards: dict[int, Card], dataset: str
) -> tuple[str, list[DataRef]]:
    """Agree on the release and the job's ID. The guest also learns each host's data set."""
    name = home.config.name
    data = [DataRef(holder=name, dataset=dataset)]
    if own == LEADER:
        job_id = new_id()
        for tunnel in tunnels.values():
            tunnel.send(Open(version=own_version(), job_id=job_id).SerializeToString())
    else:
        opening = _receive(tunnels[LEADER], Open)
        check_version(name, cards[LEADER].name, opening.version)
        if not is_id(job_id := opening.job_id):
            raise ProtocolError(f"{cards[LEADER].name} sent a malformed job ID.")
    if own > LEADER:
        for tunnel in tunnels.values():
            tunnel.send(Join(version=own_version(), job_id=job_id, party=own).SerializeToString())
        tunnels[LEADER].send(DataRef(dataset=dataset).SerializeToString())
    for host in (peer for peer in tunnels if peer > LEADER):
        join = _receive(tunnels[host], Join)
        check_version(name, cards[host].name, join.version)
        if (join.job_id, join.party) != (job_id, host):
            raise ProtocolError(f"{cards[host].name} joined another job, or as another party.")
        if own == LEADER:
            offered = _receive(tunnels[host], DataRef).dataset
            data.append(DataRef(holder=cards[host].name, dataset=offered))
    return job_id, data


def _receive(tunnel: Tunnel, kind: type[_Message]) -> _Message:
    try:
        return kind.FromString(tunnel.receive())
    except DecodeError:
        raise ProtocolError(f"{tunnel.pipe.name} sent a malformed greeting.") from None


class _FateTransport(JobTransport):
    def start(self, tunnels: dict[int, Tunnel], cards: dict[int, Card]) -> None:
        self.expect({peer: card.name for peer, card in cards.items()})
        for peer, tunnel in tunnels.items():
            self.streams[peer].call = tunnel.pipe
            threading.Thread(target=self._serve_peer, args=(peer, tunnel), daemon=True).start()
        for peer in tunnels:
            self.await_joined(peer)
        if self.party != LEADER:
            self.say_ready()

    def _serve_peer(self, peer: int, tunnel: Tunnel) -> None:
        writer = threading.Thread(target=self._write, args=(peer, tunnel), daemon=True)
        writer.start()
        self._read(peer, tunnel.messages())
        if self.streams[peer].peer_finished or self.error is not None:
            writer.join()
        self._end(peer)

    def _write(self, peer: int, tunnel: Tunnel) -> None:
        try:
            for data in self.streams[peer].outgoing(Envelope(welcome=Welcome())):
                tunnel.send(data)
        except ColonnadeError as error:
            self.stop(error)
        tunnel.pipe.close()


class Rows(Protocol):
    """A holder's input."""

    label: str | None

    def save(self, path: Path, id_column: str) -> None: ...


def run_party(
    messaging: Messaging,
    dataset: str | None,
    read_input: Callable[[], Rows],
    make_spec: Callable[[FateJob, Rows], JobSpec],
) -> Result | None:
    """Run this party's side of the job. Only the guest makes the spec and gets a result."""
    # FATE forks its workers to read, which is unsafe once other threads run. So the input is read
    # first, and a failure is kept until the other parties can be told.
    reading: Future[Rows] = Future()
    if messaging.local_party[0] != "arbiter":
        try:
            reading.set_result(read_input())
        except Exception as error:
            reading.set_exception(error)

    with (
        join_job(messaging, lambda: _home(messaging.local_party), dataset or "") as job,
        TemporaryDirectory() as folder,
    ):
        link, home = job.link, job.home
        if link.party == ARBITER:
            assist(link, home, job.id, job.leader)
            return None
        rows = reading.result()
        if not dataset:
            raise InputError("Set `dataset` to the registered data set whose policy applies.")
        files = {dataset: Path(folder, "input.parquet")}
        registered = home.datasets.find(dataset)  # The job refuses, and records, an unknown one.
        rows.save(files[dataset], (registered and registered.options.id) or "id")
        if link.party != LEADER:
            take_part(link, home, job.id, job.leader, files)
            return None
        spec = make_spec(job, rows)
        _drop_label(spec, home, rows.label)
        needed = needs_arbiter(spec, home)
        if needed and not job.has_arbiter:
            raise InputError("This job needs an arbiter. Add one to its parties.")
        if job.has_arbiter and not needed:
            raise InputError("This job uses no arbiter. Remove it from the parties.")
        outcome = lead(link, home, job.id, spec, "FATE", _report, files)
    return Result(job.id, spec, outcome.summary, name_columns(outcome.rows, outcome.summary))


def _home(party: Party) -> Home:
    """Open the site's home. It is no parameter, since a job's submitter controls those."""
    own = os.environ.get("_".join(("COLONNADE_HOME", *party)).upper())
    return Home(Path(own) if own else default_home())


def _drop_label(spec: JobSpec, home: Home, label: str | None) -> None:
    """Keep the dataframe's label out of the features, even if the job does not use it."""
    if label and not spec.HasField("predict") and not match_name(spec.label, [label]):
        schema = home.datasets.get(spec.data[0].dataset).schema
        if schema is None or match_name(label, [column.name for column in schema.columns]):
            spec.data[0].drop.append(label)


def _report(stage: str, done: int, total: int) -> None:
    _log.info("%s: %d of at most %d", stage, done, total)
