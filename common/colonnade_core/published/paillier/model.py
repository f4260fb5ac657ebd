"""A saved model, and new rows' nearest centres from their encrypted difference matrices.

The business node keeps the key and its own centres, and the participants keep ciphertexts.
"""

from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from colonnade_core.algorithms.clustering.assignment import CLUSTERS
from colonnade_core.algorithms.clustering.models import KMeansModel
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.crypto.paillier.keys import Ciphertext, PrivateKey, PublicKey
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Ints, signed
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.link import LEADER, Link
from colonnade_core.progress import Progress, no_progress
from colonnade_core.published.paillier import wire
from colonnade_core.published.paillier.layout import Layout, check_sizes
from colonnade_core.published.paillier.vectors import (
    SCALED_VALUES,
    receive_differences,
    send_differences,
)
from colonnade_core.sharing import ClearEngine


@dataclass(frozen=True, repr=False)
class LeaderModel:
    grid: Grid
    key: PrivateKey
    centres: Ints  # Its own columns of each.

    @classmethod
    def from_arrays(cls, arrays: ModelPart) -> Self:
        key = PrivateKey(*(int.from_bytes(prime.tobytes(), "big") for prime in arrays["primes"]))
        return cls(Grid.from_arrays(arrays), key, arrays["centres"])

    def to_arrays(self) -> ModelPart:
        size = self.key.public.bits // 8
        primes = b"".join(prime.to_bytes(size, "big") for prime in self.key.reveal_primes())
        return {
            **self.grid.to_arrays(),
            "k": np.array(len(self.centres)),
            "primes": np.frombuffer(primes, np.uint8).reshape(2, -1),
            "centres": self.centres,
        }


@dataclass(frozen=True, repr=False)
class ParticipantModel:
    grid: Grid
    key: PublicKey
    k: int
    centres: list[Ciphertext]

    @classmethod
    def received(cls, grid: Grid, key: PublicKey, k: int, data: bytes, first_row: Ints) -> Self:
        """Return the model, given its encrypted centres, counted from its first row."""
        shifts = Layout.for_model(k, key.bits).pack_for_all(first_row)
        offsets = wire.read_ciphertexts(LEADER, key, data, len(shifts))
        return cls(grid, key, k, list(map(key.add_plain, offsets, shifts)))

    @classmethod
    def from_arrays(cls, arrays: ModelPart) -> Self:
        key = PublicKey(int.from_bytes(arrays["modulus"].tobytes(), "big"))
        data = arrays["encrypted_centres"].tobytes()
        centres = key.from_bytes(data, len(data) // key.ciphertext_bytes)
        return cls(Grid.from_arrays(arrays), key, int(arrays["k"]), centres)

    def to_arrays(self) -> ModelPart:
        key = self.key
        return {
            **self.grid.to_arrays(),
            "k": np.array(self.k),
            "modulus": np.frombuffer(key.modulus.to_bytes(key.bits // 8, "big"), np.uint8),
            "encrypted_centres": np.frombuffer(key.to_bytes(self.centres), np.uint8),
        }


def assign_disclosures(k: int) -> list[Disclosure]:
    """Return all that `assign` shows."""
    return [replace(CLUSTERS.sized(k), consent="paillier"), SCALED_VALUES]


def assign(
    link: Link, columns: Columns, part: ModelPart, progress: Progress = no_progress
) -> Ints | None:
    """Return the leader each row's cluster. It also learns every scaled value of these rows."""
    link.declarations.open(SCALED_VALUES, BUSINESS, 1)
    model = (LeaderModel if link.party == LEADER else ParticipantModel).from_arrays(part)
    model.grid.check(columns.own)
    values = signed(model.grid.encode(columns.own))
    if isinstance(model, ParticipantModel):
        check_sizes(columns.rows, model.key.bits)
        layout = Layout.for_model(model.k, model.key.bits)
        send_differences(link, model.key, layout, values, model.centres)
        return None

    key = model.key
    check_sizes(columns.rows, key.public.bits)
    layout = Layout.for_model(len(model.centres), key.public.bits)
    matrices = [
        receive_differences(link, peer, key, layout, (columns.rows, columns.widths[peer]), progress)
        for peer in link.participants
    ]
    rows = np.hstack([values.T, *(matrix.row_offsets for matrix in matrices)])
    joined = Columns(rows.astype(float), (columns.width,), columns.scaling)
    all_centres = np.hstack([model.centres, *(matrix.centres() for matrix in matrices)])
    engine, zeros = ClearEngine(), np.zeros(columns.width)  # The rows are on the grid already.
    default = KMeansModel(Grid(zeros, zeros, 1.0, np.inf), engine.constant(all_centres))
    default.check_rows(joined.own)
    return default.predict(engine, joined)
