"""Paillier encryption with `phe`'s keys and ciphertexts, and none of its cost for each value."""

from colonnade_core.crypto.paillier.keys import KEY_BITS, Ciphertext, Encrypt, PrivateKey, PublicKey
from colonnade_core.crypto.paillier.slots import Slots

__all__ = ["KEY_BITS", "Ciphertext", "Encrypt", "PrivateKey", "PublicKey", "Slots"]
