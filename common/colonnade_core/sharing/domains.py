"""The groups in which values are shared, and how their elements travel."""

import math
import secrets
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade_core.crypto.streams import Stream
from colonnade_core.linalg.arrays import Flags, Shape, Words
from colonnade_core.linalg.bits import pack_low_bits, unpack_low_bits
from colonnade_core.link import Link

Array = NDArray[Any]


class Domain(ABC):
    add: np.ufunc = np.bitwise_xor
    subtract: np.ufunc = np.bitwise_xor
    bits: int  # The size of one element on the wire.

    @abstractmethod
    def draw(self, stream: Stream, shape: Shape) -> Array: ...

    @abstractmethod
    def encode(self, values: Array) -> Array: ...

    @abstractmethod
    def receive(self, link: Link, peer: int, step: str, shape: Shape) -> Array: ...


class Planes(Domain):
    """Words of 64 separate bits, under XOR."""

    bits = 64

    def draw(self, stream: Stream, shape: Shape) -> Words:
        return stream.words(shape)

    def encode(self, values: Words) -> Array:
        return values

    def receive(self, link: Link, peer: int, step: str, shape: Shape) -> Words:
        return link.receive_array(peer, step, shape, np.uint64)


class Ring(Planes):
    """Integers modulo 2^bits, in words whose higher bits mean nothing and never travel."""

    add = np.add
    subtract = np.subtract

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def encode(self, values: Words) -> Array:
        if self.bits == 64:
            return values
        flat = np.ascontiguousarray(values).reshape(-1)
        whole, body, size = self._layout(len(flat))
        packed = np.empty(size, np.uint8)
        rows = packed[:body].view(np.uint64).reshape(self.bits, -1)
        pack_low_bits(flat[:whole].reshape(64, -1), self.bits, rows)
        octets = flat[whole:].view(np.uint8).reshape(-1, 8)
        packed[body:] = BOOLEANS.encode(
            np.unpackbits(octets, 1, self.bits, "little").view(np.bool_)
        )
        return packed

    def receive(self, link: Link, peer: int, step: str, shape: Shape) -> Words:
        if self.bits == 64:
            return super().receive(link, peer, step, shape)
        flat = np.empty(math.prod(shape), np.uint64)
        whole, body, size = self._layout(len(flat))
        packed = link.receive_array(peer, step, (size,), np.uint8)
        rows = np.require(packed[:body].view(np.uint64), requirements="A").reshape(self.bits, -1)
        unpack_low_bits(rows, self.bits, flat[:whole].reshape(64, -1))
        digits = np.unpackbits(packed[body:], count=(len(flat) - whole) * self.bits)
        octets = np.packbits(digits.reshape(-1, self.bits), 1, "little")
        flat[whole:] = 0
        flat[whole:].view(np.uint8).reshape(-1, 8)[:, : octets.shape[1]] = octets
        return flat.reshape(shape)

    def _layout(self, count: int) -> tuple[int, int, int]:
        """Return the values that fill groups of 64, their bytes, and the bytes of all."""
        whole = count - count % 64
        return whole, whole * self.bits // 8, -(-count * self.bits // 8)


class Booleans(Domain):
    """Single bits, under XOR."""

    bits = 1

    def draw(self, stream: Stream, shape: Shape) -> Flags:
        return stream.flags(shape)

    def encode(self, values: Flags) -> NDArray[np.uint8]:
        packed = np.packbits(values)
        if spare := -values.size % 8:  # So that every byte that travels is uniform.
            packed[-1] |= secrets.randbits(spare)
        return packed

    def receive(self, link: Link, peer: int, step: str, shape: Shape) -> Flags:
        count = math.prod(shape)
        packed = link.receive_array(peer, step, (-(-count // 8),), np.uint8)
        return np.unpackbits(packed, count=count).view(np.bool_).reshape(shape)


RING = Ring(64)
PLANES = Planes()
BOOLEANS = Booleans()
