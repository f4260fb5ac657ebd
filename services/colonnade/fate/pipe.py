"""An ordered stream of bytes to and from one party, over FATE's messaging.

FATE's `put` and `get` pickle, so this uses the byte calls beneath them. Those wait for ever, so
each end sends heartbeats, and gives up on a peer whose heartbeats stop.
"""

import threading
from itertools import count
from queue import Empty, Queue
from typing import Protocol

from colonnade.node.transport.failures import open_error
from colonnade.node.transport.timeouts import Timeouts
from colonnade_core.errors import NodeError

Party = tuple[str, str]  # FATE's role and party ID.

_DATA, _HEARTBEAT, _END = b"d", b"p", b"e"
_HEARTBEATS_PER_TIMEOUT = 10
_READ_AHEAD = 16  # Records. The others wait in FATE's own store.


class Messaging(Protocol):
    """What is used of FATE's `Federation`."""

    local_party: Party
    parties: list[Party]

    def get_default_max_message_size(self) -> int: ...
    def push_bytes(self, v: bytes, name: str, tag: str, parties: list[Party]) -> None: ...
    def pull_bytes(self, name: str, tag: str, parties: list[Party]) -> list[bytes]: ...


class Pipe:
    def __init__(
        self, messaging: Messaging, peer: Party, timeouts: Timeouts, after: "Pipe | None"
    ) -> None:
        self.name = " ".join(peer)
        self._closed = threading.Event()
        self._messaging, self._peer, self._timeouts = messaging, peer, timeouts
        self._sending = threading.RLock()
        self._tags = count()
        self._has_received = threading.Event()
        self._records: Queue[bytes | Exception] = Queue(_READ_AHEAD)
        self._push(_HEARTBEAT)
        threading.Thread(target=self._pull, args=(after,), daemon=True).start()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def send(self, data: bytes) -> None:
        size = self._messaging.get_default_max_message_size() - len(_DATA)
        for start in range(0, len(data), size):
            self._push(_DATA + data[start : start + size])

    def receive(self) -> bytes:
        """Return the next bytes, or none once the peer has closed its end."""
        while True:
            timeout = self._timeouts.silence if self._has_received.is_set() else self._timeouts.join
            try:
                record = self._records.get(timeout=timeout)
            except Empty:
                message = f"FATE has delivered nothing from {self.name} for {timeout:g} s."
                raise open_error(NodeError, message) from None
            if isinstance(record, Exception):
                raise self._broken(record) from record
            if record != _HEARTBEAT:
                return record[len(_DATA) :]

    def close(self) -> None:
        with self._sending:
            try:
                self._push(_END)
            except NodeError:
                pass  # The peer will time out.
            finally:
                self._closed.set()

    cancel = close

    def is_active(self) -> bool:
        return not self._closed.is_set()

    def _push(self, record: bytes) -> None:
        topic = _topic(self._messaging.local_party, self._peer)
        with self._sending:
            if not self._closed.is_set():
                try:
                    self._messaging.push_bytes(record, topic, str(next(self._tags)), [self._peer])
                except Exception as error:  # Each of FATE's backends has errors of its own.
                    raise self._broken(error) from error

    def _pull(self, after: "Pipe | None") -> None:
        if after:  # FATE opens its store at the first message, which two threads must not do.
            after._has_received.wait()
        topic = _topic(self._peer, self._messaging.local_party)
        try:
            for tag in count():
                (record,) = self._messaging.pull_bytes(topic, str(tag), [self._peer])
                self._has_received.set()
                self._records.put(record)
                if record == _END:
                    return
        except Exception as error:
            self._records.put(error)

    def _send_heartbeats(self) -> None:
        try:
            while not self._closed.wait(self._timeouts.silence / _HEARTBEATS_PER_TIMEOUT):
                self._push(_HEARTBEAT)
        except NodeError as error:
            self._records.put(error)

    def _broken(self, cause: Exception) -> NodeError:
        return NodeError(f"FATE's messaging with {self.name} failed: {cause}")


def _topic(sender: Party, receiver: Party) -> str:
    """Name a direction. A queue backend gives each name a connection, for one thread to use."""
    return "_".join(("colonnade", *sender, *receiver))
