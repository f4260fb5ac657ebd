"""What a job will cost, from public sizes."""

import time
from dataclasses import dataclass

import gmpy2

from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import ModelPart
from colonnade_core.published.paillier.layout import (
    Layout,
    check_sizes,
    offset_blocks,
    offset_slots,
)
from colonnade_core.published.paillier.model import LeaderModel
from colonnade_core.published.paillier.profiles import profile_layout
from colonnade_core.sharing.cost import Cost

# In units of one r^n modulo n^2, which is timed on the spot.
_ENCRYPT = 0.018
_ENCRYPT_PUBLICLY = 0.05
_DECRYPT = 0.33
_MULTIPLY_VALUE = 0.0016


def estimate(rows: int, widths: tuple[int, ...], settings: ClusterSettings, key_bits: int) -> Cost:
    """Return the cost of a clustering in which each start runs `settings.max_iter` iterations."""
    check_sizes(rows, key_bits)
    k, fitted = max(settings.ks), settings.most_fitted(rows)
    runs = len(settings.ks) * (1 if settings.init == "given" else settings.n_init)
    passes = runs * (1 + settings.max_iter) + (settings.init == "k-means++")
    tally = _Tally(key_bits, widths)
    tally.add_passes(passes, fitted, Layout.for_vectors(fitted, k, key_bits), widths[1:])
    tally.add_offsets(rows)
    tally.ciphertexts += Layout.for_model(k, key_bits).groups * sum(widths[1:])
    if profiled := tuple(widths[peer] for peer in settings.profiled):
        tally.add_passes(1, rows, profile_layout(rows, k, key_bits), profiled)
    return tally.cost()


def estimate_assign(rows: int, widths: tuple[int, ...], part: ModelPart) -> Cost:
    """Return the cost of assigning new rows, given the leader's part of the model."""
    model = LeaderModel.from_arrays(part)
    key_bits = model.key.public.bits
    check_sizes(rows, key_bits)
    tally = _Tally(key_bits, widths)
    tally.add_returned(Layout.for_model(len(model.centres), key_bits).groups * sum(widths[1:]))
    tally.add_offsets(rows)
    return tally.cost()


@dataclass
class _Tally:
    key_bits: int
    widths: tuple[int, ...]
    ciphertexts: int = 0
    vectors: int = 0  # Of those, what the leader sends each participant.
    rounds: int = 0
    work: float = 0

    def add_passes(self, passes: int, rows: int, layout: Layout, widths: tuple[int, ...]) -> None:
        vectors = passes * rows * layout.groups
        self.ciphertexts += vectors * len(widths)
        self.vectors += vectors
        self.work += vectors * (_ENCRYPT + sum(widths) * _MULTIPLY_VALUE)
        self.add_returned(passes * layout.groups * (len(widths) + sum(widths)))
        self.rounds += passes * (2 * len(layout.blocks(rows, self.widths)) + 2)

    def add_returned(self, count: int) -> None:
        self.ciphertexts += count
        self.work += count * (1 + _DECRYPT)

    def add_offsets(self, rows: int) -> None:
        slots = offset_slots(self.key_bits)
        for width in self.widths[1:]:
            blocks = offset_blocks(rows, width, self.key_bits)
            count = sum(slots.plaintexts(width * (block.stop - block.start)) for block in blocks)
            self.ciphertexts += count
            self.work += count * (_ENCRYPT_PUBLICLY + _DECRYPT)
            self.rounds += 2 * len(blocks)

    def cost(self) -> Cost:
        """Count all the work end to end, though nodes and cores share it."""
        number = (gmpy2.mpz(1) << self.key_bits) // 7 * 6 | 1
        start = time.thread_time()
        gmpy2.powmod(number - 2, number, number * number)
        seconds = self.work * (time.thread_time() - start)
        returned = self.ciphertexts - self.vectors * (len(self.widths) - 1)
        busiest = max(
            self.vectors, returned * max(self.widths[1:], default=0) // max(sum(self.widths[1:]), 1)
        )
        size = self.key_bits // 4
        return Cost(self.ciphertexts * size, self.rounds, seconds, busiest * size)
