"""Alters one thing that the business node sends, and checks what the other parties then did."""

import sys
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

from colonnade.v1 import classify_pb2, peer_pb2, session_pb2
from colonnade_core.errors import NodeError
from colonnade_core.link import ARBITER, LEADER, Mailbox
from colonnade_core.sharing.masking import Masking
from colonnade_core.sharing.shared import SharedEngine

TYPED = {
    name: getattr(module, name)
    for module in (classify_pb2, peer_pb2, session_pb2)
    for name in module.DESCRIPTOR.message_types_by_name
}
# Text that means something to its receiver, by field.
WORDS = {
    "consents": ["exact", "unrounded", "inertia", "profiles", "exact-profiles"],
    "hidden_options": ["init_ids", "label"],
    "algorithm": ["kmeans", "kmedoids", "knn"],
}
# A loop's stop bits can come out in only so many ways, and no lie can change an owner's own bound.
NOT_BY_WIDTH = {
    "the number of iterations run",
    "a power-of-two bound on each holder's unscaled values",
}
IDLE = {"take", "wait", "_worker", "_wait_for_tstate_lock", "join"}  # Where a thread blocks.


@dataclass(frozen=True)
class Alteration:
    place: tuple  # As `Places` names it.
    what: str
    payload: object  # Gives the new payload from the old.

    def tamper(self):
        """Return a `tamper` for one run, and a list that holds the frame once it is altered."""
        places, altered = Places(), []

        def tamper(sender, receiver, frame):
            if sender != LEADER or places.of(receiver, frame) != self.place:
                return frame
            altered.append(frame)
            payload = self.payload(frame.payload)
            return replace(frame, payload=payload, size=len(payload))

        return tamper, altered


class Places:
    """Names a frame by its receiver, its step, the depth of its lane, and how many came before."""

    def __init__(self):
        self._seen, self._lock = Counter(), threading.Lock()

    def of(self, receiver, frame):
        kind = receiver, frame.step, frame.lane.count("/")
        with self._lock:
            self._seen[kind] += 1
            return *kind, self._seen[kind] - 1


def alterations(record):
    """Return each single change to what the business node sent in a recorded job."""
    found, places = [], Places()
    for receiver, frames in sorted(record.items()):
        for frame in (frame for sender, frame in frames if sender == LEADER):
            place = places.of(receiver, frame)
            if kind := TYPED.get(frame.step):
                edits = _edits(kind.FromString(frame.payload))
                changes = [(what, partial(_edited, kind, edit)) for what, edit in edits]
            elif place[-1]:
                continue
            else:
                changes = [("longer", lambda old: old + bytes(8))]
                if frame.payload:
                    changes += [("shorter", lambda old: old[:-1]), ("flipped", _flipped)]
            found += [Alteration(place, *change) for change in changes]
    return sorted(found, key=lambda each: (each.place, each.what))


def _flipped(old):
    """The top bit is the first of packed flags, and the lowest that of an integer."""
    return bytes([old[0] ^ 0x81]) + old[1:] if old else b"\x80"


def _edited(kind, edit, payload):
    edit(message := kind.FromString(payload))
    return message.SerializeToString()


def _edits(message, path="", find=lambda whole: whole):
    """Yield a name and an edit for each field, set or not, of a message within a whole one."""
    present = {field.name for field, _ in message.ListFields()}
    for field in message.DESCRIPTOR.fields:
        name, value, here = field.name, getattr(message, field.name), f"{path}{field.name}"

        def get(whole, name=name):
            return getattr(find(whole), name)

        if name in present:
            yield f"{here} cleared", lambda m, name=name: find(m).ClearField(name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            yield f"{here} added", lambda m, get=get: get(m).update({"telco": 2})
        elif field.message_type and hasattr(value, "add"):
            yield f"{here} added", lambda m, get=get: get(m).add()
            for i, item in enumerate(value):
                yield from _edits(item, f"{here}[{i}].", lambda m, get=get, i=i: get(m)[i])
        elif field.message_type:
            if name not in present:
                yield f"{here} set", lambda m, get=get: get(m).SetInParent()
            yield from _edits(value, f"{here}.", get)
        elif hasattr(value, "append"):
            blank = "" if field.type == field.TYPE_STRING else 0
            for new in _others(field, value[-1] if value else blank):
                yield f"{here} + {new!r}", lambda m, get=get, new=new: get(m).append(new)
            for i in range(len(value)):
                yield f"{here}[{i}]", partial(_change_item, get, field, i)
        else:
            for i in range(len(_others(field, value))):
                yield f"{here} #{i}", partial(_change_field, find, field, i)


def _change_item(get, field, place, whole):
    get(whole)[place] = _others(field, get(whole)[place])[0]


def _change_field(find, field, choice, whole):
    setattr(find(whole), field.name, _others(field, getattr(find(whole), field.name))[choice])


def _others(field, value):
    """Return other values that are likely to be valid."""
    if field.enum_type:
        return [each.number for each in field.enum_type.values if each.number != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, bytes):
        return [_flipped(value)]
    if isinstance(value, str):
        words = WORDS.get(field.name, [value[:-1] + ("b" if value.endswith("a") else "a")])
        return [word for word in words if word != value]
    return [value + 1] if isinstance(value, int) else [value + 0.25]


@contextmanager
def ending_deadlocks():
    """End a job as a node's timeouts would, but as soon as nobody can take another step."""
    mail, waiting, done, lock = Counter(), set(), threading.Event(), threading.Lock()
    put, take, others = Mailbox.put, Mailbox.take, {*threading.enumerate()}

    def counted_put(mailbox, peer, frame):
        with lock:
            mail[mailbox, peer, frame.lane] += 1
        put(mailbox, peer, frame)

    def noted_take(*key):
        with lock:
            waiting.add(key)
        try:
            return take(*key)
        finally:
            with lock:
                waiting.remove(key)
                mail[key] -= 1

    def watch():
        others.add(threading.current_thread())
        stuck = 0
        while not done.wait(0.005):
            with lock:
                tops = sys._current_frames()
                jobs = [tops.get(each.ident) for each in {*threading.enumerate()} - others]
                idle = all(top is None or top.f_code.co_name in IDLE for top in jobs)
                unread = any(mail[key] > 0 for key in waiting)
                stuck = stuck + 1 if waiting and idle and not unread else 0
                for mailbox, _, _ in waiting if stuck >= 4 else ():
                    mailbox.fail(NodeError("The parties wait for each other."))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Mailbox, "put", counted_put)
        patch.setattr(Mailbox, "take", noted_take)
        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


