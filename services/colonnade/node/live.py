"""A partner's room for sessions of live scoring. They mostly wait, so they take no job's turn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from colonnade.node.base import Node
from colonnade.node.failures import open_error
from colonnade.node.transport import JobTransport
from colonnade_core.errors import NodeError

_ROOM_SECONDS = 2  # For a session that is ending to make room.


class LiveSessions:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._changed = threading.Condition()
        self._open: set[JobTransport] = set()

    @contextmanager
    def holding(self, transport: JobTransport) -> Iterator[None]:
        """Admit a session, if its business node has fewer here than the limit of jobs."""
        node, most = self._node, self._node.home.config.limits.concurrent_jobs

        def has_room() -> bool:
            return sum(each.leader == transport.leader for each in self._open) < most

        node.await_warm()
        with self._changed:
            if not self._changed.wait_for(has_room, _ROOM_SECONDS):
                message = (
                    f"{node.name} keeps at most {most} sessions of live scoring for one business "
                    "node (limits.concurrent_jobs in its config.toml)."
                )
                raise open_error(NodeError, message)
            if node.draining:
                raise node.stopping_error()
            self._open.add(transport)
        try:
            yield
        finally:
            with self._changed:
                self._open.remove(transport)
                self._changed.notify_all()

    def stop(self) -> None:
        """End them all, as none would end by itself before the node does."""
        with self._changed:
            for transport in self._open:
                transport.stop(self._node.stopping_error())
