"""What the nodes that listen share: the server, who may call what, Greet, health and reflection."""

import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from colonnade.home import ROLES, Card, Home, Role
from colonnade.home.identity.cards import fingerprint
from colonnade.node import logs
from colonnade.node.base import Node
from colonnade.node.metrics import Metrics
from colonnade.node.transport import network
from colonnade.node.transport.failures import RefusedCallError
from colonnade.node.transport.network import (
    EXCHANGE_SHARD,
    HEALTH_SERVICE,
    PEER_SERVICE,
    certificate,
)
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import own_version
from colonnade.v1.peer_pb2 import Envelope, GreetRequest, GreetResponse
from colonnade_core.errors import ColonnadeError, InputError

_OPEN_TO_ALL = (f"/{PEER_SERVICE}/Greet", HEALTH_SERVICE, f"/{reflection.SERVICE_NAME}/")

_SCORE = "/colonnade.v1.Jobs/Score"

CALLS_PER_CALLER = 128

_Status = grpc.StatusCode
_STATUS_LIMIT = 800  # Characters. A status travels as metadata, whose size gRPC limits.
_admitted: ContextVar[Card] = ContextVar("admitted")
_NO_DETAILS = "The node failed. Its own log gives the cause."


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

    def _greet(self, request: GreetRequest, context: grpc.ServicerContext) -> GreetResponse:
        return GreetResponse(name=self.name, version=own_version())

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


def caller(home: Home, context: grpc.ServicerContext) -> Card:
    """Return the pinned card of the certificate presented. A valid chain alone is not enough."""
    if (card := home.trust.identify(certificate(context))) is None:
        raise RefusedCallError(_Status.UNAUTHENTICATED, "This certificate is not pinned here.")
    return card


def admitted() -> Card:
    """Return the caller that the guard has admitted to this thread's call."""
    return _admitted.get()


class Guard(grpc.ServerInterceptor):
    """Admits every call by its caller's role, and turns a servicer's errors into statuses."""

    def __init__(self, home: Home, metrics: Metrics, roles: Mapping[str, tuple[Role, ...]]) -> None:
        """`roles` gives the roles allowed, by the start of a method's name. All else is closed."""
        self._home, self._metrics, self._roles = home, metrics, roles
        self._open_calls: Counter[str] = Counter()
        self._lock = threading.Lock()

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], details: Any
    ) -> Any:
        handler = continuation(details)
        if handler is None or details.method == EXCHANGE_SHARD:  # `Reception` admits workers.
            return handler
        behaviour = handler.unary_unary or handler.unary_stream or handler.stream_stream

        def answer(request: Any, context: grpc.ServicerContext) -> Any:
            with self._admitted(details.method, request, context):
                return behaviour(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._admitted(details.method, request, context):
                yield from behaviour(request, context)

        coders = handler.request_deserializer, handler.response_serializer
        if handler.unary_unary:
            return grpc.unary_unary_rpc_method_handler(answer, *coders)
        if handler.unary_stream:
            return grpc.unary_stream_rpc_method_handler(stream, *coders)
        return grpc.stream_stream_rpc_method_handler(stream, *coders)

    @contextmanager
    def _admitted(self, method: str, request: Any, context: grpc.ServicerContext) -> Iterator[None]:
        card = None
        try:
            card = self._authorise(method, context)
            if card.role == "client":
                self._check_limit(card.name, method, request)
            _admitted.set(card)
            with self._counted(card.name):
                yield
        except grpc.RpcError:
            raise  # The caller has gone.
        except ColonnadeError as error:
            own_client = card is not None and card.role == "client"
            code = _Status.INVALID_ARGUMENT if isinstance(error, InputError) else _Status.ABORTED
            text = str(error) if own_client else error.public or _NO_DETAILS
            if isinstance(error, RefusedCallError):
                code = error.code
            # The full message may quote a client's IDs and cells, so it stays out of the log.
            reason = (error.public or type(error).__name__) if own_client else error
            self._metrics.add("refused_calls", 1, code.name)
            logs.warning(
                "call.refused", method=method, code=code.name, address=context.peer(), reason=reason
            )
            context.abort(code, text[:_STATUS_LIMIT])
        except Exception as error:
            logs.crash("call.crashed", error, method=method)
            context.abort(_Status.INTERNAL, _NO_DETAILS)

    def _authorise(self, method: str, context: grpc.ServicerContext) -> Card:
        if method.startswith(HEALTH_SERVICE) and (
            fingerprint(certificate(context)) == self._home.identity.key().fingerprint
        ):
            return self._home.card
        card = caller(self._home, context)
        if not any(method.startswith(at) and card.role in may for at, may in self._roles.items()):
            message = f"{card.name} is pinned with the role {card.role}, which may not call this."
            raise RefusedCallError(_Status.PERMISSION_DENIED, message)
        return card

    def _check_limit(self, client: str, method: str, request: Any) -> None:
        """Refuse a limited client every call but Score with one of its models."""
        models = self._home.trust.score_only(client)
        if models and not (method == _SCORE and request.model in models):
            self._home.audit.record("call.refused", asked_by=client, method=method)
            message = (
                f"{client} is pinned only for live scoring with: {', '.join(models)}. The operator "
                f"of {self._home.config.name} can change that with `colonnade trust`."
            )
            raise RefusedCallError(_Status.PERMISSION_DENIED, message)

    @contextmanager
    def _counted(self, name: str) -> Iterator[None]:
        with self._lock:
            if self._open_calls[name] >= CALLS_PER_CALLER:
                message = f"{name} has {CALLS_PER_CALLER} calls open, which is the limit."
                raise RefusedCallError(_Status.RESOURCE_EXHAUSTED, message)
            self._open_calls[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_calls[name] -= 1
