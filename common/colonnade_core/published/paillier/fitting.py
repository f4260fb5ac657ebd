"""A whole clustering: the participant's part, and the business node's around it.

1. The holders come with their rows aligned.
2. The business node takes k rows as clusters of one.
3. It sends the encrypted cluster vectors, and
4. each participant verifies them (vectors.py).
5. The business node has its own difference matrices in the clear.
6. Each participant sends its encrypted ones, and in later passes only updates (vectors.py).
7. The business node reassigns the rows, and repeats from 3 (lloyd.py).

Values lie on the default protocol's grid and centres are rounded alike, so both protocols give the
same clusters. A pass takes two round trips, and one for each further block of rows. The business
node learns every scaled value of every participant. A participant learns the number of passes, and
the k and the iterations of the result.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from colonnade_core.algorithms.clustering import pipeline as clustering
from colonnade_core.algorithms.clustering.assignment import CLUSTERS
from colonnade_core.algorithms.clustering.kmeans import KMeans
from colonnade_core.algorithms.clustering.method import ITERATIONS
from colonnade_core.algorithms.clustering.profiles.exact import PROFILES
from colonnade_core.algorithms.clustering.sampling import draw_rows
from colonnade_core.algorithms.clustering.scores import CHOSEN_K
from colonnade_core.algorithms.clustering.types import Clustering, ClusterSettings
from colonnade_core.algorithms.inputs import Columns, Rows, Scaling, scaling_disclosures
from colonnade_core.crypto.paillier.keys import Ciphertext, PrivateKey, PublicKey
from colonnade_core.disclosure import BUSINESS, PARTICIPANTS, Disclosure
from colonnade_core.linalg.arrays import Flags, Ints, signed
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.link import LEADER, Link
from colonnade_core.messages.paillier_pb2 import (
    EncryptedCentres,
    PaillierScale,
    PaillierSetup,
    PaillierStep,
)
from colonnade_core.points.point_table import fit_grid
from colonnade_core.progress import Progress, no_progress
from colonnade_core.published.paillier import model, profiles, wire
from colonnade_core.published.paillier.layout import Layout, check_sizes
from colonnade_core.published.paillier.lloyd import EncryptedLloyd
from colonnade_core.published.paillier.vectors import (
    SCALED_VALUES,
    receive_centres,
    send_differences,
    send_update,
)
from colonnade_core.sharing import ClearEngine

_EXPONENT_LIMIT = 512  # Beyond those of any values that the grid takes.

ORIGINAL_VALUES = Disclosure(
    "from those means, their values in original units too", BUSINESS, "all rows", consent="paillier"
)
_PROFILED = [PROFILES, ORIGINAL_VALUES]


def disclosures(settings: ClusterSettings, holders: int, scaling: Scaling) -> list[Disclosure]:
    """Return all that `cluster` shows. Scores and the like follow from the scaled values."""
    implied = [ITERATIONS, CLUSTERS.sized(max(settings.ks))]
    if len(settings.ks) > 1:
        implied.append(CHOSEN_K)
    return [
        *scaling_disclosures(scaling, holders),
        *(replace(shown, consent="paillier") for shown in implied),
        SCALED_VALUES,
        *([clustering.FITTED_ROWS] if settings.fit_rows else []),
        *(_PROFILED if settings.profiled else []),
    ]


def cluster(
    link: Link,
    columns: Columns,
    settings: ClusterSettings,
    key_bits: int,
    progress: Progress = no_progress,
    originals: Rows | None = None,
) -> Clustering:
    """Run this holder's part. `originals` are given by the participants in `settings.profiled`."""
    check_sizes(columns.rows, key_bits)
    for shown in SCALED_VALUES, *(_PROFILED if settings.profiled else []):
        link.declarations.open(shown, BUSINESS, 1)
    if link.party == LEADER:
        return _lead(link, columns, settings, key_bits, progress)
    return _take_part(link, columns, settings, key_bits, progress, originals)


