"""The ciphertexts of a pass: cluster vectors go out, and difference matrices come back.

Steps 3 and 4 send the cluster vectors and verify them:
1. The business node sends E(u) for each row, with a slot for each cluster.
2. The participant sums them to E(s), and sends E(a * s + b) for fresh secret a and b, with a hash
   of the plaintext that it expects if every vector sums to 1.
3. If the plaintext has that hash, the business node answers with a second hash of it.
4. The participant goes on only if the answer is right, which it can be only if s was.

The business node sees a uniform number. The participant sees ciphertexts, and a hash of what it
has shown that it knows.

In step 6 a participant sends its encrypted difference matrices, and later updates that move them.
Row i of cluster c's matrix is x[i] - centre[c] = (x[i] - x[0]) + (x[0] - centre[c]). So the k
matrices travel as their first rows and one set of row offsets, and an update as one row each.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from colonnade_core.crypto.paillier.keys import Ciphertext, Encrypt, PrivateKey, PublicKey
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import LEADER, Link
from colonnade_core.messages.paillier_pb2 import (
    EncryptedClusterVectors,
    EncryptedDifferenceMatrix,
    EncryptedUpdateMatrix,
    VerificationAnswer,
    VerificationVector,
)
from colonnade_core.progress import Progress
from colonnade_core.published.paillier import wire
from colonnade_core.published.paillier.layout import (
    VALUE_BOUND,
    Exact,
    Layout,
    offset_blocks,
    offset_slots,
)

_CHALLENGE_BITS = 256
SCALED_VALUES = Disclosure(
    "every scaled value of every participant's matched rows",
    BUSINESS,
    "all rows",
    consent="paillier",
)


def cluster_vectors(members: Sequence[Ints], unit: int, block: slice) -> Exact:
    """Return a block's codes, clusters by rows. Each cluster's members must ascend."""
    codes = np.zeros((len(members), block.stop - block.start), object)
    for vector, rows in zip(codes, members, strict=True):
        share, remainder = divmod(unit, len(rows))
        inside = (block.start <= rows) & (rows < block.stop)
        vector[rows[inside] - block.start] = share
        vector[rows[:remainder][inside[:remainder]] - block.start] += 1  # So the sum is exact.
    return codes


def send_vectors(
    link: Link,
    peers: Sequence[int],
    key: PrivateKey,
    encrypt: Encrypt,
    layout: Layout,
    members: Sequence[Ints],
    blocks: Sequence[slice],
    on_rows: Callable[[int], None],
) -> None:
    """Run the business node's part."""

    def message(block: slice) -> EncryptedClusterVectors:
        on_rows(block.start)
        ciphertexts = encrypt(layout.pack(cluster_vectors(members, layout.unit, block)))
        return EncryptedClusterVectors(ciphertexts=key.public.to_bytes(ciphertexts))

    wire.send_blocks(link, peers, map(message, blocks))
    for peer in peers:
        answer_challenge(link, peer, key, layout)


def receive_centres(
    link: Link, key: PublicKey, layout: Layout, values: Ints, blocks: Sequence[slice]
) -> list[Ciphertext]:
    """Run a participant's part, and return the verified vectors times its columns by rows."""
    groups = layout.groups
    counts = [groups * (block.stop - block.start) for block in blocks]
    messages = wire.receive_blocks(link, LEADER, EncryptedClusterVectors, key, counts)
    products = [key.total([])] * (groups * (1 + len(values)))  # The sums come first.
    for block, count, message in zip(blocks, counts, messages, strict=True):
        ciphertexts = wire.read_ciphertexts(LEADER, key, message.ciphertexts, count)
        weights = np.vstack([np.ones(count // groups, np.int64), values[:, block]])
        for group in range(groups):
            terms = key.weighted_sums(ciphertexts[group::groups], weights)
            products[group::groups] = map(key.add, products[group::groups], terms)
    _verify(link, key, layout, products[:groups])
    return products[groups:]


def _verify(link: Link, key: PublicKey, layout: Layout, sums: list[Ciphertext]) -> None:
    challenges, expected = [], []
    for total, ones in zip(sums, layout.pack_for_all(np.ones(1, np.int64)), strict=True):
        a, b = 1 + secrets.randbits(_CHALLENGE_BITS), secrets.randbelow(int(key.modulus))
        challenges.append(key.add_plain(key.multiply(total, a), b))
        expected.append(a * ones + b)
    ciphertexts = key.to_bytes(key.rerandomise(challenges))
    proof = verification_digest(b"proof", key, expected)
    link.send_message(LEADER, VerificationVector(ciphertexts=ciphertexts, proof=proof))
    answer = wire.receive(link, LEADER, VerificationAnswer, key, 0)
    if not hmac.compare_digest(answer.digest, verification_digest(b"answer", key, expected)):
        wire.refuse(LEADER, "cluster vectors that fail verification: each must sum to 1")


def answer_challenge(link: Link, peer: int, key: PrivateKey, layout: Layout) -> None:
    public = key.public
    challenge = wire.receive(link, peer, VerificationVector, public, layout.groups)
    ciphertexts = wire.read_ciphertexts(peer, public, challenge.ciphertexts, layout.groups)
    plaintexts = key.decrypt(ciphertexts)
    if hmac.compare_digest(challenge.proof, verification_digest(b"proof", public, plaintexts)):
        link.send_message(
            peer, VerificationAnswer(digest=verification_digest(b"answer", public, plaintexts))
        )
        return
    # Even a hash would let a participant try out guesses at a row's cluster.
    link.send_message(peer, VerificationAnswer())
    link.receive(peer, "refusal", 0)  # The participant ends the job, in its own words.
    wire.refuse(peer, "a message after a failed verification")


def verification_digest(purpose: bytes, key: PublicKey, plaintexts: Sequence[int]) -> bytes:
    residues = key.to_bytes(plaintext % key.modulus for plaintext in plaintexts)
    return hashlib.sha256(b"colonnade/v1/paillier/" + purpose + b"/" + residues).digest()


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
