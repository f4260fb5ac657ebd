"""The stratified holdout: drawn by the leader, and told to the participants by place."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from colonnade.jobs.invitations import expect
from colonnade.v1.classify_pb2 import HoldoutRows
from colonnade_core.crypto.streams import Stream
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Flags, Ints
from colonnade_core.link import ARBITER, LEADER, Link

SAMPLE_ROWS = 1_000  # For the training error, whose standard error is then at most 0.016.


@dataclass(frozen=True)
class Sizes:
    """What every party can work out from the count of matched rows."""

    training: int
    held_out: int
    sample: int

    @classmethod
    def of(cls, rows: int, share: float) -> Sizes:
        held_out = max(math.ceil(round(share * rows, 6)), 1) if share else 0
        return cls(rows - held_out, held_out, min(rows - held_out, SAMPLE_ROWS) if share else 0)

    @property
    def validated(self) -> int:
        return self.held_out + self.sample


@dataclass(frozen=True, repr=False)
class Split:
    held_out: Flags  # By matched row.
    sample: Ints  # Places among the training rows.

    @classmethod
    def draw(cls, labels: Ints, sizes: Sizes, seed: int) -> Split:
        """Hold out the same share of each class, but never a class's last row."""
        # From the seed alone, a participant that guessed it could read classes off the split.
        key = hashlib.sha256(seed.to_bytes(8, "big") + labels.tobytes()).digest()
        lots = Stream(key, "holdout").words(labels.shape)
        shuffled = np.argsort(lots, kind="stable")
        by_class = shuffled[np.argsort(labels[shuffled].astype(np.uint16), kind="stable")]
        counts = np.bincount(labels)
        held_out = np.zeros(len(labels), np.bool_)
        for start, quota in zip(counts.cumsum() - counts, _quotas(counts, sizes), strict=True):
            held_out[by_class[start : start + quota]] = True
        lots = Stream(key, "sample").words((sizes.training,))
        return cls(held_out, np.sort(np.argpartition(lots, sizes.sample - 1)[: sizes.sample]))

    @classmethod
    def agree(cls, link: Link, sizes: Sizes, labels: Ints | None, seed: int) -> Split:
        """Return the leader's split at every holder, and one of the same sizes at the arbiter."""
        rows = sizes.training + sizes.held_out
        if link.party == ARBITER or not sizes.held_out:
            return cls(np.arange(rows) < sizes.held_out, np.arange(sizes.sample))
        if labels is not None:
            split = cls.draw(labels, sizes, seed)
            packed = np.packbits(split.held_out).tobytes()
            for peer in link.participants:
                link.send_message(peer, HoldoutRows(held_out=packed, sample=split.sample.tolist()))
            return split
        told = link.receive_message(LEADER, HoldoutRows)
        expect(len(told.held_out) == -(-rows // 8), LEADER, told)
        held_out = np.unpackbits(np.frombuffer(told.held_out, np.uint8), count=rows).view(np.bool_)
        distinct = {row for row in told.sample if row < sizes.training}
        expect(len(distinct) == len(told.sample) == sizes.sample, LEADER, told)
        expect(np.count_nonzero(held_out) == sizes.held_out, LEADER, told)
        return cls(held_out, np.array(told.sample, np.int64))


def _quotas(counts: Ints, sizes: Sizes) -> Ints:
    """Share the held-out rows among the classes, by largest remainder."""
    if sizes.training < len(counts):
        raise InputError(
            f"--holdout leaves {sizes.training:,} training rows for {len(counts):,} classes. "
            "Hold out a smaller share."
        )
    due = counts * (sizes.held_out / counts.sum())
    quotas: Ints = np.minimum(due.astype(np.int64), counts - 1)
    for _ in range(sizes.held_out - quotas.sum()):
        quotas[np.argmax(np.where(quotas < counts - 1, due - quotas, -np.inf))] += 1
    return quotas
