"""A node's connection to its organisation's Ray cluster, which schedules all that it is given."""

import os
import threading
from collections.abc import Callable
from typing import Any

import grpc

from colonnade.node.transport.version import own_version
from colonnade_core.errors import NodeError

UNUSABLE = "Its Ray cluster cannot be used. Its own log gives the cause."
_PROBE_SECONDS = 10
_ANY_CALL = "/ray.rpc.NodeInfoGcsService/GetAllNodeInfo"


class RayCluster:
    def __init__(self, address: str) -> None:
        self._address, self._lock = address, threading.Lock()
        self._ray: Any = None
        self._functions: dict[object, Any] = {}

    def size(self) -> int:
        """Return how many shards it can run at once."""
        if not (cores := int(self.connect().cluster_resources().get("CPU", 0))):
            raise self._error("has no worker")
        return cores

    def check(self) -> str:
        """Run a task, and say what was found."""
        ray, cores = self.connect(), self.size()
        task = self.remote(check_release)(own_version())
        try:
            ray.get(task, timeout=6 * _PROBE_SECONDS)
        except ray.exceptions.RayError as error:
            raise self._error(f"cannot run Colonnade ({cause_of(error)})") from None
        return f"{self._address} asks for authentication, and has {cores} cores with this release"

    def remote(self, function: Callable[..., Any], **options: Any) -> Any:
        """Return a function that starts a task. Ray keeps each that it is given for ever."""
        if function not in self._functions:
            self._functions[function] = self.connect().remote(function).options(**options).remote
        return self._functions[function]

    def connect(self) -> Any:
        with self._lock:
            if self._ray is None:
                self._check_authentication()
                os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
                try:
                    import ray
                except ImportError:
                    raise self._error("needs the extra colonnade[ray] on this node") from None
                try:
                    ray.init(self._address, log_to_driver=False, logging_level="ERROR")
                except (ray.exceptions.RayError, ConnectionError, RuntimeError) as error:
                    raise self._error(f"cannot be joined ({error})") from None
                self._ray = ray
            return self._ray

    def _check_authentication(self) -> None:
        """Call it as a stranger would, and expect to be turned away."""
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"dns:///{self._address}", options) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_ANY_CALL)
            try:
                call(b"", timeout=_PROBE_SECONDS)
            except grpc.RpcError as error:
                wants_tls = os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")
                if error.code() == grpc.StatusCode.UNAUTHENTICATED or (
                    wants_tls and error.code() == grpc.StatusCode.UNAVAILABLE
                ):
                    return
                raise self._error(f"does not answer ({error.details()})") from None
        raise self._error(
            "has no authentication, so whoever reaches it could read the data. Start it, and "
            "this node, with RAY_AUTH_MODE=token"
        )

    def _error(self, fault: str) -> NodeError:
        return NodeError(f"The Ray cluster at {self._address} {fault}.", public=UNUSABLE)


def cause_of(error: Exception) -> str:
    """Return the last line of an error, which from a worker is a whole traceback."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def check_release(version: str) -> None:
    """In a worker, refuse a task from a node of another release."""
    if version != own_version():
        fault = f"A Ray worker has Colonnade {own_version()}, and its node {version}."
        raise NodeError(fault, public=UNUSABLE)
