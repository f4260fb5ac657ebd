"""A saved model: the key and its own centres at the business node, and ciphertexts elsewhere."""

import numpy as np

from colonnade_core.algorithms.inputs import ModelPart
from colonnade_core.algorithms.paillier_kmeans import wire
from colonnade_core.algorithms.paillier_kmeans.layout import Layout
from colonnade_core.crypto.paillier import Ciphertext, Encrypt, PrivateKey, PublicKey
from colonnade_core.linalg.arrays import Ints, words
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.link import LEADER


def encrypt_centres(key: PublicKey, encrypt: Encrypt, centres: Ints) -> bytes:
    """Return what a participant needs of the result: its centres, counted from its first row."""
    return key.to_bytes(encrypt(Layout.for_model(len(centres), key.bits).pack(centres)))


def of_leader(key: PrivateKey, grid: Grid, centres: Ints) -> ModelPart:
    primes = b"".join(prime.to_bytes(key.public.bits // 8, "big") for prime in key.reveal_primes())
    return {
        **grid.to_arrays(),
        "k": np.array(len(centres)),
        "primes": np.frombuffer(primes, np.uint8).reshape(2, -1),
        "centres": centres,
    }


def of_participant(key: PublicKey, grid: Grid, k: int, data: bytes, first_row: Ints) -> ModelPart:
    """Return a participant's part, given the answer of `encrypt_centres`."""
    shifts = Layout.for_model(k, key.bits).pack_for_all(first_row)
    centres = map(key.add_plain, wire.read_ciphertexts(LEADER, key, data, len(shifts)), shifts)
    return {
        **grid.to_arrays(),
        "k": np.array(k),
        "modulus": np.frombuffer(key.modulus.to_bytes(key.bits // 8, "big"), np.uint8),
        "encrypted_centres": np.frombuffer(key.to_bytes(centres), np.uint8),
    }


def of_default_protocol(centres: Ints) -> ModelPart:
    """Return a model of one holder, for rows that are on the grid already."""
    zeros = np.zeros(centres.shape[1])
    return {**Grid(zeros, zeros, 1.0, np.inf).to_arrays(), "centres": words(centres)}


def private_key(part: ModelPart) -> PrivateKey:
    return PrivateKey(*(int.from_bytes(prime.tobytes(), "big") for prime in part["primes"]))


def encrypted_centres(part: ModelPart) -> tuple[PublicKey, list[Ciphertext]]:
    key = PublicKey(int.from_bytes(part["modulus"].tobytes(), "big"))
    data = part["encrypted_centres"].tobytes()
    return key, key.from_bytes(data, len(data) // key.ciphertext_bytes)
