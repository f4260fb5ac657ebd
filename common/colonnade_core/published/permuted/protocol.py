"""The method's six steps, for each query. The roles' halves stand side by side.

1. Each holder computes its distance component to every training row.
2. It subtracts them pairwise into a difference sequence of n x n entries.
3. The leader draws a permutation seed, and sends it encrypted, hashed and signed.
4. Each holder sends the arbiter its masked permuted sequence, and the mask encrypted.
5. The arbiter unmasks the sequences, adds them and sends the leader the sign sequence.
6. The leader undoes the permutation and sums each row's signs into a distance weight. The rows
   with the k least weights vote.

The leader learns the ranking of all training rows, and the arbiter each holder's components up to
shift, mirror and order. Sequences travel in blocks, and a holder is at most a few blocks ahead.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from colonnade_core.algorithms.inputs import Scaling, scaling_disclosures
from colonnade_core.algorithms.knn.components import EXPONENT_LIMIT, FAR_BITS, Components
from colonnade_core.algorithms.knn.on_shares import Outcome, conclude
from colonnade_core.algorithms.knn.types import (
    KnnSettings,
    Neighbours,
    OutOfRangeError,
    Request,
    TrainingSet,
)
from colonnade_core.algorithms.knn.validation import CHOSEN_K
from colonnade_core.crypto.streams import Stream
from colonnade_core.disclosure import BUSINESS, THE_ARBITER, Disclosure
from colonnade_core.linalg.arrays import Flags, Floats, Ints, Words, spans
from colonnade_core.linalg.compiled import INT, inlined, kernel, reads, writes
from colonnade_core.link import ARBITER, FRAME_BYTES, LEADER, Link
from colonnade_core.messages.permuted_pb2 import (
    BlockReceipt,
    MaskedPermutedSequence,
    RangeReport,
    SignSequence,
)
from colonnade_core.progress import Progress, no_progress
from colonnade_core.published.permuted.seeds import Seeds, verifying
from colonnade_core.sharing import ClearEngine, start_engine
from colonnade_core.sharing.cost import Cost

MAX_ROWS = 10_000  # Then each holder sends 800 MB a query.
BLOCK_ENTRIES = FRAME_BYTES // 8 - 8  # With its header, a block fits one frame.
BLOCKS_IN_FLIGHT = 8

_SEED_MESSAGE_BYTES = 186, 86  # A permutation's and a mask's.
_SECONDS_PER_ENTRY = 1.2e-8  # For each holder, roughly.
_BEYOND_ALL = 2.0 ** (EXPONENT_LIMIT + 10)  # More than any sum of components that are in range.

RANKING = Disclosure(
    "the full ranking of the training rows by distance, for each query and validated row",
    BUSINESS,
    "all rows",
    consent="permuted",
)
COMPONENTS = Disclosure(
    "each holder's distance components, up to shift, mirror and order",
    THE_ARBITER,
    "all rows",
    consent="permuted",
)
Pairs = NDArray[np.uint32]  # The first rows, above the second rows.

_ROUNDS = 10  # As in FF1, the standard cipher for small domains.
_CHUNK = 2048


def disclosures(request: Request, holders: int, scaling: Scaling) -> list[Disclosure]:
    """Return all that one call of `classify` shows. The answers and scores follow from these."""
    shown = [*scaling_disclosures(scaling, holders), RANKING, COMPONENTS]
    if request.held_out and len(request.settings.ks) > 1:
        shown.append(replace(CHOSEN_K, consent="permuted"))
    return shown


def classify(
    link: Link,
    training: TrainingSet,
    queries: Floats,
    truth: Ints | None,
    request: Request,
    progress: Progress = no_progress,
) -> Outcome:
    """Do as `on_shares.classify` does. Nobody learns a distance, so none can weigh a vote."""
    settings = replace(request.settings, exact=True)
    if training.rows > MAX_ROWS or settings.distance_weights:
        raise ValueError("The permuted protocol cannot do this.")
    for shown in RANKING, COMPONENTS:
        link.declarations.open(shown, shown.to, 1)
    rows = _nearest_rows(link, training, queries, settings, progress)
    choosing = len(settings.ks) > 1
    if rows is None or training.labels is None:
        k = int(link.receive_array(LEADER, "k", (), np.uint16)) if choosing else settings.ks[0]
        with verifying(LEADER, "k"):
            settings.ks.index(k)
        return Outcome(k)

    engine = ClearEngine()
    neighbours = Neighbours(
        *map(engine.constant, (training.labels[rows], rows[:, :0], 2 * rows + 1))
    )
    outcome = conclude(engine, neighbours, training, truth, replace(request, settings=settings))
    for peer in (*link.participants, ARBITER) if choosing else ():
        link.send(peer, "k", np.array(outcome.k, np.uint16))
    return outcome


def _nearest_rows(
    link: Link, training: TrainingSet, queries: Floats, settings: KnnSettings, progress: Progress
) -> Ints | None:
    components = Components.of(training, settings.p, lambda: start_engine(link))
    seeds, largest = Seeds(link), max(settings.ks)
    if link.party == ARBITER:
        _judge(link, seeds, training.rows, len(queries))
        return None

    far = np.zeros(len(queries), np.bool_)
    sent = _in_flight(_send_sequences(link, seeds, components, queries, largest, far))
    if link.party != LEADER:
        for _ in sent:
            link.receive_message(ARBITER, BlockReceipt, 0)
        link.send_message(LEADER, RangeReport(out_of_range=np.packbits(far).tobytes()))
        return None

    nearest = np.empty((len(queries), largest), np.int64)
    for query, weights in enumerate(_distance_weights(link, sent, training.rows)):
        weights[training.excluded] = training.rows  # More than any sum of signs.
        nearest[query] = np.argsort(weights, kind="stable")[:largest]
        progress("classifying", query + 1, len(queries))
    for peer in link.participants:
        report = link.receive_message(peer, RangeReport)
        with verifying(peer, "RangeReport"):
            far |= _unpacked(report.out_of_range, len(far))
    if far.any():
        raise OutOfRangeError(int(far.argmax()))
    return nearest


def estimate(rows: int, holders: int, queries: int) -> Cost:
    entries = rows * rows
    seeds = (holders - 1) * _SEED_MESSAGE_BYTES[0] + holders * _SEED_MESSAGE_BYTES[1]
    return Cost(
        bytes=queries * (8 * holders * entries + entries // 8 + seeds),
        rounds=2 * -(-queries * len(_blocks(rows)) // BLOCKS_IN_FLIGHT) + 2,
        seconds=queries * holders * entries * _SECONDS_PER_ENTRY,
        busiest_link_bytes=queries * 8 * entries,
    )


def _send_sequences(
    link: Link, seeds: Seeds, components: Components, queries: Floats, k: int, far: Flags
) -> Iterator[Pairs]:
    """Send a block at each step and yield its pairs. Mark in `far` the queries to refuse."""
    rows = len(components.training)
    for query in range(len(queries)):
        component = components.floats(queries[query])
        far[query] = _out_of_range(component[~components.excluded], components.p, k)
        if link.party != LEADER:  # The leader drops its own from the ranking, which nobody sees.
            component[components.excluded] = _BEYOND_ALL
        permutation = Permutation(seeds.agree_permutation(query), rows)
        mask = seeds.send_mask()
        for block in _blocks(rows):
            pairs = permutation.pairs(block)
            entries = mask.words(pairs[0].shape)
            add_differences(component, pairs, entries)
            link.send_message(ARBITER, MaskedPermutedSequence(entries=entries.tobytes()))
            yield pairs


def _out_of_range(component: Floats, p: float, k: int) -> bool:
    """Return whether floats may fail to rank the rows, as far as one holder can tell."""
    near = component < 2.0 ** min(FAR_BITS * p, EXPONENT_LIMIT)
    faint = (component > 0) & (component < 2.0 ** (50 - EXPONENT_LIMIT))
    return bool(near.sum() < k or faint.sum() > 1 or component.max() >= 2.0**EXPONENT_LIMIT)


def _judge(link: Link, seeds: Seeds, rows: int, queries: int) -> None:
    for _ in range(queries):
        masks = [seeds.receive_mask(holder) for holder in range(link.holders)]
        for block in _blocks(rows):
            total = np.zeros(block.stop - block.start)
            for holder, mask in enumerate(masks):
                sequence = link.receive_message(holder, MaskedPermutedSequence, FRAME_BYTES)
                with verifying(holder, "MaskedPermutedSequence"):
                    entries = np.frombuffer(sequence.entries, np.uint64).reshape(total.shape)
                drawn = mask.words(total.shape)
                total += np.subtract(entries, drawn, out=drawn).view(np.float64)
            link.send_message(LEADER, SignSequence(signs=np.packbits(total > 0).tobytes()))
            for participant in link.participants:
                link.send_message(participant, BlockReceipt())


def _distance_weights(link: Link, sent: Iterator[Pairs], rows: int) -> Iterator[Ints]:
    """Yield each query's weights, which grow with the number of rows that are nearer."""
    weights, entries = np.zeros(rows, np.int64), 0
    for pairs in sent:
        sequence = link.receive_message(ARBITER, SignSequence, FRAME_BYTES)
        with verifying(ARBITER, "SignSequence"):
            add_signs(_unpacked(sequence.signs, pairs.shape[1]), pairs, weights)
        entries += pairs.shape[1]
        if entries == rows * rows:
            yield weights
            weights, entries = np.zeros(rows, np.int64), 0


