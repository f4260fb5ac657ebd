"""A holder's IDs, packed so that no Python object exists for each, and their keyed 128-bit tags.

A tag is the AES CBC-MAC of the zero-padded ID under a key derived for the ID's length in bytes.
CBC-MAC is a pseudorandom function on messages of one length, and the derived keys keep the lengths
apart. IDs of one length are also one rectangular array, so a long ID costs the others nothing.
"""

from __future__ import annotations

import hmac
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

from colonnade_core import spill
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints, Words, signed, words
from colonnade_core.pool import IN_PROCESS, Pool

MAX_ID_BYTES = 1024
_BLOCK_BYTES = 16
_BATCH = 1 << 14  # IDs at a time, so that the intermediates stay in the cache.


@dataclass(frozen=True, repr=False)
class IdList:
    """Distinct IDs as UTF-8, end to end."""

    data: NDArray[np.uint8]
    lengths: Ints

    @classmethod
    def of(cls, ids: Iterable[str]) -> IdList:
        encoded = [text.encode() for text in ids]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), lengths)

    def shards(self) -> Iterator[tuple[slice, IdList]]:
        end = 0
        for span in spill.shards(len(self)):
            start, end = end, end + int(self.lengths[span].sum())
            yield span, IdList(self.data[start:end], self.lengths[span])

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[bytes]:
        for start, length in zip(self.starts, self.lengths, strict=True):
            yield self.data[start : start + length].tobytes()


def check_lengths(ids: IdList) -> None:
    if (longest := ids.lengths.max(initial=0)) > MAX_ID_BYTES:
        raise InputError(
            f"An ID has {longest:,} bytes, and the limit is {MAX_ID_BYTES:,}. "
            "Check that the ID column is the right one."
        )


def tag_ids(key: bytes, ids: IdList) -> Words:
    """Return the tags as two rows: their first and their second halves."""
    check_lengths(ids)
    tags = np.empty((2, len(ids)), np.uint64)
    starts = ids.starts
    by_length = np.argsort(ids.lengths.astype(np.uint16), kind="stable")
    counts = np.bincount(ids.lengths)
    ends = np.cumsum(counts)
    for length in np.flatnonzero(counts).tolist():
        own_key = hmac.digest(key, length.to_bytes(4, "big"), "sha256")
        cipher = Cipher(algorithms.AES(own_key), modes.ECB()).encryptor()
        group = by_length[ends[length] - counts[length] : ends[length]]
        for first in range(0, len(group), _BATCH):
            batch = group[first : first + _BATCH]
            macs = _cbc_mac(cipher, _padded(ids.data, starts[batch], length))
            tags[0, batch], tags[1, batch] = macs.T
    return tags


def sorted_tags(key: bytes, ids: IdList, pool: Pool = IN_PROCESS) -> tuple[Words, Ints]:
    """Return the tags in the order of their first halves, and the position of each one's ID."""
    shards, collection = list(ids.shards()), spill.Collection()
    count = len(shards)

    def in_order(rows: slice, shard: IdList) -> Words:
        tags = tag_ids(key, shard)
        order = np.argsort(tags[0])
        return np.vstack([tags.take(order, axis=1), words(order + rows.start)])

    def split(given: tuple[slice, IdList]) -> list[Words]:
        return in_ranges(collection.keep(in_order(*given)), count)

    def merge(parts: list[Words]) -> Words:
        joined = np.hstack(parts)
        return joined.take(np.argsort(joined[0], kind="stable"), axis=1)

    if count == 1:
        merged = in_order(*shards[0])
    else:
        merged = spill.joined(pool.shuffle(split, merge, shards), (3, len(ids)), np.uint64)
    return merged[:2], signed(merged[2])


def in_ranges(tags: Words, count: int) -> list[Words]:
    """Cut sorted tags into equal ranges of values. They are uniform, so each has about as many."""
    limits = np.array([(n << 64) // count for n in range(1, count)], np.uint64)
    return np.split(tags, np.searchsorted(tags[0], limits), axis=1)


def _padded(data: NDArray[np.uint8], starts: Ints, length: int) -> Words:
    """Return IDs of one length as IDs by blocks by two words."""
    blocks = max(1, -(-length // _BLOCK_BYTES))
    padded = np.zeros((len(starts), blocks * _BLOCK_BYTES), np.uint8)
    padded[:, :length] = np.lib.stride_tricks.sliding_window_view(data, length)[starts]
    return padded.view(np.uint64).reshape(len(starts), blocks, 2)


def _cbc_mac(cipher: CipherContext, messages: Words) -> Words:
    """Advance every message's chain together, one block at a time."""
    state: Words = np.zeros((len(messages), 2), np.uint64)
    for block in range(messages.shape[1]):
        mixed = (state ^ messages[:, block]).tobytes()
        state = np.frombuffer(cipher.update(mixed), np.uint64).reshape(-1, 2)
    return state