@dataclass
class Opened:
    disclosure: object
    shape: tuple
    bits: int  # Of each value.
    answered: int  # Values that were not withheld.
    announced: bool
    values: object = None  # If this party has been told them.


class Steps:
    """Each party's draws from the participants' masks, and its openings, by lane."""

    def __init__(self):
        self.drawn = defaultdict(lambda: defaultdict(list))  # By party and the masks' holder.
        self.opened = defaultdict(lambda: defaultdict(list))  # By party.
        self.permitted = defaultdict(list)  # By party, each disclosure and its items.

    @contextmanager
    def recorded(self):
        start, permit, reveal = Masking.__init__, SharedEngine.permit, SharedEngine.open_permitted
        latest = {}

        def noted_draw(log, draw, shape):
            log.append(tuple(shape))
            return draw(shape)

        def noted_start(masking, link, seeds, *rest):
            start(masking, link, seeds, *rest)
            for holder, stream in masking.streams.items():
                log = self.drawn[link.party, holder][seeds[holder], link.lane]
                stream.words = partial(noted_draw, log, stream.words)

        def noted_permit(engine, disclosure, to, items):
            opening = permit(engine, disclosure, to, items)
            latest[engine.party, engine.link.lane] = disclosure
            self.permitted[engine.party].append((disclosure, items))
            return opening

        def noted_reveal(engine, x, bits, to, withheld):
            shape = x.shape[x.dtype == np.bool_ :]
            answered = np.broadcast_to(True if withheld is None else ~withheld, shape).sum()
            # A loop's later stop bits follow its one permit, perhaps from another lane.
            disclosure = latest.pop((engine.party, engine.link.lane), None)
            if disclosure and disclosure.about == "each row":  # It may be opened in pieces.
                latest[engine.party, engine.link.lane] = disclosure
            opened = Opened(disclosure, shape, bits, int(answered), "arbiter" in to)
            self.opened[engine.party][engine.link.lane].append(opened)
            opened.values = reveal(engine, x, bits, to, withheld)
            return opened.values

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Masking, "__init__", noted_start)
            patch.setattr(SharedEngine, "permit", noted_permit)
            patch.setattr(SharedEngine, "open_permitted", noted_reveal)
            yield self

    def check_one_program(self, participant, *, finished):
        """In a job that stopped, either may have got further than the other."""

        def openings(party):
            lanes = self.opened[party].items()
            return {lane: [(each.shape, each.bits) for each in log] for lane, log in lanes}

        for what, own, arbiters in (
            ("draws", self.drawn[participant, participant], self.drawn[ARBITER, participant]),
            ("openings", openings(participant), openings(ARBITER)),
        ):
            for lane in {*own, *arbiters}:
                first, second = own.get(lane, []), arbiters.get(lane, [])
                common = None if finished else min(len(first), len(second))
                assert first[:common] == second[:common], f"the {what} differ"
        for lane, log in self.opened[participant].items():
            for own, leaders in zip(log, self.opened[LEADER][lane], strict=False):
                if own.announced and own.values is not None and leaders.values is not None:
                    assert np.array_equal(own.values, leaders.values), "announcements differ"

    def check_charged(self, participant, person_bits, summary_bits, *, finished, prepaid=0):
        """Price what left from its shape and width alone, and compare the ledger's growth.

        A noisy job's summaries come out of what its samples have `prepaid`.
        """
        people, summary, rare = 0, 0.0, set()
        for opened in (each for log in self.opened[participant].values() for each in log):
            disclosure = opened.disclosure
            if disclosure is None or not disclosure.counted or disclosure.what in NOT_BY_WIDTH:
                continue
            if disclosure.values == 1:  # Zeros are sent in place of the shares.
                continue
            if disclosure.about == "each row":
                people += opened.answered * opened.bits
            elif not disclosure.rare:
                summary += opened.answered * opened.bits
            elif opened.values is None or opened.values.any():
                rare.add(disclosure.what)
        for disclosure, items in self.permitted[participant]:
            if disclosure.what in NOT_BY_WIDTH:
                summary += items * (disclosure.values - 1).bit_length()
        summary = max(summary - prepaid, 0)
        assert person_bits >= people - 1e-6, "answers were undercharged"
        assert summary_bits >= summary + 10 * len(rare) - 1e-6, "summaries were undercharged"
        if finished and not rare:  # Rare bits that were all 0 cost next to nothing.
            assert (person_bits, summary_bits) == pytest.approx((people, summary), abs=0.1), (
                "overpaid"
            )
