import hmac

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from colonnade_core.crypto.streams import Stream


def test_a_stream_is_one_aes_ctr_keystream_however_it_is_drawn():
    seed, sizes = bytes(range(32)), [1, 0, 3, 70_001, 2]
    stream = Stream(seed, "lane")
    drawn = b"".join(stream.words((size,)).tobytes() for size in sizes)
    key = hmac.digest(seed, b"lane", "sha256")[:16]
    counter = Cipher(algorithms.AES(key), modes.CTR((2).to_bytes(16))).encryptor()
    assert drawn == counter.update(bytes(8 * sum(sizes)))
