"""What a stretch of a job costs one party."""

import time
from collections import Counter
from dataclasses import dataclass

from colonnade_core.link import Link


@dataclass(frozen=True)
class Reading:
    """A party's clock and counters at one moment or, subtracted, over a stretch."""

    seconds: float
    rounds: int
    sent: Counter[int]
    received: Counter[int]

    @classmethod
    def of(cls, link: Link) -> "Reading":
        traffic = link.traffic
        with traffic.lock:
            return cls(time.perf_counter(), link.rounds, +traffic.sent, +traffic.received)

    def __sub__(self, earlier: "Reading") -> "Reading":
        return Reading(
            self.seconds - earlier.seconds,
            self.rounds - earlier.rounds,
            self.sent - earlier.sent,
            self.received - earlier.received,
        )
