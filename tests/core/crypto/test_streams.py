import hmac

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from colonnade_core.crypto import streams


@pytest.mark.parametrize("per_nonce", [32, 300_000, 1 << 20])
def test_a_stream_is_aes_ctr_under_successive_nonces_however_it_is_drawn(monkeypatch, per_nonce):
    monkeypatch.setattr(streams, "BYTES_PER_NONCE", per_nonce)
    seed, sizes = bytes(range(32)), [1, 0, 3, 0, 70_001, 2]
    stream = streams.Stream(seed, "lane")
    drawn = b"".join(stream.words((size,)).tobytes() for size in sizes)

    cipher, expected = algorithms.AES(hmac.digest(seed, b"lane", "sha256")[:16]), []
    for nonce in range(8 * sum(sizes) // per_nonce + 1):
        counter = modes.CTR(nonce.to_bytes(12, "big") + (2).to_bytes(4, "big"))
        expected.append(Cipher(cipher, counter).encryptor().update(bytes(per_nonce)))
    assert drawn == b"".join(expected)[: 8 * sum(sizes)]
    places = np.random.default_rng(0).integers(sum(sizes), size=(3, 50))
    assert (stream.words_at(places) == np.frombuffer(drawn, np.uint64)[places]).all()
