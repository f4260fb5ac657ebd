"""Private alignment of any number of ID lists, with the arbiter as a blind matcher.

1. The holders agree on a key. The arbiter never sees it.
2. Each holder sends the arbiter its own limits and the sorted tags of its IDs.
3. The arbiter finds the tags that are in every list and checks each holder's limits.
4. It tells each holder which of its own tags those are or, if any holder asked for no more, only
   how many. If the strictest limit is broken, it tells its owner alone, who refuses the job.

Three exchanges in sequence. A holder learns which of its IDs all have, and no other list's size.
The arbiter learns the lists' sizes and the sizes of their overlaps.

If the leader's list is long and the job has workers, they do step 2 and the search of step 3, each
for some ranges of the tags. A person falls in the same range at every holder. The arbiter's workers
tell only their own node what they find, so the limits still come first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, NoReturn, get_args

import numpy as np

from colonnade_core import spill
from colonnade_core.alignment.ids import IdList, in_ranges, sorted_tags
from colonnade_core.alignment.limits import (
    MATCH_COUNT,
    MATCHES,
    MAX_IDS,
    Limit,
    OverlapLimits,
    OverlapRefusedError,
)
from colonnade_core.disclosure import THE_ARBITER, Disclosure
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import Flags, Ints, Words, spans
from colonnade_core.link import ARBITER, LEADER, Link, ShardTask, party_name

OVERLAP_SIZES = Disclosure("the size of each list of IDs and of their overlaps", THE_ARBITER)

TAGS_AT_ONCE = 1 << 20
_PIECES_AHEAD = 3  # Of the arbiter's reading, so that no buffer holds a whole list.
TAGS_A_RANGE = 1 << 18  # Of the leader's.
_LEAST_RANGES = 4  # Fewer are not worth a worker's start.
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


def match(link: Link, ids: IdList, limits: OverlapLimits, leaders_size: int = 0) -> Ints:
    """Return the positions, ascending, of this holder's IDs that every holder has.

    A job that may have workers must give the length of the leader's list.
    """
    order = offer(link, share_key(link), ids, limits, leaders_size, count_only=False)
    overlap = _verdict(link, len(ids), limits)
    bits = link.receive_array(ARBITER, "alignment matches", (-(-len(ids) // 8),), np.uint8)
    found = np.empty(len(ids), np.bool_)
    found[order] = np.unpackbits(bits, count=len(ids)).view(np.bool_)
    if np.count_nonzero(found) != overlap:
        broken(ARBITER, "matches that disagree with their count")
    return np.flatnonzero(found)


def count(link: Link, ids: IdList, limits: OverlapLimits, leaders_size: int = 0) -> int:
    """Return how many IDs every holder has. No holder learns which."""
    offer(link, share_key(link), ids, limits, leaders_size, count_only=True)
    return _verdict(link, len(ids), limits)


def judge(link: Link, admit: Callable[[int], None] = lambda size: None) -> Overlap:
    """Run the arbiter's part in `match` or `count`. `admit` may refuse a list by its size."""
    holders = range(link.holders)
    terms = [_receive_terms(link, holder, admit) for holder in holders]
    found = _find_matches(link, [int(own["size"]) for own in terms])
    overlap = int(np.count_nonzero(found[LEADER]))
    sizes = {holder: len(found[holder]) for holder in holders}
    asked = {}
    for holder in (*link.participants, LEADER):
        own = terms[holder]
        limits = OverlapLimits(int(own["min_rows"]), float(own["max_ratio"]), own["leader_only"])
        asked[holder] = limits.least_overlap(holder, sizes)
    # Only the strictest holder is told, or a lax one could learn from its own limit's verdict.
    strictest = max(asked, key=lambda holder: asked[holder][0])
    least, limit = asked[strictest]
    if overlap < least:
        link.send(strictest, "alignment verdict", np.array([~_LIMITS.index(limit)], np.int64))
        link.receive(strictest, "refusal", 0)  # The owner ends the job, in its own words.
        broken(strictest, "a message in place of its refusal")
    for holder in holders:
        link.send(holder, "alignment verdict", np.array([overlap], np.int64))
        if not any(own["count_only"] for own in terms):
            link.send(holder, "alignment matches", np.packbits(found[holder]))
    return Overlap(tuple(sizes.values()), overlap)


def share_key(link: Link) -> bytes:
    """Return the holders' fresh key for tags."""
    return link.agree_on_seed("alignment key")


def offer(
    link: Link,
    key: bytes,
    ids: IdList,
    limits: OverlapLimits,
    leaders_size: int = 0,
    *,
    count_only: bool,
) -> Ints:
    """Send the arbiter this holder's terms and tags, and return the order that sorted them."""
    terms = (len(ids), limits.min_rows, limits.max_ratio, limits.leader_only, count_only)
    tags, order = sorted_tags(key, ids, link.pool)
    link.send(ARBITER, "alignment terms", np.array([terms], _TERMS).tobytes())
    if not _on_workers(link, _send_ranges, tags, leaders_size):
        _send_tags(link, tags)
    return order


def _on_workers(link: Link, task: ShardTask, tags: Words, leaders_size: int) -> list[Any] | None:
    ranges = min(leaders_size, MAX_IDS) // TAGS_A_RANGE
    if link.workers is None or ranges < _LEAST_RANGES:
        return None
    return link.workers.map(link, task, in_ranges(tags, ranges), reused=False)


