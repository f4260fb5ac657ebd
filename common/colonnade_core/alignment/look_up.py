"""Private look-up of a few IDs at a time in the participants' lists, again and again.

Once, the holders share a key, and each participant sends the arbiter the tags of all its IDs, as
in `through_arbiter`. Then, for each look-up:

1. The leader sends the arbiter the tags of the IDs that it asks for.
2. Each participant sends how many IDs it admits, and how many of them must match. One whose IDs
   have changed first sends all its tags again.
3. The arbiter tells each holder where the tags that all have stand in its own list, or only that a
   participant refuses.

So a participant learns no ID that it lacks. The arbiter sees when a tag comes again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colonnade_core.alignment.ids import IdList
from colonnade_core.alignment.limits import MATCHES, OverlapLimits
from colonnade_core.alignment.through_arbiter import (
    OVERLAP_SIZES,
    broken,
    locate,
    offer,
    receive_offers,
    share_key,
)
from colonnade_core.disclosure import THE_ARBITER, Disclosure
from colonnade_core.linalg.arrays import Ints, Words
from colonnade_core.link import ARBITER, LEADER, Link

REPEATS = Disclosure("which live calls ask for the same person, but not who", THE_ARBITER)
TURNOVER = Disclosure(
    "how many IDs a participant gains and loses in a live session, and which calls ask for those",
    THE_ARBITER,
)
DISCLOSURES = (OVERLAP_SIZES, MATCHES, REPEATS, TURNOVER)

_NEW_LIST = -1  # In place of the count of IDs that a participant admits.
_NO_LIMITS = OverlapLimits()


class Found(NamedTuple):
    """The outcome of one look-up. The rows are in one order at every holder."""

    rows: Ints
    refused_by: int | None = None  # A participant is told of another's refusal as the leader's.


@dataclass(frozen=True, repr=False)
class Asker:
    """The leader's part."""

    link: Link
    key: bytes

    @classmethod
    def start(cls, link: Link) -> "Asker":
        return cls(link, share_key(link))

    def ask(self, ids: IdList) -> Found:
        if self.link.holders == 1:
            return Found(np.arange(len(ids)))
        order = offer(self.link, self.key, ids, _NO_LIMITS, count_only=False)
        return _outcome(self.link, order, len(ids))


@dataclass(frozen=True, repr=False)
class Directory:
    """A participant's part."""

    link: Link
    key: bytes
    order: Ints

    @classmethod
    def start(cls, link: Link, ids: IdList) -> "Directory":
        key = share_key(link)
        return cls(link, key, offer(link, key, ids, _NO_LIMITS, count_only=False))

    def replace(self, ids: IdList) -> "Directory":
        """Give the arbiter a new list. Do so at most once in a look-up, before `answer`."""
        self.link.send(ARBITER, "look-up terms", np.array([_NEW_LIST, 0], np.int64))
        order = offer(self.link, self.key, ids, _NO_LIMITS, count_only=False)
        return Directory(self.link, self.key, order)

    def answer(self, admitted: int, least_matches: int) -> Found:
        self.link.send(ARBITER, "look-up terms", np.array([admitted, least_matches], np.int64))
        return _outcome(self.link, self.order, admitted)


@dataclass(frozen=True, repr=False)
class Index:
    """The arbiter's part."""

    link: Link
    admit_list: Callable[[int], None]
    lists: dict[int, Words]

    @classmethod
    def start(cls, link: Link, admit: Callable[[int], None]) -> "Index":
        return cls(link, admit, _receive_lists(link, link.participants, admit))

    def match(self, asked: int) -> Found:
        link = self.link

        def admit(size: int) -> None:
            if size != asked:
                broken(LEADER, "another number of tags than it had announced")

        [tags] = receive_offers(link, [LEADER], admit)
        terms = {party: self._receive_terms(party) for party in link.participants}
        places = {party: locate(known, tags) for party, known in self.lists.items()}
        rows = np.flatnonzero(np.logical_and.reduce([each >= 0 for each in places.values()]))
        for party, (admitted, least_matches) in terms.items():
            if admitted != asked or len(rows) < least_matches:
                for holder in range(link.holders):
                    told = party if holder in (LEADER, party) else LEADER
                    link.send(holder, "look-up", np.array([~told], np.int64))
                return Found(rows[:0], party)
        link.send(LEADER, "look-up", rows)
        for party, each in places.items():
            link.send(party, "look-up", each[rows])
        return Found(rows)

    def _receive_terms(self, party: int) -> Ints:
        terms = self.link.receive_array(party, "look-up terms", (2,), np.int64)
        if terms[0] != _NEW_LIST:
            return terms
        self.lists.update(_receive_lists(self.link, [party], self.admit_list))
        return self.link.receive_array(party, "look-up terms", (2,), np.int64)


def _receive_lists(
    link: Link, parties: Sequence[int], admit: Callable[[int], None]
) -> dict[int, Words]:
    lists = dict(zip(parties, receive_offers(link, parties, admit), strict=True))
    for party, tags in lists.items():
        if not len(tags[0]):
            broken(party, "an empty list")
    return lists


def _outcome(link: Link, order: Ints, asked: int) -> Found:
    """Receive ascending places in the sorted tags, or the complement of a party that refuses."""
    payload = link.receive(ARBITER, "look-up", 8 * max(asked, 1))
    places = np.frombuffer(payload, np.int64, len(payload) // 8)
    if len(places) == 1 and -link.holders <= places[0] < 0:
        return Found(places[:0], ~int(places[0]))
    if len(places) > asked or (np.diff(places, prepend=-1, append=len(order)) <= 0).any():
        broken(ARBITER, "impossible matches")
    return Found(order[places])
