"""What the nodes that listen share: the server, Greet, health, reflection, and a call's start."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from colonnade.home import ROLES, Card, Home, Role
from colonnade.node.base import Node
from colonnade.node.guard import Guard, caller
from colonnade.node.transport import network
from colonnade.node.transport.failures import RefusedCallError
from colonnade.node.transport.network import HEALTH_SERVICE, PEER_SERVICE
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import own_version
from colonnade.v1.peer_pb2 import Envelope, GreetRequest, GreetResponse
from colonnade_core.errors import InputError

_OPEN_TO_ALL = (f"/{PEER_SERVICE}/Greet", HEALTH_SERVICE, f"/{reflection.SERVICE_NAME}/")


class Listener(Node):
    ROLES_BY_METHOD: ClassVar[Mapping[str, tuple[Role, ...]]]
    SERVICES: tuple[str, ...] = (PEER_SERVICE,)  # As named to health checks and reflection.

    def __init__(self, home: Home, timeouts: Timeouts) -> None:
        super().__init__(home, timeouts)
        if not home.config.bind:
            raise InputError(
                f"{self.name} must listen, but has no address. Set `address` in "
                f"{home.path / 'config.toml'}."
            )
        roles = {**dict.fromkeys(_OPEN_TO_ALL, ROLES), **self.ROLES_BY_METHOD}
        guard = Guard(home, self.metrics, roles)
        self.server, self.port = network.open_server(home, timeouts, guard, self.reception.roots)
        self.reception.serve_on(self.server)
        self._health = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        coders = GreetRequest.FromString, GreetResponse.SerializeToString
        self.add_peer_method("Greet", grpc.unary_unary_rpc_method_handler(self._greet, *coders))
        # Envelopes stay bytes here; `wire` reads and writes them.
        self.add_peer_method("Exchange", grpc.stream_stream_rpc_method_handler(self._exchange))

    def add_peer_method(self, name: str, handler: "grpc.RpcMethodHandler[Any, Any]") -> None:
        service = grpc.method_handlers_generic_handler(PEER_SERVICE, {name: handler})
        self.server.add_generic_rpc_handlers([service])

    def start(self) -> None:
        for service in self.SERVICES:
            self._health.set(service, "SERVING")  # type: ignore[arg-type]
        names = [*self.SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self.server)
        self.server.start()

    def drain(self) -> None:
        super().drain()
        self._health.enter_graceful_shutdown()

    def close(self) -> None:
        self.server.stop(grace=1).wait()

    @abstractmethod
    def exchange(
        self, card: Card, greeting: Envelope, rest: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        """Serve an Exchange call, of which the first envelope has been read."""

    def _exchange(
        self, incoming: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        try:
            greeting = Envelope.FromString(next(incoming, b""))
        except DecodeError:
            greeting = Envelope()
        if greeting.WhichOneof("signal") not in ("open", "join") or greeting.payloads:
            message = "An Exchange call starts with Open or Join."
            raise RefusedCallError(grpc.StatusCode.INVALID_ARGUMENT, message)
        return self.exchange(caller(self.home, context), greeting, incoming, context)

    def _greet(self, request: GreetRequest, context: grpc.ServicerContext) -> GreetResponse:
        return GreetResponse(name=self.name, version=own_version())
