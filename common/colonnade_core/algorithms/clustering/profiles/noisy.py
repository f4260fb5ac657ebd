"""Opens to the leader the sums of consenting participants' columns in each cluster, with noise.

The owner adds the noise to its own share, so the guarantee rests on nobody else's randomness. It
does rest on the leader's software, which could swamp the noise by giving one row a large weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.clustering.profiles.sums import Members, cluster_sums
from colonnade_core.algorithms.inputs import Rows
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.points.blocks import among_all_columns
from colonnade_core.sharing import Engine

NOISY_PROFILES = Disclosure(
    "the column names and kinds of each consenting partner and, with noise, their bounds, common "
    "categories and sums in each cluster, trusting the business node's software",
    BUSINESS,
    "all rows",
    2**64,
    consent="profiles",
)


@dataclass(frozen=True, repr=False)
class NoisyColumns:
    """An owner's input. No sum of a column and its noise may pass 63 bits."""

    values: Rows  # Integers, rows by own columns, within bounds that the owner has fixed.
    noise: Ints  # Clusters by own columns.


def reveal_noisy_sums(
    engine: Engine,
    members: Members,
    widths: Sequence[int],
    own: NoisyColumns | None,
) -> dict[int, Ints]:
    """Return the leader each holder's noisy sums, clusters by columns.

    `widths` is zero for the holders that are not profiled, and their `own` is None.
    """
    values = None if own is None else own.values
    noise = np.empty((len(members.sizes), 0), np.int64) if own is None else own.noise
    sums = cluster_sums(engine, members, widths, values, lambda part: words(part.T))[0]
    sums += among_all_columns(engine.party, words(noise).T, widths).T
    opened = engine.reveal(sums, NOISY_PROFILES)
    return {} if opened is None else dict(enumerate(np.split(opened, np.cumsum(widths), 1)[:-1]))
