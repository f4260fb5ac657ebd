"""Finding the least of many shared records, in order, by a shuffle and then an open quickselect.

Once distinct records are shuffled so that nobody knows the permutation, their order is uniformly
random whatever their values (Hamada, Kikuchi, Ikarashi, Chida and Takahashi, 2012). Comparisons
may then be opened, so each costs one carry, and the records move for free.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from colonnade_core.crypto.streams import Stream
from colonnade_core.linalg.arrays import Flags, Ints, Shape, Words
from colonnade_core.linalg.compiled import INT, kernel, reads, writes
from colonnade_core.link import LEADER
from colonnade_core.sharing.carry import precedes
from colonnade_core.sharing.domains import BOOLEANS, Ring
from colonnade_core.sharing.gathering import draw_permutations
from colonnade_core.sharing.masking import Masking

_FREE_COMPARISONS = 1 << 12  # About what fits in the time of one step's exchanges.


def shuffle(masking: Masking, fields: Sequence[Words], bits: Sequence[int]) -> list[Words]:
    """Shuffle each row of settled fields alike. Return two addends, as `Masking.split` does.

    1. The holders permute their shares by a seed that the arbiter lacks.
    2. The holders' addend visits each holder in turn, under a fresh mask that the arbiter adds to
       its own. That holder and the arbiter permute the two by the holder's stream.

    So neither the arbiter nor any group that lacks a holder knows every permutation.
    """
    shape, participants = fields[0].shape, masking.link.participants
    fields = list(fields)

    def permute(stream: Stream) -> None:
        order = draw_permutations(stream, *shape) + shape[1] * np.arange(shape[0])[:, None]
        fields[:] = [field.take(order) for field in fields]

    def hand_over(giver: int, takers: Sequence[int]) -> None:
        for place, (field, ring) in enumerate(zip(fields, map(Ring, bits), strict=True)):
            if masking.is_arbiter:
                fields[place] = field + masking.streams[giver].words(shape)
            elif masking.party == giver:
                fields[place] = field - masking.streams[giver].words(shape)
                masking.send(ring, takers, "masked", fields[place])
            elif masking.party in takers:
                received = masking.receive(ring, giver, "masked", shape)
                fields[place] = received if masking.party in emptied else field + received
        emptied.add(giver)

    emptied: set[int] = set()  # Holders that have handed over their own share.
    seed = masking.holders_seed()
    if not masking.is_arbiter:
        permute(Stream(seed, "shuffle"))
    for participant in participants[1:]:
        hand_over(participant, [LEADER])
    for holder in (*participants, LEADER):
        if holder != LEADER:
            hand_over(LEADER, [holder])
        if holder in masking.streams:
            permute(masking.streams[holder])
        hand_over(holder, participants if holder == LEADER else [LEADER])
    return fields


def open_order(
    masking: Masking, fields: Sequence[Words], bits: Sequence[int], left: Ints, right: Ints
) -> Flags:
    """Tell every party, for pairs of places among shuffled records, whether the left is less."""
    gaps = [field.take(right) - field.take(left) for field in fields]
    return masking.announce(BOOLEANS, precedes(masking, gaps, bits), "order")


def quickselect(shape: Shape, count: int, less: Callable[[Ints, Ints], Flags]) -> Ints:
    """Return the flat places of each row's `count` least records, which lie in random order.

    All rows take each step together, and each step has several pivots, to save exchanges.
    """
    searches, size = shape
    order = np.arange(searches * size)
    starts = size * np.arange(searches)

    def partition(parts: Ints, pivots: int) -> Ints:
        lengths = parts[:, 1] - parts[:, 0]
        used = np.minimum(lengths, pivots)
        pairs = np.empty((2, np.sum(used * lengths - used * (used + 1) // 2)), np.int64)
        _list_pairs(order, parts, pivots, pairs)
        pieces = np.zeros((np.sum(used + 1), 2), np.int64)
        _partition(less(*pairs), parts, pivots, order, pieces)
        unsorted: Ints = pieces[(pieces[:, 1] - pieces[:, 0] > 1) & (pieces[:, 0] % size < count)]
        return unsorted

    parts = np.column_stack([starts, starts + size])[: searches * (size > 1)]
    sample = max(math.isqrt(size) // 2, min(math.isqrt(2 * size), 32))
    expected = sample * count / size  # Of the sample's records among those wanted.
    rank = math.ceil(expected + 2 * math.sqrt(expected))
    if 3 * (rank + 1) <= sample:  # A pivot from a sorted sample rules out most records at once.
        partition(np.column_stack([starts, starts + sample]), sample)
        order[starts], order[starts + rank] = order[starts + rank], order[starts]
        parts = partition(parts, 1)
    spare = min(_FREE_COMPARISONS, searches * size // 2)
    while records := np.sum(parts[:, 1] - parts[:, 0]):
        parts = partition(parts, max(spare // records, 3))
    return order.reshape(searches, size)[:, :count]


@kernel(reads(1, "int64"), reads(2, "int64"), INT, writes(2, "int64"))
def _list_pairs(order: Ints, parts: Ints, pivots: int, pairs: Ints) -> None:
    """Pair each record with the pivots before it. A part's pivots are its first records."""
    pair = 0
    for start, stop in parts:
        for record in range(start, stop):
            for pivot in range(start, min(record, start + pivots)):
                pairs[0, pair], pairs[1, pair] = order[pivot], order[record]
                pair += 1


@kernel(reads(1, "bool_"), reads(2, "int64"), INT, writes(1, "int64"), writes(2, "int64"))
def _partition(less: Flags, parts: Ints, pivots: int, order: Ints, pieces: Ints) -> None:
    """Sort each part's pivots, put the other records between them, and list those pieces."""
    pair = piece = 0
    for start, stop in parts:
        used = min(pivots, stop - start)
        slots = np.zeros(stop - start, np.int64)  # Twice the lesser pivots, and 1 more for a pivot.
        slots[:used] = 1
        for record in range(len(slots)):
            for pivot in range(min(record, used)):
                if less[pair]:
                    slots[record] += 2
                elif record < used:
                    slots[pivot] += 2
                pair += 1
        ends = np.zeros(2 * used + 2, np.int64)
        for slot in slots:
            ends[slot + 1] += 1
        for slot in range(2 * used + 1):
            ends[slot + 1] += ends[slot]
            if slot % 2 == 0:
                pieces[piece, 0], pieces[piece, 1] = start + ends[slot], start + ends[slot + 1]
                piece += 1
        records = order[start:stop].copy()
        for record, slot in enumerate(slots):
            order[start + ends[slot]] = records[record]
            ends[slot] += 1
