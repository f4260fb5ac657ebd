"""Consenting participants' cluster means in original units, by one more pass of cluster vectors."""

from collections.abc import Sequence

import numpy as np

from colonnade_core.algorithms.clustering.profiles.sums import SMALLEST_PROFILED
from colonnade_core.crypto.paillier.keys import Encrypt, PrivateKey, PublicKey
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.link import LEADER, Link
from colonnade_core.messages.paillier_pb2 import EncryptedProfiles
from colonnade_core.published.paillier import wire
from colonnade_core.published.paillier.layout import Layout
from colonnade_core.published.paillier.vectors import decrypt_rows, receive_centres, send_vectors

_BITS = 48  # Of a column's largest distance from its mean.


def profile_layout(rows: int, k: int, key_bits: int) -> Layout:
    return Layout.for_vectors(rows, k, key_bits, 1 << _BITS)


def gather(
    link: Link,
    peers: Sequence[int],
    key: PrivateKey,
    encrypt: Encrypt,
    labels: Ints,
    k: int,
    widths: tuple[int, ...],
) -> dict[int, Floats]:
    """Return each peer's profiles, clusters by columns, with NaN for a small cluster."""
    if not peers:
        return {}
    rows = len(labels)
    layout = profile_layout(rows, k, key.public.bits)
    small = np.bincount(labels, minlength=k) < SMALLEST_PROFILED
    members = [np.flatnonzero((labels == c) | small[c]) for c in range(k)]  # Small: all the rows.
    blocks = layout.blocks(rows, widths)
    send_vectors(link, peers, key, encrypt, layout, members, blocks, lambda _: None)

    def receive(peer: int) -> Floats:
        width = widths[peer]
        message = wire.receive(
            link, peer, EncryptedProfiles, key.public, (layout.groups + 1) * width
        )
        if not len(message.means) == len(message.steps) == width:
            wire.refuse(peer, "profiles of the wrong size")
        steps = decrypt_rows(peer, key, layout, message.ciphertexts, width) / layout.unit
        means = np.array(message.means) + steps.astype(float) * np.array(message.steps)
        return np.where(small[:, None], np.nan, means)

    return {peer: receive(peer) for peer in peers}


def offer(link: Link, key: PublicKey, originals: Floats, k: int, widths: tuple[int, ...]) -> None:
    """Run a consenting participant's part."""
    layout = profile_layout(len(originals), k, key.bits)
    means = originals.mean(axis=0)
    _, exponents = np.frexp(np.abs(originals - means).max(axis=0))
    values = np.rint(np.ldexp(originals - means, _BITS - exponents)).astype(np.int64).T
    centres = receive_centres(link, key, layout, values, layout.blocks(len(originals), widths))
    message = EncryptedProfiles(
        ciphertexts=key.to_bytes(key.rerandomise(centres)),
        means=means.tolist(),
        steps=np.ldexp(1.0, exponents - _BITS).tolist(),
    )
    link.send_message(LEADER, message)
