"""Private alignment of any number of ID lists with no arbiter, by Diffie-Hellman blinding.

After Huberman, Franklin and Hogg, in the prime-order group of Ed25519. H hashes an ID to a point,
the leader has a fresh secret a, and each participant a fresh secret b.

1. The holders learn each other's list sizes.
2. The leader sends each participant H(x)^a, and each participant sends it H(y)^b, shuffled.
3. The leader returns H(y)^ba sorted, so that the participant cannot tell which is which. From its
   own H(x)^ab the participant sees which places of the leader's shuffled list it holds, and no ID.
4. Participants tell each other those places, sealed against the leader, who relays them.
5. Each checks its limits, and then sends the leader an XOR share of the places that all hold. If
   one refuses, the leader learns nothing.
6. The leader checks its own limits. Each participant names its matches in the sorted list, and the
   leader undoes the sorting.

Every holder learns the matched IDs and the lists' sizes. With several participants, each also
learns the size of the overlap of the leader's list with each group of theirs; and the leader, if
a participant colludes with it, learns which of its own IDs each other participant holds.
"""

import hashlib
import os
from dataclasses import dataclass
from functools import partial

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey
from numpy.typing import NDArray

from colonnade_core.alignment.ids import IdList
from colonnade_core.alignment.limits import MATCH_COUNT, MATCHES, OverlapLimits
from colonnade_core.alignment.through_arbiter import broken
from colonnade_core.crypto.cores import map_on_cores
from colonnade_core.disclosure import HOLDERS, PARTICIPANTS, Disclosure
from colonnade_core.errors import open_input_error
from colonnade_core.linalg.arrays import Flags, Ints
from colonnade_core.link import LEADER, Link, party_name

ID_LIMIT = 10_000_000
BLOCK_IDS = 8192  # IDs between two exchanges, at each of which a cancelled job stops.
_DOMAIN = b"colonnade/v1/alignment/id"
_POINT_BYTES = 32
_TAG_BYTES = 16  # Of a point blinded twice, which is only ever compared.
_COUNT_BYTES = 8
_SEAL_BYTES = Box.NONCE_SIZE + 16

LIST_SIZES = Disclosure("the size of each list of IDs", HOLDERS)
PAIRWISE_OVERLAPS = Disclosure(
    "the sizes of the overlaps of the business node's list with the others", PARTICIPANTS
)

_Bytes = NDArray[np.uint8]
_Tags = NDArray[np.bytes_]


@dataclass(frozen=True, repr=False)
class _Blinded:
    """What a holder has after step 2."""

    sizes: dict[int, int]
    order: Ints  # The position in its own list of each point that it sent.
    tags: dict[int, _Tags]  # Each peer's points, blinded twice.


def disclosures(holders: int, *, count_only: bool) -> list[Disclosure]:
    """Return all that `match`, or `count`, shows."""
    overlaps = [PAIRWISE_OVERLAPS] if holders > 2 else []
    return [LIST_SIZES, *overlaps, MATCH_COUNT if count_only else MATCHES]


def match(link: Link, ids: IdList, limits: OverlapLimits) -> Ints:
    """Return the positions, ascending, of this holder's IDs that every holder has."""
    blinded = _exchange_points(link, ids, limits)
    side = _lead_match if link.party == LEADER else _join_match
    return np.sort(blinded.order[side(link, blinded, limits)])


def count(link: Link, ids: IdList, limits: OverlapLimits) -> int:
    """Return how many IDs every holder has. No holder learns which."""
    blinded = _exchange_points(link, ids, limits)
    if link.party == LEADER:
        _return_tags(link, blinded)
        total = _gather_shares(link, blinded, "alignment count", _COUNT_BYTES)
        overlap = int.from_bytes(total.tobytes(), "little")
        if overlap > min(blinded.sizes.values()):
            broken(link.holders - 1, "an impossible count of matches")
        limits.check(LEADER, overlap, blinded.sizes)
        return overlap
    common, zero_share = _find_common(link, blinded, _receive_tags(link, blinded), limits)
    overlap = int(np.count_nonzero(common))
    _send_share(link, "alignment count", np.array([overlap], "<u8").view(np.uint8), zero_share)
    return overlap


