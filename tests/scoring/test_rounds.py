"""What the parties of a live session are sent, and how they notice changes."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest

from colonnade.home import Consent
from colonnade.scoring.columns import from_columns, to_columns
from colonnade.scoring.leader import Refused
from colonnade.v1.jobs_pb2 import PROTOCOL_PERMUTED, Score
from colonnade.v1.session_pb2 import Round
from colonnade_core.alignment.ids import IdList, tag_ids
from colonnade_core.errors import InputError, ProtocolError
from colonnade_core.link import ARBITER, LEADER
from support.homes import Homes, customers, rewriting
from support.parties import recording
from support.scoring import afresh, in_session

BANK = customers("bank", range(400)).sort("id")
TELCO = 1
PLENTY = {"predictions_per_id": 100, "bits_per_person": 1000}
MASKED_STEPS = {"seed", "own", "masked", "dealt", "result"}


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    with closing(Homes(tmp_path_factory.mktemp("homes"), holders=3)) as made:
        made.add_customers(range(200), **PLENTY)
        made.run(cluster={"k": [3]}, save_as="segments")
        yield made


def scoring(*calls):
    """Return the work of one round for each call."""
    return lambda session: [session.score([session.read(rows)]) for rows in calls]


def by_step(record, party):
    """Return what a party received, as payloads by sender and step."""
    payloads = {}
    for sender, frame in record[party]:
        payloads.setdefault((sender, frame.step), []).append(frame.payload)
    return payloads


def test_the_same_call_twice_is_masked_afresh(homes):
    record = recording()
    first, second = in_session(
        homes, "segments", lambda s: [afresh(homes, s, BANK[:100]) for _ in range(2)], record=record
    )
    assert first[0].scores == second[0].scores
    for party in (LEADER, TELCO, 2):
        received = by_step(record, party)
        masked = {key: each for key, each in received.items() if key[1] in MASKED_STEPS}
        assert {step for _, step in masked} >= {"seed", "own", "masked"}
        for payloads in masked.values():
            assert len(payloads) % 2 == 0
            assert len(set(payloads)) == len(payloads)


def test_a_partner_is_sent_nothing_of_an_id_that_it_lacks(homes):
    """The insurer lacks one more, of which the telco must then hear nothing either."""
    homes.add("telco", customers("telco", range(200)), "new", **PLENTY)
    homes.add("insurer", customers("insurer", range(199)), "new", **PLENTY)
    homes.add("bank", BANK, "new", **PLENTY)
    record = recording()
    calls = [BANK[[0, row]].with_columns(bank_0=row / 1000) for row in (199, 300)]
    outcomes = in_session(
        homes,
        "segments",
        lambda s: [afresh(homes, s, rows) for rows in calls],
        "new",
        record=record,
    )
    for [response] in outcomes:
        assert [s.status for s in response.scores] == [
            Score.STATUS_ANSWERED,
            Score.STATUS_UNMATCHED,
        ]

    received = by_step(record, TELCO)
    everything = b"".join(frame.payload for _, frame in record[TELCO])
    [key] = received[LEADER, "alignment key"]
    for stranger in ("c00199", "c00300"):
        assert stranger.encode() not in everything
        assert tag_ids(key, IdList.of([stranger]))[0].tobytes() not in everything
    first, second = received[ARBITER, "look-up"]
    assert first == second and len(first) == 8
    assert key not in b"".join(frame.payload for _, frame in record[ARBITER])
    assert b"c00" not in b"".join(frame.payload for _, frame in record[ARBITER])


def test_one_partners_refusal_hides_the_matches_from_all_and_costs_the_other_no_ratio(homes):
    homes.add("telco", customers("telco", range(200)), "strict", max_ratio=2, **PLENTY)
    homes.add("insurer", customers("insurer", range(200)), "strict", queries_per_day=5, **PLENTY)
    homes.add("bank", BANK, "strict")
    record, work = recording(), scoring(BANK[:10], BANK[0], BANK[199:203])
    too_many, [answered], probing = in_session(homes, "segments", work, "strict", record=record)
    assert too_many.holder == "insurer" and "5 queries a day" in too_many.reason
    assert answered.scores[0].status == Score.STATUS_ANSWERED
    assert probing.holder == "telco" and "2 times the overlap" in probing.reason
    for party in (LEADER, TELCO, 2):
        told = [
            np.frombuffer(each, np.int64) for each in by_step(record, party)[ARBITER, "look-up"]
        ]
        assert [(places < 0).tolist() for places in told] == [[True], [False], [True]]


def test_a_withdrawn_pin_ends_the_session(homes):
    homes["telco"].trust.add(homes["bank"].card)

    def work(session):
        [[before]] = scoring(BANK[0])(session)
        homes["telco"].trust.remove("bank")
        return before, *scoring(BANK[0])(session)

    before, after = in_session(homes, "segments", work)
    assert before.scores[0].status == Score.STATUS_ANSWERED
    assert after == Refused("telco")


def test_a_leader_cannot_look_up_more_ids_than_it_announces(homes):
    understating = rewriting(Round, lambda begun: setattr(begun, "ids", 1))
    with pytest.raises(ProtocolError, match="another number of tags"):
        in_session(homes, "segments", scoring(BANK[:50]), tamper=understating)


def test_a_business_node_with_no_columns_sends_only_ids(tmp_path):
    with closing(Homes(tmp_path)) as homes:
        homes.add("telco", customers("telco", range(120)))
        homes.add("bank", ids := BANK[:120].select("id"))
        fitted = homes.run(cluster={"k": [3]}, save_as="segments").rows["clusters"]
        [[response]] = in_session(homes, "segments", scoring(ids))
    assert [score.cluster for score in response.scores] == fitted.to_list()


def test_a_model_of_a_published_protocol_is_refused(tmp_path):
    with closing(Homes(tmp_path)) as homes:
        grant = {"consents": frozenset([Consent.PERMUTED]), "min_rows": 0}
        homes.add("telco", customers("telco", range(40)), **grant)
        homes.add("bank", BANK[:40].with_columns(y=pl.int_range(40) % 2), **grant)
        homes.run(classify={"k": [1]}, label="y", protocol=PROTOCOL_PERMUTED, save_as="ranked")
        with pytest.raises(InputError, match="trained with --protocol shares"):
            in_session(homes, "ranked", scoring())


def test_columns_keep_their_values_on_the_way():
    frame = pl.DataFrame(
        {
            "long": [2**63 - 1, None],
            "narrow": pl.Series([0.1, None], dtype=pl.Float32),
            "day": pl.Series(["2024-02-29", None]).str.to_date(),
            "flag": [True, None],
            "nested": [[1], [2]],
        }
    )
    sent = from_columns(list(to_columns(frame)))
    assert sent["long"].to_list() == [str(2**63 - 1), ""]
    assert sent["narrow"].equals(frame["narrow"], check_dtypes=True)
    assert sent["day"].dt.date().equals(frame["day"])
    assert sent["flag"].to_list() == ["true", ""]
    assert "nested" not in sent


def test_no_answer_leaves_a_partner_that_cannot_audit_it(homes, monkeypatch):
    record, answers = homes["telco"].audit.record, []

    def full(event, **details):
        if event == "job.scored":
            raise OSError("No space left on device")
        record(event, **details)

    monkeypatch.setattr(homes["telco"].audit, "record", full)
    sent = recording()
    with pytest.raises(OSError, match="No space"):
        in_session(homes, "segments", lambda s: answers.extend(scoring(BANK[:3])(s)), record=sent)
    assert not answers and (TELCO, "result") not in by_step(sent, LEADER)
