"""The envelopes that a peer has yet to acknowledge, kept to be sent again after a cut."""

import threading
from collections import deque

# Far more than a link holds in flight. Only a peer that never acknowledges loses any.
RESEND_LIMIT = 128 << 20


class ResendBuffer:
    """Envelopes are numbered from 0, over all the calls of one stream."""

    def __init__(self) -> None:
        self.first = 0  # The number of the oldest that is kept.
        self._kept: deque[bytes] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, envelope: bytes) -> None:
        with self._lock:
            self._kept.append(envelope)
            self._bytes += len(envelope)
            while self._bytes > RESEND_LIMIT:
                self._drop_oldest()

    def acknowledge(self, count: int) -> None:
        with self._lock:
            while self._kept and self.first < count:
                self._drop_oldest()

    def get(self, number: int) -> bytes | None:
        """Return None for one that is yet to be added, and nothing for one that the peer has."""
        with self._lock:
            if number < self.first:
                return b""
            place = number - self.first
            return self._kept[place] if place < len(self._kept) else None

    def _drop_oldest(self) -> None:
        self._bytes -= len(self._kept.popleft())
        self.first += 1