def _lead_match(link: Link, blinded: _Blinded, limits: OverlapLimits) -> Flags:
    sortings = _return_tags(link, blinded)
    size = blinded.sizes[LEADER]
    common = _unpack(_gather_shares(link, blinded, "alignment places", _packed(size)), size)
    overlap = int(np.count_nonzero(common))
    limits.check(LEADER, overlap, blinded.sizes)
    for peer in link.participants:
        link.send(peer, "alignment accepted", b"")
    for peer, sorting in sortings.items():
        found = np.empty(len(sorting), np.bool_)
        found[sorting] = _receive_flags(link, peer, "alignment sorted matches", len(found), overlap)
        link.send(peer, "alignment matches", np.packbits(found))
    return common


def _join_match(link: Link, blinded: _Blinded, limits: OverlapLimits) -> Flags:
    own_tags = _receive_tags(link, blinded)
    common, zero_share = _find_common(link, blinded, own_tags, limits)
    _send_share(link, "alignment places", np.packbits(common), zero_share)
    link.receive(LEADER, "alignment accepted", 0)
    found = np.isin(own_tags, blinded.tags[LEADER][common])
    link.send(LEADER, "alignment sorted matches", np.packbits(found))
    return _receive_flags(link, LEADER, "alignment matches", len(found), int(common.sum()))


def _exchange_points(link: Link, ids: IdList, limits: OverlapLimits) -> _Blinded:
    sizes = _exchange_sizes(link, len(ids))
    limits.check(link.party, min(sizes.values()), sizes)  # No overlap can be larger.
    secret = sodium.crypto_core_ed25519_scalar_reduce(os.urandom(64))
    blind = partial(sodium.crypto_scalarmult_ed25519_noclamp, secret)
    order = np.argsort(np.frombuffer(os.urandom(8 * len(ids)), np.uint64))
    starts = ids.starts

    def blind_id(row: int) -> bytes:
        return blind(hash_to_point(ids.data[starts[row] :][: ids.lengths[row]].tobytes()))

    peers = link.participants if link.party == LEADER else [LEADER]
    tags = {peer: np.empty(sizes[peer], f"S{_TAG_BYTES}") for peer in peers}
    for start in range(0, max(sizes.values()), BLOCK_IDS):
        block = slice(start, start + BLOCK_IDS)
        own = b"".join(map_on_cores(blind_id, order[block].tolist()))
        for peer in peers:
            link.send(peer, "alignment points", own)
        for peer in peers:
            shape = (len(tags[peer][block]), _POINT_BYTES)
            points = link.receive_array(peer, "alignment points", shape, np.uint8)
            try:  # libsodium refuses a point outside the group, and the identity.
                twice = map_on_cores(blind, [point.tobytes() for point in points])
            except CryptoError:
                broken(peer, "a point outside the group")
            tags[peer][block] = [point[:_TAG_BYTES] for point in twice]
    return _Blinded(sizes, order, tags)


def hash_to_point(identifier: bytes) -> bytes:
    """Return a point with no known logarithm. One Elligator image is not uniform; a sum is."""
    digest = hashlib.sha512(_DOMAIN + identifier).digest()
    halves = map(sodium.crypto_core_ed25519_from_uniform, (digest[:32], digest[32:]))
    return sodium.crypto_core_ed25519_add(*halves)


def _exchange_sizes(link: Link, size: int) -> dict[int, int]:
    if size > ID_LIMIT:
        raise open_input_error(
            f"Without an arbiter a list may have {ID_LIMIT:,} IDs, and that of "
            f"{party_name(link.party)} has more. Use the default protocol."
        )
    sizes = np.array([size], np.uint64)
    if link.party == LEADER:
        others = [_receive_sizes(link, peer, 1) for peer in link.participants]
        sizes = np.concatenate([sizes, *others])
        for peer in link.participants:
            link.send(peer, "alignment sizes", sizes)
    else:
        link.send(LEADER, "alignment sizes", sizes)
        sizes = _receive_sizes(link, LEADER, link.holders)
        if sizes[link.party] != size:
            broken(LEADER, "an impossible size")
    return dict(enumerate(sizes.tolist()))


def _receive_sizes(link: Link, peer: int, lists: int) -> NDArray[np.uint64]:
    sizes = link.receive_array(peer, "alignment sizes", (lists,), np.uint64)
    if sizes.max() > ID_LIMIT:
        broken(peer, "an impossible size")
    return sizes


def _return_tags(link: Link, blinded: _Blinded) -> dict[int, Ints]:
    """Send each participant its own tags, and return the order that sorted them."""
    sortings = {peer: np.argsort(tags) for peer, tags in blinded.tags.items()}
    for peer, sorting in sortings.items():
        link.send(peer, "alignment tags", blinded.tags[peer][sorting])
    return sortings


