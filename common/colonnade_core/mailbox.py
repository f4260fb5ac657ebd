"""Where frames wait between a transport's reader and the protocol."""

import threading
from queue import SimpleQueue

from colonnade_core.link import Frame


class Mailbox:
    """One party's incoming frames, in order for each peer and lane."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[tuple[int, str], SimpleQueue[Frame | None]] = {}
        self._error: BaseException | None = None

    def put(self, peer: int, frame: Frame) -> None:
        with self._lock:
            if self._error is None:
                self._queues.setdefault((peer, frame.lane), SimpleQueue()).put(frame)

    def take(self, peer: int, lane: str) -> Frame:
        with self._lock:
            self.raise_if_failed()
            queue = self._queues.setdefault((peer, lane), SimpleQueue())
        frame = queue.get()
        with self._lock:
            self.raise_if_failed()
            assert frame is not None
            if queue.empty():  # A long job opens many lanes; each has a single reader.
                del self._queues[peer, lane]
        return frame

    def fail(self, error: BaseException) -> None:
        """Wake every reader with the first error given, and drop what is waiting."""
        with self._lock:
            self._error = self._error or error
            for queue in self._queues.values():
                queue.put(None)
            self._queues.clear()

    def raise_if_failed(self) -> None:
        if self._error is not None:
            raise self._error
