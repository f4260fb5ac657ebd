"""The schedule of a job on shares: each step has a lane, with messages and masks of its own."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from colonnade_core import spill
from colonnade_core.link import ARBITER, LEADER, Link
from colonnade_core.sharing.engine import SHUFFLED_ORDER, Engine
from colonnade_core.sharing.masking import Masking
from colonnade_core.sharing.scheduling import BLOCKS_IN_FLIGHT, Item, Result, Schedule

_MakeEngine = Callable[[Masking], Engine]


class Lanes(Schedule[Engine]):
    def __init__(self, engine: Engine, masking: Masking, make_engine: _MakeEngine) -> None:
        super().__init__(engine)
        self._masking, self._link, self._make_engine = masking, masking.link, make_engine

    def map_blocks(
        self,
        work: Callable[[Engine, Item], Result],
        blocks: Sequence[Item],
        *,
        one_by_one: bool = False,
    ) -> list[Result]:
        name = next(self._masking.forks)

        def run(number: int) -> tuple[Result, int]:
            def paced(engine: Engine) -> Result:
                keep_arbiter_in_step(lane.link)
                return work(engine, blocks[number])

            lane = self._masking.fork(f"{name}.{number}")
            return self._run(paced, lane)

        if one_by_one or len(blocks) < 2:
            return self._collect(map(run, range(len(blocks))))
        with spill.thread_pool(BLOCKS_IN_FLIGHT, "block") as pool:
            return self._collect(list(pool.map(run, range(len(blocks)))))

    def on_workers(
        self,
        work: Callable[[Engine, Item], Result],
        blocks: Sequence[Item],
        *,
        reused: bool = False,
        one_by_one: bool = False,
    ) -> list[Result] | None:
        if self._link.workers is None or len(blocks) <= BLOCKS_IN_FLIGHT:
            return None
        seeds, make_engine = self._masking.seeds, self._make_engine

        def run_shard(link: Link, some: Sequence[Item]) -> list[Result]:
            link.declarations.declare(SHUFFLED_ORDER)  # It says nothing of the data.
            engine = make_engine(Masking(link, *seeds))
            return engine.schedule.map_blocks(work, some, one_by_one=one_by_one)

        return self._link.workers.map(self._link, run_shard, blocks, reused=reused)

    def _run_lanes(self, works: Sequence[Callable[[Engine], Any]]) -> list[Any]:
        if len(works) == 1:
            return super()._run_lanes(works)
        name = next(self._masking.forks)
        lanes = [self._masking.fork(f"{name}.{number}") for number in range(len(works))]
        with spill.thread_pool(len(works) - 1, "lane") as pool:
            others = pool.map(self._run, works[1:], lanes[1:])
            return self._collect([self._run(works[0], lanes[0]), *others])

    def _run(self, work: Callable[[Engine], Result], lane: Masking) -> tuple[Result, int]:
        """Return the result, and the length of the lane's chain of messages."""
        try:
            return work(self._make_engine(lane)), lane.link.rounds
        except BaseException as error:
            self._link.transport.abort(error)  # The other lanes may be waiting for a peer.
            raise

    def _collect(self, done: Iterable[tuple[Result, int]]) -> list[Result]:
        results = []
        for result, rounds in done:
            results.append(result)
            self._link.rounds = max(self._link.rounds, rounds)
        return results


def keep_arbiter_in_step(link: Link) -> None:
    """Make the arbiter wait for the leader, or what it deals would fill the holders' memory."""
    if link.party == LEADER:
        link.send(ARBITER, "ready", b"")
    elif link.party == ARBITER:
        link.receive(LEADER, "ready", 0)
