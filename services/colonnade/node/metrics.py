"""What a node counts, and the page from which Prometheus reads it."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from colonnade_core.errors import NodeError

if TYPE_CHECKING:
    from prometheus_client import Metric

# Name, type, labels and help. Labels hold the names of pinned nodes and nothing from any data.
_FAMILIES = [
    ("jobs", "counter", ["outcome"], "Jobs that have ended, by outcome."),
    ("job_seconds", "counter", [], "Time spent in jobs that have ended."),
    ("jobs_running", "gauge", [], "Jobs that this node is part of."),
    ("jobs_queued", "gauge", [], "Jobs that wait in the business node's queue."),
    ("jobs_waiting", "gauge", [], "Jobs that wait for this node's owner to approve them."),
    ("sent_bytes", "counter", ["peer"], "Bytes sent in jobs that have ended."),
    ("received_bytes", "counter", ["peer"], "Bytes received in jobs that have ended."),
    ("attending", "gauge", ["peer"], "Standing calls between participant and business node."),
    ("refused_calls", "counter", ["code"], "Calls refused, by gRPC status."),
]


class Metrics:
    """Plain sums, so that a node without a metrics page never loads the Prometheus client."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[str, dict[tuple[str, ...], float]] = {
            name: defaultdict(float, {} if labels else {(): 0}) for name, _, labels, _ in _FAMILIES
        }

    def add(self, name: str, amount: float, *labels: str) -> None:
        with self._lock:
            self._values[name][labels] += amount

    def set(self, name: str, value: float) -> None:
        with self._lock:
            self._values[name][()] = value

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, kind, labels, text in _FAMILIES:
            make = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
            family = make(f"colonnade_{name}", text, labels=labels)
            with self._lock:
                for label_values, value in self._values[name].items():
                    family.add_metric(label_values, value)
            yield family

    def publish(self, address: str) -> int:
        """Serve the page over HTTP at HOST:PORT, and return the port."""
        from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        host, _, port = address.rpartition(":")
        try:
            server, _ = start_http_server(int(port), host.strip("[]"), registry)
        except OSError as error:
            raise NodeError(f"Cannot serve metrics at {address}: {error.strerror}.") from None
        return server.server_port
