"""What an owner asks of an overlap before anyone may learn it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from colonnade_core.disclosure import HOLDERS, Disclosure
from colonnade_core.errors import PolicyError
from colonnade_core.link import LEADER

MAX_IDS = 100_000_000

Limit = Literal["min_rows", "max_ratio"]


MATCHES = Disclosure("which IDs every holder has", HOLDERS)
MATCH_COUNT = Disclosure("how many IDs every holder has", HOLDERS)


class OverlapRefusedError(PolicyError):
    """The overlap breaks one of an owner's limits. It quotes no size, as that is the secret."""

    def __init__(self, limit: Limit) -> None:
        reason = {
            "min_rows": "too few IDs match",
            "max_ratio": "a partner's list is too long for the IDs that match",
        }[limit]
        message = f"A holder refused the alignment: {reason}."
        super().__init__(message, public=message)
        self.limit = limit


@dataclass(frozen=True)
class OverlapLimits:
    """One owner's limits, which keep a partner from probing for its IDs."""

    min_rows: int = 0
    max_ratio: float = math.inf  # Of another holder's list to the overlap.
    leader_only: bool = False  # For queries, where only the leader's list is a question.

    def least_overlap(self, owner: int, sizes: Mapping[int, int]) -> tuple[float, Limit]:
        """Return the overlap that the stricter limit asks for. `sizes` are the lists', by party."""
        judged = [LEADER] if self.leader_only else sizes
        longest = max((sizes.get(party, 0) for party in judged if party != owner), default=0)
        if longest <= self.max_ratio * max(self.min_rows, 1):
            return self.min_rows, "min_rows"
        return longest / self.max_ratio if self.max_ratio else math.inf, "max_ratio"

    def check(self, owner: int, overlap: int, sizes: Mapping[int, int]) -> None:
        least, limit = self.least_overlap(owner, sizes)
        if overlap < least:
            raise OverlapRefusedError(limit)