def _receive_tags(link: Link, blinded: _Blinded) -> _Tags:
    shape = (len(blinded.order) * _TAG_BYTES,)
    tags = link.receive_array(LEADER, "alignment tags", shape, np.uint8).view(f"S{_TAG_BYTES}")
    if (tags[1:] <= tags[:-1]).any():
        broken(LEADER, "tags that are not sorted and distinct")
    return tags


def _find_common(
    link: Link, blinded: _Blinded, own_tags: _Tags, limits: OverlapLimits
) -> tuple[Flags, _Bytes]:
    """Return the places of the leader's list that all hold, if allowed, and a share of zero."""
    size = blinded.sizes[LEADER]
    common = np.isin(blinded.tags[LEADER], own_tags)
    if np.count_nonzero(common) != np.count_nonzero(np.isin(own_tags, blinded.tags[LEADER])):
        broken(LEADER, "a point twice")  # That would make a small overlap pass for a large one.
    # Checked first on what this participant has seen for itself, which no relay can alter.
    limits.check(link.party, int(np.count_nonzero(common)), blinded.sizes)

    length = _share_bytes(size)
    others = [peer for peer in link.participants if peer != link.party]
    key = PrivateKey.generate()
    own_keys = dict.fromkeys(others, bytes(key.public_key))
    keys = _swap(link, "alignment sealing key", own_keys, PublicKey.SIZE)
    pads = {peer: os.urandom(length) for peer in others}
    places = np.packbits(common).tobytes().ljust(length, b"\0")
    try:
        boxes = {peer: Box(key, PublicKey(keys[peer])) for peer in others}
        sealed = {peer: bytes(boxes[peer].encrypt(places + pads[peer])) for peer in others}
        sealed = _swap(link, "alignment sealed places", sealed, 2 * length + _SEAL_BYTES)
        opened = {peer: boxes[peer].decrypt(sealed[peer]) for peer in others}
    except CryptoError:
        broken(LEADER, "a sealed message that does not open")
    zero_share = np.zeros(length, np.uint8)
    for peer in others:
        their_places, their_pad = np.frombuffer(opened[peer], np.uint8).reshape(2, length)
        common &= _unpack(their_places, size)
        zero_share ^= their_pad ^ np.frombuffer(pads[peer], np.uint8)
    limits.check(link.party, int(np.count_nonzero(common)), blinded.sizes)
    return common, zero_share


def _swap(link: Link, step: str, messages: dict[int, bytes], size: int) -> dict[int, bytes]:
    """Send each other participant a message through the leader, and return theirs."""
    for message in messages.values():
        link.send(LEADER, step, message)
    return {
        peer: link.receive_array(LEADER, step, (size,), np.uint8).tobytes() for peer in messages
    }


def _relay(link: Link, step: str, size: int) -> None:
    """Run the leader's part in `_swap`."""
    for sender in link.participants:
        for receiver in link.participants:
            if receiver != sender:
                link.send(receiver, step, link.receive_array(sender, step, (size,), np.uint8))


def _send_share(link: Link, step: str, secret: _Bytes, zero_share: _Bytes) -> None:
    """Send this participant's share of a secret that all the participants know."""
    share = zero_share[: len(secret)]
    link.send(LEADER, step, share ^ secret if link.party == link.holders - 1 else share)


def _gather_shares(link: Link, blinded: _Blinded, step: str, size: int) -> _Bytes:
    """Relay step 4, and return what the participants then release."""
    _relay(link, "alignment sealing key", PublicKey.SIZE)
    _relay(link, "alignment sealed places", 2 * _share_bytes(blinded.sizes[LEADER]) + _SEAL_BYTES)
    secret = np.zeros(size, np.uint8)
    for peer in link.participants:
        secret ^= link.receive_array(peer, step, (size,), np.uint8)
    return secret


def _receive_flags(link: Link, peer: int, step: str, size: int, overlap: int) -> Flags:
    flags = _unpack(link.receive_array(peer, step, (_packed(size),), np.uint8), size)
    if np.count_nonzero(flags) != overlap:
        broken(peer, "matches that disagree with their count")
    return flags


def _share_bytes(leader_size: int) -> int:
    return max(_packed(leader_size), _COUNT_BYTES)


def _packed(flags: int) -> int:
    return -(-flags // 8)


def _unpack(bits: _Bytes, size: int) -> Flags:
    return np.unpackbits(bits, count=size).view(np.bool_)
