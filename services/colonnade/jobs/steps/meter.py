"""What a stretch of a job costs one party."""

import time
from collections import Counter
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
