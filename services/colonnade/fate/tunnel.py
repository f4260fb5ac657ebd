"""Mutual TLS with pinned certificates, inside a pipe over FATE's messaging.

FATE stores and relays messages as they are, and whoever read two parties' could add up their
shares. So its exchanges, queues and disks carry only what the gRPC nodes put on the wire.
"""

import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from queue import Empty, Queue
from typing import Protocol, TypeVar

from colonnade.home import TLS_NAME, Card, Home, Role
from colonnade.node.transport.failures import open_error
from colonnade.node.transport.timeouts import Timeouts
from colonnade_core.errors import NodeError, PolicyError, ProtocolError

Party = tuple[str, str]  # FATE's role and party ID.

_DATA, _HEARTBEAT, _END = b"d", b"p", b"e"
_HEARTBEATS_PER_TIMEOUT = 10
_READ_AHEAD = 16  # Records. The others wait in FATE's own store.

MESSAGE_LIMIT = 4 << 20
_LENGTH_BYTES = 4
_T = TypeVar("_T")


class Messaging(Protocol):
    """What is used of FATE's `Federation`."""

    local_party: Party
    parties: list[Party]

    def get_default_max_message_size(self) -> int: ...
    def push_bytes(self, v: bytes, name: str, tag: str, parties: list[Party]) -> None: ...
    def pull_bytes(self, name: str, tag: str, parties: list[Party]) -> list[bytes]: ...


class Pipe:
    """An ordered stream of bytes to and from one party.

    FATE's `put` and `get` pickle, so this uses the byte calls beneath them. Those wait for ever, so
    each end sends heartbeats, and gives up on a peer whose heartbeats stop.
    """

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


class Tunnel:
    """Carries whole messages. One thread may send while another receives."""

    def __init__(self, pipe: Pipe, home: Home, *, server: bool) -> None:
        self.pipe = pipe
        self._home = home
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = _context(home, server).wrap_bio(
            self._incoming, self._outgoing, server, None if server else TLS_NAME
        )
        self._lock = threading.Lock()

    def authenticate(self, role: Role) -> Card:
        """Complete the TLS handshake, and return the peer's pinned card."""
        try:
            self._complete(self._tls.do_handshake, flush=True)
        except EOFError:
            raise self._peer_left() from None
        certificate = ssl.DER_cert_to_PEM_cert(self._tls.getpeercert(binary_form=True) or b"")
        card = self._home.trust.identify(certificate.encode())
        if card is None or card.role != role:
            raise PolicyError(f"The key of {self.pipe.name} is not pinned here as a {role} node's.")
        return card

    def send(self, message: bytes) -> None:
        with self._lock:
            try:
                self._tls.write(len(message).to_bytes(_LENGTH_BYTES, "big") + message)
            except ssl.SSLError as error:
                raise self._failed(error) from None
            records = self._outgoing.read()
        self.pipe.send(records)

    def messages(self) -> Iterator[bytes]:
        """Yield messages until the peer closes its end."""
        try:
            while True:
                size = int.from_bytes(self._read(_LENGTH_BYTES), "big")
                if size > MESSAGE_LIMIT:
                    raise open_error(ProtocolError, f"{self.pipe.name} sent an oversized message.")
                yield self._read(size)
        except EOFError:
            return

    def receive(self) -> bytes:
        if (message := next(self.messages(), None)) is None:
            raise self._peer_left()
        return message

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (piece := self._complete(partial(self._tls.read, size - len(data)))):
                raise EOFError
            data += piece
        return bytes(data)

    def _complete(self, step: Callable[[], _T], *, flush: bool = False) -> _T:
        """Feed TLS from the pipe until a step succeeds. A handshake's steps also write."""
        while True:
            try:
                with self._lock:
                    return step()
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError as error:
                raise self._failed(error) from None
            finally:
                if flush:
                    self.pipe.send(self._outgoing.read())
            if not (records := self.pipe.receive()):
                raise EOFError
            with self._lock:
                self._incoming.write(records)

    def _peer_left(self) -> NodeError:
        return NodeError(f"{self.pipe.name} gave up before the job began. Its log gives the cause.")

    def _failed(self, error: ssl.SSLError) -> NodeError:
        return NodeError(
            f"TLS with {self.pipe.name} failed ({error.reason}). "
            "Check that each has pinned the other's card, with: colonnade trust list"
        )


def _context(home: Home, server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=home.trust.roots().decode())
    key = home.identity.key()
    # `ssl` takes a key from a file alone. This one is private, and never leaves the home.
    with tempfile.NamedTemporaryFile(dir=home.path, prefix=".", suffix=".tmp") as file:
        file.write(key.private_pem + key.certificate_pem)
        file.flush()
        context.load_cert_chain(file.name)
    return context
