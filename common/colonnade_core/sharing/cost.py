"""Predicts an algorithm's cost by running the leader's part against silent peers."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from colonnade_core.crypto.streams import SEED_BYTES
from colonnade_core.disclosure import Disclosure, Opening, Role
from colonnade_core.linalg.arrays import Flags, Ints, Words
from colonnade_core.link import ARBITER, LEADER, Link, Payload
from colonnade_core.sharing import sorting
from colonnade_core.sharing.clear import ClearEngine
from colonnade_core.sharing.domains import Array, Domain
from colonnade_core.sharing.engine import Engine, Gather
from colonnade_core.sharing.gathering import place_bits
from colonnade_core.sharing.masking import Masking
from colonnade_core.sharing.scheduling import Item, Result, Schedule
from colonnade_core.sharing.secret_numpy import Bits, Shares
from colonnade_core.sharing.shared import SharedEngine, keep_arbiter_in_step

_Scalar = TypeVar("_Scalar", bound=np.generic)

_SECONDS_PER_BYTE = 1e-9  # What gRPC and TLS add to the arithmetic, roughly.
_SECONDS_PER_ROUND = 3e-4


@dataclass
class Cost:
    """The traffic of all parties, and the time that it would take on a fast network."""

    bytes: int = 0
    rounds: int = 0
    seconds: float = 0.0
    busiest_link_bytes: int = 0  # The most that one party sends to one other.


def estimate_cost(algorithm: Callable[[Engine], object], holders: int) -> Cost:
    """Return what `algorithm` would cost if every announced bit were false.

    Its traffic depends on sizes alone, so any data will do. Every revealed value is zero.
    """
    seed = bytes(SEED_BYTES)
    link = _SilentLink(holders)
    masking = _LeaderMasking(link, {LEADER: seed}, seed)
    engine = _EstimatingEngine(masking) if holders > 1 else ClearEngine()
    start = time.thread_time()
    algorithm(engine)
    size, rounds = link.carried.total(), int(link.depths[LEADER]) if holders > 1 else 0
    seconds = time.thread_time() - start + link.skipped_seconds
    seconds += size * _SECONDS_PER_BYTE + rounds * _SECONDS_PER_ROUND
    return Cost(size, rounds, seconds, max(link.carried.values(), default=0))


class _SilentLink(Link):
    """Counts each link's traffic, and follows how long each role's chain of messages would be."""

    def __init__(self, holders: int) -> None:
        self.party, self.holders, self.lane = LEADER, holders, ""
        self.carried: Counter[tuple[int, int]] = Counter()  # Bytes, by sender and receiver.
        self.skipped_seconds = 0.0  # Of the blocks that were counted but not run.
        self.dealt_to = LEADER
        self.depths = np.array([1, 1, 0])  # The leader's, any participant's and the arbiter's.
        self._last_sent, self._crossing = "", 0

    def send(self, peer: int, step: str, payload: Payload | NDArray[Any]) -> None:
        size = payload.nbytes if isinstance(payload, np.ndarray) else len(payload)
        self.carried[LEADER, peer] += size
        if peer <= 1:
            self._last_sent, self._crossing = step, self.depths[peer]
            self.depths[peer] = max(self.depths[peer], self.depths[LEADER] + 1)

    def receive_array(
        self, peer: int, step: str, shape: tuple[int, ...], dtype: type[_Scalar]
    ) -> NDArray[_Scalar]:
        receiver = self.dealt_to if step == "dealt" else LEADER
        self.carried[peer, receiver] += math.prod(shape) * np.dtype(dtype).itemsize
        # Where both sides send and then receive, the messages cross.
        crossed = step == self._last_sent and (self.holders == 2 or step == "own")
        depth = self._crossing if crossed else self.depths[min(peer, 1)]
        receivers = slice(2 if step == "dealt" else 1)  # Any holder may be dealt to.
        self.depths[receivers] = np.maximum(self.depths[receivers], depth + 1)
        self._last_sent = step if crossed and self.holders > 2 else ""
        return np.zeros(shape, dtype)


class _LeaderMasking(Masking):
    link: _SilentLink

    def announce(self, domain: Domain, x: Array, step: str) -> Array:
        carried, depths, size = self.link.carried, self.link.depths, domain.encode(x).nbytes
        for holder in range(self.link.holders):
            carried[holder, ARBITER] += size
            carried[ARBITER, holder] += size
        depths[ARBITER] = max(*depths[:2] + 1, depths[ARBITER])
        depths[:2] = depths[ARBITER] + 1
        return np.zeros_like(x)

    def _next_receiver(self, bits: int) -> int:
        self.link.dealt_to = super()._next_receiver(bits)
        return LEADER  # Then all traffic passes the leader, and is counted.


class _EstimatingEngine(SharedEngine):
    link: _SilentLink

    @property
    def schedule(self) -> Schedule[Engine]:
        return _EstimatingSchedule(self, self.link)

    def permit(self, disclosure: Disclosure, to: tuple[Role, ...], items: int) -> Opening:
        return Opening()

    def open_permitted(
        self, x: Shares | Bits, bits: int, to: tuple[Role, ...], withheld: Flags | None
    ) -> Words | None:
        return np.zeros_like(super().open_permitted(x, bits, to, withheld))

    def gather(self, requests: Sequence[Gather], *, paced: bool = False) -> list[list[Shares]]:
        """Count what the participants send the arbiter too."""
        carried, depths = self.link.carried, self.link.depths
        for r in requests:
            if r.owner != r.chooser and r.rows.size:
                if r.owner != LEADER:
                    sizes = (
                        table.size * bits for table, bits in zip(r.tables, r.bits, strict=True)
                    )
                    carried[r.owner, ARBITER] += sum(sizes) // 8
                if r.chooser != LEADER:
                    carried[r.chooser, ARBITER] += r.rows.size * place_bits(r) // 8
        depths[ARBITER] = max(*depths[:2] + 1, depths[ARBITER])
        return super().gather(requests, paced=paced)

    def _quickselect(self, fields: list[Words], bits: list[int], count: int) -> Ints:
        """Silent peers give no consistent order, so take the median cost of some made-up ones."""
        shape, trials = fields[0].shape, []
        for seed in range(9 if fields[0].size < 1 << 16 else 1):
            ranks, steps = np.random.default_rng(seed).random(fields[0].size), list[Ints]()

            def less(left: Ints, right: Ints, ranks: Any = ranks, steps: Any = steps) -> Any:
                steps.append(left)
                return ranks[left] < ranks[right]

            places = sorting.quickselect(shape, count, less)
            trials.append(steps)
        for step in sorted(trials, key=lambda steps: sum(map(len, steps)))[len(trials) // 2]:
            sorting.open_order(self._masking, fields, bits, step, step)
        return places


class _EstimatingSchedule(Schedule[Engine]):
    """Runs the steps in turn, and counts their exchanges as if they had run side by side."""

    def __init__(self, engine: Engine, link: _SilentLink) -> None:
        super().__init__(engine)
        self._link = link

    def _run_lanes(self, works: Sequence[Callable[[Engine], Any]]) -> list[Any]:
        link, results = self._link, []
        before = deepest = link.depths
        for work in works:
            link.depths = before.copy()
            results.append(work(self._engine))
            deepest = np.maximum(deepest, link.depths)
        link.depths = deepest
        return results

    def map_blocks(
        self,
        work: Callable[[Engine, Item], Result],
        blocks: Sequence[Item],
        *,
        one_by_one: bool = False,
    ) -> list[Result]:
        """Run the first and the last block, and count the first for those between."""
        link, before = self._link, self._link.depths.copy()

        def run(block: Item) -> Result:
            keep_arbiter_in_step(link)
            return work(self._engine, block)

        if len(blocks) < 2:
            return [run(block) for block in blocks]
        carried, start = link.carried.copy(), time.thread_time() + link.skipped_seconds
        first, skipped = run(blocks[0]), len(blocks) - 2
        for ends, size in (link.carried - carried).items():
            link.carried[ends] += size * skipped
        link.skipped_seconds += (time.thread_time() + link.skipped_seconds - start) * skipped
        after = link.depths
        link.depths = after + (after - before)[LEADER] * skipped if one_by_one else before
        last = run(blocks[-1])
        link.depths = np.maximum(link.depths, after)
        return [*[first] * (len(blocks) - 1), last]
