"""The kinds of value that options take."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable

_MAX_WHOLE = 2**32 - 1
_MAX_RANGE = 100


def whole_from(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            if least <= int(text) <= _MAX_WHOLE:
                return int(text)
        except ValueError:
            pass
        raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {_MAX_WHOLE}")

    return convert


count = whole_from(1)


def number(text: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number")


def counts(text: str) -> list[int]:
    """Read 4, 2..8 or 3,5,9."""
    try:
        first, dots, last = text.partition("..")
        found = range(count(first), count(last) + 1) if dots else [*map(count, text.split(","))]
    except ArgumentTypeError:
        found = []
    if not 0 < len(found) <= _MAX_RANGE:
        raise ArgumentTypeError(
            f"{text!r} is not a number from 1 (4), a rising range (2..8) or a list (3,5,9) "
            f"of at most {_MAX_RANGE} values"
        )
    return sorted(set(found))


def share(text: str) -> float:
    if not 0 < number(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.2")
    return float(text)


def count_or_share(text: str) -> int | float:
    try:
        return count(text) if text.isdecimal() else share(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(
            f"{text!r} is neither a count (5) nor a share of the variance below 1 (0.9)"
        ) from None


def ids(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def rule(text: str) -> tuple[str, str]:
    label, _, condition = (part.strip() for part in text.partition(":"))
    if not (label and condition):
        raise ArgumentTypeError(f"{text!r} is not CLASS:CONDITION, such as 'rich: balance > 1000'")
    return label, condition
