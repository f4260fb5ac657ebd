"""Vertical federated k-means, k-medoids and kNN."""

from importlib import import_module
from typing import TYPE_CHECKING

from colonnade_core.errors import (
    CancelledError,
    ColonnadeError,
    InputError,
    NodeError,
    PolicyError,
    ProtocolError,
)

if TYPE_CHECKING:
    from colonnade.client.connection import connect
    from colonnade.client.estimator import KMeans, KMedoids, KNeighborsClassifier, NotFittedError
    from colonnade.client.federation import Federation, Joined, Scorer
    from colonnade.client.one_machine import local_federation
    from colonnade.client.result import Result
    from colonnade.client.source import Source
else:
    # Every node and command imports this package, and few of them need the client.
    _MODULES = {
        "Federation": "federation",
        "Joined": "federation",
        "KMeans": "estimator",
        "KMedoids": "estimator",
        "KNeighborsClassifier": "estimator",
        "NotFittedError": "estimator",
        "Result": "result",
        "Scorer": "federation",
        "Source": "source",
        "connect": "connection",
        "local_federation": "one_machine",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'colonnade' has no attribute {name!r}")
        return getattr(import_module(f"colonnade.client.{_MODULES[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "CancelledError",
    "ColonnadeError",
    "Federation",
    "InputError",
    "Joined",
    "KMeans",
    "KMedoids",
    "KNeighborsClassifier",
    "NodeError",
    "NotFittedError",
    "PolicyError",
    "ProtocolError",
    "Result",
    "Scorer",
    "Source",
    "connect",
    "local_federation",
]
