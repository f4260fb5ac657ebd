"""Records all that each party sends, receives and draws, and checks that it tells them nothing."""

import threading
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import chisquare

from colonnade_core.crypto.streams import Stream
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing.shared import SharedEngine
from support.parties import recording, run_parties

# What the engine may send each role. All of it must look uniform, but for the announced bits.
HOLDER_STEPS = {"seed", "own", "masked", "dealt", "announced"}
ENGINE_STEPS = {LEADER: {*HOLDER_STEPS, "result"}, ARBITER: {"ready", "share", "permuted"}}
# A gather's places are uniform in their range and not as bytes, so test_gather.py checks them.
# So is the order of shuffled records, which test_sorting.py checks.
PLAIN_STEPS = {ARBITER: {"places"}}
PREFIX = 8  # Words of each message that are compared with every other's.


@dataclass
class Transcript:
    results: dict  # By party.
    received: dict  # By party, a list of (sender, frame).
    drawn: list  # The seed and the first words of each draw from a stream.
    revealed: list  # The shape of each array of integers opened to the leader, and their bits.

    def shapes(self):
        """Return each lane's steps and sizes, up to where it follows a shuffle's random order."""
        shapes, sorting = defaultdict(list), set()
        for party, frames in self.received.items():
            for sender, frame in frames:
                shapes[party, sender, frame.lane].append((frame.step, frame.size))
                sorting |= {frame.lane} if frame.step == "order" else set()
        for key in shapes:
            if key[2] in sorting:
                del shapes[key][1:]
        return dict(shapes)

    def payloads(self, party, step):
        return [frame.payload for _, frame in self.received[party] if frame.step == step]

    def announced(self, party, bits=1):
        """Return the first bits of each announcement, as the rest of its last byte is random."""
        payloads = self.payloads(party, "announced")
        return [np.unpackbits(np.frombuffer(each, np.uint8))[:bits].tolist() for each in payloads]


def record(program, holders, **options):
    """Run `program(link)` for every party, and return the transcript."""
    received, drawn, revealed, lock = recording(), [], [], threading.Lock()
    start, draw, reveal = Stream.__init__, Stream.words, SharedEngine.open_permitted

    def named_start(stream, seed, purpose):
        start(stream, seed, purpose)
        stream.seed, stream.purpose = seed, purpose

    def recorded_draw(stream, shape):
        words = draw(stream, shape)
        with lock:
            if stream.purpose != "shuffle":  # Every holder draws that, and it masks nothing.
                drawn.append((stream.seed, words.reshape(-1)[:PREFIX].copy()))
        return words

    def recorded_reveal(engine, x, bits, *terms):
        opened = reveal(engine, x, bits, *terms)
        if engine.is_leader:
            revealed.append((opened.shape, bits))
        return opened

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stream, "__init__", named_start)
        patch.setattr(Stream, "words", recorded_draw)
        patch.setattr(SharedEngine, "open_permitted", recorded_reveal)
        results = run_parties(program, holders, record=received, **options)
    return Transcript(results, received, drawn, revealed)


def check_private(first, second, masked=None, plain=None):
    """Check two runs on different data of one size.

    `masked` and `plain` give, by receiving party, the steps allowed beyond the engine's own: those
    that must look uniform, and those that disclose something and which the caller checks.
    """
    assert first.shapes() == second.shapes(), "message shapes depend on the data"
    assert first.revealed == second.revealed, "what is opened depends on the data"
    for transcript in (first, second):
        for party, frames in transcript.received.items():
            disclosed = {
                *PLAIN_STEPS.get(party, ["announced", "order", "view"]),
                *(plain or {}).get(party, ()),
            }
            hidden = {*ENGINE_STEPS.get(party, HOLDER_STEPS), *(masked or {}).get(party, ())}
            steps = {frame.step for _, frame in frames}
            assert steps <= hidden | disclosed, f"party {party} is sent {steps - hidden}"
            for step in steps - disclosed:
                check_uniform(transcript.payloads(party, step), f"'{step}' to party {party}")
            _check_nothing_cancels(transcript, party, hidden - disclosed)
        _check_masks_are_fresh(transcript)


def check_uniform(payloads, name):
    """Check each payload, and all of them together."""
    for payload in [*payloads, b"".join(payloads)]:
        octets = np.frombuffer(payload, np.uint8)
        ones = int(np.unpackbits(octets).sum())
        assert abs(ones - 4 * len(octets)) <= 7 * (2 * len(octets)) ** 0.5, f"{name} is biased"
        if len(octets) >= 5000:
            chance = chisquare(np.bincount(octets, minlength=256)).pvalue
            assert chance > 1e-12, f"{name} is not uniform"


def _check_masks_are_fresh(transcript):
    """Two parties each draw a mask once, and no mask comes up again."""
    firsts = np.array([words[0] for _, words in transcript.drawn if len(words)], np.uint64)
    assert np.unique(firsts, return_counts=True)[1].max(initial=0) <= 2, "a mask is reused"


def _check_nothing_cancels(transcript, party, steps):
    """No two things that a party knows may add or subtract to small numbers.

    They would if a message lacked its mask, or had one that its receiver knows.
    """

    def prefixes(payloads):
        whole = {bytes(payload[: 8 * PREFIX]) for payload in payloads if len(payload) >= 8 * PREFIX}
        return np.frombuffer(b"".join(whole), np.uint64).reshape(-1, PREFIX)

    sent = [f.payload for log in transcript.received.values() for by, f in log if by == party]
    seeds = {*transcript.payloads(party, "seed"), *sent}
    own = [words.tobytes() for seed, words in transcript.drawn if seed in seeds]
    received = [f.payload for _, f in transcript.received[party] if f.step in steps]
    targets = prefixes(received)
    known = prefixes([*own, *sent, *received, bytes(8 * PREFIX)])
    known = np.vstack([known, -known])
    known = known[np.argsort(known[:, 0])]
    small = np.uint64(1 << 56)
    starts = np.searchsorted(known[:, 0], targets[:, 0] - small)
    for offset in range(len(known) // 64 + 32):
        gaps = targets - known[(starts + offset) % len(known)]
        cancels = (gaps + small < 2 * small).all(axis=1) & gaps.any(axis=1)
        assert not cancels.any(), f"party {party} can take the mask off a message"
