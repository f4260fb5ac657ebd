"""What travels: the method's own matrices, the checks on them, and what they disclose."""

import dataclasses
from collections import Counter

import gmpy2
import numpy as np
import phe
import pytest

from colonnade_core.crypto.paillier.keys import PublicKey
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.fixed_point import fraction_bits
from colonnade_core.link import LEADER
from colonnade_core.messages import paillier_pb2 as pb
from colonnade_core.published.paillier import vectors
from colonnade_core.published.paillier.layout import Layout, offset_slots
from support.paillier import blobs, fit, given, messages, read_slots
from support.parties import recording

ROWS, K = 24, 3
POOLED = blobs(ROWS, 4, K, spread=1)
THEIRS = POOLED[:, 2:]
LAYOUT = Layout.for_vectors(ROWS, K, 2048)
STEP = 2.0 ** -fraction_bits(ROWS, 4)


def first_matrices(key, record):
    """Return the participant's k difference matrices, from what the business node received."""
    first, rest = messages(record, LEADER, pb.EncryptedDifferenceMatrix)
    first_rows = read_slots(key, first.first_rows, LAYOUT.slots.bits, K).T / LAYOUT.unit
    offsets = read_slots(key, rest.row_offsets, offset_slots(2048).bits, THEIRS.size)
    return (offsets.reshape(-1, ROWS).T + first_rows[:, None]).astype(float) * STEP


def editing(kind, edit):
    """Return a `tamper` that lets `edit` change each message of one kind."""

    def tamper(sender, receiver, frame):
        if frame.step != kind.DESCRIPTOR.name:
            return frame
        message = kind.FromString(frame.payload)
        edit(message)
        payload = message.SerializeToString()
        return dataclasses.replace(frame, payload=payload, size=len(payload))

    return tamper


def assert_participant_stops(fault, tamper=None, **options):
    record = recording()
    with pytest.raises(ProtocolError, match=f"the business node sent .*{fault}"):
        fit(POOLED, given(0, 1, 2), record=record, tamper=tamper, **options)
    assert {frame.step for _, frame in record[LEADER]} <= {"VerificationVector"}


def test_vectors_and_matrices_equal_the_plain_formulas_at_every_iteration(job_key):
    record = recording()
    found = fit(POOLED, given(0, 3, 6), record=record)[LEADER]
    sent = messages(record, 1, pb.EncryptedClusterVectors)
    updates = messages(record, LEADER, pb.EncryptedUpdateMatrix)
    assert len(sent) == 1 + len(updates) == found.iterations >= 3

    expected, matrices = np.eye(ROWS)[[0, 3, 6]], first_matrices(job_key, record)
    for message, update in zip(sent, [None, *updates], strict=True):
        codes = read_slots(job_key, message.ciphertexts, LAYOUT.slots.bits, K).T
        assert (codes.sum(axis=1) == LAYOUT.unit).all()
        np.testing.assert_allclose((codes / LAYOUT.unit).astype(float), expected, atol=1e-12)
        if update:
            rows = read_slots(job_key, update.ciphertexts, LAYOUT.slots.bits, K).T / LAYOUT.unit
            matrices += rows.astype(float)[:, None] * STEP
        plain = POOLED - (expected @ POOLED)[:, None]
        np.testing.assert_allclose(matrices, plain[..., 2:], rtol=0, atol=1.01 * STEP)
        labels = (plain**2).sum(axis=2).argmin(axis=0)
        expected = np.eye(K)[labels].T / np.bincount(labels)[:, None]
    np.testing.assert_array_equal(found.labels, labels)

    first_pass = ["VerificationVector", *["EncryptedDifferenceMatrix"] * 2]
    later_passes = ["VerificationVector", "EncryptedUpdateMatrix"] * len(updates)
    assert [frame.step for _, frame in record[LEADER]] == first_pass + later_passes


def test_the_business_node_can_recover_every_scaled_participant_value(job_key):
    record = recording()
    fit(POOLED, given(0, 1, 2, max_iter=1), record=record)
    matrix = first_matrices(job_key, record)[0]
    np.testing.assert_allclose(matrix - matrix.mean(axis=0), THEIRS, rtol=0, atol=STEP)


def test_a_participant_receives_the_same_shapes_for_any_data_and_no_ciphertext_twice(job_key):
    records = [recording(), recording()]
    for seed, record in enumerate(records):
        fit(blobs(ROWS, 2, K, seed), given(seed, 4, 5 + seed, max_iter=1), record=record)
    first, second = ([(frame.step, frame.size) for _, frame in record[1]] for record in records)
    assert first == second
    data = b"".join(
        m.ciphertexts for r in records for m in messages(r, 1, pb.EncryptedClusterVectors)
    )
    assert Counter(job_key.public.from_bytes(data, 4 * ROWS)).most_common(1)[0][1] == 1


def test_whatever_a_participant_computes_from_the_vectors_is_rerandomised(job_key, monkeypatch):
    fresh, rerandomise, record = set(), PublicKey.rerandomise, recording()

    def watched(key, ciphertexts):
        results = rerandomise(key, ciphertexts)
        fresh.update(set(results) - set(ciphertexts))
        return results

    monkeypatch.setattr(PublicKey, "rerandomise", watched)
    fit(POOLED, given(0, 1, max_iter=1, profiled=(1,)), originals=POOLED, record=record)
    kinds = pb.VerificationVector, pb.EncryptedUpdateMatrix, pb.EncryptedProfiles
    data = b"".join(m.ciphertexts for kind in kinds for m in messages(record, LEADER, kind))
    data += messages(record, LEADER, pb.EncryptedDifferenceMatrix)[0].first_rows
    assert set(job_key.public.from_bytes(data, 9)) == fresh


