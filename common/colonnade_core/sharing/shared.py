"""The engine of a job with several holders and an arbiter."""

import itertools
import secrets
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from colonnade_core import spill
from colonnade_core.crypto.streams import SEED_BYTES, Stream
from colonnade_core.disclosure import BUSINESS, PARTICIPANTS, THE_ARBITER, Disclosure, Opening, Role
from colonnade_core.linalg.arrays import Flags, Ints, Shape, Words, signed, slices, words
from colonnade_core.linalg.bits import xor_marked_entries
from colonnade_core.linalg.products import inner
from colonnade_core.link import ARBITER, LEADER, Link, Transport
from colonnade_core.sharing import comparison, gathering, sorting
from colonnade_core.sharing.domains import BOOLEANS, PLANES, RING, Array, Domain, Ring
from colonnade_core.sharing.engine import (
    SHUFFLED_ORDER,
    Bilinear,
    Engine,
    Gather,
    Masked,
    MaskedBits,
    Secret,
    digits_of,
    low_bits,
)
from colonnade_core.sharing.masking import Masking, total
from colonnade_core.sharing.scheduling import BLOCKS_IN_FLIGHT, Item, Result, Schedule
from colonnade_core.sharing.secret_numpy import Bits, Shares, addend, as_bits, as_shares

_MakeEngine = Callable[[Masking], Engine]


