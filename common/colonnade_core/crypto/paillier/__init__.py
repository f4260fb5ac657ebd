"""Paillier encryption with `phe`'s keys and ciphertexts, and none of its cost for each value."""
