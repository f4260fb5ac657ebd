"""The step that opens partners' profiles. Of a clustering it needs only the leader's labels."""

from collections.abc import Sequence

from colonnade_core.algorithms.clustering.profiles import exact
from colonnade_core.algorithms.clustering.profiles.noisy import (
    NOISY_PROFILES,
    NoisyColumns,
    reveal_noisy_sums,
)
from colonnade_core.algorithms.clustering.profiles.sums import Members
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Rows
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.sharing import Engine


def disclosures(settings: ClusterSettings, rows: int, widths: Sequence[int]) -> list[Disclosure]:
    shown, k = [], max(settings.ks)
    if parties := settings.profiled:
        shown.append(exact.disclosure(rows, k, sum(_only(parties, widths))))
    if parties := settings.noisily_profiled:
        shown.append(NOISY_PROFILES.sized(2**64, k * sum(_only(parties, widths))))
    return shown


def reveal(
    engine: Engine,
    settings: ClusterSettings,
    widths: Sequence[int],
    members: Members,
    originals: Rows | None = None,
    noisy: NoisyColumns | None = None,
) -> tuple[dict[int, Floats], dict[int, Ints]]:
    """Return the leader the exact means and the noisy sums by participant, clusters by columns.

    A participant in `settings.profiled` gives `originals`, its columns in their own units. One in
    `settings.noisily_profiled` gives `noisy`.
    """
    means, sums = {}, {}
    if parties := settings.profiled:
        own = originals if engine.party in parties else None
        opened = exact.reveal_profiles(engine, members, _only(parties, widths), own)
        means = {party: opened[party] for party in parties if opened}
    if parties := settings.noisily_profiled:
        totals = reveal_noisy_sums(engine, members, _only(parties, widths), noisy)
        sums = {party: totals[party] for party in parties if totals}
    return means, sums


def _only(parties: Sequence[int], widths: Sequence[int]) -> list[int]:
    """Return the widths, with zero for all other holders."""
    return [width if party in parties else 0 for party, width in enumerate(widths)]