class SharedEngine(Engine):
    def __init__(self, masking: Masking) -> None:
        self._masking = masking
        self.link = masking.link
        self.party, self.holders = masking.party, masking.link.holders

    @property
    def schedule(self) -> Schedule[Engine]:
        return Lanes(self, self._masking, type(self))

    def mask(self, *secrets: Shares, bits: int = 64, settled: bool = False) -> list[Masked]:
        return self._open_together(Ring(bits), [addend(x) for x in secrets], settled)

    def product(self, x: Masked, y: Masked, operation: Bilinear = np.multiply) -> Shares:
        return as_shares(self._masking.product(RING, x, y, operation))

    def mask_own(self, own: Words, sizes: Sequence[int], bits: int = 64) -> list[Words]:
        """The owner keeps its rows, the arbiter has their mask, and the others the difference."""
        return self._exchange_own(own, sizes, Ring(bits))[0]

    def own_terms(self, y: Masked) -> list[Words]:
        """An owner covers y's opened part and its own mask; the rest cover the other masks."""
        if self.is_arbiter:
            return [
                total(RING, (mask for holder, mask in y.masks.items() if holder != owner))
                for owner in range(self.holders)
            ]
        mask = y.masks[self.party]
        return [y.opened + mask if owner == self.party else mask for owner in range(self.holders)]

    def own_gram(self, own: Words, sizes: Sequence[int]) -> Shares:
        """With two holders' X and Y under masks R and S, X Y = X (Y - S) + (X - R) S + R S."""
        parts, mask = self._exchange_own(own, sizes)
        places = slices(sizes)
        gram = np.zeros((sum(sizes), sum(sizes)), np.uint64)
        for first, second in itertools.combinations(range(self.holders), 2):
            if self.party in (first, second, ARBITER):
                products = inner(parts[first], mask if self.party == second else parts[second])
                gram[places[first], places[second]] = products
                gram[places[second], places[first]] = products.T
        if not self.is_arbiter:
            gram[places[self.party], places[self.party]] = inner(own, own)
        return as_shares(gram)

    def leader_inner(self, own: Words, sizes: Sequence[int]) -> Shares:
        """As in `own_gram`, but nothing is passed on to a third holder."""
        masking, shapes = self._masking, [(size, own.shape[1]) for size in sizes]
        owners, places = [p for p in self.link.participants if sizes[p]], slices([0, *sizes[1:]])
        masks = {p: stream.words(shapes[p]) for p, stream in masking.streams.items()}
        products = np.zeros((sizes[LEADER], sum(sizes[1:])), np.uint64)
        if self.is_arbiter:
            for p in owners:
                products[:, places[p]] = inner(masks[LEADER], masks[p])
        elif self.is_leader:
            masking.send(RING, owners, "own", own - masks[LEADER])
            for p in owners:
                products[:, places[p]] = inner(own, masking.receive(RING, p, "own", shapes[p]))
        elif self.party in owners:
            masking.send(RING, [LEADER], "own", own - masks[self.party])
            leaders = masking.receive(RING, LEADER, "own", shapes[LEADER])
            products[:, places[self.party]] = inner(leaders, masks[self.party])
        return as_shares(products)

    def and_(self, x: Bits, y: Bits | MaskedBits) -> Bits:
        if isinstance(y, MaskedBits):
            [left] = self._open_together(BOOLEANS, [addend(x)], settled=False)
            right = Masked(cast(Array, y.opened), {self.party: cast(Array, y.mask)})
        else:
            left, right = self._open_together(BOOLEANS, (addend(x), addend(y)), settled=False)
        return as_bits(self._masking.product(BOOLEANS, left, right, np.bitwise_and))

    def to_ring(self, x: Bits, bits: int = 64) -> Shares:
        return as_shares(comparison.to_ring(self._masking, addend(x), bits))

    def is_below(self, x: Shares, limits: ArrayLike, bits: int = 64) -> Bits:
        return as_bits(comparison.is_below(self._masking, addend(x), words(limits), bits))

    def masked_negative_part(
        self, x: Shares, bits: int = 64, *, narrow: bool = False
    ) -> tuple[MaskedBits, Shares]:
        negative, part = comparison.negative_part(self._masking, addend(x), bits, narrow)
        return negative, as_shares(part)

    def truncate(self, x: Shares, shift: int | Ints, *, exact: bool = True) -> Shares:
        if not np.any(shift):
            return x
        return as_shares(comparison.truncate(self._masking, addend(x), np.asarray(shift), exact))

    def widen(self, x: Shares, bits: int) -> Shares:
        return as_shares(comparison.widen(self._masking, addend(x), bits)) if bits < 64 else x

    def look_up(self, index: Shares, table: Words, bits: int) -> Bits:
        """The arbiter deals a mark at its addend. The holders rotate the table by theirs."""
        size = table.shape[-1]
        if size < 64 or size.bit_count() != 1:
            raise ValueError("The table's length must be a power of two, 64 or more.")
        offsets = self._masking.split(Ring(size.bit_length() - 1), addend(index)).ravel()
        shape = len(offsets), size // 64

        def marks() -> Words:
            word, bit = np.divmod(signed(offsets) % size, 64)
            planes = np.zeros(shape, np.uint64)
            planes[np.arange(len(offsets)), word] = np.uint64(1) << bit.view(np.uint64)
            return planes

        dealt = self._masking.deal(PLANES, shape, marks)
        entries = np.zeros((table.size // size, len(offsets)), np.uint64)
        if not self.is_arbiter:
            for column, out in zip(np.atleast_2d(table), entries, strict=True):
                xor_marked_entries(dealt, offsets, column, out)
        return as_bits(digits_of(entries.reshape(len(entries), *index.shape), bits))

    def gather(self, requests: Sequence[Gather], *, paced: bool = False) -> list[list[Shares]]:
        gathered = [[*map(as_shares, gathering.gather(self._masking, r))] for r in requests]
        if paced and self.is_arbiter:
            for holder in range(self.holders):
                self.link.send(holder, "ready", b"")
        elif paced:
            self.link.receive_array(ARBITER, "ready", (0,), np.uint8)
        return gathered

    def least(
        self, fields: Sequence[Shares], bits: Sequence[int], count: int, *, settled: bool = False
    ) -> list[Shares]:
        self.permit(SHUFFLED_ORDER, SHUFFLED_ORDER.to, 1)
        widths = [*(width + (1 - width) % 3 for width in bits[:-1]), bits[-1]]

        def select(engine: Engine, _: None) -> list[Shares]:
            assert isinstance(engine, SharedEngine)
            masking, own = engine._masking, [addend(field) for field in fields]
            if not settled:
                own = [masking.settle(Ring(b), x) for x, b in zip(own, widths, strict=True)]
            own = sorting.shuffle(masking, own, widths)
            places = engine._quickselect(own[:-1], widths[:-1], count)
            counts = np.uint64(engine.is_leader or engine.is_arbiter)
            return [as_shares(x.take(places) * counts) for x in own]

        # In a lane of its own, as the sizes of its messages are random.
        return self.schedule.map_blocks(select, [None])[0]

    def _quickselect(self, fields: list[Words], bits: list[int], count: int) -> Ints:
        less = partial(sorting.open_order, self._masking, fields, bits)
        return sorting.quickselect(fields[0].shape, count, less)

    def settle(self, x: Secret) -> Secret:
        domain = BOOLEANS if x.dtype == np.bool_ else RING
        return cast(Secret, self._masking.settle(domain, addend(x)))

    def permit(self, disclosure: Disclosure, to: tuple[Role, ...], items: int) -> Opening:
        return self.link.declarations.open(disclosure, to, items)

    def open_permitted(
        self, x: Shares | Bits, bits: int, to: tuple[Role, ...], withheld: Flags | None
    ) -> Words | None:
        link, domain = self.link, BOOLEANS if x.dtype == np.bool_ else Ring(bits)
        own: Array = addend(x)
        if "arbiter" in to:
            return low_bits(self._masking.announce(domain, own, "announced"), bits)
        if withheld is not None and self.party in link.participants:
            noise = domain.draw(Stream(secrets.token_bytes(SEED_BYTES), "withheld"), x.shape)
            own = np.where(withheld, noise, own)
        total = self._masking.reveal(domain, own)
        told = link.participants if "participant" in to else ()  # Such values steer no program.
        if total is not None:
            self._masking.send(domain, told, "announced", total)
            return low_bits(total if withheld is None else total * ~withheld, bits)
        if self.party in told:
            return low_bits(self._masking.receive(domain, LEADER, "announced", x.shape), bits)
        return None

    def announce_largest(self, own: int, each: Disclosure, largest: Disclosure) -> int:
        self.permit(each, BUSINESS, self.holders - 1)
        self.permit(largest, PARTICIPANTS, 1)
        link = self.link
        if self.is_arbiter:
            return own
        if not self.is_leader:
            link.send(LEADER, "bound", np.array(own, np.int16))
            return int(link.receive_array(LEADER, "bound", (), np.int16))
        bound = max(
            own, *(int(link.receive_array(p, "bound", (), np.int16)) for p in link.participants)
        )
        for peer in link.participants:
            link.send(peer, "bound", np.array(bound, np.int16))
        return bound

    def reveal_to_arbiter(
        self, x: Shares, disclosure: Disclosure, function: Callable[[Words], Words], shape: Shape
    ) -> Shares:
        self.permit(disclosure, THE_ARBITER, x.size)
        part = self._masking.split(RING, addend(x))
        if self.is_arbiter:
            opened = part + self._masking.receive(RING, LEADER, "for arbiter", x.shape)
            return as_shares(function(opened))
        if self.is_leader:
            self._masking.send(RING, [ARBITER], "for arbiter", part)
        return as_shares(np.zeros(shape, np.uint64))

    def holders_seed(self) -> bytes:
        return self._masking.holders_seed()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process has neither masks nor peers, and can only multiply factors."""
        return _detached, (self.party, self.holders)

    def _exchange_own(
        self, own: Words, sizes: Sequence[int], ring: Ring = RING
    ) -> tuple[list[Words], Words]:
        """Return what `mask_own` does, and the mask of this party's own rows."""
        masking, parts = self._masking, []
        shapes = [(size, *own.shape[1:]) for size in sizes]
        if self.is_arbiter:
            return [masking.streams[p].words(shape) for p, shape in enumerate(shapes)], own
        mask = masking.streams[self.party].words(own.shape)
        masking.send(
            ring, self.link.participants if self.is_leader else [LEADER], "own", own - mask
        )
        if not self.is_leader:
            return [
                own if owner == self.party else masking.receive(ring, LEADER, "own", shape)
                for owner, shape in enumerate(shapes)
            ], mask
        for owner in self.link.participants:
            parts.append(masking.receive(ring, owner, "own", shapes[owner]))
            others = [peer for peer in self.link.participants if peer != owner]
            masking.send(ring, others, "own", parts[-1])
        return [own, *parts], mask

    def _open_together(self, domain: Domain, parts: Sequence[Array], settled: bool) -> list[Masked]:
        joined = parts[0] if len(parts) == 1 else np.concatenate([x.reshape(-1) for x in parts])
        if not settled:
            joined = self._masking.settle(domain, joined)
        factor = self._masking.open(domain, joined)
        if len(parts) == 1:
            return [factor]
        ends = itertools.accumulate(x.size for x in parts)
        return [factor.map(_cut(end, x)) for end, x in zip(ends, parts, strict=True)]


def _detached(party: int, holders: int) -> SharedEngine:
    return SharedEngine(Masking(Link(cast(Transport, None), party, holders), {}, b""))


def _cut(end: int, like: Array) -> Callable[[Array], Array]:
    return lambda joined: joined[end - like.size : end].reshape(like.shape)


class Lanes(Schedule[Engine]):
    """Gives each step a lane, with messages and masks of its own."""

    def __init__(self, engine: Engine, masking: Masking, make_engine: _MakeEngine) -> None:
        super().__init__(engine)
        self._masking, self._link, self._make_engine = masking, masking.link, make_engine

    def map_blocks(
        self,
        work: Callable[[Engine, Item], Result],
        blocks: Sequence[Item],
        *,
        one_by_one: bool = False,
    ) -> list[Result]:
        name = next(self._masking.forks)

        def run(number: int) -> tuple[Result, int]:
            def paced(engine: Engine) -> Result:
                keep_arbiter_in_step(lane.link)
                return work(engine, blocks[number])

            lane = self._masking.fork(f"{name}.{number}")
            return self._run(paced, lane)

        if one_by_one or len(blocks) < 2:
            return self._collect(map(run, range(len(blocks))))
        with spill.thread_pool(BLOCKS_IN_FLIGHT, "block") as pool:
            return self._collect(list(pool.map(run, range(len(blocks)))))

    def on_workers(
        self,
        work: Callable[[Engine, Item], Result],
        blocks: Sequence[Item],
        *,
        reused: bool = False,
        one_by_one: bool = False,
    ) -> list[Result] | None:
        if self._link.workers is None or len(blocks) <= BLOCKS_IN_FLIGHT:
            return None
        seeds, make_engine = self._masking.seeds, self._make_engine

        def run_shard(link: Link, some: Sequence[Item]) -> list[Result]:
            link.declarations.declare(SHUFFLED_ORDER)  # It says nothing of the data.
            engine = make_engine(Masking(link, *seeds))
            return engine.schedule.map_blocks(work, some, one_by_one=one_by_one)

        return self._link.workers.map(self._link, run_shard, blocks, reused=reused)

    def _run_lanes(self, works: Sequence[Callable[[Engine], Any]]) -> list[Any]:
        if len(works) == 1:
            return super()._run_lanes(works)
        name = next(self._masking.forks)
        lanes = [self._masking.fork(f"{name}.{number}") for number in range(len(works))]
        with spill.thread_pool(len(works) - 1, "lane") as pool:
            others = pool.map(self._run, works[1:], lanes[1:])
            return self._collect([self._run(works[0], lanes[0]), *others])

    def _run(self, work: Callable[[Engine], Result], lane: Masking) -> tuple[Result, int]:
        """Return the result, and the length of the lane's chain of messages."""
        try:
            return work(self._make_engine(lane)), lane.link.rounds
        except BaseException as error:
            self._link.transport.abort(error)  # The other lanes may be waiting for a peer.
            raise

    def _collect(self, done: Iterable[tuple[Result, int]]) -> list[Result]:
        results = []
        for result, rounds in done:
            results.append(result)
            self._link.rounds = max(self._link.rounds, rounds)
        return results


def keep_arbiter_in_step(link: Link) -> None:
    """Make the arbiter wait for the leader, or what it deals would fill the holders' memory."""
    if link.party == LEADER:
        link.send(ARBITER, "ready", b"")
    elif link.party == ARBITER:
        link.receive(LEADER, "ready", 0)
