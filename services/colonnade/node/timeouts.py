"""How long a node waits. No limit applies to a partner that is slow but answers pings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

    join: float = 20  # For a partner to turn up for a job.
    silence: float = 20  # For any sign of life on an open connection.
    drain: float = 60  # For running jobs to end after SIGTERM.
    idle: float = 60  # For another job to reuse the memory of the last, before giving it back.


DEFAULT_TIMEOUTS = Timeouts()
