"""Cryptographic random streams: AES-CTR under a key derived from a seed and a purpose."""

import hmac
import math

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from colonnade_core.linalg.arrays import Flags, Ints, Shape, Words
from colonnade_core.link import SEED_BYTES as SEED_BYTES

BYTES_PER_NONCE = 1 << 35  # GCM allows just under twice as many.
_ZEROS = memoryview(bytes(1 << 18))  # Small enough to stay in the cache.


class Stream:
    """Uniform values that all who know the seed and the purpose draw alike, none of them twice."""

    def __init__(self, seed: bytes, purpose: str) -> None:
        self._key = hmac.digest(seed, purpose.encode(), "sha256")[:16]
        self._drawn = 0

    def words(self, shape: Shape) -> Words:
        count = math.prod(shape)
        words = np.empty(count + 2, np.uint64)  # The cipher wants a spare block.
        target, start = words.data.cast("B"), 0
        while start < 8 * count:
            nonce, used = divmod(self._drawn, BYTES_PER_NONCE)
            if not used:
                # GCM's keystream is CTR's from block 2 on, and OpenSSL makes it twice as fast where
                # the processor has vector AES. The tag is never taken.
                mode = modes.GCM(nonce.to_bytes(12, "big"))
                self._cipher = Cipher(algorithms.AES(self._key), mode).encryptor()
            zeros = _ZEROS[: min(8 * count - start, BYTES_PER_NONCE - used)]
            self._cipher.update_into(zeros, target[start:])
            start += len(zeros)
            self._drawn += len(zeros)
        return words[:count].reshape(shape)

    def words_at(self, places: Ints) -> Words:
        """Return the words at these places from the stream's start, without making the others."""
        nonces, offsets = np.divmod(places.reshape(-1), BYTES_PER_NONCE // 8)
        counters = np.zeros((len(offsets), 4), ">u4")
        counters[:, 2], counters[:, 3] = nonces, 2 + offsets // 2
        cipher = Cipher(algorithms.AES(self._key), modes.ECB()).encryptor()
        blocks = np.frombuffer(cipher.update(counters.tobytes()), np.uint64)
        words: Words = blocks[2 * np.arange(len(offsets)) + offsets % 2]
        return words.reshape(places.shape)

    def flags(self, shape: Shape) -> Flags:
        count = math.prod(shape)
        packed = self.words((-(-count // 64),)).view(np.uint8)
        return np.unpackbits(packed, count=count).view(np.bool_).reshape(shape)
