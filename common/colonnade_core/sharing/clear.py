"""The engine of a job with one holder: the same integers, in the clear."""

import secrets
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from colonnade_core.crypto.streams import SEED_BYTES
from colonnade_core.disclosure import Disclosure, Role
from colonnade_core.linalg.arrays import Flags, Ints, Shape, Words, signed, words
from colonnade_core.linalg.products import inner
from colonnade_core.link import LEADER
from colonnade_core.sharing.engine import (
    Bilinear,
    Engine,
    Gather,
    Masked,
    MaskedBits,
    Secret,
    all_within,
    digits_of,
    low_bits,
)
from colonnade_core.sharing.secret_numpy import Bits, Shares, addend, as_bits, as_shares


class ClearEngine(Engine):
    party = LEADER
    holders = 1
    # Shares would give a wrong answer for a broken promise, and no error. Tests turn this on.
    checks_promises: ClassVar[bool] = False

    def promise(self, what: str, holds: Callable[..., ArrayLike], *secrets: Shares) -> None:
        if self.checks_promises and not np.all(holds(*(signed(addend(x)) for x in secrets))):
            raise AssertionError(f"A promise to the engine is broken: {what}.")

    def mask(self, *secrets: Shares, bits: int = 64, settled: bool = False) -> list[Masked]:
        return [Masked(addend(secret), {}) for secret in secrets]

    def product(self, x: Masked, y: Masked, operation: Bilinear = np.multiply) -> Shares:
        return as_shares(operation(x.opened, y.opened))

    def mask_own(self, own: Words, sizes: Sequence[int], bits: int = 64) -> list[Words]:
        return [own]

    def own_terms(self, y: Masked) -> list[Words]:
        return [y.opened]

    def own_gram(self, own: Words, sizes: Sequence[int]) -> Shares:
        return as_shares(inner(own, own))

    def leader_inner(self, own: Words, sizes: Sequence[int]) -> Shares:
        return as_shares(np.zeros((len(own), 0), np.uint64))

    def and_(self, x: Bits, y: Bits | MaskedBits) -> Bits:
        return x & (y.opened if isinstance(y, MaskedBits) else addend(y))

    def to_ring(self, x: Bits, bits: int = 64) -> Shares:
        return as_shares(addend(x).astype(np.uint64))

    def is_below(self, x: Shares, limits: ArrayLike, bits: int = 64) -> Bits:
        differences = as_shares(addend(x) - words(limits).reshape(-1, *[1] * x.ndim))
        self.promise_range("a comparison's width", differences, -1 << bits - 1, 1 << bits - 1)
        return as_bits(signed(addend(differences)) < 0)

    def top_bit(self, x: Shares, bits: int) -> Bits:
        return self.is_negative(x << np.uint64(64 - bits))

    def masked_negative_part(
        self, x: Shares, bits: int = 64, *, narrow: bool = False
    ) -> tuple[MaskedBits, Shares]:
        negative = addend(self.is_negative(x, bits))
        return MaskedBits(negative, np.zeros_like(negative)), x * negative

    def truncate(self, x: Shares, shift: int | Ints, *, exact: bool = True) -> Shares:
        self.promise("a shift's length", lambda: all_within(np.asarray(shift), 0, 63))
        self.promise("no zero among several shifts", lambda: np.ndim(shift) == 0 or np.all(shift))
        self.promise_range("a shifted value's range", x, -1 << 62, 1 << 62)
        return as_shares(words(signed(addend(x)) >> shift))

    def widen(self, x: Shares, bits: int) -> Shares:
        self.promise_range("a widened value's range", x, 1 - (7 << bits - 4), 7 << bits - 4)
        return x

    def look_up(self, index: Shares, table: Words, bits: int) -> Bits:
        self.promise_range("a table's index", index, 0, table.shape[-1])
        return as_bits(digits_of(np.atleast_2d(table)[:, signed(addend(index))], bits))

    def gather(self, requests: Sequence[Gather], *, paced: bool = False) -> list[list[Shares]]:
        self.promise(
            "distinct rows to gather", lambda: all(np.diff(np.sort(r.rows)).all() for r in requests)
        )
        return [[as_shares(r.take(table, r.rows)) for table in r.tables] for r in requests]

    def least(
        self, fields: Sequence[Shares], bits: Sequence[int], count: int, *, settled: bool = False
    ) -> list[Shares]:
        for field, width in zip(fields[:-1], bits, strict=False):
            self.promise_range("a sort key's width", field, 0, 1 << width - 1)
        self.promise_range("a carried field's width", fields[-1], 0, 1 << bits[-1])
        self.promise("distinct sort keys", _distinct, *fields[:-1])
        order = np.lexsort([addend(field) for field in fields[-2::-1]])[:, :count]
        return [as_shares(np.take_along_axis(addend(field), order, 1)) for field in fields]

    def settle(self, x: Secret) -> Secret:
        return x

    def open_permitted(
        self, x: Shares | Bits, bits: int, to: tuple[Role, ...], withheld: Flags | None
    ) -> Words | None:
        return low_bits(addend(x), bits)

    def announce_largest(self, own: int, each: Disclosure, largest: Disclosure) -> int:
        return own

    def reveal_to_arbiter(
        self, x: Shares, disclosure: Disclosure, function: Callable[[Words], Words], shape: Shape
    ) -> Shares:
        return as_shares(function(addend(x)))

    def holders_seed(self) -> bytes:
        return secrets.token_bytes(SEED_BYTES)


def _distinct(*keys: Ints) -> bool:
    order = np.lexsort(keys)
    steps = [np.diff(np.take_along_axis(key, order, 1)) for key in keys]
    return bool(np.any(steps, axis=0).all())
