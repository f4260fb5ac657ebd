"""Where one party's work on its own shards runs: in this process, or on its cluster.

No other party takes part. A function may run more than once and in another process, so it must
change nothing but what it returns. All that it refers to is copied there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
Result = TypeVar("Result")


class Held(Generic[Value]):
    """A value that stays where it was made. Pass it on in an item, and it goes there directly."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def get(self) -> Value:
        return self._value


class Pool:
    """This one works in its own process, on one item at a time."""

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
        """Split each item into as many parts, and merge all the first, all the second and so on."""
        parts = [held for held, _ in self.hold(lambda item: (split(item), None), items)]
        return self.map(lambda held: merge([each.get() for each in held]), zip(*parts, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker does its own work itself."""
        return Pool, ()


IN_PROCESS = Pool()
