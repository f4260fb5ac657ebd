"""Predicts an algorithm's cost by running the leader's part against silent peers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from colonnade_core.crypto.streams import SEED_BYTES
from colonnade_core.disclosure import Disclosure, Opening, Role
from colonnade_core.linalg.arrays import Flags, Words
from colonnade_core.link import LEADER, Link, Payload
from colonnade_core.sharing.clear import ClearEngine
from colonnade_core.sharing.engine import Block, Engine, Gather, Result
from colonnade_core.sharing.gathering import place_bits
from colonnade_core.sharing.masking import Masking
from colonnade_core.sharing.secret_numpy import Bits, Shares
from colonnade_core.sharing.shared import SharedEngine

_Scalar = TypeVar("_Scalar", bound=np.generic)

_SECONDS_PER_BYTE = 1e-9  # What gRPC and TLS add to the arithmetic, roughly.
_SECONDS_PER_ROUND = 3e-4


@dataclass
class Cost:
    """The traffic of all parties, and the time that it would take on a fast network."""

    bytes: int = 0
    rounds: int = 0
    seconds: float = 0.0


def estimate_cost(algorithm: Callable[[Engine], object], holders: int) -> Cost:
    """Return what `algorithm` would cost if every announced bit were false.

    Its traffic depends on sizes alone, so any data will do. Every revealed value is zero.
    """
    cost = Cost()
    seed = bytes(SEED_BYTES)
    masking = _LeaderMasking(_SilentLink(holders, cost), {LEADER: seed}, seed)
    engine = _EstimatingEngine(masking) if holders > 1 else ClearEngine()
    start = time.thread_time()
    algorithm(engine)
    cost.seconds += time.thread_time() - start
    cost.seconds += cost.bytes * _SECONDS_PER_BYTE + cost.rounds * _SECONDS_PER_ROUND
    return cost


class _SilentLink(Link):
    def __init__(self, holders: int, cost: Cost) -> None:
        self.party, self.holders, self.lane = LEADER, holders, ""
        self.cost = cost

    def send(self, peer: int, step: str, payload: Payload | NDArray[Any]) -> None:
        self.cost.bytes += payload.nbytes if isinstance(payload, np.ndarray) else len(payload)
        if peer == 1:  # Participants can answer only the leader, so with several it takes two hops.
            self.cost.rounds += 1 if self.holders == 2 else 2

    def receive_array(
        self, peer: int, step: str, shape: tuple[int, ...], dtype: type[_Scalar]
    ) -> NDArray[_Scalar]:
        self.cost.bytes += math.prod(shape) * np.dtype(dtype).itemsize
        return np.zeros(shape, dtype)


class _LeaderMasking(Masking):
    def _next_receiver(self, bits: int) -> int:
        return LEADER  # Then all traffic passes the leader, and is counted.


class _EstimatingEngine(SharedEngine):
    _link: _SilentLink

    def _permit(self, disclosure: Disclosure, to: tuple[Role, ...], items: int) -> Opening:
        return Opening()

    def _open(
        self, x: Shares | Bits, bits: int, to: tuple[Role, ...], withheld: Flags | None
    ) -> Words | None:
        return np.zeros_like(super()._open(x, bits, to, withheld))

    def gather(self, requests: Sequence[Gather]) -> list[list[Shares]]:
        """Count what the participants send the arbiter too."""
        for r in requests:
            if r.owner != r.chooser and r.rows.size:
                offered = sum(
                    table.size * bits for table, bits in zip(r.tables, r.bits, strict=True)
                )
                self._link.cost.bytes += offered // 8 * (r.owner != LEADER)
                self._link.cost.bytes += r.rows.size * place_bits(r) // 8 * (r.chooser != LEADER)
        self._link.cost.rounds += 2
        return super().gather(requests)

    def map_blocks(
        self,
        work: Callable[[Engine, Block], Result],
        blocks: Sequence[Block],
        *,
        one_by_one: bool = False,
    ) -> list[Result]:
        """Run the first and the last block, and count the first for those between."""
        if len(blocks) < 2:
            return [work(self, block) for block in blocks]
        cost = self._link.cost
        sent, rounds, start = cost.bytes, cost.rounds, time.thread_time() + cost.seconds
        first = work(self, blocks[0])
        cost.bytes += (cost.bytes - sent) * (len(blocks) - 2)
        cost.seconds += (time.thread_time() + cost.seconds - start) * (len(blocks) - 2)
        cost.rounds = rounds + one_by_one * (cost.rounds - rounds) * (len(blocks) - 1)
        return [*[first] * (len(blocks) - 1), work(self, blocks[-1])]
