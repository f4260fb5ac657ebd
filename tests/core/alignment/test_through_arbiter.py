"""Alignment through the arbiter, against plain sets."""

import dataclasses
import hmac
import random
import tracemalloc

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from colonnade_core.alignment import through_arbiter
from colonnade_core.alignment.ids import MAX_ID_BYTES, IdList, tag_ids
from colonnade_core.alignment.limits import OverlapLimits, OverlapRefusedError
from colonnade_core.errors import InputError, ProtocolError
from colonnade_core.link import ARBITER, LEADER
from support.parties import recording, run_parties
from support.transcripts import check_uniform

KEY = bytes(range(32))


def numbered(*bounds):
    return [str(number) for number in range(*bounds)]


def align(lists, limits=None, counting=(), **options):
    def program(link):
        if link.party == ARBITER:
            return through_arbiter.judge(link)
        function = through_arbiter.count if link.party in counting else through_arbiter.match
        own = (limits or {}).get(link.party, OverlapLimits())
        try:
            return function(link, IdList.of(lists[link.party]), own)
        except OverlapRefusedError as refusal:
            refusal.owner = link.party
            raise

    return run_parties(program, len(lists), **options)


def received(record, party, step):
    return [frame.payload for _, frame in record[party] if frame.step == step]


def check_matches(lists, results):
    common = set.intersection(*map(set, lists))
    for holder, ids in enumerate(lists):
        assert results[holder].tolist() == [i for i, name in enumerate(ids) if name in common]
    assert results[ARBITER] == through_arbiter.Overlap(tuple(map(len, lists)), len(common))


