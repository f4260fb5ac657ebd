"""How the parties of one job talk: ordered, checked and counted messages over any transport."""

from __future__ import annotations

import hashlib
import math
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NoReturn, Protocol, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from colonnade_core.disclosure import Declarations
from colonnade_core.errors import ProtocolError, open_input_error
from colonnade_core.pool import IN_PROCESS, Pool

LEADER = 0  # The business node. Participants are 1, 2 and so on.
ARBITER = -1
FRAME_BYTES = 7 << 19  # With its envelope, just under the 4 MiB that gRPC allows by default.
SEED_BYTES = 32
MESSAGE_LIMIT = 16 << 20  # For typed messages whose receiver states no limit of its own.

Payload = bytes | memoryview
_Message = TypeVar("_Message", bound=Message)
_Scalar = TypeVar("_Scalar", bound=np.generic)


@dataclass(frozen=True, slots=True, repr=False)
class Frame:
    """A piece of one message, of at most FRAME_BYTES."""

    lane: str  # Lanes are independent conversations, so that several blocks can be in flight.
    step: str
    depth: int  # Exchanges that the sender had waited on in sequence.
    size: int  # Of the whole message.
    payload: Payload


class Transport(Protocol):
    """Carries one job's frames, in order for each peer and lane. Called from several threads."""

    def send(self, peer: int, frame: Frame) -> None:
        """Copy the frame and return, without waiting for the peer to ask for it."""

    def receive(self, peer: int, lane: str) -> Frame:
        """Wait for the next frame, or raise the error that ended the job."""

    def abort(self, error: BaseException) -> None:
        """Make every present and later `receive` of this party raise `error`."""


ShardTask = Callable[["Link", Sequence[Any]], list[Any]]  # Gives a result for each block.


class Workers(Protocol):
    """Runs the blocks of a pass in other processes, each shard of them on a link of its own."""

    @property
    def pool(self) -> Pool: ...

    def map(
        self, link: Link, task: ShardTask, blocks: Sequence[Any], *, reused: bool
    ) -> list[Any] | None:
        """Return the results, or None if no party of the job has workers."""


@dataclass
class Traffic:
    """Payload bytes that one party has sent and received, by peer."""

    sent: Counter[int] = field(default_factory=Counter)
    received: Counter[int] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)


def party_name(party: int) -> str:
    return {LEADER: "the business node", ARBITER: "the arbiter"}.get(party, f"participant {party}")


