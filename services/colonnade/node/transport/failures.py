"""Errors as they travel: as a job's `Failure`, or as the status of a call."""

import grpc

from colonnade.v1.jobs_pb2 import Failure
from colonnade_core.errors import (
    CancelledError,
    ColonnadeError,
    InputError,
    NodeError,
    PolicyError,
    ProtocolError,
)

TEXT_LIMIT = 4000
TLS_HINT = "Check that it is running, that its address is right, and that each pins the other."

_ERRORS: dict[Failure.Kind.ValueType, type[ColonnadeError]] = {
    Failure.KIND_INPUT: InputError,
    Failure.KIND_POLICY: PolicyError,
    Failure.KIND_PROTOCOL: ProtocolError,
    Failure.KIND_NODE: NodeError,
    Failure.KIND_CANCELLED: CancelledError,
}
_STATUS_ERRORS: dict[grpc.StatusCode, type[ColonnadeError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InputError,
    grpc.StatusCode.NOT_FOUND: InputError,
    grpc.StatusCode.FAILED_PRECONDITION: InputError,
    grpc.StatusCode.PERMISSION_DENIED: PolicyError,
}


class RefusedCallError(NodeError):
    """Ends the call being served with this status. The caller reads the whole message."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message, public=message)
        self.code = code


def open_error(kind: type[ColonnadeError], message: str) -> ColonnadeError:
    """Return an error that other nodes may read. The message may name only nodes and limits."""
    return kind(message, public=message)


def kind_of(error: BaseException) -> Failure.Kind.ValueType:
    kinds = (kind for kind, error_type in _ERRORS.items() if isinstance(error, error_type))
    return next(kinds, Failure.KIND_NODE)


def to_error(failure: Failure) -> ColonnadeError:
    return _ERRORS.get(failure.kind, NodeError)(failure.message)


def peer_error(name: str, failure: Failure) -> ColonnadeError:
    """Return the error that a peer reported, marked with that peer's name."""
    text = printable(failure.message)
    if not text:
        text = f"{name} stopped the job. Its own log gives the cause."
    elif not text.startswith((f"{name} ", f"{name}'s ", f"{name}:")):
        text = f"{name}: {text}"
    return to_error(Failure(kind=failure.kind, message=text))


def call_error(error: grpc.RpcError, node: str) -> ColonnadeError:
    """Return the error that a failed call to `node` stands for."""
    details = printable(error.details() or "")
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        return NodeError(f"Cannot reach {node} ({details}).\n{TLS_HINT}")
    return _STATUS_ERRORS.get(error.code(), NodeError)(details)


def printable(text: str) -> str:
    """Return a peer's text, made short and unable to steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text[:TEXT_LIMIT])
