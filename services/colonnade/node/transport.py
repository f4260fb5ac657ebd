"""One node's part in one job: the core's Transport over gRPC, and how failures spread.

A partner that fails tells the business node alone, and keeps its other call open until that node
has answered. So the first failure that the business node hears of is the cause, not its echo.
"""

import threading
from collections.abc import Callable, Iterator, Mapping

import grpc

from colonnade.home import Card, Home
from colonnade.node import failures, network, wire
from colonnade.node.failures import RefusedCallError, open_error
from colonnade.node.stream import Stream
from colonnade.node.timeouts import Timeouts
from colonnade.v1.jobs_pb2 import Failure
from colonnade.v1.peer_pb2 import Envelope, Finished, Ready, Welcome
from colonnade_core.errors import CancelledError, ColonnadeError, NodeError, ProtocolError
from colonnade_core.link import LEADER, Frame, party_name

_FAILURE_SECONDS = 3  # For a failure to reach the peers before this node hangs up.
_ECHO_SECONDS = 1  # For the business node to explain why another partner has left.
_REFUSALS = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)


class JobTransport:
    def __init__(
        self, home: Home, timeouts: Timeouts, leader: str, job_id: str, party: int
    ) -> None:
        self.leader = leader
        self.job_id = job_id
        self.party = party
        self.streams: dict[int, Stream] = {}
        self.error: BaseException | None = None  # The first, which ended the job.
        self._succeeded = False
        self._home = home
        self._timeouts = timeouts
        self._channels: list[grpc.Channel] = []
        self._changed = threading.Condition()

    # The Transport.

    def send(self, peer: int, frame: Frame) -> None:
        self._stream(peer).send(wire.encode(frame))

    def receive(self, peer: int, lane: str) -> Frame:
        return self._stream(peer).receive(lane)

    def abort(self, error: BaseException) -> None:
        """Wake this node's own threads. The peers are told what the job then raises."""
        for stream in self.streams.values():
            stream.fail(error)

    # Starting.

    def expect(self, names: Mapping[int, str]) -> None:
        with self._changed:
            self.raise_if_failed()
            self.streams = self.streams | {peer: Stream(name) for peer, name in names.items()}

    def dial(self, peer: int, card: Card, greeting: Envelope) -> None:
        stream = self.streams[peer]
        channel = network.open_channel(self._home, card, timeouts=self._timeouts)
        self._channels.append(channel)
        exchange: grpc.StreamStreamMultiCallable[bytes, bytes]
        exchange = channel.stream_stream(network.EXCHANGE)
        call = exchange(stream.outgoing(greeting), wait_for_ready=True)
        stream.call = call

        def read() -> None:
            self._read(peer, call)
            self._note_ended(stream)

        threading.Thread(target=read, daemon=True).start()

    def accept(
        self, peer: int, incoming: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        """Serve the call of a peer whose claim to be this party has been checked."""
        stream = self.streams[peer]
        with self._changed:
            if stream.call is not None or self.error is not None:
                raise not_a_party()
            stream.call, stream.joined = context, True
            self._changed.notify_all()
        reader = threading.Thread(target=self._read, args=(peer, incoming), daemon=True)
        reader.start()
        if not context.add_callback(lambda: self._note_ended(stream)):
            self._note_ended(stream)

        def write() -> Iterator[bytes]:
            yield from stream.outgoing(Envelope(welcome=Welcome()))
            reader.join()  # Returning ends the call, so the peer must have had its say.

        return write()

    def await_joined(self, peer: int) -> None:
        stream, seconds = self.streams[peer], self._timeouts.join
        self._wait(lambda: stream.joined, seconds)
        self.raise_if_failed()
        if not stream.joined:
            message = f"{self._home.config.name} had no answer from {stream.name} in {seconds:g} s."
            raise open_error(NodeError, f"{message}\n{failures.TLS_HINT}")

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
            for peer, stream in self.streams.items():
                if LEADER in (self.party, peer):
                    stream.close(Envelope(failure=self._failure_for(peer, error)))
            self._changed.notify_all()

    def finish(self) -> None:
        """Say that this node's part has succeeded, and wait until the peers have said so too."""
        self._succeeded = True
        calls = [stream for stream in self.streams.values() if stream.call is not None]
        for stream in calls:
            stream.close(Envelope(finished=Finished()))
        # The leader holds its result by now, whereas a partner's frames may still be on their way.
        patience = self._timeouts.silence if self.party == LEADER else None
        self._wait(lambda: all(stream.ended for stream in calls), patience)

    def close(self) -> BaseException | None:
        """Free everything, and return the error if this node's part has failed."""
        error = None if self._succeeded else self.error
        told = [
            stream
            for peer, stream in self.streams.items()
            if LEADER in (self.party, peer) and stream.joined
        ]
        with self._changed:
            self._changed.wait_for(lambda: all(each.ended for each in told), _FAILURE_SECONDS)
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

    def _may_finish(self, stream: Stream) -> bool:
        started = stream.ready or self.party != LEADER
        return started and all(each.joined for each in self.streams.values())

    def _failure_for(self, peer: int, error: BaseException) -> Failure:
        text = None
        if self._home.config.open_policy:
            text = str(error) if isinstance(error, ColonnadeError) else repr(error)
        elif isinstance(error, ColonnadeError) and peer == LEADER:
            text = error.public  # It may name holders and data sets, which the others never learn.
        return Failure(kind=failures.kind_of(error), message=(text or "")[: failures.TEXT_LIMIT])

    def _wait(self, condition: Callable[[], bool], timeout: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.error is not None or condition(), timeout)

    def _note_ended(self, stream: Stream) -> None:
        with self._changed:
            stream.ended = True
            self._changed.notify_all()

    def _read(self, peer: int, incoming: Iterator[bytes]) -> None:
        stream = self.streams[peer]
        ending = f"{self._home.config.name} lost its connection to {stream.name}."
        try:
            for data in incoming:
                envelope = stream.deliver(data)
                if (signal := envelope.WhichOneof("signal")) is not None:
                    self._act_on(signal, envelope, stream)
        except ColonnadeError as error:
            self.stop(error)
        except grpc.RpcError as error:
            if isinstance(error, grpc.Call) and error.code() in _REFUSALS:
                ending = f"{stream.name} refused the job: {failures.printable(error.details())}"
        if not stream.peer_finished:
            if LEADER not in (self.party, peer):
                self._wait(lambda: False, _ECHO_SECONDS)
            self.stop(open_error(NodeError, ending))

    def _act_on(self, signal: str, envelope: Envelope, stream: Stream) -> None:
        if signal == "failure":
            self.stop(failures.peer_error(stream.name, envelope.failure))
            return
        with self._changed:
            if signal == "welcome" and not stream.joined:
                stream.joined = True
            elif signal == "ready" and self.party == LEADER and not stream.ready:
                stream.ready = True
            elif signal == "finished" and self._may_finish(stream):
                stream.note_finished()
            else:
                raise stream.fault(f"sent '{signal}' out of order")
            self._changed.notify_all()


def not_a_party() -> RefusedCallError:
    """Return the one answer for an unknown job and for another's, which tells neither apart."""
    return RefusedCallError(
        grpc.StatusCode.PERMISSION_DENIED, "No job with this ID waits for this caller."
    )
