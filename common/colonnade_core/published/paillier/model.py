"""A saved model: the key and its own centres at the business node, and ciphertexts elsewhere."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import Self

from colonnade_core.algorithms.inputs import ModelPart
from colonnade_core.crypto.paillier import Ciphertext, Encrypt, PrivateKey, PublicKey
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.link import LEADER
from colonnade_core.published.paillier import wire
from colonnade_core.published.paillier.layout import Layout


def encrypt_centres(key: PublicKey, encrypt: Encrypt, centres: Ints) -> bytes:
    """Return what a participant needs of the result: its centres, counted from its first row."""
    return key.to_bytes(encrypt(Layout.for_model(len(centres), key.bits).pack(centres)))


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
        """Return the model, given the answer of `encrypt_centres`."""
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
