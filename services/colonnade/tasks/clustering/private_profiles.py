"""Differentially private cluster means, by the discrete Gaussian mechanism.

Given the clusters, replacing one person's values moves each of three sets of counts and sums by a
bounded length. The owner pays for all three at once, and adds noise for that length.

1. Counts of each category, and of each size of number. Only those over a threshold are used.
2. Counts that steer a binary search for each number's bounds.
3. Each cluster's sums of the common categories, and of the numbers clipped to those bounds.

Sampling and accounting, in zero-concentrated differential privacy, are OpenDP's.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from colonnade.home.policy.privacy_loss import gaussian, rho_for
from colonnade.jobs.job import Job
from colonnade.jobs.spec import describe_columns
from colonnade.jobs.steps.account import LedgerAccount
from colonnade.tables import Schema, Table
from colonnade.tables.encoding import Bounds, encode_column, stepped_columns
from colonnade.tables.schema import Column
from colonnade.v1.session_pb2 import ProfileColumns
from colonnade_core.algorithms.clustering.profiles.noisy import NoisyColumns
from colonnade_core.algorithms.clustering.profiles.sums import SMALLEST_PROFILED
from colonnade_core.linalg.arrays import Floats, Ints

RELEASES = 4  # A lifetime's epsilon covers at least so many jobs.
NAMING_DELTA = 1e-7  # The lifetime's chance that what only one person has passes the threshold.
_STEPS = 1 << 16  # From a column's low bound to its high one.
_PRECISE_ENOUGH = 0.001  # Of the rows, or of a range in an average cluster. Large tables pay less.
_HALVINGS = 14
_Z_95 = 1.96


class _Noise:
    """Noise for integers that one person moves by `length`, at a loss of at most `rho`."""

    def __init__(self, length: float, rho: float, least_scale: float) -> None:
        self.scale = max(length / math.sqrt(2 * rho) * (1 + 1e-9), least_scale)
        self._mechanism = gaussian(self.scale)
        self.rho: float = self._mechanism.map(length)

    def draw(self, *shape: int) -> Ints:
        return np.array(self._mechanism([0] * math.prod(shape)), np.int64).reshape(shape)


def private_columns(job: Job, table: Table, k: int) -> tuple[ProfileColumns, NoisyColumns]:
    """At the owner, return what it says of its columns, and its input to the sums.

    The described columns come first. Zeros stand for the rest, and for all if no epsilon is left.
    """
    assert job.own is not None and isinstance(job.account, LedgerAccount)
    allowed = rho_for(job.own.permissions.access(queries=False).grant.epsilon)
    used = [column for column in table.schema.columns if column.encoded_names]
    numbers, width = sum(column.kind != "category" for column in used), table.schema.width
    # A number can move across its range, and a category leave one column for another.
    length = _STEPS * math.sqrt(2 * len(used) - numbers)
    rho, enough = (allowed or 1) / RELEASES, _PRECISE_ENOUGH * table.rows
    counts = _Noise(math.sqrt(2 * len(used)), 0.2 * rho, enough)
    search = _Noise(math.sqrt(3 * _HALVINGS * numbers), 0.15 * rho, 2.5 * enough)
    sums = _Noise(length, (0.65 if numbers else 0.8) * rho, _STEPS * enough / k)
    cost, noise = counts.rho + search.rho + sums.rho, np.zeros((k, width), np.int64)
    if not used or not job.account.pay_for_noise(cost, allowed):
        zeros = np.broadcast_to(np.int64(0), (table.rows, width))
        return ProfileColumns(), NoisyColumns(zeros, noise)

    chance = NAMING_DELTA * cost / allowed / len(used)
    threshold = SMALLEST_PROFILED + counts.scale * math.sqrt(-2 * math.log(chance))

    def are_common(found: Ints) -> Ints:
        return np.flatnonzero((found > 0) & (found + counts.draw(len(found)) >= threshold))

    described: dict[Column, Bounds] = {}
    for column in used:
        encoded = encode_column(column, table.tiles[table.find(column.name)])
        if column.kind == "category":
            names = sorted(column.categories, key=lambda name: name is None)  # As encoded.
            found = np.array([np.count_nonzero(marks) for marks in encoded])
            common = [names[place] for place in are_common(found)]
            common.sort(key=lambda name: (name is None, name))
            if common:
                described[replace(column, categories=tuple(common))] = 0, 0, 1
        else:
            [values] = encoded
            values = np.sort(values[~np.isnan(values)]).clip(-1e300, 1e300)
            sizes = np.frexp(values[np.abs(values) > 1e-300])[1] // 2  # Each is 4 times the last.
            sizes, found = np.unique(sizes, return_counts=True)
            if len(places := are_common(found)):
                reach = 4.0 ** (int(sizes[places[-1]]) + 1)
                described[column] = _bounds(values, table.rows, reach, search)

    matrix = stepped_columns(table, described, _STEPS)
    ranges = [ends for column, ends in described.items() for _ in column.encoded_names]
    noise[:, : len(ranges)] = sums.draw(k, len(ranges))
    terms = ProfileColumns(
        columns=describe_columns(Schema(tuple(described))),
        lows=[ends[0] for ends in ranges],
        highs=[ends[2] for ends in ranges],
        noise_scale=sums.scale / _STEPS,
    )
    return terms, NoisyColumns(matrix, noise)


def _bounds(ordered: Floats, rows: int, reach: float, noise: _Noise) -> Bounds:
    """Search for the median and both tails. `reach` is twice the top of the common sizes."""
    tail = 2 * noise.scale  # With fewer rows outside, noise would often lead the search astray.
    starts, step = np.full(3, -4 * reach), 8 * reach
    for errors in noise.draw(_HALVINGS, 3):
        step /= 2
        below = np.searchsorted(ordered, starts + step)
        above = len(ordered) - below
        shortfalls = tail - below[0], (above[1] - below[1]) // 2, above[2] - tail
        starts += step * (errors + shortfalls > 0)
    low, middle, high = (starts + np.array([0, 0, step])).tolist()
    if tail > rows / 10 or low >= high:  # Too few rows to find the tails.
        return -reach, middle, reach
    spare = (high - low) / 10  # For the tails, but not across zero.
    return max(low - spare, 0) if low >= 0 else low - spare, middle, high + spare


def means_and_margins(sums: Ints, sizes: Ints, terms: ProfileColumns) -> tuple[Floats, Floats]:
    """At the leader, return the means, clusters by columns, and their 95% margins of error."""
    lows, ranges = np.array(terms.lows), np.subtract(terms.highs, terms.lows)
    counts = np.where(sizes < SMALLEST_PROFILED, np.nan, sizes)[:, None]
    means = lows + ranges * np.clip(sums / _STEPS / counts, 0, 1)
    return means, ranges * _Z_95 * terms.noise_scale / counts
