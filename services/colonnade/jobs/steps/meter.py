"""What a stretch of a job costs one party."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from colonnade_core.link import Link


@dataclass(frozen=True)
class Usage:
    """A party's clock and counters at one moment or, subtracted, over a stretch."""

    seconds: float
    rounds: int
    sent: Counter[int]
    received: Counter[int]

    @classmethod
    def of(cls, link: Link) -> "Usage":
        traffic = link.traffic
        with traffic.lock:
            return cls(time.perf_counter(), link.rounds, +traffic.sent, +traffic.received)

    def __sub__(self, earlier: "Usage") -> "Usage":
        return Usage(
            self.seconds - earlier.seconds,
            self.rounds - earlier.rounds,
            self.sent - earlier.sent,
            self.received - earlier.received,
        )


class Meter:
    """Times a job's alignments apart from its work."""

    def __init__(self, link: Link) -> None:
        self._link, self._aligned = link, Usage.of(link)
        self.align_seconds = 0.0

    @contextmanager
    def aligning(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._aligned = Usage.of(self._link)
        self.align_seconds += self._aligned.seconds - start

    def since_alignment(self) -> Usage:
        return Usage.of(self._link) - self._aligned
