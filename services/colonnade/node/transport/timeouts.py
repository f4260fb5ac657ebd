"""How long a node waits. No limit applies to a partner that is slow but answers pings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

    join: float = 30  # For a partner to turn up for a job.
    silence: float = 20  # For any sign of life on an open connection.
    resume: float = 30  # For a job's broken connection to be made again.
    drain: float = 60  # For running jobs to end after SIGTERM.
    idle: float = 60  # For another job to reuse the memory of the last, before giving it back.
    session: float = 900  # For another call of live scoring, before its session ends.


DEFAULT_TIMEOUTS = Timeouts()
LOCAL_TIMEOUTS = Timeouts(resume=0)  # On one machine, a broken connection is a dead node.
