"""What each role receives in both protocols, and what `permuted` does with a bad message."""

import dataclasses
from collections import defaultdict

import numpy as np
import pytest

from colonnade_core.algorithms.knn import search
from colonnade_core.crypto.streams import Stream
from colonnade_core.errors import ProtocolError
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.messages import permuted_pb2
from colonnade_core.published.permuted import protocol
from colonnade_core.published.permuted.protocol import Permutation, estimate
from colonnade_core.published.permuted.seeds import Seeds
from colonnade_core.sharing.shared import SharedEngine
from support.knn import classify, pooled, program, sample
from support.parties import recording, run_parties
from support.transcripts import check_private, check_uniform, record


@pytest.mark.parametrize("holders", [2, 3])
@pytest.mark.parametrize(
    ("asked", "opened"),
    [
        ({}, [((2,), 1), ((4,), 2)]),
        ({"p": 5, "distance_weights": True, "balanced": True}, [((1,), 1), ((4,), 2)]),
        ({"probabilities": True, "neighbours": True}, [((2,), 1), ((4, 1), 4), ((4, 3), 9)]),
        ({"probabilities": True, "distance_weights": True}, [((2,), 1), ((4,), 2), ((4, 3), 4)]),
    ],
)
def test_shares_opens_only_what_was_asked_for(holders, asked, opened, monkeypatch):
    monkeypatch.setattr(search, "picks_for", lambda *sizes: 70 if holders == 2 else 0)
    programs = [program(*sample(140, 4, 4, seed=s), 3, exact=False, **asked) for s in (1, 2)]
    check_private(*(runs := [record(each, holders) for each in programs]))
    assert runs[0].revealed == opened  # The checks of the search, then each query's answer.


def test_the_threshold_algorithm_among_three_holders_sends_only_masked_values(monkeypatch):
    monkeypatch.setattr(search, "picks_for", lambda *sizes: 100)
    runs = [record(program(*sample(200, 3, 4, seed=s), 3), 3) for s in (1, 2)]
    check_private(*runs)
    assert len(runs[0].payloads(ARBITER, "places")) == 6


@pytest.mark.parametrize("picks", [0, 30])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_records_whose_order_is_opened_are_distinct(picks, weighted, monkeypatch):
    """Equal ones would show in the order. Here all distances are equal, or saturated."""
    monkeypatch.setattr(search, "picks_for", lambda *sizes: picks)
    least, sorted_fields, calls = SharedEngine.least, defaultdict(list), defaultdict(int)

    def keep(engine, fields, *arguments, **options):
        calls[engine.party, engine.link.lane] += 1
        call = engine.link.lane, calls[engine.party, engine.link.lane]
        sorted_fields[call].append(np.array(fields[:-1]))
        return least(engine, fields, *arguments, **options)

    monkeypatch.setattr(SharedEngine, "least", keep)
    labels = np.arange(40) % 2
    asked = {"distance_weights": weighted, "excluded": {0: range(20), 1: range(10), 2: range(5)}}
    classify(3, np.zeros((40, 3)), labels, np.ones((1, 3)), 3, **asked)
    assert sorted_fields
    for addends in sorted_fields.values():
        records = sum(addends)[:, 0].T
        assert len(np.unique(records, axis=0)) == len(records) > 30


@pytest.mark.parametrize("holder", [0, 1])
def test_shares_shows_no_sign_of_excluded_rows(holder):
    data = sample(400, 4, 4)
    runs = [record(program(*data, 3, excluded={holder: rows}), 2) for rows in ([], range(396))]
    check_private(*runs)
    assert runs[0].announced(1, 2) == runs[1].announced(1, 2) != []


def permuted_run(rows=40, queries=2, seed=0):
    return program(*sample(rows, queries=queries, seed=seed), 3, protocol="permuted")


def messages(log, party, kind, sender=None):
    return [
        kind.FromString(frame.payload)
        for by, frame in log[party]
        if frame.step == kind.DESCRIPTOR.name and sender in (None, by)
    ]


@pytest.mark.parametrize("holders", [2, 3])
def test_permuted_sends_each_role_the_methods_messages_alone(holders):
    first, second = (record(permuted_run(seed=seed), holders) for seed in (1, 2))
    assert first.shapes() == second.shapes()
    log = first.received
    steps = {party: {frame.step for _, frame in frames} for party, frames in log.items()}
    assert steps.pop(LEADER) == {"PermutedKeys", "SignSequence", "RangeReport"}
    assert steps.pop(ARBITER) == {"EncryptedMask", "MaskedPermutedSequence"}
    assert list(steps.values()) == [{"PermutedKeys", "PermutationSeed", "BlockReceipt"}] * (
        holders - 1
    )
    sequences = messages(log, ARBITER, permuted_pb2.MaskedPermutedSequence)
    check_uniform([sequence.entries for sequence in sequences], "a masked sequence")
    # Each holder's mask is fresh for each query, and so is the permutation. None travels bare.
    seeds = {seed for seed, _ in first.drawn}
    assert len(seeds) == 2 * (holders + 1)
    traffic = b"".join(frame.payload for frames in log.values() for _, frame in frames)
    assert not any(seed in traffic for seed in seeds)


