"""One node's part in one job: the core's Transport over gRPC, and how failures spread.

A partner that fails tells the business node alone, and keeps its other call open until that node
has answered. So the first failure that the business node hears of is the original one.

A broken call does not fail the job at once: the caller dials again, and the job goes on.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import grpc
from google.protobuf.message import DecodeError

from colonnade.home import Card, Key
from colonnade.home.config import Config
from colonnade.node import logs
from colonnade.node.transport import failures, network, wire
from colonnade.node.transport.failures import RefusedCallError, open_error
from colonnade.node.transport.stream import Stream
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1.jobs_pb2 import Failure
from colonnade.v1.peer_pb2 import Envelope, Finished, Ready, Welcome
from colonnade_core.errors import CancelledError, ColonnadeError, NodeError, ProtocolError
from colonnade_core.link import LEADER, Frame, party_name

Stop = Callable[[BaseException], None]

FAILURE_SECONDS = 3  # For a failure to reach the peers before this node hangs up.
_EXPLANATION_SECONDS = 1  # For the business node to explain why another partner has left.
_REDIAL_SECONDS = 0.1
# How gRPC reports a connection that is lost, also through a proxy.
_BREAKS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL)
_REFUSALS = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)


class StopSignal:
    """Passes the end of a job, or of one try at a shard, on to work that goes on elsewhere."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stops: set[Stop] = set()
        self._error: BaseException | None = None

    def stop(self, error: BaseException) -> None:
        with self._lock:
            self._error, stops = error, list(self._stops)
        for stop in stops:
            stop(error)

    @contextmanager
    def stopping(self, stop: Stop) -> Iterator[None]:
        with self._lock:
            self._stops.add(stop)
            error = self._error
        try:
            if error is not None:
                stop(error)
            yield
        finally:
            with self._lock:
                self._stops.remove(stop)


