"""Where one party's work on its own shards runs: in this process, or on its cluster.

No other party takes part. A function may run more than once and in another process, so it must
change nothing but what it returns. All that it refers to is copied there.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
Result = TypeVar("Result")


class Held(Generic[Value]):
    """A value that stays where it was made. In an item, it goes straight to the next task."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def get(self) -> Value:
        return self._value


class Pool:
    """The in-process pool, which works on one item at a time. A cluster's overrides `hold`."""

    is_remote = False

    def hold(
        self, function: Callable[[Item], tuple[Iterable[Value], Result]], items: Iterable[Item]
    ) -> Iterator[tuple[list[Held[Value]], Result]]:
        """Yield, for each item in turn, the values that stay in the pool and the result."""
        for values, result in map(function, items):
            yield [Held(value) for value in values], result

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        def with_nothing_held(item: Item) -> tuple[list[None], Result]:
            return [], function(item)

        return (result for _, result in self.hold(with_nothing_held, items))

    def shuffle(
        self,
        split: Callable[[Item], Iterable[Value]],
        merge: Callable[[list[Value]], Result],
        items: Iterable[Item],
    ) -> Iterator[Result]:
        """Split every item into the same number of parts, and merge those at each position."""
        parts = [held for held, _ in self.hold(lambda item: (split(item), None), items)]
        return self.map(lambda held: merge([each.get() for each in held]), zip(*parts, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pool that is sent to a worker arrives as that worker's in-process pool."""
        return Pool, ()


IN_PROCESS = Pool()