def turnpike(gaps, placed):
    """Return points whose pairwise gaps are `gaps`, by backtracking from those placed."""
    if not gaps:
        return placed
    for point in (gaps[-1], placed[1] - gaps[-1]):
        left = list(gaps)
        for other in placed:
            nearest = min(left, key=lambda gap: abs(gap - abs(point - other)))
            if abs(nearest - abs(point - other)) > 1e-11:
                break
            left.remove(nearest)
        else:
            if found := turnpike(left, [*placed, point]):
                return found
    return None


def test_permuted_lets_the_arbiter_recover_components_and_the_leader_the_ranking(monkeypatch):
    points, labels, queries = sample(30, queries=1)
    masks, unseal = [], Seeds.unseal

    def keep(seeds, sealed):
        seed = unseal(seeds, sealed)
        if seeds.link.party == ARBITER:
            masks.append(seed)
        return seed

    monkeypatch.setattr(Seeds, "unseal", keep)
    log = recording()
    play = program(
        points, labels, queries, 29, protocol="permuted", neighbours=True, excluded={0: [7]}
    )
    found = run_parties(play, 2, record=log)[LEADER].predictions
    squares = (points - queries) ** 2
    ranking = squares.sum(axis=1).argsort()
    assert (found.neighbours[0] == ranking[ranking != 7]).all()  # The arbiter sees 7 as any row.

    for holder, own in enumerate(np.split(squares, 2, axis=1)):
        [sequence] = messages(log, ARBITER, permuted_pb2.MaskedPermutedSequence, holder)
        mask = Stream(masks[holder], "mask").words((900,))
        differences = (np.frombuffer(sequence.entries, np.uint64) - mask).view(np.float64)
        *gaps, span = sorted(differences[differences > 0])
        recovered = np.sort(turnpike(gaps, [0.0, span]))
        true = np.sort(own.sum(axis=1) - own.sum(axis=1).min())
        assert np.allclose(recovered, true) or np.allclose(span - recovered[::-1], true)


@pytest.mark.parametrize("rows", [1, 2, 7, 300])
def test_the_permutation_has_every_pair_once_in_any_blocks(rows):
    permutation, size = Permutation(bytes(32), rows), rows * rows
    whole = permutation.pairs(slice(0, size))
    assert (np.sort(whole[0] * rows + whole[1]) == np.arange(size)).all()
    assert (permutation.pairs(slice(size // 3, size)) == whole[:, size // 3 :]).all()
    if rows == 300:
        other = Permutation(b"1" * 32, rows).pairs(slice(0, size))
        places = np.divmod(np.arange(size), rows)
        assert np.abs(np.corrcoef([*whole, *other, *places]) - np.eye(6)).max() < 0.02


def test_permuted_streams_a_few_blocks_at_a_time_and_costs_what_it_predicts(monkeypatch):
    points, labels, queries = sample(100, queries=3)
    found = classify(3, points, labels, queries, 3, protocol="permuted")
    monkeypatch.setattr(protocol, "BLOCK_ENTRIES", 999)
    answered, sent, ahead = [], [[], [], []], []

    def watch(sender, receiver, frame):
        if frame.step == "SignSequence":
            answered.append(None)
        if frame.step == "MaskedPermutedSequence":
            sent[sender].append(None)
            ahead.append(len(sent[sender]) - len(answered))
        return frame

    play = program(points, labels, queries, 3, protocol="permuted")
    results = run_parties(lambda link: (play(link), link), 3, tamper=watch)
    assert len(answered) == 33 and max(ahead) <= protocol.BLOCKS_IN_FLIGHT
    assert (results[LEADER][0].predictions.classes == found.classes).all()
    assert (found.classes == pooled(points, labels, 3).predict(queries)).all()
    total = sum(link.traffic.sent.total() for _, link in results.values())
    assert estimate(100, 3, 3).bytes == pytest.approx(total, rel=0.01)


def flipped(value):
    return bytes([value[0] ^ 1]) + value[1:]


@pytest.mark.parametrize(
    ("name", "path", "change"),
    [
        ("PermutationSeed", "signature", flipped),
        ("PermutationSeed", "hash", flipped),
        ("PermutationSeed", "seed.ciphertext", flipped),
        ("EncryptedMask", "seed.ephemeral_key", lambda key: bytes(32)),
        ("PermutedKeys", "encryption_key", lambda key: key[1:]),
        ("MaskedPermutedSequence", "entries", lambda entries: entries[8:]),
        ("SignSequence", "signs", lambda signs: signs[1:]),
        ("RangeReport", "out_of_range", lambda flags: flags * 2),
    ],
)
def test_permuted_stops_at_a_damaged_message(name, path, change):
    def damage(sender, receiver, frame):
        if frame.step != name:
            return frame
        message = getattr(permuted_pb2, name).FromString(frame.payload)
        inside, _, field = path.rpartition(".")
        holder = getattr(message, inside) if inside else message
        setattr(holder, field, change(getattr(holder, field)))
        payload = message.SerializeToString()
        return dataclasses.replace(frame, payload=payload, size=len(payload))

    with pytest.raises(ProtocolError, match=f"'{name}' from .* is not valid"):
        run_parties(permuted_run(), 2, tamper=damage)


def test_permuted_refuses_a_seed_that_was_used_before():
    seen = []

    def replay(sender, receiver, frame):
        if frame.step != "PermutationSeed":
            return frame
        seen.append(frame)
        return seen[0]

    with pytest.raises(ProtocolError, match="PermutationSeed"):
        run_parties(permuted_run(), 2, tamper=replay)
