"""Questions to a running node: can it be reached, and is it well?"""

import time

import grpc

from colonnade.home import Card, Home, Key
from colonnade.home.names import split_address
from colonnade.node.transport.failures import printable
from colonnade.node.transport.network import open_channel
from colonnade.node.transport.version import check_version
from colonnade.v1.peer_pb2 import GreetRequest
from colonnade.v1.peer_pb2_grpc import PeerStub
from colonnade_core.errors import NodeError

HEARTBEAT = "heartbeat"  # A participant has no port, so it touches this file in its home.
_HEARTBEAT_SECONDS = 15
ATTENDING = "attending"  # A business node lists in this file the participants that are connected.
_RECONNECT_SECONDS = 3  # A participant calls again within a second.


def probe(
    home: Home,
    card: Card,
    address: str | None = None,
    timeout: float = 5,
    *,
    key: Key | None = None,
) -> None:
    """Raise NodeError, naming what blocks the path, unless both ends accept each other."""
    with open_channel(home, card, address, key=key) as channel:
        try:
            answer = PeerStub(channel).Greet(GreetRequest(), timeout=timeout)
        except grpc.RpcError as error:
            cause = _diagnose(error, home.config.name, card.name)
            raise NodeError(f"{card.name} at {address or card.address}: {cause}") from None
    check_version(home.config.name, card.name, answer.version)


def _diagnose(error: grpc.RpcError, own_name: str, name: str) -> str:
    """Find the cause in gRPC's text, since every failure to connect has the same status."""
    details = printable(error.details() or "")
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return "no answer. A firewall may be dropping the traffic, or the node is frozen."
    if "Connection refused" in details:
        return "nothing listens there. Start the node, or fix the address."
    if "resolving" in details or "DNS" in details:
        return "the host's name does not resolve."
    if "CERTIFICATE_VERIFY_FAILED" in details:
        return f"its certificate is not the pinned one. Pin the present card of {name}."
    if any(sign in details for sign in ("Socket closed", "reset by peer", "Broken pipe", "pinned")):
        return f"it refuses this certificate. It must pin the present card of {own_name}."
    return details


def check_health(home: Home) -> None:
    """Raise NodeError unless the node of this home is serving."""
    is_serving = _has_heartbeat if home.config.role == "participant" else _answers_health_check
    if not is_serving(home):
        raise NodeError(f"{home.config.name} is not serving.")


def check_attending(home: Home, name: str) -> None:
    """Raise NodeError unless a participant is connected to this home's running business node."""
    deadline = time.monotonic() + _RECONNECT_SECONDS
    while name not in (home.path / ATTENDING).read_text().split():
        if time.monotonic() > deadline:
            raise NodeError(
                f"{name} is not connected, so its jobs cannot run. Its node is down or cannot "
                "reach this one: its owner can tell which with `colonnade doctor`."
            )
        time.sleep(0.1)


def has_crashed(home: Home) -> bool:
    """A participant that stops in good order removes its heartbeat, and a killed one cannot."""
    return (home.path / HEARTBEAT).exists() and not _has_heartbeat(home)


def _has_heartbeat(home: Home) -> bool:
    try:
        return time.time() - (home.path / HEARTBEAT).stat().st_mtime < _HEARTBEAT_SECONDS
    except FileNotFoundError:
        return False


def _answers_health_check(home: Home) -> bool:
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    host, port = split_address(home.config.bind)
    address = f"127.0.0.1:{port}" if host in ("::", "0.0.0.0") else home.config.bind
    with open_channel(home, home.card, address) as channel:
        try:
            check = HealthStub(channel).Check  # type: ignore[attr-defined]
            answer = check(HealthCheckRequest(), timeout=5)
        except grpc.RpcError:
            return False
    return bool(answer.status == HealthCheckResponse.SERVING)
