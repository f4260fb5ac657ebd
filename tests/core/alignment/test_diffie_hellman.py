"""Alignment with no arbiter, against plain sets."""

import dataclasses
import random

import numpy as np
import pytest
from nacl import bindings as sodium

from colonnade_core.alignment import diffie_hellman
from colonnade_core.alignment.ids import IdList
from colonnade_core.alignment.limits import OverlapLimits, OverlapRefusedError
from colonnade_core.errors import InputError, ProtocolError
from colonnade_core.link import LEADER
from support.parties import recording, run_parties


def numbered(*bounds):
    return [f"customer-{number}" for number in range(*bounds)]


def align(lists, limits=None, function=diffie_hellman.match, **options):
    def program(link):
        own = (limits or {}).get(link.party, OverlapLimits())
        try:
            return function(link, IdList.of(lists[link.party]), own)
        except OverlapRefusedError as refusal:
            refusal.owner = link.party
            raise

    return run_parties(program, len(lists), arbiter=False, **options)


def received(record, party, step):
    return [bytes(frame.payload) for _, frame in record[party] if frame.step == step]


@pytest.mark.parametrize("seed", range(4))
def test_every_holder_finds_the_ids_that_all_have(seed, monkeypatch):
    monkeypatch.setattr(diffie_hellman, "BLOCK_IDS", 16)
    generator = random.Random(seed)
    everyone = [*numbered(40), "7", "007", "7\0", "张三", "x" * 5000]
    lists = [generator.sample(everyone, generator.randint(25, 45)) for _ in range(2 + seed % 4)]
    common = set.intersection(*map(set, lists))
    for party, rows in align(lists).items():
        assert rows.tolist() == [row for row, name in enumerate(lists[party]) if name in common]
    assert set(align(lists, function=diffie_hellman.count).values()) == {len(common)}


@pytest.mark.parametrize("lists", [[["a"], ["b"]], [[], ["a"]], [["a"], []], [[], [], []]])
def test_lists_with_nothing_in_common_match_nothing(lists):
    assert all(len(rows) == 0 for rows in align(lists).values())


def test_the_hash_is_the_same_in_every_release():
    point = diffie_hellman.hash_to_point(b"007")
    assert sodium.crypto_core_ed25519_is_valid_point(point)
    assert point.hex() == "8f1a8ab7ccc971455cffa23b3a644717e7dcf4c248d7873ec0baf620adee2526"


def test_points_are_blinded_afresh_and_never_repeat():
    record, names = recording(), numbered(20)
    for _ in range(2):
        align([names, names], record=record)
    sent = b"".join(
        received(record, 0, "alignment points") + received(record, 1, "alignment points")
    )
    points = {sent[at : at + 32] for at in range(0, len(sent), 32)}
    assert len(points) == 80
    assert not points & {diffie_hellman.hash_to_point(name.encode()) for name in names}


def test_a_match_does_not_show_where_it_stands_in_the_file():
    record = recording()
    for _ in range(2):
        align([numbered(80), numbered(40, 120)], record=record)
    assert len(set(received(record, 0, "alignment places"))) == 2
    assert len(set(received(record, 1, "alignment matches"))) == 2


def test_the_leader_sees_no_overlap_with_one_participant():
    record = recording()
    align([numbered(200), numbered(200), numbered(3)], record=record)
    shares = [np.frombuffer(s, np.uint8) for s in received(record, LEADER, "alignment places")]
    assert np.unpackbits(shares[0] ^ shares[1]).sum() == 3
    for share in shares:
        assert 50 < np.unpackbits(share).sum() < 150
    # The first participant holds every place, so unsealed places would be all ones.
    assert not any(b"\xff" * 8 in frame.payload for _, frame in record[LEADER])


@pytest.mark.parametrize("function", [diffie_hellman.match, diffie_hellman.count])
@pytest.mark.parametrize("owner", [0, 1, 2])
@pytest.mark.parametrize(("limit", "met", "broken"), [("min_rows", 5, 6), ("max_ratio", 4.0, 3.9)])
def test_each_owner_enforces_its_limits_on_what_all_hold(function, owner, limit, met, broken):
    lists = [numbered(20), numbered(-10, 10), numbered(5, 25)]  # Pairs overlap more than all do.
    align(lists, {owner: OverlapLimits(**{limit: met})}, function)
    record = recording()
    with pytest.raises(OverlapRefusedError) as refusal:
        align(lists, {owner: OverlapLimits(**{limit: broken})}, function, record=record)
    assert (refusal.value.owner, refusal.value.limit) == (owner, limit)
    steps = {(sender, frame.step) for frames in record.values() for sender, frame in frames}
    assert not {step for _, step in steps} & {"alignment matches", "alignment sorted matches"}
    assert not {(owner, "alignment places"), (owner, "alignment count")} & steps


def test_a_list_far_too_long_is_refused_before_any_point_is_sent():
    record = recording()
    with pytest.raises(OverlapRefusedError):
        align([numbered(50), numbered(4)], {1: OverlapLimits(max_ratio=10)}, record=record)
    assert not received(record, LEADER, "alignment points")


def test_a_list_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(diffie_hellman, "ID_LIMIT", 5)
    with pytest.raises(InputError, match="default protocol"):
        align([numbered(5), numbered(6)])


@pytest.mark.parametrize(
    ("step", "change", "fault"),
    [
        ("points", lambda data: bytes(32) + data[32:], "outside the group"),  # Of order 4.
        (
            "points",
            lambda data: b"\1" + bytes(31) + data[32:],
            "outside the group",
        ),  # The identity.
        ("points", lambda data: data[:32] * (len(data) // 32), "a point twice"),
        ("sizes", lambda data: b"\xff" * len(data), "impossible size"),
        ("tags", lambda data: data[16:] + data[:16], "not sorted"),
        ("sealing key", lambda data: bytes(32), "does not open"),
        ("sealed places", lambda data: data[::-1], "does not open"),
        ("matches", lambda data: bytes(len(data)), "disagree"),
    ],
)
def test_a_participant_refuses_what_the_protocol_does_not_allow(step, change, fault):
    def tamper(sender, receiver, frame):
        if receiver == 1 and frame.step == f"alignment {step}":
            return dataclasses.replace(frame, payload=change(frame.payload))
        return frame

    with pytest.raises(ProtocolError, match=fault):
        align([numbered(6)] * 3, tamper=tamper)
