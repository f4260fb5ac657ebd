"""The moves from which every protocol on shares is made: open, deal, multiply and reveal.

Each holder has a stream of masks that the arbiter can draw too. Nothing leaves `Masking` without
a fresh mask that its receiver does not know.
"""

from __future__ import annotations

import hmac
import itertools
import math
import secrets
from collections.abc import Callable, Iterable
from functools import cached_property, reduce

import numpy as np

from colonnade_core.crypto.streams import SEED_BYTES, Stream
from colonnade_core.linalg.arrays import Shape
from colonnade_core.link import ARBITER, LEADER, Link
from colonnade_core.sharing.domains import Array, Domain
from colonnade_core.sharing.engine import Masked


class Masking:
    """One party's masks and messages in one lane."""

    def __init__(self, link: Link, seeds: dict[int, bytes], common_seed: bytes) -> None:
        self.link = link
        self.party = link.party
        self.is_leader = link.party == LEADER
        self.is_arbiter = link.party == ARBITER
        self._seeds, self.common_seed, self._uses = seeds, common_seed, itertools.count()
        self.streams = {holder: Stream(seed, link.lane) for holder, seed in seeds.items()}
        self.forks = itertools.count()  # Numbers the groups of lanes that branch off this one.
        self._dealt_bits = [0] * link.holders

    @classmethod
    def start(cls, link: Link) -> Masking:
        """The arbiter gives each holder a fresh seed, and the holders agree on another."""
        if link.party != ARBITER:
            common = link.agree_on_seed("seed")
            own = link.receive_array(ARBITER, "seed", (SEED_BYTES,), np.uint8).tobytes()
            return cls(link, {link.party: own}, common)
        seeds = {holder: secrets.token_bytes(SEED_BYTES) for holder in range(link.holders)}
        for holder, seed in seeds.items():
            link.send(holder, "seed", seed)
        return cls(link, seeds, secrets.token_bytes(SEED_BYTES))

    @property
    def seeds(self) -> tuple[dict[int, bytes], bytes]:
        """Return what another process needs to draw this party's masks, in a lane of its own."""
        return self._seeds, self.common_seed

    def fork(self, name: str) -> Masking:
        return type(self)(self.link.fork(name), self._seeds, self.common_seed)

    def holders_seed(self) -> bytes:
        """Return the next of the seeds that all holders share. The arbiter's are unrelated."""
        use = f"{self.link.lane} {next(self._uses)}"
        return hmac.digest(self.common_seed, use.encode(), "sha256")

    def send(self, domain: Domain, peers: Iterable[int], step: str, values: Array) -> None:
        encoded = domain.encode(values)
        for peer in peers:
            self.link.send(peer, step, encoded)

    def receive(self, domain: Domain, peer: int, step: str, shape: Shape) -> Array:
        return domain.receive(self.link, peer, step, shape)

    def open(self, domain: Domain, x: Array) -> Masked:
        """Open x less a fresh mask from each holder, to the holders.

        The arbiter's `opened` is its own part of x, which the holders' sum lacks.
        """
        masks = {holder: domain.draw(stream, x.shape) for holder, stream in self.streams.items()}
        if self.is_arbiter:
            return Masked(x, masks)
        total = domain.subtract(x, masks[self.party])
        if self.link.holders == 2:
            other = 1 - self.party
            self.send(domain, [other], "masked", total)
            domain.add(total, self.receive(domain, other, "masked", x.shape), out=total)
        elif self.is_leader:
            for peer in self.link.participants:
                domain.add(total, self.receive(domain, peer, "masked", x.shape), out=total)
            self.send(domain, self.link.participants, "masked", total)
        else:
            self.send(domain, [LEADER], "masked", total)
            total = self.receive(domain, LEADER, "masked", x.shape)
        return Masked(total, masks)

    def split(self, domain: Domain, x: Array) -> Array:
        """Return one of two addends of x: the first at every holder, the second at the arbiter."""
        factor = self.open(domain, x)
        return total(domain, factor.masks.values(), x) if self.is_arbiter else factor.opened

    def deal(self, domain: Domain, shape: Shape, known: Callable[[], Array]) -> Array:
        """Return shares among the holders of what the arbiter computes with `known`.

        All holders but one draw their shares, and that one is sent the rest. The arbiter is
        returned what it dealt.
        """
        receiver = self._next_receiver(domain.bits * math.prod(shape))
        if self.party == receiver:
            return self.receive(domain, ARBITER, "dealt", shape)
        if not self.is_arbiter:
            return domain.draw(self.streams[self.party], shape)
        rest = values = known()
        for holder, stream in self.streams.items():
            if holder != receiver:
                drawn = domain.draw(stream, shape)
                rest = domain.subtract(rest, drawn, out=drawn)
        self.send(domain, [receiver], "dealt", rest)
        return values

    def settle(self, domain: Domain, x: Array) -> Array:
        """Move the arbiter's part of x to the holders."""
        dealt = self.deal(domain, x.shape, lambda: x)
        return np.zeros_like(x) if self.is_arbiter else domain.add(x, dealt)

    def product(
        self, domain: Domain, x: Masked, y: Masked, operation: Callable[[Array, Array], Array]
    ) -> Array:
        """Return shares of a bilinear function of two settled secrets that have been opened.

        The product of the two masks, which usually has to be dealt, stays as the arbiter's part.
        """
        x_mask, y_mask = total(domain, x.masks.values()), total(domain, y.masks.values())
        if self.is_arbiter:
            return operation(x_mask, y_mask)
        y_share = domain.add(y_mask, y.opened) if self.is_leader else y_mask
        result: Array = domain.add(operation(x.opened, y_share), operation(x_mask, y.opened))
        return result

    def reveal(self, domain: Domain, x: Array) -> Array | None:
        """Send the leader shares of x that are masked afresh, so that only their sum shows."""
        senders = [*self.link.participants, ARBITER]
        if self.is_leader:
            return total(domain, (self.receive(domain, p, "result", x.shape) for p in senders), x)
        masks = (domain.draw(self.streams[p], x.shape) for p in self.streams if p != LEADER)
        combine = domain.add if self.is_arbiter else domain.subtract
        self.send(domain, [LEADER], "result", combine(x, total(domain, masks)))
        return None

    def announce(self, domain: Domain, x: Array, step: str) -> Array:
        """Open x to every party. The arbiter adds it up, so the leader cannot tell two stories.

        The holders first add masks that sum to zero, from a seed that the arbiter lacks.
        """
        if self.is_arbiter:
            holders = range(self.link.holders)
            opened = total(domain, (self.receive(domain, h, "share", x.shape) for h in holders), x)
            self.send(domain, holders, step, opened)
            return opened
        added, taken = (domain.draw(stream, x.shape) for stream in self._zero_sharing)
        self.send(domain, [ARBITER], "share", domain.subtract(domain.add(x, added), taken))
        return self.receive(domain, ARBITER, step, x.shape)

    @cached_property
    def _zero_sharing(self) -> list[Stream]:
        """Return this holder's stream and the next holder's, round a circle."""
        holders = self.party, (self.party + 1) % self.link.holders
        return [Stream(self.common_seed, f"{self.link.lane} zero {each}") for each in holders]

    def _next_receiver(self, bits: int) -> int:
        """Return the holder that was dealt least so far, to spread the load over the links."""
        receiver = self._dealt_bits.index(min(self._dealt_bits))
        self._dealt_bits[receiver] += bits
        return receiver


def total(domain: Domain, arrays: Iterable[Array], *more: Array) -> Array:
    result: Array = reduce(domain.add, [*arrays, *more])
    return result
