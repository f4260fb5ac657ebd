"""Cryptographic random streams: AES-CTR under a key derived from a seed and a purpose."""

import hmac
import math

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from colonnade_core.linalg.arrays import Flags, Shape, Words

SEED_BYTES = 32
_ZEROS = memoryview(bytes(1 << 18))  # Small enough to stay in the cache.


class Stream:
    """Uniform values that all who know the seed and the purpose draw alike, none of them twice."""

    def __init__(self, seed: bytes, purpose: str) -> None:
        key = hmac.digest(seed, purpose.encode(), "sha256")[:16]
        # GCM's keystream is CTR's from block 2 on, and OpenSSL makes it twice as fast where the
        # processor has vector AES. The tag is never taken. Past 64 GiB, GCM raises an error.
        self._cipher = Cipher(algorithms.AES(key), modes.GCM(bytes(12))).encryptor()

    def words(self, shape: Shape) -> Words:
        count = math.prod(shape)
        words = np.empty(count + 2, np.uint64)  # The cipher wants a spare block.
        target = words.data.cast("B")
        for start in range(0, 8 * count, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: 8 * count - start], target[start:])
        return words[:count].reshape(shape)

    def flags(self, shape: Shape) -> Flags:
        count = math.prod(shape)
        packed = self.words((-(-count // 64),)).view(np.uint8)
        return np.unpackbits(packed, count=count).view(np.bool_).reshape(shape)
