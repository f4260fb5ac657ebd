"""Turning a class's share of a vote into a probability, in one of a few public levels.

A *cut* is the share of the vote above which the probability passes to the next level.
"""

from functools import cache

import numpy as np

from colonnade_core.linalg.arrays import Floats, Ints, Words, words
from colonnade_core.sharing import Engine, Shares
from colonnade_core.sharing.selection import argmin

CUT_POINT = 12  # Fraction bits of a cut.

# The log-odds of the vote at the edges and middles of 64 bins, which are finest near an even vote.
_LOG_ODDS = 0.6 * np.sinh(np.linspace(-3, 3, 129))
_EDGES, _MIDDLES = _LOG_ODDS[2:-1:2], _LOG_ODDS[1::2]
_SLOPES, _OFFSETS = np.geomspace(0.25, 24, 20), np.arange(-8, 8, 0.125)


def levels(classes: int) -> Floats:
    """Return the probabilities that an answer can have. They are finest near 0 and 1.

    Two classes have an even count of them, so that the level also says which class wins.
    """
    return np.sin(np.linspace(0, np.pi / 2, 32 if classes == 2 else 16)) ** 2


def levels_within(cut_offs: tuple[float, ...]) -> Ints:
    """Return the highest level of two classes that is not above each cut-off.

    The cut in that same place is the one that a vote must pass to be above the cut-off.
    """
    return np.searchsorted(levels(2), cut_offs, "right") - 1


def plain_cuts(classes: int) -> Words:
    """Return the cuts that take a share of the vote for the probability."""
    return _fixed(_between_levels(classes))


def bin_cuts() -> Words:
    return _fixed(_logistic(_EDGES))


def fit_cuts(engine: Engine, counts: Shares) -> Shares:
    """Return, for each vote, the cuts of the logistic curve with the least squared error.

    `counts` are votes by two classes by bins. The error is linear in them, so their noise does not
    bias it, and all of a public list of curves can be tried at once.
    """
    errors, cuts = _curves()
    best = argmin(engine, (counts.reshape(len(counts), -1) @ errors).T)
    return engine.to_ring(best).T @ cuts


@cache
def _curves() -> tuple[Words, Words]:
    """Return the squared errors, as classes and bins by curves, and each curve's cuts."""
    shapes = np.array([_MIDDLES, 2 * np.tanh(_MIDDLES / 2)])  # The log-odds, or the share itself.
    slopes, offsets = (each.reshape(-1, 1) for each in np.meshgrid(_SLOPES, _OFFSETS))
    between = _between_levels(2)
    wanted = (np.log(between / (1 - between)) - offsets) / slopes
    shares = [np.interp(wanted, shape, _logistic(_MIDDLES), -1, 2) for shape in shapes]
    curves = np.vstack([_logistic(slopes * shape + offsets) for shape in shapes])
    return _fixed(np.hstack([curves**2, (1 - curves) ** 2]).T), _fixed(np.vstack(shares))


def _between_levels(classes: int) -> Floats:
    return np.sin(np.linspace(0, np.pi / 2, 2 * len(levels(classes)) - 1)[1::2]) ** 2


def _logistic(log_odds: Floats) -> Floats:
    chances: Floats = (1 + np.tanh(log_odds / 2)) / 2
    return chances


def _fixed(fractions: Floats) -> Words:
    return words(np.rint(fractions * 2**CUT_POINT).astype(np.int64))
