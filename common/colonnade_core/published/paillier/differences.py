"""Step 6: a participant's encrypted difference matrices, and the update matrices that move them.

Row i of cluster c's matrix is x[i] - centre[c] = (x[i] - x[0]) + (x[0] - centre[c]). So the k
matrices travel as their first rows and one set of row offsets, and an update as one row each.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colonnade_core.crypto.paillier import Ciphertext, PrivateKey, PublicKey
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import LEADER, Link
from colonnade_core.messages.paillier_pb2 import EncryptedDifferenceMatrix, EncryptedUpdateMatrix
from colonnade_core.progress import Progress
from colonnade_core.published.paillier import wire
from colonnade_core.published.paillier.layout import (
    VALUE_BOUND,
    Exact,
    Layout,
    offset_blocks,
    offset_slots,
)

SCALED_VALUES = Disclosure(
    "every scaled value of every participant's matched rows",
    BUSINESS,
    "all rows",
    consent="paillier",
)


@dataclass(repr=False)
class Differences:
    """One participant's difference matrices, as the business node holds them."""

    layout: Layout
    first_rows: Exact  # Clusters by columns, in the layout's fixed point.
    row_offsets: Ints  # Rows by columns.
    blurred: bool

    def centres(self) -> Ints:
        """Return the centres less the first row, so that a matrix is `row_offsets` less one."""
        return self.layout.round(-self.first_rows)


def send_differences(
    link: Link,
    key: PublicKey,
    layout: Layout,
    values: Ints,
    centres: list[Ciphertext],
    blurred: bool = False,
) -> None:
    """Send the differences of a participant's values, columns by rows, from encrypted centres."""
    width, rows = values.shape
    slots = offset_slots(key.bits)

    def messages() -> Iterator[EncryptedDifferenceMatrix]:
        negated = (key.multiply(centre, -1) for centre in centres)
        first = key.rerandomise(
            list(map(key.add_plain, negated, layout.pack_for_all(values[:, 0])))
        )
        yield EncryptedDifferenceMatrix(first_rows=key.to_bytes(first), blurred=blurred)
        encrypt = key.encryptor(slots.plaintexts(values.size))
        for block in offset_blocks(rows, width, key.bits):
            offsets = slots.pack((values[:, block] - values[:, :1]).ravel().tolist())
            yield EncryptedDifferenceMatrix(row_offsets=key.to_bytes(encrypt(offsets)))

    wire.send_blocks(link, [LEADER], messages())


def receive_differences(
    link: Link,
    peer: int,
    key: PrivateKey,
    layout: Layout,
    shape: tuple[int, int],
    progress: Progress,
) -> Differences:
    """Decrypt a participant's matrices, which have this many rows and columns."""
    public, (rows, width) = key.public, shape
    slots, blocks = offset_slots(public.bits), offset_blocks(rows, width, public.bits)
    offsets = np.empty(shape, np.int64)
    counts = [slots.plaintexts(offsets[block].size) for block in blocks]
    messages = wire.receive_blocks(
        link, peer, EncryptedDifferenceMatrix, public, [layout.groups * width, *counts]
    )
    first = next(messages)
    first_rows = decrypt_rows(peer, key, layout, first.first_rows, width)
    for block, count, message in zip(blocks, counts, messages, strict=True):
        progress("decrypting", block.start, rows)
        plaintexts = key.decrypt(wire.read_ciphertexts(peer, public, message.row_offsets, count))
        with wire.in_range(peer):
            values = slots.unpack(plaintexts, offsets[block].size)
        offsets[block] = np.reshape(values, offsets[block].T.shape).T
    return Differences(layout, first_rows, offsets, first.blurred)


def send_update(link: Link, key: PublicKey, old: list[Ciphertext], new: list[Ciphertext]) -> None:
    update = key.rerandomise(list(map(key.subtract, old, new)))
    link.send_message(LEADER, EncryptedUpdateMatrix(ciphertexts=key.to_bytes(update)))


def receive_update(link: Link, peer: int, key: PrivateKey, differences: Differences) -> None:
    """Decrypt a participant's update matrices, and add them to its difference matrices."""
    layout, width = differences.layout, differences.row_offsets.shape[1]
    message = wire.receive(link, peer, EncryptedUpdateMatrix, key.public, layout.groups * width)
    differences.first_rows += decrypt_rows(peer, key, layout, message.ciphertexts, width)
    if (abs(differences.first_rows) > 2 * VALUE_BOUND * layout.unit).any():
        wire.refuse(peer, "numbers out of range")


def decrypt_rows(peer: int, key: PrivateKey, layout: Layout, data: bytes, width: int) -> Exact:
    """Return a row for each cluster."""
    plaintexts = key.decrypt(wire.read_ciphertexts(peer, key.public, data, layout.groups * width))
    with wire.in_range(peer):
        return layout.unpack(plaintexts)
