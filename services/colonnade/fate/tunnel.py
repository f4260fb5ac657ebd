"""Mutual TLS with pinned certificates, inside a pipe.

FATE stores and relays messages as they are, and whoever read two parties' could add up their
shares. So its exchanges, queues and disks carry only what the gRPC nodes put on the wire.
"""

import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from colonnade.fate.pipe import Pipe
from colonnade.home import TLS_NAME, Card, Home, Role
from colonnade.node.transport.failures import open_error
from colonnade_core.errors import NodeError, PolicyError, ProtocolError

MESSAGE_LIMIT = 4 << 20
_LENGTH_BYTES = 4
_T = TypeVar("_T")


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
