"""What an algorithm may do with secret values.

Every party runs the same text. A secret integer array is an array of words at each party, the
arbiter included, and the secret is the sum of these addends modulo 2^64; secret bits are XORed
likewise. So adding, slicing, summing and scaling by a constant are plain numpy, and a holder's own
data, with zeros at everyone else, already are shares.

Shares are *settled* if the arbiter's addend is zero. To scale or index by something that the
arbiter is not told, `settle` them first.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from colonnade_core import spill
from colonnade_core.disclosure import BUSINESS, EVERYONE, Disclosure, Opening, Role
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import Flags, Ints, Shape, Words, signed, spans, words
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing.scheduling import Schedule
from colonnade_core.sharing.secret_numpy import Bits, Shares, addend, as_bits, as_shares

Bilinear = Callable[[Words, Words], Words]
Secret = TypeVar("Secret", Shares, Bits)

OPENED_AT_ONCE = 1 << 22  # Rows.

SHUFFLED_ORDER = Disclosure(
    "the order of records after a secret shuffle, which is random", EVERYONE, count=1 << 40
)


def bits_to_widen(magnitude: int) -> int:
    """Return the fewest bits from which `Engine.widen` restores values of this size."""
    return max((8 * magnitude // 7).bit_length() + 1, 4)


@dataclass(frozen=True, repr=False)
class Masked:
    """A secret opened under a mask, ready for any number of products at no further cost.

    The secret is `opened` plus one mask for each holder.
    """

    opened: Words
    masks: dict[int, Words]  # By holder. A holder knows its own, and the arbiter all.

    def map(self, linear: Callable[[Words], Words]) -> Masked:
        """Apply a linear function, such as a slice or a reshape."""
        return Masked(linear(self.opened), {p: linear(mask) for p, mask in self.masks.items()})

    def __len__(self) -> int:
        return len(self.opened)

    def __sub__(self, other: Masked) -> Masked:
        masks = {p: mask - other.masks[p] for p, mask in self.masks.items()}
        return Masked(self.opened - other.opened, masks)


@dataclass(frozen=True, repr=False)
class MaskedBits:
    """Secret bits opened under a mask, of which each holder has a share and the arbiter all."""

    opened: Flags
    mask: Flags


@dataclass(frozen=True, repr=False)
class Gather:
    """Rows that one holder chooses in secret from another's tables.

    Every party gives arrays of the same shapes, but only the chooser's `rows` and the owner's
    `tables` are read, so the others may be broadcast zeros. Any leading axes of `rows` are a batch.
    A table has those, then its rows, then any more axes.
    """

    owner: int
    chooser: int
    rows: Ints  # Distinct along the last axis, or the arbiter would see which are equal.
    tables: Sequence[Words]
    bits: Sequence[int]  # Of each table: its shares are right modulo 2^bits.

    def shape(self, table: Words) -> Shape:
        """Return the shape of what is gathered from a table."""
        return self.rows.shape + table.shape[self.rows.ndim :]

    def take(self, table: Words, rows: Ints) -> Words:
        index = (*np.indices(rows.shape, sparse=True)[:-1], rows)
        taken: Words = table[index]
        return taken


class Engine(ABC):
    """The operations that need other parties. Their results never depend on the masks.

    `bits` is a public promise that values lie in [-2^(bits-1), 2^(bits-1)); fewer cost less.
    """

    party: int
    holders: int

    @property
    def schedule(self) -> Schedule[Engine]:
        """Return the part that runs independent steps, each with an engine of its own."""
        return Schedule(self)

    @property
    def is_leader(self) -> bool:
        return self.party == LEADER

    @property
    def is_arbiter(self) -> bool:
        return self.party == ARBITER

    def constant(self, integers: ArrayLike) -> Shares:
        """Return shares of signed integers that the leader knows."""
        values = words(integers)
        return as_shares(values if self.is_leader else np.zeros_like(values))

    def promise(self, what: str, holds: Callable[..., ArrayLike], *secrets: Shares) -> None:  # noqa: B027
        """State that `holds` is true of the secrets' signed values. Only tests can check it."""

    def promise_range(self, what: str, x: Shares, start: int, stop: int) -> None:
        self.promise(what, partial(all_within, start=start, stop=stop), x)

    def negate(self, bits: Bits) -> Bits:
        return as_bits(~addend(bits)) if self.is_leader else bits

    def is_negative(self, x: Shares, bits: int = 64) -> Bits:
        return self.is_below(x, 0, bits)[0, ...]

    def top_bit(self, x: Shares, bits: int) -> Bits:
        """Return the highest of the low `bits` bits, for x of any size."""
        return self.is_negative(x, bits)

    def negative_part(
        self, x: Shares, bits: int = 64, *, narrow: bool = False
    ) -> tuple[Bits, Shares]:
        """Return whether x < 0, and min(x, 0), for little more than the first alone.

        If `narrow`, both x and min(x, 0) are right modulo 2^bits only, which sends fewer bytes.
        """
        negative, part = self.masked_negative_part(x, bits, narrow=narrow)
        return self.unmask(negative), part

    def unmask(self, x: MaskedBits) -> Bits:
        if self.is_arbiter:
            return snp.zero_bits(x.mask.shape)
        return as_bits(x.opened ^ x.mask if self.is_leader else x.mask)

    def multiply(self, x: Shares, y: Shares, operation: Bilinear = np.multiply) -> Shares:
        """Return a bilinear function of two secrets; by default their broadcast product."""
        left, right = self.mask(x, y)
        return self.product(left, right, operation)

    def mask_compactly(self, x: Shares, *, settled: bool = False) -> Masked:
        """Prepare a large secret for `product` alone, in as little memory as can be."""
        [factor] = self.mask(x, settled=settled)
        if not self.is_arbiter:
            return factor
        masks = reduce(np.add, factor.masks.values())
        return Masked(np.broadcast_to(np.uint64(0), x.shape), {LEADER: masks})

    def reveal(self, x: Shares | Bits, disclosure: Disclosure) -> Ints | None:
        """Open integers in `range(disclosure.values)` to the leader and whoever else it names.

        Bits are the integers' binary digits, lowest first, along an extra first axis. Of shares,
        only as many low bits are opened as the range needs. Answers about each row have the rows
        along their first axis, and are zero where a holder withholds them.
        """
        return self.answer(x, disclosure)[0]

    def answer(self, x: Shares | Bits, disclosure: Disclosure) -> tuple[Ints | None, Flags | None]:
        """Do as `reveal` does, and also return the holders any rows that are withheld."""
        return self._reveal(x, disclosure, (*BUSINESS, *disclosure.to))

    def announce(self, bits: Bits, disclosure: Disclosure) -> Flags:
        """Open bits to every party, so that all can branch on them."""
        return np.array(self._reveal(bits[None], disclosure, EVERYONE)[0], np.bool_)

    def _reveal(
        self, x: Shares | Bits, disclosure: Disclosure, to: tuple[Role, ...]
    ) -> tuple[Ints | None, Flags | None]:
        bits, binary = (disclosure.values - 1).bit_length(), x.dtype == np.bool_
        if binary and len(x) != max(bits, 1):
            raise ValueError("The digits do not fit the disclosure's range.")
        if not binary and bits < 64:
            self.promise_range(disclosure.what, cast(Shares, x), 0, disclosure.values)
        shape = x.shape[binary:]
        items = math.prod(shape[disclosure.about == "each row" :])
        opening = self.permit(disclosure, to, items)
        withheld = opening.withheld
        if withheld is not None:
            withheld = withheld.reshape(shape[0], *[1] * (len(shape) - 1))
        opened = self._open_in_pieces(x if bits else snp.zeros_like(x), max(bits, 1), to, withheld)
        if opened is None:
            return None, opening.withheld
        if bits < 64 and int(opened.max(initial=0)) >= disclosure.values:
            message = f"A value lies outside its declared range: {disclosure.what}."
            raise ProtocolError(message, public=message)
        if disclosure.rare:
            opening.on_outcome(opened != 0)
        return signed(opened), opening.withheld

    def _open_in_pieces(
        self, x: Shares | Bits, bits: int, to: tuple[Role, ...], withheld: Flags | None
    ) -> Words | None:
        binary = x.dtype == np.bool_
        shape, opened = x.shape[binary:], None
        if not shape or shape[0] <= OPENED_AT_ONCE:
            return self.open_permitted(x, bits, to, withheld)
        for rows in spans(shape[0], OPENED_AT_ONCE):
            left_out = None if withheld is None else withheld[rows]
            piece = self.open_permitted(x[:, rows] if binary else x[rows], bits, to, left_out)
            if piece is not None:
                opened = spill.empty(shape, np.uint64) if opened is None else opened
                opened[rows] = piece
        return opened

    def permit(self, disclosure: Disclosure, to: tuple[Role, ...], items: int) -> Opening:
        """Refuse an opening that the job has not declared, if there is anyone to hide it from."""
        return Opening()

    @abstractmethod
    def open_permitted(
        self, x: Shares | Bits, bits: int, to: tuple[Role, ...], withheld: Flags | None
    ) -> Words | None:
        """Return the integers' low bits at the parties in these roles. Call `permit` first."""

    @abstractmethod
    def mask(self, *secrets: Shares, bits: int = 64, settled: bool = False) -> list[Masked]:
        """Prepare secrets for products, in one round.

        With `bits`, products are right modulo 2^bits only, until `widen`. `settled` promises
        that the arbiter's part is zero, which saves a third of the traffic.
        """

    @abstractmethod
    def product(self, x: Masked, y: Masked, operation: Bilinear = np.multiply) -> Shares:
        """Return a bilinear function of two factors, with no traffic."""

    @abstractmethod
    def mask_own(self, own: Words, sizes: Sequence[int], bits: int = 64) -> list[Words]:
        """Prepare each holder's own rows of one matrix for `own_terms`, at half a factor's cost.

        Products with them are right modulo 2^bits.
        """

    @abstractmethod
    def own_terms(self, y: Masked) -> list[Words]:
        """Return a term for each array that `mask_own` gave.

        Each party's addend of y times holder h's rows is terms[h] times arrays[h].
        """

    @abstractmethod
    def own_gram(self, own: Words, sizes: Sequence[int]) -> Shares:
        """Return the inner products of all holders' own rows with one another."""

    @abstractmethod
    def leader_inner(self, own: Words, sizes: Sequence[int]) -> Shares:
        """Return the inner products of the leader's own rows with the participants' own rows."""

    @abstractmethod
    def and_(self, x: Bits, y: Bits | MaskedBits) -> Bits:
        """Return the broadcast AND."""

    @abstractmethod
    def to_ring(self, x: Bits, bits: int = 64) -> Shares:
        """Return bits as settled shares of 0 and 1, modulo 2^bits."""

    @abstractmethod
    def is_below(self, x: Shares, limits: ArrayLike, bits: int = 64) -> Bits:
        """Return whether x is below each of some public limits, along a new first axis.

        `bits` must hold the differences. A further limit costs a third of the first.
        """

    @abstractmethod
    def masked_negative_part(
        self, x: Shares, bits: int = 64, *, narrow: bool = False
    ) -> tuple[MaskedBits, Shares]:
        """As `negative_part`, but keep the signs as they were opened on the way, for `and_`."""

    @abstractmethod
    def truncate(self, x: Shares, shift: int | Ints, *, exact: bool = True) -> Shares:
        """Return floor(x / 2^shift) for x in [-2^62, 2^62) and shift in [0, 62].

        An array of shifts, none of them zero, is broadcast with x and takes no more rounds.
        If not `exact` it takes one round, but may be 1 too low depending on the masks, so the
        caller must correct it before it can reach a result.
        """

    @abstractmethod
    def widen(self, x: Shares, bits: int) -> Shares:
        """Return full shares of values that are right modulo 2^bits only, for 4 bits or more.

        Their magnitude must be below 7/8 of 2^(bits-1), as `bits_to_widen` sees to.
        """

    @abstractmethod
    def look_up(self, index: Shares, table: Words, bits: int) -> Bits:
        """Return the low bits of `table[index]` along a new last axis, lowest first.

        The table is public, and its length a power of two from 64 up. Entries of several words lie
        along a first axis. Each index costs a bit of traffic for each entry.
        """

    @abstractmethod
    def gather(self, requests: Sequence[Gather], *, paced: bool = False) -> list[list[Shares]]:
        """Return, for each request, unsettled shares of the chosen rows of each table.

        Nobody learns the values, and nobody but the chooser the rows. All requests take one
        exchange together. Each costs its whole tables, unless the owner is the chooser.
        The holders only send, so in a long pass they must be `paced` to wait for the arbiter.
        """

    @abstractmethod
    def least(
        self, fields: Sequence[Shares], bits: Sequence[int], count: int, *, settled: bool = False
    ) -> list[Shares]:
        """Return the fields of each row's `count` least records, in order, right in `bits` only.

        Fields are rows by records, and not negative. The first decides, then the second and so on,
        but the last is only carried along. The others must be below 2^(bits-1), as their
        differences need a sign. They must also make each row's records distinct, as only then is
        the SHUFFLED_ORDER that it opens independent of them.
        """

    @abstractmethod
    def settle(self, x: Secret) -> Secret:
        """Return the same secret with the arbiter's part zero, so that holders can store it."""

    @abstractmethod
    def announce_largest(self, own: int, each: Disclosure, largest: Disclosure) -> int:
        """Open `each` holder's number to the leader, and the `largest` to all holders."""

    @abstractmethod
    def reveal_to_arbiter(
        self, x: Shares, disclosure: Disclosure, function: Callable[[Words], Words], shape: Shape
    ) -> Shares:
        """Open x to the arbiter alone, and return shares of its `function(x)`, of this shape."""

    @abstractmethod
    def holders_seed(self) -> bytes:
        """Return a fresh seed that all holders share. The arbiter gets an unrelated one."""


def all_within(values: Ints, start: int, stop: int) -> bool:
    return not values.size or start <= int(values.min()) <= int(values.max()) < stop


def low_bits(x: Words | Flags, bits: int) -> Words:
    """Return plain integers from words, or from binary digits along the first axis."""
    if x.dtype != np.bool_:
        return x.view(np.uint64) & np.uint64((1 << bits) - 1)
    integers = np.zeros(x.shape[1:], np.uint64)
    for digit in x[::-1]:
        integers += integers + digit
    return integers


def digits_of(entries: Words, bits: int) -> Flags:
    """Return the low bits, along a new last axis, of entries whose words lie along the first."""
    octets = np.ascontiguousarray(np.moveaxis(entries, 0, -1)).view(np.uint8)
    return np.unpackbits(octets, -1, bits, "little").view(np.bool_)
