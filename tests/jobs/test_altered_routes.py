"""Known ways in which a business node with altered software could read more than it paid for."""

import time
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from colonnade.v1.session_pb2 import Invitation, Plan
from colonnade_core.errors import CancelledError, ColonnadeError
from colonnade_core.linalg.fixed_point import fraction_bits
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing.domains import Ring
from support.altered import ending_deadlocks
from support.homes import customers, rewriting
from support.parties import recording

TELCO, ROWS = 1, 200
CLUSTER = {"k": [2], "max_iter": 1}


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pl.DataFrame({"id": [f"c{number:05}" for number in range(rows)], **columns})


def bits_per_person(homes):
    return homes["telco"].ledger.people("bank")[1]


def check_nothing_left(homes, record):
    """The participant accepted the job, and then sent nothing more."""
    sent = {frame.step for frames in record.values() for by, frame in frames if by == TELCO}
    assert sent <= {"ModelParts", "Acceptance"}
    assert bits_per_person(homes) == 0
    ending = homes.audit("telco")[-1]
    assert ending["event"] in ("job.failed", "job.cancelled")
    assert ending["details"]["rows"] == 0
    assert "no ID or value left" in ending["details"]["unconfirmed"]


def test_telling_the_arbiter_another_task_unmasks_no_cell(homes):
    """An arbiter that applies a model deals the very masks that hide the cells of a fit."""
    cells, record = np.random.default_rng(0).normal(size=(ROWS, 4)), recording()
    homes.add("bank", customers("bank", range(ROWS), 1))
    homes.add("telco", table(**{f"t{j}": column for j, column in enumerate(cells.T)}))

    def predict(invitation):
        invitation.spec.predict.SetInParent()
        invitation.algorithm, invitation.k = "kmedoids", 1

    def narrow(plan):
        plan.widths[:] = [1, 0]

    other_task = rewriting(Invitation, predict, receiver=ARBITER)
    other_widths = rewriting(Plan, narrow, receiver=ARBITER)

    def received():
        frames = {(by, f.step): f.payload for by, f in record[LEADER][::-1] if f.lane == "/0.0"}
        return frames.get((TELCO, "own")), frames.get((ARBITER, "dealt"))

    def tamper(sender, receiver, frame):
        if (sender, frame.lane, frame.step) == (LEADER, "/0.0", "own"):
            deadline = time.monotonic() + 5
            while not all(received()) and time.monotonic() < deadline:
                time.sleep(0.01)
            raise CancelledError("It has what it came for.")
        return other_widths(sender, receiver, other_task(sender, receiver, frame))

    with pytest.raises(ColonnadeError):
        homes.run(cluster=CLUSTER, record=record, tamper=tamper)

    read, (masked, dealt), count = 0, received(), ROWS + 1
    if masked and dealt:
        link = SimpleNamespace(receive_array=lambda *_: np.frombuffer(dealt, np.uint8))
        masks = Ring(42).receive(link, ARBITER, "dealt", (count,))
        words = np.frombuffer(masked, np.uint64)[count : 2 * count] - masks
        found = ((words << np.uint64(22)).view(np.int64) >> 22) / 2.0 ** fraction_bits(ROWS, 5)
        scaled = ((cells - cells.mean(0)) / cells.std(0)).T.ravel()[count : 2 * count]
        read = np.count_nonzero(np.abs(found - scaled) < 1e-3)
    assert read == 0
    check_nothing_left(homes, record)
    assert "told the arbiter another job" in homes.audit("telco")[-1]["details"]["reason"]


def test_a_participant_sends_nothing_while_the_arbiter_has_no_plan(homes):
    record = recording()

    def tamper(sender, receiver, frame):
        lost = (sender, receiver) == (LEADER, ARBITER) and frame.step != "Invitation"
        return replace(frame, lane="nowhere") if lost else frame

    with pytest.raises(ColonnadeError), ending_deadlocks():
        homes.run(cluster=CLUSTER, record=record, tamper=tamper)
    check_nothing_left(homes, record)


def test_editing_a_saved_model_reads_no_bit_for_free(homes):
    """The bank knows one person for each value, and labels them with one bit of it at a time."""
    values = np.random.default_rng(0).integers(32, size=ROWS)
    values[:32], rows = np.arange(32), np.arange(ROWS)
    homes.add("telco", table(t=values))
    homes.add("bank", table(a=rows % 7 * 1.0, y=rows % 2))
    homes.run(label="y", classify={"k": [1]}, save_as="m")
    read = 0
    for bit in range(5):

        def edit(model, bit=bit):
            arrays = {
                "labels": (rows >> bit & 1).astype(np.uint16),
                "training": np.zeros_like(model.arrays["training"]),
                "excluded": rows[32:],
            }
            return replace(model, arrays={**model.arrays, **arrays})

        homes["bank"].models.rewrite_all(edit)
        answers = homes.run(predict={"model": "m"}).rows.sort("ids")["predictions"].cast(int)
        read += np.array_equal(answers, values >> bit & 1)
    assert 1 <= read <= bits_per_person(homes)


def test_an_old_fingerprint_makes_no_job_free(homes):
    plans, answers = [], set()

    def replay(plan):
        plans.append(plan.SerializeToString())
        plan.ParseFromString(plans[0])

    for seed in range(3):
        sides = np.random.default_rng(seed).integers(2, size=ROWS)
        homes.add("bank", table(**dict.fromkeys("abcdefgh", sides)))
        with suppress(ColonnadeError):
            outcome = homes.run(cluster=CLUSTER, tamper=rewriting(Plan, replay, receiver=TELCO))
            answers.add(tuple(outcome.rows.sort("ids")["clusters"]))
    assert 1 <= len(answers) <= bits_per_person(homes)


def test_denying_a_rare_bit_does_not_lower_its_price(homes):
    """The holders' columns disagree on who is near, so the first search is incomplete."""
    side, jitter = np.arange(1000) % 2, np.random.default_rng(0).random(1000) / 100
    homes.add("bank", table(a=side + jitter, y=side))
    homes.add("telco", table(t=1 - side + jitter))
    homes.add("bank", table(a=[1.0, 0.0]), "asked")

    def deny(sender, receiver, frame):
        announces = (sender, frame.step) == (LEADER, "announced")
        return replace(frame, payload=bytes(frame.size)) if announces else frame

    query = [homes.refs("asked")[0], homes.refs()[TELCO]]
    with suppress(ColonnadeError), ending_deadlocks():
        homes.run(label="y", classify={"k": [1], "query": query}, tamper=deny)
    assert homes["telco"].ledger.account("bank").summary_bits >= 10


def test_a_label_costs_all_the_bits_that_leave(homes):
    """One of three clusters travels as two bits, in which altered shares can put four values."""
    record = recording()
    homes.run(cluster={"k": [3], "max_iter": 1}, record=record)
    shares = [f.size for by, f in record[LEADER] if (by, f.step) == (TELCO, "result")]
    assert 8 * max(shares) / ROWS == 2 == bits_per_person(homes)
