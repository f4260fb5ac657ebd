"""A participant's standing call to one business node, made again whenever it breaks."""

import secrets
import threading
from collections.abc import Callable

import grpc

from colonnade.home import Card
from colonnade.node import logs
from colonnade.node.base import Node
from colonnade.node.transport import network
from colonnade.node.transport.failures import TLS_HINT, printable
from colonnade.v1.peer_pb2 import AttendRequest, JobOffer
from colonnade.v1.peer_pb2_grpc import PeerStub

_PROCESS = secrets.token_bytes(16)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class JobSubscription:
    def __init__(self, node: Node, card: Card, answer: Callable[[Card, JobOffer], None]) -> None:
        self._node, self._card, self._answer = node, card, answer
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        threading.Thread(target=self._keep, name=f"attend-{card.name}", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._channel is not None:
                self._channel.close()

    def _keep(self) -> None:
        pause, reported = 0.0, False
        while not self._closed.wait(pause):
            try:
                connected, reason = self._call()
            except Exception as error:  # Such as a key file that cannot be read just now.
                connected, reason = False, repr(error)
            if connected:
                pause, reported = 0, False
            if not reported and not self._closed.is_set():
                logs.warning("peer.unreachable", peer=self._card.name, reason=reason, hint=TLS_HINT)
            pause, reported = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE), True

    def _call(self) -> tuple[bool, str]:
        """Attend until the call ends; return whether it ever stood, and why it ended."""
        node, name = self._node, self._card.name
        with self._lock:
            if self._closed.is_set():
                return False, "closed"
            channel = network.open_channel(node.home, self._card, timeouts=node.timeouts)
            self._channel = channel
            responses = PeerStub(channel).Attend(AttendRequest(process=_PROCESS))
        connected = False
        try:
            for response in responses:
                if not connected:
                    connected = True
                    node.metrics.add("attending", 1, name)
                    logs.info("peer.connected", peer=name)
                if response.HasField("offer"):
                    self._answer(self._card, response.offer)
        except grpc.RpcError as error:
            return connected, printable(error.details() or "")
        finally:
            channel.close()
            node.metrics.add("attending", -connected, name)
        return connected, "it ended the call"