@pytest.mark.parametrize(
    "factors",
    [[1, 0, 1], [1, 1, 2], [2, 0, 1], [0, 0, 0]],
    ids=["zero", "two", "moved", "all zero"],
)
@pytest.mark.parametrize("answers_anyway", [False, True])
def test_a_vector_that_does_not_sum_to_one_stops_the_participant(
    job_key, monkeypatch, factors, answers_anyway
):
    honest, scale = vectors.cluster_vectors, np.array(factors, object)[:, None]
    monkeypatch.setattr(vectors, "cluster_vectors", lambda *given: honest(*given) * scale)

    def answer(link, peer, key, layout):
        challenge = link.receive_message(peer, pb.VerificationVector)
        plaintexts = key.decrypt(key.public.from_bytes(challenge.ciphertexts, 1))
        digest = vectors.verification_digest(b"answer", key.public, plaintexts)
        link.send_message(peer, pb.VerificationAnswer(digest=digest))

    if answers_anyway:
        monkeypatch.setattr(vectors, "answer_challenge", answer)
    assert_participant_stops("fail verification")


def test_a_later_vector_that_is_off_by_the_least_amount_gets_no_update(job_key):
    passes, public, record = [], job_key.public, recording()

    def edit(message):
        first, *rest = public.from_bytes(message.ciphertexts, ROWS)
        message.ciphertexts = public.to_bytes([public.add_plain(first, len(passes)), *rest])
        passes.append(message)

    with pytest.raises(ProtocolError, match="fail verification"):
        fit(POOLED, given(0, 1), record=record, tamper=editing(pb.EncryptedClusterVectors, edit))
    assert len(passes) == 2
    assert not messages(record, LEADER, pb.EncryptedUpdateMatrix)


def test_a_wrong_answer_stops_the_participant(job_key):
    def edit(answer):
        answer.digest = answer.digest[::-1]

    assert_participant_stops("fail verification", editing(pb.VerificationAnswer, edit))


@pytest.mark.parametrize(
    ("modulus", "fault"),
    [
        (lambda: phe.generate_paillier_keypair(n_length=1024)[0].n, "a key of 1024 bits"),
        (lambda: 2**2046 + 1, "a key of 2047 bits"),
        (lambda: 2**2047 + 1, "no product of large primes"),
    ],
)
def test_a_short_or_unsound_key_stops_the_participant(job_key, modulus, fault):
    def edit(setup):
        setup.modulus = modulus().to_bytes(256, "big")

    assert_participant_stops(fault, editing(pb.PaillierSetup, edit), scaling="none")


def test_a_key_shorter_than_the_job_asks_for_stops_the_participant(job_key):
    assert_participant_stops("asks for 3072", key_bits=3072)


@pytest.mark.parametrize(
    "first",
    [
        lambda n: bytes(512),
        lambda n: n.to_bytes(512, "big"),
        lambda n: b"\xff" * 512,
        lambda n: b"",
    ],
)
def test_a_malformed_ciphertext_stops_the_participant(job_key, first):
    def edit(message):
        message.ciphertexts = first(int(job_key.public.modulus)) + message.ciphertexts[512:]

    assert_participant_stops("ciphertext", editing(pb.EncryptedClusterVectors, edit))


@pytest.mark.parametrize(
    ("kind", "field", "value", "fault"),
    [
        (pb.PaillierSetup, "covered_rows", b"\xff\0\0", "fewer rows"),
        (pb.PaillierStep, "pass_number", 7, "a pass that"),
        (pb.PaillierStep, "result", None, "a result that"),
    ],
)
def test_steps_that_the_settings_do_not_allow_stop_the_participant(
    job_key, kind, field, value, fault
):
    def edit(message):
        message.MergeFrom(kind(**{field: value or pb.EncryptedCentres(k=K)}))

    assert_participant_stops(fault, editing(kind, edit))


def test_the_business_node_decrypts_nothing_for_a_participant(job_key):
    record = recording()

    def edit(challenge):  # Ask about the first row's cluster.
        challenge.ciphertexts = messages(record, 1, pb.EncryptedClusterVectors)[0].ciphertexts[:512]

    with pytest.raises(ProtocolError):
        fit(POOLED, given(0, 1), record=record, tamper=editing(pb.VerificationVector, edit))
    assert [answer.digest for answer in messages(record, 1, pb.VerificationAnswer)] == [b""]


@pytest.mark.parametrize(
    ("kind", "field", "added"),
    [
        (pb.EncryptedDifferenceMatrix, "first_rows", 1 << 2000),
        (pb.EncryptedDifferenceMatrix, "row_offsets", 1 << 2000),
        (pb.EncryptedDifferenceMatrix, "row_offsets", 1 << 33 + 31),
        (pb.EncryptedUpdateMatrix, "ciphertexts", 1 << 2000),
    ],
    ids=["first rows", "past the slots", "past the variance", "update"],
)
def test_the_business_node_refuses_numbers_out_of_range(job_key, kind, field, added):
    def edit(message):
        data = getattr(message, field)
        ciphertexts = job_key.public.from_bytes(data, len(data) // 512)
        changed = (job_key.public.add_plain(c, gmpy2.mpz(added)) for c in ciphertexts)
        setattr(message, field, job_key.public.to_bytes(changed))

    with pytest.raises(ProtocolError, match="participant 1 sent numbers out of range"):
        fit(POOLED, given(0, 1), tamper=editing(kind, edit))


def test_a_job_runs_on_a_fresh_key_of_3072_bits():
    record = recording()
    found = fit(blobs(8, 2, 2, spread=20), given(0, 1, max_iter=1), key_bits=3072, record=record)
    assert found[LEADER].labels.tolist() == [0, 1] * 4
    assert len(messages(record, 1, pb.PaillierSetup)[0].modulus) == 384
