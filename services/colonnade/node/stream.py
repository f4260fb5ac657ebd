"""One job's conversation with one peer, over an Exchange call in either direction."""

import threading
import time
from collections.abc import Iterator
from queue import SimpleQueue

import grpc
from google.protobuf.message import DecodeError

from colonnade.node import wire
from colonnade.node.failures import open_error
from colonnade.v1.peer_pb2 import Envelope
from colonnade_core.errors import ColonnadeError, ProtocolError
from colonnade_core.link import Frame
from colonnade_core.mailbox import Mailbox

BUFFER_LIMIT = 1 << 30  # Bytes that may wait in each direction.
LANE_LIMIT = 1 << 14  # Lanes in which frames may wait.
BATCH_BYTES = 1 << 18  # Beyond this, joining frames costs more than writing them apart.
_POLL_SECONDS = 0.01  # Only a full buffer is polled.


class Stream:
    """Buffers frames both ways, within limits. Frames may be sent before the call exists."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.call: grpc.RpcContext | None = None
        self.joined = self.ready = self.peer_finished = self.ended = False
        self.sent_bytes = self.received_bytes = 0
        self._lock = threading.Lock()
        self._failed = self._closed = False
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._queued_bytes = 0
        self._final: Envelope | None = None
        self._inbox = Mailbox()
        self._lanes: dict[str, int] = {}  # Frames waiting in each, or -1 while its reader waits.
        self._waiting_bytes = 0

    def send(self, data: bytes) -> None:
        while self._queued_bytes - self.sent_bytes > BUFFER_LIMIT and not self._failed:
            time.sleep(_POLL_SECONDS)
        with self._lock:
            self._inbox.raise_if_failed()
            self._queued_bytes += len(data)
            self._outbox.put(data)

    def close(self, final: Envelope | None = None) -> None:
        """End the outgoing half, after what is queued. Only the first call counts."""
        with self._lock:
            if not self._closed:
                self._closed, self._final = True, final
                self._outbox.put(None)

    def outgoing(self, greeting: Envelope) -> Iterator[bytes]:
        """Yield what to write. Frames that have piled up go as one, as writes are expensive."""
        yield greeting.SerializeToString()
        batch: list[bytes] = []
        size = 0
        while (data := self._outbox.get()) is not None:
            if self._failed:
                continue  # The failure need not wait behind frames that nobody will read.
            batch.append(data)
            size += len(data)
            if self._outbox.empty() or size >= BATCH_BYTES or len(batch) == wire.FRAMES_LIMIT:
                self.sent_bytes += size
                yield b"".join(batch)
                batch, size = [], 0
        if batch:
            self.sent_bytes += size
            yield b"".join(batch)
        if self._final is not None:
            yield self._final.SerializeToString()

    def deliver(self, data: bytes) -> Envelope:
        """File the frames of an incoming envelope, and return the rest of it."""
        try:
            envelope, frames = wire.decode(data)
        except DecodeError:
            raise self.fault("sent a malformed or oversized message") from None
        self.received_bytes += len(data)
        if self.peer_finished:
            raise self.fault("sent a message after its last")
        if self._failed:
            return envelope
        with self._lock:
            for frame in frames:
                self._count(frame.lane, +1)
                self._waiting_bytes += len(frame.payload) + wire.FRAME_OVERHEAD
                self._inbox.put(0, frame)
            if len(self._lanes) > LANE_LIMIT:
                raise self.fault("opened too many lanes")
        if self._waiting_bytes > BUFFER_LIMIT:
            self._wait_for_room()
        return envelope

    def receive(self, lane: str) -> Frame:
        with self._lock:
            self._inbox.raise_if_failed()
            if self.peer_finished and lane not in self._lanes:
                raise self.fault("finished while a message was due")
            self._count(lane, -1)
        frame = self._inbox.take(0, lane)
        with self._lock:
            self._waiting_bytes -= len(frame.payload) + wire.FRAME_OVERHEAD
        return frame

    def note_finished(self) -> None:
        with self._lock:
            self.peer_finished = True
        if self._awaited():
            raise self.fault("finished while a message was due")

    def fail(self, error: BaseException) -> None:
        self._inbox.fail(error)
        self._failed = True

    def fault(self, fault: str) -> ColonnadeError:
        return open_error(ProtocolError, f"{self.name} {fault}.")

    def _count(self, lane: str, change: int) -> None:
        if count := self._lanes.pop(lane, 0) + change:
            self._lanes[lane] = count

    def _awaited(self) -> bool:
        with self._lock:
            return min(self._lanes.values(), default=0) < 0

    def _wait_for_room(self) -> None:
        """Stop reading, so that flow control holds the peer back."""
        assert self.call is not None
        while self._waiting_bytes > BUFFER_LIMIT and self.call.is_active() and not self._failed:
            # What is awaited can come only behind a full buffer, which nothing may ever empty.
            if self._awaited():
                raise self.fault("sent too much ahead of its turn")
            time.sleep(_POLL_SECONDS)
