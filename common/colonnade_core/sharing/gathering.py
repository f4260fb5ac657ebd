"""Shares of rows that one holder chooses in secret from another's tables.

The holders draw a permutation P, and a mask R for each table, from a seed that the arbiter lacks.
Both are fresh for each request and each entry of its batch.

1. The owner sends the arbiter P(table) + R, which is uniform.
2. The chooser sends the arbiter the places of its rows under P, which are a uniform sample.
3. The arbiter's addend is what stands at those places, and the chooser's is -R there.

No holder receives anything, so it does not matter that all of them could draw P and R.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from colonnade_core.crypto.streams import Stream
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import Words, signed, spans, words
from colonnade_core.linalg.compiled import kernel, reads, writes
from colonnade_core.link import ARBITER, party_name
from colonnade_core.sharing.domains import Ring
from colonnade_core.sharing.engine import Gather, low_bits
from colonnade_core.sharing.masking import Masking

Places = NDArray[np.uint32]  # For each entry of a batch, where each row goes.

CHUNK_ROWS = 1 << 16  # Rows to permute at a time, so that they stay in the cache.


def gather(masking: Masking, request: Gather) -> list[Words]:
    """Return this party's addends of the chosen rows of each table."""
    seed, party = masking.holders_seed(), masking.party
    if party == request.owner == request.chooser:
        return [request.take(table, request.rows) for table in request.tables]
    if request.owner != request.chooser and request.rows.size:
        if party == request.chooser:
            return _choose(masking, request, seed)
        if party == ARBITER:
            return _pick(masking, request)
        if party == request.owner:
            _offer(masking, request, seed)
    return [np.zeros(request.shape(table), np.uint64) for table in request.tables]


def place_bits(request: Gather) -> int:
    return _length(request).bit_length()


def draw_permutations(stream: Stream, count: int, length: int) -> Places:
    places = np.empty((count, length), np.uint32)
    _shuffle(stream.words(places.shape), places)
    return places


def _offer(masking: Masking, request: Gather, seed: bytes) -> None:
    permutations = list(_permutations(request, seed))

    def permuted(number: int) -> Words:
        table = _batched(request, request.tables[number])
        offer = Stream(seed, f"mask {number}").words(table.shape)
        for chunk, places in permutations:
            _add_at_places(np.ascontiguousarray(table[chunk]), places, offer[chunk])
        return offer

    for number, bits in enumerate(request.bits):
        masking.send(Ring(bits), [ARBITER], "permuted", permuted(number))


def _choose(masking: Masking, request: Gather, seed: bytes) -> list[Words]:
    rows = request.rows.reshape(-1, request.rows.shape[-1])
    if rows.min() < 0 or not np.diff(np.sort(rows)).all():
        raise ValueError("The rows to gather must be distinct, and not negative.")
    chosen = np.empty(rows.shape, np.int64)
    for chunk, places in _permutations(request, seed):
        chosen[chunk] = np.take_along_axis(places, rows[chunk], 1)
    masking.send(Ring(place_bits(request)), [ARBITER], "places", words(chosen))

    addends = []
    for number, table in enumerate(request.tables):
        entries, length, width = _batched(request, table).shape
        firsts = (chosen + length * np.arange(entries)[:, None]) * width
        masks = Stream(seed, f"mask {number}").words_at(firsts[..., None] + np.arange(width))
        addends.append(-masks.reshape(request.shape(table)))
    return addends


def _pick(masking: Masking, request: Gather) -> list[Words]:
    bits = place_bits(request)
    places = masking.receive(Ring(bits), request.chooser, "places", request.rows.shape)
    places = signed(low_bits(places, bits))
    if places.max() >= _length(request):
        message = f"The message 'places' from {party_name(request.chooser)} is out of range."
        raise ProtocolError(message, public=message)
    return [
        request.take(masking.receive(Ring(bits), request.owner, "permuted", table.shape), places)
        for table, bits in zip(request.tables, request.bits, strict=True)
    ]


def _length(request: Gather) -> int:
    return int(request.tables[0].shape[request.rows.ndim - 1])


def _batched(request: Gather, table: Words) -> Words:
    """Return a table as batch by rows by values."""
    batch, values = request.rows.shape[:-1], table.shape[request.rows.ndim :]
    return table.reshape(math.prod(batch), _length(request), math.prod(values))


def _chunks(request: Gather) -> list[slice]:
    return spans(math.prod(request.rows.shape[:-1]), max(CHUNK_ROWS // _length(request), 1))


def _permutations(request: Gather, seed: bytes) -> Iterator[tuple[slice, Places]]:
    stream = Stream(seed, "permutation")
    for chunk in _chunks(request):
        yield chunk, draw_permutations(stream, chunk.stop - chunk.start, _length(request))


@kernel(reads(2), writes(2, "uint32"))
def _shuffle(draws: Words, places: Places) -> None:
    """Fisher and Yates's shuffle, in which step i swaps with place floor((i + 1) draw / 2^64)."""
    half, low = np.uint64(32), np.uint64(0xFFFFFFFF)
    for entry in range(len(draws)):
        own, order = draws[entry], places[entry]
        for i in range(len(own)):
            count = np.uint64(i + 1)
            j = (own[i] >> half) * count + ((own[i] & low) * count >> half) >> half
            order[i] = order[j]
            order[j] = i


@kernel(reads(3), reads(2, "uint32"), writes(3))
def _add_at_places(table: Words, places: Places, out: Words) -> None:
    width = table.shape[2]
    for entry in range(len(table)):
        source, order, target = table[entry].ravel(), places[entry], out[entry].ravel()
        if width == 1:  # The usual case, which an inner loop would slow down.
            for i in range(len(order)):
                target[order[i]] += source[i]
        else:
            for i in range(len(order)):
                for j in range(width):
                    target[order[i] * width + j] += source[i * width + j]