def _send_tags(link: Link, tags: Words) -> None:
    for number, span in enumerate(spans(tags.shape[1], TAGS_AT_ONCE)):
        if number >= _PIECES_AHEAD:
            link.receive(ARBITER, "alignment room", 0)
        for half in tags:
            link.send(ARBITER, "alignment tags", half[span])


def _send_ranges(link: Link, ranges: Sequence[Words]) -> list[None]:
    for tags in ranges:
        link.send(ARBITER, "alignment range", np.array([tags.shape[1]], np.int64))
        _send_tags(link, tags)
        link.receive(ARBITER, "alignment room", 0)
    return [None] * len(ranges)


def _match_ranges(most: list[int], link: Link, ranges: Sequence[object]) -> list[list[Flags]]:
    found = []
    for _ in ranges:
        sizes = {}
        for holder, whole in enumerate(most):
            sizes[holder] = int(link.receive_array(holder, "alignment range", (1,), np.int64)[0])
            if not 0 <= sizes[holder] <= whole:
                broken(holder, "a range that is longer than its list")
        lists = _receive_tags(link, sizes)
        for holder in sizes:
            link.send(holder, "alignment room", b"")
        found.append(_in_every_list(lists))
    return found


def _find_matches(link: Link, sizes: list[int]) -> list[Flags]:
    """Receive each holder's tags, and mark those that are in every list."""
    no_tags = np.empty((2, 0), np.uint64)
    ranges = _on_workers(link, partial(_match_ranges, sizes), no_tags, sizes[LEADER])
    if ranges is None:
        return _in_every_list(_receive_tags(link, dict(enumerate(sizes))))
    found = [np.concatenate(parts) for parts in zip(*ranges, strict=True)]
    for holder, size in enumerate(sizes):
        if len(found[holder]) != size:
            broken(holder, "another number of tags than it had announced")
    return found


def _verdict(link: Link, size: int, limits: OverlapLimits) -> int:
    verdict = int(link.receive_array(ARBITER, "alignment verdict", (1,), np.int64)[0])
    if not -len(_LIMITS) <= verdict <= size:
        broken(ARBITER, "an impossible count of matches")
    if verdict < 0:
        raise OverlapRefusedError(_LIMITS[~verdict])
    limits.check(link.party, verdict, {})  # What an owner can check itself, it does.
    return verdict


def _receive_terms(link: Link, holder: int, admit: Callable[[int], None]) -> np.void:
    raw = link.receive_array(holder, "alignment terms", (_TERMS.itemsize,), np.uint8)
    terms: np.void = raw.view(_TERMS)[0]
    if terms["size"] > MAX_IDS or not terms["max_ratio"] >= 0:
        broken(holder, "impossible terms")
    admit(int(terms["size"]))
    return terms


def receive_offers(link: Link, holders: Sequence[int], admit: Callable[[int], None]) -> list[Words]:
    """Return the holders' tags."""
    sizes = {holder: int(_receive_terms(link, holder, admit)["size"]) for holder in holders}
    return _receive_tags(link, sizes)


def _receive_tags(link: Link, sizes: dict[int, int]) -> list[Words]:
    """Pieces are taken in turn, so that all holders upload at once."""
    lists = [spill.empty((2, size), np.uint64) for size in sizes.values()]
    pieces = [spans(tags.shape[1], TAGS_AT_ONCE) for tags in lists]
    for number, turn in enumerate(zip_longest(*pieces)):
        for holder, tags, own, span in zip(sizes, lists, pieces, turn, strict=True):
            if span is None:
                continue
            for half in tags[:, span]:
                half[:] = link.receive_array(holder, "alignment tags", half.shape, np.uint64)
            _check_order(holder, *tags[:, max(span.start - 2, 0) : span.stop])
            if number + _PIECES_AHEAD < len(own):
                link.send(holder, "alignment room", b"")
    return lists


def _check_order(holder: int, first: Words, second: Words) -> None:
    # Two honest tags can share their first 64 bits, once in 3,000 of the longest lists; three not.
    tied = np.flatnonzero(first[1:] <= first[:-1])
    if (
        (first[tied] != first[tied + 1]).any()
        or (second[tied] == second[tied + 1]).any()
        or (np.diff(tied) == 1).any()
    ):
        broken(holder, "tags that are not sorted and distinct")


def _in_every_list(lists: list[Words]) -> list[Flags]:
    shortest = min(lists, key=lambda tags: tags.shape[1])
    found = [np.zeros(tags.shape[1], np.bool_) for tags in lists]
    for span in spill.shards(shortest.shape[1]):
        places = [
            np.arange(span.start, span.stop)
            if tags is shortest
            else locate(tags, shortest[:, span])
            for tags in lists
        ]
        everywhere = np.logical_and.reduce([place >= 0 for place in places])
        for flags, place in zip(found, places, strict=True):
            flags[place[everywhere]] = True
    return found


def locate(tags: Words, sought: Words) -> Ints:
    """Return the place of each tag sought in a sorted list that is no shorter, or -1."""
    (first, second), last = sought, tags.shape[1] - 1
    places = np.minimum(np.searchsorted(tags[0], first), last)
    places += (tags[1][places] != second) & (places < last)  # Past a tie in the first halves.
    return np.where((tags[0][places] == first) & (tags[1][places] == second), places, -1)


def broken(peer: int, what: str) -> NoReturn:
    message = f"In the alignment, {party_name(peer)} sent {what}."
    raise ProtocolError(message, public=message)
