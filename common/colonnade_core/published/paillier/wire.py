"""What every step does with a message: check it, and keep one block at most in flight."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from google.protobuf.message import Message

from colonnade_core.crypto.paillier.keys import Ciphertext, PublicKey
from colonnade_core.errors import ProtocolError
from colonnade_core.link import Link, party_name
from colonnade_core.messages.paillier_pb2 import PaillierNextBlock

_Message = TypeVar("_Message", bound=Message)

_SPARE_BYTES = 128  # For a message's tags, lengths and small fields.


def refuse(peer: int, what: str) -> NoReturn:
    message = f"In the Paillier protocol, {party_name(peer)} sent {what}."
    raise ProtocolError(message, public=message) from None


def receive(link: Link, peer: int, kind: type[_Message], key: PublicKey, count: int) -> _Message:
    """Return the next message, which has room for `count` ciphertexts."""
    return link.receive_message(peer, kind, count * key.ciphertext_bytes + _SPARE_BYTES)


def read_ciphertexts(peer: int, key: PublicKey, data: bytes, count: int) -> list[Ciphertext]:
    try:
        return key.from_bytes(data, count)
    except ValueError as fault:
        refuse(peer, str(fault))


@contextmanager
def in_range(peer: int) -> Iterator[None]:
    """Blame a peer for numbers that overflow, which honest ones cannot."""
    try:
        yield
    except OverflowError:
        refuse(peer, "numbers out of range")


def send_blocks(link: Link, peers: Sequence[int], blocks: Iterable[Message]) -> None:
    """Make each block while the peers work on the one before."""
    for number, block in enumerate(blocks):
        for peer in peers:
            if number:
                link.receive_message(peer, PaillierNextBlock, 0)
            link.send_message(peer, block)


def receive_blocks(
    link: Link, peer: int, kind: type[_Message], key: PublicKey, counts: Sequence[int]
) -> Iterator[_Message]:
    """Yield what `send_blocks` sends. `counts` has each block's number of ciphertexts."""
    for number, count in enumerate(counts, 1):
        block = receive(link, peer, kind, key, count)
        if number < len(counts):
            link.send_message(peer, PaillierNextBlock())
        yield block
