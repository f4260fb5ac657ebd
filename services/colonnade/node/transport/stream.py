"""One job's conversation with one peer, over one Exchange call after another."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Protocol

from google.protobuf.message import DecodeError

from colonnade.node.transport import wire
from colonnade.node.transport.failures import open_error
from colonnade.v1.peer_pb2 import Acknowledged, Envelope
from colonnade_core.errors import ColonnadeError, ProtocolError
from colonnade_core.link import Frame, Mailbox

BUFFER_LIMIT = 1 << 30  # Bytes that may wait in each direction.
RESEND_LIMIT = 128 << 20  # Far more than a link holds in flight, if the peer acknowledges.
LANE_LIMIT = 1 << 14  # Lanes in which frames may wait.
BATCH_BYTES = 1 << 18  # Beyond this, joining frames costs more than writing them apart.
ACKNOWLEDGE_BYTES = 1 << 22  # Received between acknowledgements.
_LEAST_COUNTED = ACKNOWLEDGE_BYTES // 128  # So that small envelopes are acknowledged too.
_POLL_SECONDS = 0.01  # Only a full buffer is polled.


class Call(Protocol):
    """What carries a stream: a gRPC call, or a pipe through FATE."""

    def is_active(self) -> bool: ...
    def cancel(self) -> object: ...


class ResendBuffer:
    """The envelopes that a peer has yet to acknowledge, numbered from 0 over all of its calls."""

    def __init__(self) -> None:
        self.first = 0  # The number of the oldest that is kept.
        self._kept: deque[bytes] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, envelope: bytes) -> None:
        with self._lock:
            self._kept.append(envelope)
            self._bytes += len(envelope)
            while self._bytes > RESEND_LIMIT:
                self._drop_oldest()

    def acknowledge(self, count: int) -> None:
        with self._lock:
            while self._kept and self.first < count:
                self._drop_oldest()

    def get(self, number: int) -> bytes | None:
        """Return an envelope: None if it is yet to be added, and empty if it has been dropped."""
        with self._lock:
            if number < self.first:
                return b""
            place = number - self.first
            return self._kept[place] if place < len(self._kept) else None

    def _drop_oldest(self) -> None:
        self._bytes -= len(self._kept.popleft())
        self.first += 1


class Stream:
    """Buffers frames both ways, within limits. Frames may be sent before the call exists."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.call: Call | None = None
        self.joined = self.ready = self.peer_finished = self.ended = False
        self.broken = False  # Its call has broken, and no other has yet replaced it.
        self.sent_bytes = self.received_bytes = 0
        self.received = 0  # Envelopes.
        self.reading = threading.Lock()  # A broken call's reader may overlap the next one's.
        self._writing = threading.Lock()
        self._writer: object = None  # A token of the latest call, which alone may write.
        self._resend = ResendBuffer()
        self._unacknowledged_bytes = 0
        self._owes_acknowledgement = self._drained = False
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
        """Return what to write on a new call, which takes over from any earlier one."""
        resumes = self._writer is not None
        writer = self._writer = object()
        if resumes:
            self._outbox.put(b"")  # Wakes the earlier call's writer.

        def write() -> Iterator[bytes]:
            opening, number = Envelope.FromString(greeting.SerializeToString()), self._resend.first
            if resumes:
                opening.resumed.first, opening.resumed.welcomed = number, self.joined
            yield opening.SerializeToString()
            while (envelope := self._envelope(number, writer)) is not None:
                yield envelope
                number += 1

        return write()

    def deliver(self, data: bytes) -> Envelope:
        """Put an incoming envelope's frames in the inbox, and return the envelope."""
        try:
            envelope, frames = wire.decode(data)
        except DecodeError:
            raise self.fault("sent a malformed or oversized message") from None
        self.received += 1
        self.received_bytes += len(data)
        self._unacknowledged_bytes += max(len(data), _LEAST_COUNTED)
        if self._unacknowledged_bytes > ACKNOWLEDGE_BYTES:
            self._unacknowledged_bytes, self._owes_acknowledgement = 0, True
            self._outbox.put(b"")
        if envelope.HasField("acknowledged"):
            self._resend.acknowledge(envelope.acknowledged.count)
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

    def _envelope(self, number: int, writer: object) -> bytes | None:
        with self._writing:
            while writer is self._writer:
                if (envelope := self._resend.get(number)) is not None or self._drained:
                    return envelope
                self._take_from_outbox()
        return None

    def _take_from_outbox(self) -> None:
        """Join the waiting frames into one envelope, since each write is expensive."""
        batch: list[bytes] = []
        size = 0
        while (data := self._outbox.get()) is not None:
            if data and not self._failed:  # A failure need not wait behind frames.
                batch.append(data)
                size += len(data)
            if self._outbox.empty() or size >= BATCH_BYTES or len(batch) == wire.FRAMES_LIMIT:
                break
        self.sent_bytes += size
        if batch:
            self._resend.add(b"".join(batch))
        if self._owes_acknowledgement:
            self._owes_acknowledgement = False
            acknowledgement = Envelope(acknowledged=Acknowledged(count=self.received))
            self._resend.add(acknowledgement.SerializeToString())
        if data is None:
            self._drained = True
            if self._final is not None:
                self._resend.add(self._final.SerializeToString())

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
            # A reader waits for a frame that cannot get past the full buffer: a deadlock.
            if self._awaited():
                raise self.fault("sent too much ahead of its turn")
            time.sleep(_POLL_SECONDS)
