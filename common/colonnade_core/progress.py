"""How an algorithm tells its caller how far it is."""

from collections.abc import Callable

# Called with a stage's name, its steps done and its steps at most. It may raise, to cancel.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """Report to nobody."""
