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
    bits: int  # That one element takes on the wire.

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

    def encode(self, values: Words) -> Words:
        return values

    def receive(self, link: Link, peer: int, step: str, shape: Shape) -> Words:
        return link.receive_array(peer, step, shape, np.uint64)


class Ring(Planes):
    """Integers modulo 2^bits, in words whose higher bits mean nothing."""

    add = np.add
    subtract = np.subtract

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def encode(self, values: Words) -> Words:
        if self.bits == 64:
            return values
        flat = np.ascontiguousarray(values).reshape(-1)
        groups, rest = divmod(len(flat), 64)
        packed = np.empty(self.bits * groups + rest, np.uint64)
        whole, body = 64 * groups, self.bits * groups
        pack_low_bits(flat[:whole].reshape(64, -1), self.bits, packed[:body].reshape(self.bits, -1))
        packed[body:] = flat[whole:]
        return packed

    def receive(self, link: Link, peer: int, step: str, shape: Shape) -> Words:
        if self.bits == 64:
            return super().receive(link, peer, step, shape)
        flat = np.empty(math.prod(shape), np.uint64)
        groups, rest = divmod(len(flat), 64)
        whole, body = 64 * groups, self.bits * groups
        packed = super().receive(link, peer, step, (body + rest,))
        unpack_low_bits(
            packed[:body].reshape(self.bits, -1), self.bits, flat[:whole].reshape(64, -1)
        )
        flat[whole:] = packed[body:]
        return flat.reshape(shape)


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