class JobTransport:
    def __init__(
        self, config: Config, timeouts: Timeouts, leader: str, job_id: str, party: int
    ) -> None:
        self.leader = leader
        self.job_id = job_id
        self.party = party
        self.live = False  # Whether it is a session of live scoring.
        self.streams: dict[int, Stream] = {}
        self.dialled: dict[int, Card] = {}
        self.error: BaseException | None = None  # The first, which ended the job.
        self._succeeded = False
        self._config = config
        self.stopped = StopSignal()
        self.timeouts = timeouts
        self._channels: list[grpc.Channel] = []
        self._changed = threading.Condition()

    # The Transport.

    def send(self, peer: int, frame: Frame) -> None:
        self._stream(peer).send(wire.encode(frame))

    def receive(self, peer: int, lane: str) -> Frame:
        return self._stream(peer).receive(lane)

    def abort(self, error: BaseException) -> None:
        """Wake this node's own threads with an error. Unlike `stop`, it tells no peer."""
        for stream in self.streams.values():
            stream.fail(error)

    # Starting.

    def expect(self, names: Mapping[int, str]) -> None:
        with self._changed:
            self.raise_if_failed()
            self.streams = self.streams | {peer: Stream(name) for peer, name in names.items()}

    def dial(self, peer: int, card: Card, key: Key, greeting: Envelope, shard: str = "") -> None:
        stream, self.dialled[peer] = self.streams[peer], card
        channel = network.secure_channel(self._config, card, key, self.timeouts)
        self._channels.append(channel)
        exchange: grpc.StreamStreamMultiCallable[bytes, bytes]
        exchange = channel.stream_stream(network.EXCHANGE_SHARD if shard else network.EXCHANGE)
        headers = ((network.SHARD_HEADER, shard),) if shard else ()

        def call() -> Iterator[bytes]:
            outgoing = stream.outgoing(greeting)
            stream.call = replies = exchange(outgoing, metadata=headers, wait_for_ready=True)
            return replies

        def converse(replies: Iterator[bytes]) -> None:
            while (error := self._read(peer, replies)) and error.code() in _BREAKS:
                self._note_broken(peer)
                with self._changed:  # Under the lock, so that `close` cannot miss a new call.
                    self._changed.wait_for(lambda: stream.ended, _REDIAL_SECONDS)
                    if stream.ended or self.error is not None:
                        break
                    replies = call()
            refused = error and error.code() in _REFUSALS and not (stream.joined and stream.broken)
            self._end(peer, failures.printable(error.details() or "") if error and refused else "")

        threading.Thread(target=converse, args=(call(),), daemon=True).start()

    def accept(
        self,
        peer: int,
        greeting: Envelope,
        incoming: Iterator[bytes],
        context: grpc.ServicerContext,
    ) -> Iterator[bytes]:
        """Serve the call of a peer whose claim to be this party has been checked."""
        stream = self.streams[peer]
        with self._changed:
            earlier = stream.call
            fits = greeting.HasField("resumed") if earlier else not greeting.resumed.welcomed
            if not fits or stream.ended or self.error is not None:
                raise not_a_party()
            stream.call = context
            outgoing = stream.outgoing(Envelope(welcome=Welcome()))
            self._note_joined(stream)
        if earlier:
            earlier.cancel()
        has_read, has_hung_up = threading.Event(), threading.Event()

        def read() -> None:
            self._read(peer, incoming, greeting)
            has_read.set()
            if stream.peer_finished or self.error is not None:
                has_hung_up.wait()
            with self._changed:
                if stream.call is not context:
                    return
                over = stream.peer_finished and self._succeeded
                if not over:
                    self._note_broken(peer)
            if over or self.error is not None:
                self._end(peer)

        threading.Thread(target=read, daemon=True).start()
        if not context.add_callback(has_hung_up.set):
            has_hung_up.set()

        def write() -> Iterator[bytes]:
            yield from outgoing
            has_read.wait()  # Returning ends the call, so read all that the peer sends first.

        return write()

    def read_welcome(self, stream: Stream, incoming: Iterator[bytes]) -> Envelope | None:
        """Return the first envelope of a call that this node made, or None if it has ended."""
        if (data := next(incoming, None)) is None:
            return None
        with suppress(DecodeError):
            if (greeting := Envelope.FromString(data)).HasField("welcome"):
                self._note_joined(stream)
                return greeting
        raise stream.fault("did not start with a welcome")

    def give_up_on(self, name: str) -> None:
        """Stop waiting for a peer to resume, as it has restarted."""
        for peer, stream in self.streams.items():
            if stream.name == name and stream.broken:
                self._end(peer)

    def await_joined(self, peer: int) -> None:
        stream, seconds = self.streams[peer], self.timeouts.join
        self._wait(lambda: stream.joined, seconds)
        self.raise_if_failed()
        if not stream.joined:
            message = f"{self._config.name} had no answer from {stream.name} in {seconds:g} s."
            raise open_error(NodeError, f"{message}\n{failures.TLS_HINT}")

    def await_callers(self) -> None:
        """Wait, for as long as the job lasts, for every peer to have joined."""
        self._wait(lambda: all(stream.joined for stream in self.streams.values()), None)
        self.raise_if_failed()

    def await_ready(self, peer: int) -> None:
        """Wait for a partner that is busy or still loading, for as long as it lives."""
        self._wait(lambda: self.streams[peer].ready, None)
        self.raise_if_failed()

    def say_ready(self) -> None:
        self.streams[LEADER].send(wire.encode_signal(Envelope(ready=Ready())))

    # Ending.

    def raise_if_failed(self) -> None:
        if self.error is not None:
            raise self.error

    def stop(self, error: BaseException) -> None:
        """End the job here and on the other nodes. Only the first error counts."""
        with self._changed:
            if self.error is not None:
                return
            self.error = error
            self.abort(error)
            for peer, stream in self._hearing_failures().items():
                stream.close(Envelope(failure=self._failure_for(peer, error)))
            self._changed.notify_all()
        self.stopped.stop(error)

    def finish(self, *, leader_sends_last: bool = False) -> None:
        """Say that this node's part has succeeded, and wait until the peers have said so too."""
        self._succeeded = True
        calls = [stream for stream in self.streams.values() if stream.call is not None]
        for stream in calls:
            stream.close(Envelope(finished=Finished()))
        # The leader holds its result by now, whereas a partner's frames may still be on their way.
        patience = self.timeouts.silence if self.party == LEADER and not leader_sends_last else None
        self._wait(lambda: all(stream.ended for stream in calls), patience)

    def close(self) -> BaseException | None:
        """Free everything, and return the error if this node's part has failed."""
        error = None if self._succeeded else self.error
        told = [stream for stream in self._hearing_failures().values() if stream.joined]
        with self._changed:
            self._changed.wait_for(lambda: all(each.ended for each in told), FAILURE_SECONDS)
        self.stop(CancelledError("The job has ended."))
        for stream in self.streams.values():
            stream.close()
            if stream.call is not None and not stream.ended:
                stream.call.cancel()
        for channel in self._channels:
            channel.close()
        return error

    def _stream(self, peer: int) -> Stream:
        if (stream := self.streams.get(peer)) is None:
            raise open_error(ProtocolError, f"The job started without {party_name(peer)}.")
        return stream

    def _hearing_failures(self) -> dict[int, Stream]:
        return {peer: each for peer, each in self.streams.items() if LEADER in (self.party, peer)}

    def _failure_for(self, peer: int, error: BaseException) -> Failure:
        text = None
        if self._config.open_policy:
            text = str(error) if isinstance(error, ColonnadeError) else repr(error)
        elif isinstance(error, ColonnadeError) and peer == LEADER:
            text = error.public  # It may name holders and data sets, which the others never learn.
        return Failure(kind=failures.kind_of(error), message=(text or "")[: failures.TEXT_LIMIT])

    def _wait(self, condition: Callable[[], bool], timeout: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.error is not None or condition(), timeout)

    def _note_joined(self, stream: Stream) -> None:
        with self._changed:
            if stream.broken:
                logs.info("job.resumed", job=self.job_id, peer=stream.name)
            stream.joined, stream.broken = True, False
            self._changed.notify_all()

    def _note_broken(self, peer: int) -> None:
        """Give the peer its time to resume, counted from the first break since it was heard."""
        stream = self.streams[peer]

        def wait() -> None:
            self._wait(lambda: stream.ended or not stream.broken, self.timeouts.resume)
            if stream.broken:
                self._end(peer)

        with self._changed:
            if not stream.broken:
                stream.broken = True
                threading.Thread(target=wait, daemon=True).start()

    def _end(self, peer: int, refusal: str = "") -> None:
        """Note that nothing more will come from a peer, and fail the job if anything was due."""
        stream = self.streams[peer]
        if not (stream.peer_finished or self._succeeded):
            if LEADER not in (self.party, peer):
                self._wait(lambda: False, _EXPLANATION_SECONDS)
            lost = f"{self._config.name} lost its connection to {stream.name}."
            ending = f"{stream.name} refused the job: {refusal}" if refusal else lost
            self.stop(open_error(NodeError, ending))
        with self._changed:
            stream.ended = True
            self._changed.notify_all()

    def _read(
        self, peer: int, incoming: Iterator[bytes], greeting: Envelope | None = None
    ) -> grpc.RpcError | None:
        """Read one call to its end, from its greeting unless that is given. Return its error."""
        stream = self.streams[peer]
        try:
            if greeting is None and (greeting := self.read_welcome(stream, incoming)) is None:
                return None
            if greeting.resumed.first > stream.received:
                raise stream.fault("resumed past messages that never arrived")
            for number, data in enumerate(incoming, greeting.resumed.first):
                with stream.reading:
                    if number == stream.received:
                        envelope = stream.deliver(data)
                        if (signal := envelope.WhichOneof("signal")) is not None:
                            self._act_on(signal, envelope, stream)
        except ColonnadeError as error:
            self.stop(error)
        except grpc.RpcError as error:
            return error
        return None

    def _act_on(self, signal: str, envelope: Envelope, stream: Stream) -> None:
        if signal == "failure":
            self.stop(failures.peer_error(stream.name, envelope.failure))
            return
        with self._changed:
            started = stream.ready or self.party != LEADER
            if signal == "ready" and self.party == LEADER and not stream.ready:
                stream.ready = True
            elif signal == "finished" and started and all(s.joined for s in self.streams.values()):
                stream.note_finished()
            else:
                raise stream.fault(f"sent '{signal}' out of order")
            self._changed.notify_all()


def not_a_party() -> RefusedCallError:
    """Refuse an unknown job and another party's job alike, so a caller cannot tell which."""
    return RefusedCallError(
        grpc.StatusCode.PERMISSION_DENIED, "No job with this ID waits for this caller."
    )
