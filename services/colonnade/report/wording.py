"""Figures and facts in the words that the terminal and the report share."""

import math


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def figure(value: float) -> str:
    """Write a number with about three digits that matter, and a missing one as a dash."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def percent(share: float) -> str:
    """Write a share, with a decimal where whole percents would hide a rare class."""
    return (
        f"{share:.1%}" if 0.0005 <= share < 0.095 else f"{0 if -0.005 <= share < 0 else share:.0%}"
    )


def score(value: float, sign: str = "") -> str:
    """Write a number with two decimals, and never as -0.00."""
    return f"{round(value, 2) + 0.0:{sign}.2f}"


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{figure(count)} TB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
