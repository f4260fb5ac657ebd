"""Runs public-key operations that release the GIL on every core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_on_cores(
    work: Callable[[_Item], _Result],
    items: Sequence[_Item],
    prepare: Callable[[], None] | None = None,
) -> list[_Result]:
    """Return `work` of each item, in order. `prepare` runs first in each thread.

    Threads, since a node must not fork beside gRPC's. None outlives the call.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = max(1, -(-len(items) // (cores or 1)))
    parts = [items[start : start + share] for start in range(0, len(items), share)]
    with ThreadPoolExecutor(max(1, len(parts)), initializer=prepare) as pool:
        done = pool.map(lambda part: [work(item) for item in part], parts)
        return [result for part in done for result in part]