class Link:
    """One party's end of one lane. Participants reach the leader and the arbiter only."""

    workers: Workers | None = None

    def __init__(
        self,
        transport: Transport,
        party: int,
        holders: int,
        declarations: Declarations | None = None,
    ) -> None:
        self.transport = transport
        self.party = party
        self.holders = holders
        self.declarations = declarations or Declarations()  # What the job may open.
        self.traffic = Traffic()
        self.lane = ""
        self.rounds = 0  # The longest chain of messages that this party has waited on.

    @property
    def participants(self) -> range:
        return range(1, self.holders)

    @property
    def pool(self) -> Pool:
        """Return where this party's work on its own rows runs."""
        return self.workers.pool if self.workers else IN_PROCESS

    def fork(self, name: str) -> Link:
        """Return the link of a new lane, which every party must open under the same name."""
        forked = Link(self.transport, self.party, self.holders, self.declarations)
        forked.traffic, forked.rounds, forked.workers = self.traffic, self.rounds, self.workers
        forked.lane = f"{self.lane}/{name}"
        return forked

    def send(self, peer: int, step: str, payload: Payload | NDArray[Any]) -> None:
        if isinstance(payload, np.ndarray):
            payload = np.ascontiguousarray(payload).reshape(-1).view(np.uint8).data
        view = memoryview(payload)
        for start in range(0, max(len(view), 1), FRAME_BYTES):
            piece = view[start : start + FRAME_BYTES]
            self.transport.send(peer, Frame(self.lane, step, self.rounds, len(view), piece))
        with self.traffic.lock:
            self.traffic.sent[peer] += len(view)

    def receive(self, peer: int, step: str, limit: int) -> Payload:
        """Return the next message, which must be the step expected and at most `limit` bytes."""
        frame = self.transport.receive(peer, self.lane)
        size = frame.size
        if not 0 <= size <= limit:
            raise _broken(peer, step, "has the wrong size")
        self._check(peer, frame, step, size, 0)
        payload = frame.payload
        if size > FRAME_BYTES:
            payload = np.empty(size, np.uint8).data
            for start in range(0, size, FRAME_BYTES):
                if start:
                    frame = self.transport.receive(peer, self.lane)
                    self._check(peer, frame, step, size, start)
                payload[start : start + FRAME_BYTES] = frame.payload
        self.rounds = max(self.rounds, frame.depth + 1)
        with self.traffic.lock:
            self.traffic.received[peer] += size
        return payload

    def receive_array(
        self, peer: int, step: str, shape: tuple[int, ...], dtype: type[_Scalar]
    ) -> NDArray[_Scalar]:
        """Return an array of exactly this shape. It may be read-only."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        payload = self.receive(peer, step, size)
        if len(payload) != size:
            raise _broken(peer, step, "has the wrong size")
        array = np.frombuffer(payload, dtype).reshape(shape)
        return array if array.flags.aligned else array.copy()

    def send_message(self, peer: int, message: Message) -> None:
        self.send(peer, message.DESCRIPTOR.name, message.SerializeToString())

    def receive_message(
        self, peer: int, kind: type[_Message], limit: int = MESSAGE_LIMIT
    ) -> _Message:
        step = kind.DESCRIPTOR.name
        try:
            return kind.FromString(bytes(self.receive(peer, step, limit)))
        except DecodeError:
            raise _broken(peer, step, "is malformed") from None

    def confirm(self, *facts: object) -> None:
        """Stop a participant unless the arbiter has these facts too, which the leader told both.

        Call it for all that steers their common program. If the two ran different programs, what
        the arbiter deals could take the masks off the participant's values.
        """
        digest = hashlib.sha256(repr(facts).encode()).digest()
        if self.party == ARBITER:
            for participant in self.participants:
                self.send(participant, "view", digest)
        elif self.party != LEADER and self.receive(ARBITER, "view", len(digest)) != digest:
            message = (
                f"The business node told the arbiter another job than {party_name(self.party)}, "
                "which stopped before it sent anything for that job."
            )
            raise ProtocolError(message, public=message)

    def agree_on_seed(self, step: str) -> bytes:
        """Return a fresh seed that all holders share. Each adds to it, so none can weaken it."""
        parts = np.zeros((self.holders, SEED_BYTES), np.uint8)
        parts[self.party] = np.frombuffer(secrets.token_bytes(SEED_BYTES), np.uint8)
        others = np.arange(self.holders)
        if self.party != LEADER:
            self.send(LEADER, step, parts[self.party])
            others = others != self.party
            parts[others] = self.receive_array(LEADER, step, parts[others].shape, np.uint8)
            return hashlib.sha256(parts.data).digest()
        if self.holders == 2:  # There is nothing to pass on, so the two messages can cross.
            self.send(1, step, parts[LEADER])
        for peer in self.participants:
            parts[peer] = self.receive_array(peer, step, (SEED_BYTES,), np.uint8)
        for peer in self.participants if self.holders > 2 else ():
            self.send(peer, step, parts[others != peer])
        return hashlib.sha256(parts.data).digest()

    def fail(self, message: str) -> NoReturn:
        """End the job for a cause that every party sees. The leader alone states it."""
        if self.party != LEADER:
            self.receive(LEADER, "failure", 0)
        raise open_input_error(message)

    @staticmethod
    def _check(peer: int, frame: Frame, step: str, size: int, start: int) -> None:
        if frame.step != step:
            raise _broken(peer, step, "was due, and another came out of order")
        if frame.size != size or len(frame.payload) != min(size - start, FRAME_BYTES):
            raise _broken(peer, step, "has the wrong size")


def expect(is_valid: bool, peer: int, message: Message) -> None:
    """Refuse a message that is well formed but cannot be right."""
    if not is_valid:
        raise _broken(peer, message.DESCRIPTOR.name, "is not valid")


def _broken(peer: int, step: str, fault: str) -> ProtocolError:
    message = f"The message '{step}' from {party_name(peer)} {fault}."
    return ProtocolError(message, public=message)


class Mailbox:
    """Where one party's incoming frames wait to be read, in order for each peer and lane."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[tuple[int, str], SimpleQueue[Frame | None]] = {}
        self._error: BaseException | None = None

    def put(self, peer: int, frame: Frame) -> None:
        with self._lock:
            if self._error is None:
                self._queues.setdefault((peer, frame.lane), SimpleQueue()).put(frame)

    def take(self, peer: int, lane: str) -> Frame:
        with self._lock:
            self.raise_if_failed()
            queue = self._queues.setdefault((peer, lane), SimpleQueue())
        frame = queue.get()
        with self._lock:
            self.raise_if_failed()
            assert frame is not None
            if queue.empty():  # A long job opens many lanes; each has a single reader.
                del self._queues[peer, lane]
        return frame

    def fail(self, error: BaseException) -> None:
        """Wake every reader with the first error given, and drop what is waiting."""
        with self._lock:
            self._error = self._error or error
            for queue in self._queues.values():
                queue.put(None)
            self._queues.clear()

    def raise_if_failed(self) -> None:
        if self._error is not None:
            raise self._error