def _in_flight(sending: Iterator[Pairs]) -> Iterator[Pairs]:
    """Yield each block once the next few have been sent too."""
    waiting: deque[Pairs] = deque()
    for pairs in sending:
        waiting.append(pairs)
        if len(waiting) == BLOCKS_IN_FLIGHT:
            yield waiting.popleft()
    yield from waiting


def _blocks(rows: int) -> list[slice]:
    return spans(rows * rows, BLOCK_ENTRIES)


def _unpacked(packed: bytes, count: int) -> Flags:
    octets = np.frombuffer(packed, np.uint8).reshape(-(-count // 8))
    return np.unpackbits(octets, count=count).view(np.bool_)


class Permutation:
    """A secret order of the n x n pairs of rows, computed a block at a time.

    A shuffled list of the pairs would take 4 n^2 bytes. This is a Feistel network on (first,
    second) modulo n, whose round functions are tables of cryptographic random numbers.
    """

    def __init__(self, seed: bytes, rows: int) -> None:
        words = Stream(seed, "permutation").words((_ROUNDS, rows))
        self._tables = (words % np.uint64(rows)).astype(np.uint32)

    def pairs(self, block: slice) -> Pairs:
        """Return the pairs that stand at these places of the permuted sequence."""
        pairs = np.empty((2, block.stop - block.start), np.uint32)
        _fill_pairs(self._tables, block.start, pairs)
        return pairs


@inlined
def _turn(values: Pairs, others: Pairs, table: Pairs) -> None:
    rows = np.uint32(len(table))
    for i in range(len(values)):
        turned = np.uint32(values[i] + table[others[i]])
        values[i] = min(turned, np.uint32(turned - rows))


@kernel(reads(2, "uint32"), INT, writes(2, "uint32"))
def _fill_pairs(tables: Pairs, start: int, pairs: Pairs) -> None:
    rows = tables.shape[1]
    first, second = divmod(start, rows)
    for offset in range(0, pairs.shape[1], _CHUNK):
        firsts, seconds = pairs[0, offset : offset + _CHUNK], pairs[1, offset : offset + _CHUNK]
        for i in range(len(firsts)):
            firsts[i], seconds[i] = first, second
            first, second = (first, second + 1) if second + 1 < rows else (first + 1, 0)
        for number in range(0, len(tables), 2):
            _turn(firsts, seconds, tables[number])
            _turn(seconds, firsts, tables[number + 1])


@kernel(reads(1, "float64"), reads(2, "uint32"), writes(1))
def add_differences(component: Floats, pairs: Pairs, mask: Words) -> None:
    """Add to the mask the bits of each pair's difference."""
    for i in range(len(mask)):
        mask[i] += np.float64(component[pairs[0, i]] - component[pairs[1, i]]).view(np.uint64)


@kernel(reads(1, "bool_"), reads(2, "uint32"), writes(1, "int64"))
def add_signs(positive: Flags, pairs: Pairs, weights: Ints) -> None:
    """Add each pair's sign to the weight of its first row, which undoes the permutation."""
    for i in range(len(positive)):
        weights[pairs[0, i]] += 2 * np.int64(positive[i]) - 1
