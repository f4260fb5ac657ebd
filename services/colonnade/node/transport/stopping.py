"""Passes the end of a job, or of one try at a shard, on to work that goes on elsewhere."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Stop = Callable[[BaseException], None]


class StopSignal:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stops: set[Stop] = set()
        self._error: BaseException | None = None

    def stop(self, error: BaseException) -> None:
        with self._lock:
            self._error, stops = error, list(self._stops)
        for stop in stops:
            stop(error)

    @contextmanager
    def stopping(self, stop: Stop) -> Iterator[None]:
        with self._lock:
            self._stops.add(stop)
            error = self._error
        try:
            if error is not None:
                stop(error)
            yield
        finally:
            with self._lock:
                self._stops.remove(stop)
