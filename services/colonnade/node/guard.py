"""Who may call what. Every call passes here, and a service that is not listed is closed."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import grpc

from colonnade.home import Card, Home, Role
from colonnade.home.identity.cards import fingerprint
from colonnade.node import logs
from colonnade.node.metrics import Metrics
from colonnade.node.transport.failures import RefusedCallError
from colonnade.node.transport.network import EXCHANGE_SHARD, HEALTH_SERVICE, certificate
from colonnade_core.errors import ColonnadeError, InputError

CALLS_PER_CALLER = 128

_Status = grpc.StatusCode
_STATUS_LIMIT = 800  # Characters. A status travels as metadata, whose size gRPC limits.
_admitted: ContextVar[Card] = ContextVar("admitted")
_NO_DETAILS = "The node failed. Its own log gives the cause."


def caller(home: Home, context: grpc.ServicerContext) -> Card:
    """Return the pinned card of the certificate presented. A valid chain alone is not enough."""
    if (card := home.trust.identify(certificate(context))) is None:
        raise RefusedCallError(_Status.UNAUTHENTICATED, "This certificate is not pinned here.")
    return card


def admitted() -> Card:
    """Return the caller that the guard has admitted to this thread's call."""
    return _admitted.get()


class Guard(grpc.ServerInterceptor):
    """Admits a call by its caller's role, and turns a servicer's errors into statuses."""

    def __init__(self, home: Home, metrics: Metrics, roles: Mapping[str, tuple[Role, ...]]) -> None:
        """`roles` gives the roles allowed, by the start of a method's full name."""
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
            with self._admitted(details.method, context):
                return behaviour(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._admitted(details.method, context):
                yield from behaviour(request, context)

        coders = handler.request_deserializer, handler.response_serializer
        if handler.unary_unary:
            return grpc.unary_unary_rpc_method_handler(answer, *coders)
        if handler.unary_stream:
            return grpc.unary_stream_rpc_method_handler(stream, *coders)
        return grpc.stream_stream_rpc_method_handler(stream, *coders)

    @contextmanager
    def _admitted(self, method: str, context: grpc.ServicerContext) -> Iterator[None]:
        card = None
        try:
            card = self._authorise(method, context)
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
        if method.startswith(HEALTH_SERVICE) and self._is_own(context):
            return self._home.card
        card = caller(self._home, context)
        if not any(method.startswith(at) and card.role in may for at, may in self._roles.items()):
            message = f"{card.name} is pinned with the role {card.role}, which may not call this."
            raise RefusedCallError(_Status.PERMISSION_DENIED, message)
        return card

    def _is_own(self, context: grpc.ServicerContext) -> bool:
        return fingerprint(certificate(context)) == self._home.identity.key().fingerprint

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
