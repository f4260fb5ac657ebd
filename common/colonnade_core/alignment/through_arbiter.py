"""Private alignment of any number of ID lists, with the arbiter as a blind matcher.

1. The leader draws a key and sends it to the participants. The arbiter never sees it.
2. Each holder sends the arbiter its own limits and the sorted tags of its IDs.
3. The arbiter finds the tags that are in every list and checks each holder's limits.
4. It tells each holder which of its own tags those are or, if any holder asked for no more, only
   how many. If a limit is broken, it tells that limit's owner alone, who refuses the job.

Three exchanges in sequence. A holder learns which of its IDs all have, and no other list's size.
The arbiter learns the lists' sizes and the sizes of their overlaps.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, get_args

import numpy as np

from colonnade_core.alignment.ids import IdList
from colonnade_core.alignment.limits import (
    MATCH_COUNT,
    MATCHES,
    MAX_IDS,
    Limit,
    OverlapLimits,
    OverlapRefusedError,
)
from colonnade_core.alignment.tags import KEY_BYTES, tag_ids
from colonnade_core.disclosure import THE_ARBITER, Disclosure
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import Flags, Ints, Words
from colonnade_core.link import ARBITER, LEADER, Link, party_name

OVERLAP_SIZES = Disclosure("the size of each list of IDs and of their overlaps", THE_ARBITER)

_TERMS = np.dtype(
    [
        ("size", "<u8"),
        ("min_rows", "<u8"),
        ("max_ratio", "<f8"),
        ("leader_only", "?"),
        ("count_only", "?"),
    ]
)
_LIMITS: tuple[Limit, ...] = get_args(Limit)  # A verdict is a count, or ~index of a broken limit.


@dataclass(frozen=True)
class Overlap:
    """What the arbiter knows after an alignment."""

    sizes: tuple[int, ...]
    matched: int


def disclosures(holders: int, *, count_only: bool) -> list[Disclosure]:
    """Return all that `match`, or `count`, shows."""
    return [OVERLAP_SIZES, MATCH_COUNT if count_only else MATCHES]


def match(link: Link, ids: IdList, limits: OverlapLimits) -> Ints:
    """Return the positions, ascending, of this holder's IDs that every holder has."""
    order = offer(link, share_key(link), ids, limits, count_only=False)
    overlap = _verdict(link, len(ids), limits)
    bits = link.receive_array(ARBITER, "alignment matches", (-(-len(ids) // 8),), np.uint8)
    found = np.empty(len(ids), np.bool_)
    found[order] = np.unpackbits(bits, count=len(ids)).view(np.bool_)
    if np.count_nonzero(found) != overlap:
        broken(ARBITER, "matches that disagree with their count")
    return np.flatnonzero(found)


def count(link: Link, ids: IdList, limits: OverlapLimits) -> int:
    """Return how many IDs every holder has. No holder learns which."""
    offer(link, share_key(link), ids, limits, count_only=True)
    return _verdict(link, len(ids), limits)


def judge(link: Link, admit: Callable[[int], None] = lambda size: None) -> Overlap:
    """Run the arbiter's part in `match` or `count`. `admit` may refuse a list by its size."""
    holders = range(link.holders)
    terms, lists = zip(*(receive_offer(link, holder, admit) for holder in holders), strict=True)
    found = _in_every_list(lists)
    overlap = int(np.count_nonzero(found[LEADER]))
    sizes = {holder: len(found[holder]) for holder in holders}
    for holder, own in enumerate(terms):
        limits = OverlapLimits(int(own["min_rows"]), float(own["max_ratio"]), own["leader_only"])
        try:
            limits.check(holder, overlap, sizes)
        except OverlapRefusedError as refusal:
            verdict = np.array([~_LIMITS.index(refusal.limit)], np.int64)
            link.send(holder, "alignment verdict", verdict)
            link.receive(holder, "refusal", 0)  # The owner ends the job, in its own words.
            broken(holder, "a message in place of its refusal")
    for holder in holders:
        link.send(holder, "alignment verdict", np.array([overlap], np.int64))
        if not any(own["count_only"] for own in terms):
            link.send(holder, "alignment matches", np.packbits(found[holder]))
    return Overlap(tuple(sizes.values()), overlap)


def share_key(link: Link) -> bytes:
    """Return the holders' fresh key for tags."""
    if link.party != LEADER:
        return link.receive_array(LEADER, "alignment key", (KEY_BYTES,), np.uint8).tobytes()
    key = secrets.token_bytes(KEY_BYTES)
    for participant in link.participants:
        link.send(participant, "alignment key", key)
    return key


def offer(link: Link, key: bytes, ids: IdList, limits: OverlapLimits, *, count_only: bool) -> Ints:
    """Send the arbiter this holder's terms and tags, and return the order that sorted them."""
    terms = (len(ids), limits.min_rows, limits.max_ratio, limits.leader_only, count_only)
    tags = tag_ids(key, ids)
    order = np.argsort(tags[0])
    link.send(ARBITER, "alignment terms", np.array([terms], _TERMS).tobytes())
    for half in tags:
        link.send(ARBITER, "alignment tags", half[order])
    return order


def _verdict(link: Link, size: int, limits: OverlapLimits) -> int:
    verdict = int(link.receive_array(ARBITER, "alignment verdict", (1,), np.int64)[0])
    if not -len(_LIMITS) <= verdict <= size:
        broken(ARBITER, "an impossible count of matches")
    if verdict < 0:
        raise OverlapRefusedError(_LIMITS[~verdict])
    limits.check(link.party, verdict, {})  # What an owner can check itself, it does.
    return verdict


def receive_offer(
    link: Link, holder: int, admit: Callable[[int], None]
) -> tuple[np.void, tuple[Words, Words]]:
    raw = link.receive_array(holder, "alignment terms", (_TERMS.itemsize,), np.uint8)
    terms = raw.view(_TERMS)[0]
    if terms["size"] > MAX_IDS or not terms["max_ratio"] >= 0:
        broken(holder, "impossible terms")
    admit(int(terms["size"]))
    shape = (int(terms["size"]),)
    first = link.receive_array(holder, "alignment tags", shape, np.uint64)
    second = link.receive_array(holder, "alignment tags", shape, np.uint64)
    # Two honest tags can share their first 64 bits, once in 3,000 of the longest lists; three not.
    tied = np.flatnonzero(first[1:] <= first[:-1])
    if (
        (first[tied] != first[tied + 1]).any()
        or (second[tied] == second[tied + 1]).any()
        or (np.diff(tied) == 1).any()
    ):
        broken(holder, "tags that are not sorted and distinct")
    return terms, (first, second)


def _in_every_list(lists: tuple[tuple[Words, Words], ...]) -> list[Flags]:
    first, second = min(lists, key=lambda tags: len(tags[0]))
    places = [locate(tags, first, second) for tags in lists]
    everywhere = np.logical_and.reduce([place >= 0 for place in places])
    found = [np.zeros(len(tags[0]), np.bool_) for tags in lists]
    for flags, place in zip(found, places, strict=True):
        flags[place[everywhere]] = True
    return found


def locate(tags: tuple[Words, Words], first: Words, second: Words) -> Ints:
    """Return the place of each tag sought in a sorted list that is no shorter, or -1."""
    if tags[0] is first:
        return np.arange(len(first))
    last = len(tags[0]) - 1
    places = np.minimum(np.searchsorted(tags[0], first), last)
    places += (tags[1][places] != second) & (places < last)  # Past a tie in the first halves.
    return np.where((tags[0][places] == first) & (tags[1][places] == second), places, -1)


def broken(peer: int, what: str) -> NoReturn:
    message = f"In the alignment, {party_name(peer)} sent {what}."
    raise ProtocolError(message, public=message)