@pytest.mark.parametrize("seed", range(20))
def test_every_holder_finds_the_ids_that_all_have(seed):
    chance = random.Random(seed)
    lengths = [0, 1, 2, 15, 16, 17, 31, 32, 33, 200]
    pool = sorted({"".join(chance.choices("07\0é", k=chance.choice(lengths))) for _ in range(300)})
    sizes = [0, 1, len(pool) // 2, len(pool) - 1, len(pool), len(pool)]
    lists = [chance.sample(pool, chance.choice(sizes)) for _ in range(2 + seed % 4)]
    check_matches(lists, align(lists))


def test_lists_longer_than_a_batch_and_a_frame_match():
    lists = [numbered(140_000), numbered(200_000, 0, -3)]
    check_matches(lists, align(lists))


def test_a_tag_is_the_cbc_mac_under_the_key_of_its_length():
    ids = ["", "7", "007", "7\0", "x" * 16, "x" * 17, "é" * 40, "y" * MAX_ID_BYTES]
    tags = tag_ids(KEY, IdList.of(ids))
    for name, tag in zip(map(str.encode, ids), tags.T, strict=True):
        key = hmac.digest(KEY, len(name).to_bytes(4, "big"), "sha256")
        padded = name.ljust(max(16, len(name) + -len(name) % 16), b"\0")
        chain = Cipher(algorithms.AES(key), modes.CBC(bytes(16))).encryptor().update(padded)
        assert tag.tobytes() == chain[-16:]


def test_one_long_id_does_not_widen_the_others():
    ids = IdList.of([*numbered(50_000), "x" * MAX_ID_BYTES])
    tracemalloc.start()
    tag_ids(KEY, ids)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * len(ids)


def test_an_id_past_the_limit_is_refused_to_its_owner_alone():
    with pytest.raises(InputError, match="1,025 bytes") as caught:
        tag_ids(KEY, IdList.of(["x" * (MAX_ID_BYTES + 1)]))
    assert caught.value.public is None


@pytest.mark.parametrize("flip", [False, True])
def test_tags_that_share_their_first_half_are_told_apart(monkeypatch, flip):
    def colliding(key, ids):
        numbers = np.array([int(name) for name in ids], np.uint64)
        return np.stack([numbers // np.uint64(2), ~numbers if flip else numbers])

    monkeypatch.setattr("colonnade_core.alignment.ids.tag_ids", colliding)
    lists = [["0", "1", "2", "5", "7", "9"], ["1", "0", "3", "4", "5", "6", "7", "8", "9"]]
    check_matches(lists, align(lists))


def test_the_arbiter_sees_uniform_tags_that_are_new_in_each_run():
    lists, runs = [numbered(5000), numbered(2500, 7500)], []
    for _ in range(2):
        align(lists, record=(record := recording()))
        assert {frame.step for _, frame in record[ARBITER]} == {"alignment terms", "alignment tags"}
        for holder in range(2):
            halves = [f.payload for by, f in record[ARBITER] if by == holder and "tags" in f.step]
            check_uniform(halves, "the tags")
            first = np.frombuffer(halves[0], np.uint64)
            assert (first[1:] > first[:-1]).all(), "the order of the tags follows that of the IDs"
        runs.append(np.frombuffer(b"".join(received(record, ARBITER, "alignment tags")), np.uint64))
    assert not np.intersect1d(*runs).size


def test_a_holder_hears_the_same_whatever_the_others_list_holds_besides():
    heard = []
    for extra in (0, 900):
        align([numbered(100), numbered(50, 100 + extra)], record=(record := recording()))
        heard.append([(sender, frame.step, frame.size) for sender, frame in record[LEADER]])
    assert heard[0] == heard[1]


def test_counting_tells_no_holder_which_ids_match():
    lists = [numbered(100), numbered(60, 200)]
    results = align(lists, counting=(0, 1), record=(record := recording()))
    assert results[0] == results[1] == 40
    assert not received(record, 0, "alignment matches") + received(record, 1, "alignment matches")


def test_one_holder_that_only_counts_keeps_the_matches_from_all():
    def program(link):
        if link.party == ARBITER:
            through_arbiter.judge(link)
            return link.send(LEADER, "the end", b"")
        function = through_arbiter.count if link.party else through_arbiter.match
        return function(link, IdList.of(numbered(10)), OverlapLimits())

    with pytest.raises(ProtocolError, match=r"'alignment matches' .* was due"):
        run_parties(program, 2)


@pytest.mark.parametrize("owner", [0, 1, 2])
@pytest.mark.parametrize(
    ("limit", "allowing", "refusing"), [("min_rows", 10, 11), ("max_ratio", 10, 9.9)]
)
def test_a_limit_holds_before_anyone_is_answered(owner, limit, allowing, refusing):
    lists = [numbered(10) + numbered(1000 * holder, 1000 * holder + 90) for holder in (1, 2, 3)]
    check_matches(lists, align(lists, {owner: OverlapLimits(**{limit: allowing})}))
    with pytest.raises(OverlapRefusedError) as caught:
        align(lists, {owner: OverlapLimits(**{limit: refusing})}, record=(record := recording()))
    assert (caught.value.owner, caught.value.limit) == (owner, limit)
    answers = [(to, f.step) for to in range(3) for by, f in record[to] if by == ARBITER]
    assert answers == [(owner, "alignment verdict")]


def test_for_queries_only_the_leaders_list_is_judged():
    lists = [numbered(1), numbered(500), numbered(500)]
    check_matches(lists, align(lists, {1: OverlapLimits(max_ratio=100, leader_only=True)}))
    with pytest.raises(OverlapRefusedError):
        align(lists[::-1], {1: OverlapLimits(max_ratio=100, leader_only=True)})


@pytest.mark.parametrize(
    ("step", "change", "fault"),
    [
        ("alignment key", lambda data: data[:16], "wrong size"),
        ("alignment terms", lambda data: b"\xff" * 8 + data[8:], "impossible terms"),
        ("alignment terms", lambda data: data[:16] + b"\xff" * 8 + data[24:], "impossible terms"),
        ("alignment tags", lambda data: data[8:] + data[:8], "not sorted"),
        ("alignment tags", lambda data: data[:8] + data[:-8], "not sorted and distinct"),
        ("alignment tags", lambda data: data[:-8], "wrong size"),
        ("alignment verdict", lambda data: np.int64(99).tobytes(), "impossible count"),
        ("alignment verdict", lambda data: np.int64(-3).tobytes(), "impossible count"),
        ("alignment matches", lambda data: b"\xff" * len(data), "disagree"),
    ],
)
def test_a_malformed_message_is_refused(step, change, fault):
    def tamper(sender, receiver, frame):
        payload = change(frame.payload) if frame.step == step else frame.payload
        return dataclasses.replace(frame, payload=payload, size=len(payload))

    with pytest.raises(ProtocolError, match=fault):
        align([numbered(20), numbered(10, 30)], tamper=tamper)
