"""Differentially private cluster means, by the discrete Gaussian mechanism.

Given the clusters, replacing one person's values moves one cluster's sums by a bounded length. The
owner clips its values to bounds that it fixed beforehand, and adds noise for that length. Sampling
and accounting, in zero-concentrated differential privacy, are OpenDP's.
"""

from __future__ import annotations

import math
import secrets

import numpy as np

from colonnade.home.policy.privacy_loss import gaussian, rho_for
from colonnade.jobs.job import Job
from colonnade.jobs.steps.account import LedgerAccount
from colonnade.tables import Table
from colonnade.tables.encoding import stepped_columns
from colonnade.v1.session_pb2 import ProfileColumns
from colonnade_core.algorithms.clustering.profiles.exact import SMALLEST_PROFILED
from colonnade_core.algorithms.clustering.profiles.noisy import NoisyColumns
from colonnade_core.linalg.arrays import Floats, Ints

RELEASES = 4  # A lifetime's epsilon covers at least so many jobs.
_STEPS = 1 << 16  # From a column's low bound to its high one.
_PRECISE_ENOUGH = 0.001  # Of a range, in a cluster of average size. Large tables spend less.
_Z_95 = 1.96


class PrivateColumns:
    """The owner's side."""

    def __init__(self, job: Job, table: Table) -> None:
        assert job.own is not None and isinstance(job.account, LedgerAccount)
        access = job.own.permissions.access(queries=False)
        self._account, self._epsilon, self._rows = job.account, access.grant.epsilon, table.rows
        values, lows, highs = stepped_columns(table, access.dataset.bounds, _STEPS)
        self.columns = NoisyColumns(values, self._noise)
        self.terms = ProfileColumns(lows=lows, highs=highs)
        # Squared: a number can move across its range, and a category leave one column for another.
        kinds = [column.kind for column in table.schema.columns if column.encoded_names]
        self._sensitivity = _STEPS * math.sqrt(len(kinds) + kinds.count("category"))

    def _noise(self, k: int) -> Ints:
        shape, noise = (k, self.columns.values.shape[1]), None
        if (allowed := rho_for(self._epsilon)) and self._sensitivity:
            least = self._sensitivity / math.sqrt(2 * allowed / RELEASES) * (1 + 1e-9)
            scale = max(least, _PRECISE_ENOUGH * _STEPS * self._rows / k)
            mechanism = gaussian(scale)

            def draw() -> Ints:  # The scale is kept too, as the limit may change before a rerun.
                return np.array([math.ceil(scale), *mechanism([0] * math.prod(shape))])

            noise = self._account.noise(mechanism.map(self._sensitivity), allowed, draw)
        if noise is None:  # A uniform mask, under which the sums say nothing.
            return np.frombuffer(secrets.token_bytes(8 * math.prod(shape)), np.int64).reshape(shape)
        self.terms.noise_scale = noise[0] / _STEPS
        return noise[1:].reshape(shape)


def means_and_margins(sums: Ints, sizes: Ints, terms: ProfileColumns) -> tuple[Floats, Floats]:
    """At the leader, return the means, clusters by columns, and their 95% margins of error."""
    lows, ranges = np.array(terms.lows), np.subtract(terms.highs, terms.lows)
    counts = np.where(sizes < SMALLEST_PROFILED, np.nan, sizes)[:, None]
    means = lows + ranges * np.clip(sums / _STEPS / counts, 0, 1)
    return means, ranges * _Z_95 * terms.noise_scale / counts
