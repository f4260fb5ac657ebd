"""Where and when an algorithm's independent steps run. No result depends on it.

Each step is a function of an engine, and must use the engine that it is given.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

_Engine = TypeVar("_Engine")
Item = TypeVar("Item")
Result = TypeVar("Result")
Other = TypeVar("Other")

BLOCKS_IN_FLIGHT = 4  # Enough that one block's waiting is filled by the others' traffic.


class Schedule(Generic[_Engine]):
    """This one runs the steps in turn, which suits a job with no peer to wait for."""

    def __init__(self, engine: _Engine) -> None:
        self._engine = engine

    def map_blocks(
        self,
        work: Callable[[_Engine, Item], Result],
        blocks: Sequence[Item],
        *,
        one_by_one: bool = False,
    ) -> list[Result]:
        """Run `work` on each block in this process. All but the last must be of one size."""
        return [work(self._engine, block) for block in blocks]

    def map_shards(
        self, work: Callable[..., Result], *blocks: Sequence[Any], reused: bool = False
    ) -> list[Result]:
        """Run `work` on each block of one or more lists, on workers if the job has any.

        `work` may run more than once, so it must open nothing. All that it refers to is copied to
        each worker. Results that are `reused` as the blocks of later passes stay there too.
        """
        work, zipped = partial(_unpacking, work), list(zip(*blocks, strict=True))
        return self.on_workers(work, zipped, reused=reused) or self.map_blocks(work, zipped)

    def on_workers(
        self,
        work: Callable[[_Engine, Item], Result],
        blocks: Sequence[Item],
        *,
        reused: bool = False,
        one_by_one: bool = False,
    ) -> list[Result] | None:
        """Return the blocks' results from other processes, or None if the job has no workers."""
        return None

    def side_by_side(
        self, first: Callable[[_Engine], Result], second: Callable[[_Engine], Other]
    ) -> tuple[Result, Other]:
        """Run two independent programs at once, so that they wait for the same exchanges."""
        one, other = self._run_lanes([first, second])
        return one, other

    def map_side_by_side(
        self, work: Callable[[_Engine, Item], Result], items: Sequence[Item], lanes: int
    ) -> list[Result]:
        """Run `work` on items of any size, `lanes` of them at once."""
        lanes = min(lanes, len(items))

        def run(lane: int, engine: _Engine) -> list[Result]:
            return [work(engine, item) for item in items[lane::lanes]]

        done = self._run_lanes([partial(run, lane) for lane in range(lanes)])
        return [done[number % lanes][number // lanes] for number in range(len(items))]

    def _run_lanes(self, works: Sequence[Callable[[_Engine], Any]]) -> list[Any]:
        return [work(self._engine) for work in works]


def _unpacking(work: Callable[..., Result], engine: object, arguments: Sequence[Any]) -> Result:
    return work(engine, *arguments)