def _lead(
    link: Link, columns: Columns, settings: ClusterSettings, key_bits: int, progress: Progress
) -> Clustering:
    key = PrivateKey.generate(key_bits)
    covered = np.zeros(columns.rows, np.bool_)
    covered[draw_rows(columns.rows, settings.most_fitted(columns.rows), settings.seed)] = True
    covered[list(settings.start_rows)] = True
    modulus = key.public.modulus.to_bytes(key_bits // 8, "big")
    setup = PaillierSetup(modulus=modulus, covered_rows=np.packbits(covered).tobytes())
    for peer in link.participants:
        link.send_message(peer, setup)
    grid, values = _encode(link, columns)

    blurred = grid.blurs(columns.own)
    lloyd = EncryptedLloyd(link, key, columns.widths, values, blurred, covered, settings, progress)
    # The business node now has every row, so starts, scores and the choice of k are the default's.
    clear = replace(settings, profiled=(), fit_rows=settings.most_fitted(columns.rows))
    method = KMeans(ClearEngine(), lloyd.joined, clear, lloyd.run)
    method.blurred = lloyd.blurred  # `joined` is on the grid already, so it cannot show a blur.
    found = clustering.cluster(ClearEngine(), lloyd.joined, clear, progress, method=method)

    centres = np.split(lloyd.from_first_row(found.model["centres"]), np.cumsum(columns.widths), 1)
    for peer in link.participants:
        packed = Layout.for_model(len(centres[peer]), key_bits).pack(centres[peer])
        saved = key.public.to_bytes(lloyd.encrypt(packed))
        result = EncryptedCentres(ciphertexts=saved, k=found.k, iterations=found.iterations)
        link.send_message(peer, PaillierStep(result=result))
    labels = np.empty(0, np.int64) if found.labels is None else found.labels
    unit = (lloyd.scale / grid.scale) ** 2
    return replace(
        found,
        model=model.LeaderModel(grid, key, centres[LEADER] + values[:, 0]).to_arrays(),
        scores=tuple(replace(s, inertia=s.inertia and s.inertia * unit) for s in found.scores),
        profiles=profiles.gather(
            link, settings.profiled, key, lloyd.encrypt, labels, found.k, columns.widths
        ),
    )


def _take_part(
    link: Link,
    columns: Columns,
    settings: ClusterSettings,
    key_bits: int,
    progress: Progress,
    originals: Rows | None,
) -> Clustering:
    key, covered = _accept_setup(link, columns.rows, settings, key_bits)
    grid, values = _encode(link, columns)
    fitted, largest_k = values[:, covered], max(settings.ks)
    layout = Layout.for_vectors(fitted.shape[1], largest_k, key_bits)
    blocks = layout.blocks(fitted.shape[1], columns.widths)
    result_size = Layout.for_model(largest_k, key_bits).groups * len(values)
    most_passes = 1 + len(settings.ks) * settings.n_init * (2 + settings.max_iter)

    centres: list[Ciphertext] = []
    passes = 0
    next_step = partial(wire.receive, link, LEADER, PaillierStep, key, result_size)
    while not (step := next_step()).HasField("result"):
        passes += 1
        if step.pass_number != passes or passes > most_passes:
            wire.refuse(LEADER, "a pass that the settings do not allow")
        progress("clustering", passes, most_passes)
        previous, centres = centres, receive_centres(link, key, layout, fitted, blocks)
        if passes == 1:
            send_differences(link, key, layout, values, centres, grid.blurs(columns.own))
        else:
            send_update(link, key, previous, centres)

    result = step.result
    if not passes or result.k not in settings.ks:
        wire.refuse(LEADER, "a result that the settings do not allow")
    part = model.ParticipantModel.received(grid, key, result.k, result.ciphertexts, values[:, 0])
    if link.party in settings.profiled:
        assert originals is not None
        profiles.offer(link, key, np.asarray(originals), result.k, columns.widths)
    return Clustering(result.k, result.iterations, part.to_arrays())


def _accept_setup(
    link: Link, rows: int, settings: ClusterSettings, key_bits: int
) -> tuple[PublicKey, Flags]:
    setup = link.receive_message(LEADER, PaillierSetup, rows // 8 + 1024)
    try:
        key = PublicKey(int.from_bytes(setup.modulus, "big"))
    except ValueError as fault:
        wire.refuse(LEADER, str(fault))
    if key.bits != key_bits:
        wire.refuse(LEADER, f"a key of {key.bits} bits, where the job asks for {key_bits}")
    bits = np.frombuffer(setup.covered_rows, np.uint8)
    covered = np.unpackbits(bits).view(np.bool_)[:rows]
    if len(bits) != -(-rows // 8) or covered.sum() < settings.most_fitted(rows):
        wire.refuse(LEADER, "fewer rows than the settings ask for")
    return key, covered


def _encode(link: Link, columns: Columns) -> tuple[Grid, Ints]:
    """Return the grid that the default protocol would choose, and own columns by rows on it."""
    grid, _ = fit_grid(_ScaleAgreement(link), columns)
    return grid, signed(grid.encode(columns.own))


class _ScaleAgreement(ClearEngine):
    """All that `fit_grid` asks of an engine, with no arbiter."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def announce_largest(self, own: int, each: Disclosure, largest: Disclosure) -> int:
        link = self._link
        link.declarations.open(each, BUSINESS, link.holders - 1)
        link.declarations.open(largest, PARTICIPANTS, 1)
        if link.party != LEADER:
            link.send_message(LEADER, PaillierScale(exponent=own))
            return self._receive(LEADER, own)
        bound = max([own, *(self._receive(peer, -_EXPONENT_LIMIT) for peer in link.participants)])
        for peer in link.participants:
            link.send_message(peer, PaillierScale(exponent=bound))
        return bound

    def _receive(self, peer: int, least: int) -> int:
        exponent = self._link.receive_message(peer, PaillierScale, 8).exponent
        if not least <= exponent <= _EXPONENT_LIMIT:
            wire.refuse(peer, "an impossible scale")
        return exponent
