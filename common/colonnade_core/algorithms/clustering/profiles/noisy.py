"""Opens to the leader the sums of consenting participants' columns in each cluster, with noise.

The owner adds the noise to its own share, so the guarantee rests on nobody else's randomness.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.clustering.assignment import Assignment, cluster_sums
from colonnade_core.algorithms.inputs import Rows
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Flags, Ints, words
from colonnade_core.points.blocks import among_all_columns
from colonnade_core.sharing import Engine

NOISY_PROFILES = Disclosure(
    "the column names of each consenting partner, and their sums in each cluster, with noise",
    BUSINESS,
    "all rows",
    2**64,
    consent="profiles",
)


@dataclass(frozen=True, repr=False)
class NoisyColumns:
    """An owner's input. No sum of a column and its noise may pass 63 bits."""

    values: Rows  # Integers, rows by own columns, within bounds that the owner has fixed.
    noise: Callable[[int], Ints]  # Given the k that was chosen, returns clusters by own columns.


def reveal_noisy_sums(
    engine: Engine,
    assignments: list[Assignment],
    answered: Flags,
    widths: Sequence[int],
    own: NoisyColumns | None,
) -> dict[int, Ints]:
    """Return the leader each holder's noisy sums over the answered rows, clusters by columns.

    `widths` is zero for the holders that are not profiled, and their `own` is None.
    """
    k = len(assignments[0].packed_marks)
    values = np.empty((len(answered), 0), np.int64) if own is None else own.values
    noise = np.empty((k, 0), np.int64) if own is None else own.noise(k)
    _, sums = cluster_sums(
        engine, assignments, answered, widths, values, lambda rows: [words(rows.T.copy())]
    )
    sums += among_all_columns(engine.party, words(noise).T, widths).T
    opened = engine.reveal(sums, NOISY_PROFILES)
    return {} if opened is None else dict(enumerate(np.split(opened, np.cumsum(widths), 1)[:-1]))
