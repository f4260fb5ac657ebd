"""What the parties tell each other around the algorithm, and what their audit logs keep."""

import dataclasses
import hashlib

import pytest

from colonnade.home import Consent, new_id
from colonnade.v1 import session_pb2
from colonnade.v1.session_pb2 import (
    Acceptance,
    Invitation,
    ModelVerdicts,
    Plan,
    ProfileColumns,
    StartRows,
)
from colonnade_core.errors import InputError, PolicyError, ProtocolError
from colonnade_core.link import ARBITER, LEADER
from support.homes import customers, rewriting
from support.parties import recording

EVERYTHING = {
    "cluster": {
        "k": [2],
        "init_ids": ["c00000", "c00001"],
        "max_iter": 1,
        "partner_profiles": True,
    },
    "save_as": "segments",
}


@pytest.fixture
def consenting(homes):
    homes.allow("telco", consents=frozenset(Consent))
    return homes


def setting(path, value):
    def change(message):
        *parents, name = path.split(".")
        for parent in parents:
            message = getattr(message, parent)
        message.ClearField(name)
        message.MergeFrom(type(message)(**{name: value}))

    return change


@pytest.mark.parametrize("step", ["Invitation", "Acceptance", "Plan", "StartRows", "Report"])
@pytest.mark.parametrize(
    ("damage", "fault"),
    [({"payload": b"\xff\xff", "size": 2}, "is malformed"), ({"step": "Done"}, "out of order")],
)
def test_a_garbled_or_misplaced_message_ends_the_job(consenting, step, damage, fault):
    def tamper(sender, receiver, frame):
        return dataclasses.replace(frame, **damage) if frame.step == step else frame

    with pytest.raises(ProtocolError, match=f"'{step}' .*{fault}"):
        consenting.run(tamper=tamper, **EVERYTHING)
    assert consenting["bank"].models.list() == consenting["telco"].models.list() == []


@pytest.mark.parametrize(
    ("kind", "receiver", "path", "value"),
    [
        (Invitation, 1, "spec", None),
        (Invitation, 1, "spec.data", []),
        (Invitation, 1, "spec.save_as", "../../config"),
        (Invitation, ARBITER, "deleting", True),
        (Invitation, ARBITER, "spec.protocol", "PROTOCOL_PAILLIER"),
        (Invitation, ARBITER, "spec.predict", {}),
        (Acceptance, LEADER, "columns", 2**31),
        (Plan, 1, "widths", [2]),
        (Plan, 1, "widths", [2, 3]),
        (Plan, ARBITER, "extras", []),
        (Plan, ARBITER, "extras", [{}, {}]),
        (Invitation, 1, "hidden_options", ["k"]),
        (StartRows, 1, "rows", [0]),
        (StartRows, 1, "rows", [5, 5]),
        (StartRows, 1, "rows", [0, 200]),
        (ProfileColumns, LEADER, "columns", [{"name": "one"}]),
        (ModelVerdicts, 1, "discard", ["../config"]),
        (ModelVerdicts, 1, "keep", ["0" * 32]),
    ],
)
def test_a_message_that_cannot_be_right_is_refused(consenting, kind, receiver, path, value):
    tamper = rewriting(kind, setting(path, value), receiver=receiver)
    with pytest.raises(ProtocolError, match=f"'{kind.DESCRIPTOR.name}' .* not valid"):
        consenting.run(tamper=tamper, **EVERYTHING)
    assert list(consenting.errors) == [{LEADER: "bank", 1: "telco", ARBITER: "judge"}[receiver]]


@pytest.mark.parametrize("receiver", [1, ARBITER])
def test_each_party_checks_the_settings_for_itself(homes, receiver):
    tamper = rewriting(Invitation, setting("spec.cluster.max_iter", 2**31), receiver=receiver)
    with pytest.raises(InputError, match="--max-iter"):
        homes.run(cluster={"k": [3]}, tamper=tamper)


def test_a_participant_cannot_put_notes_in_the_summary(homes):
    tamper = rewriting(session_pb2.Report, setting("notes", ["Call this number."]))
    assert homes.run(cluster={"k": [3]}, tamper=tamper).summary.holders[1].notes == []


def test_no_party_is_sent_anothers_names_or_ids(make_homes):
    homes = make_homes(3)
    data = []
    for place, holder in enumerate(homes.holders):
        frame = customers(holder, [*range(200), 900 + place], columns=3)
        frame = frame.with_columns(**{f"{holder}_tier": 1})
        homes.add(
            holder,
            frame,
            f"{holder}-set",
            consents=frozenset(Consent) - {Consent.PROFILES, Consent.EXACT_PROFILES},
        )
        data.append({"holder": holder, "dataset": f"{holder}-set", "drop": [f"{holder}_0"]})
    record = recording()
    summary = homes.run(data=data, label="bank_tier", record=record, **EVERYTHING).summary
    homes.run(data=data, predict={"model": "segments"}, record=record)

    assert [holder.HasField("rows_read") for holder in summary.holders] == [True, False, False]
    assert [bool(holder.notes) for holder in summary.holders[1:]] == [False, False]
    for party, name in [*enumerate(homes.holders), (ARBITER, "judge")]:
        heard = b"".join(frame.payload for _, frame in record[party])
        kept = "" if party == LEADER else str(homes.audit(name))
        others = [f"{other}{mark}" for other in homes.holders if other != name for mark in "-_"]
        for secret in [*others, "c0000", "c0090", "segments", "private-"]:
            assert secret.encode() not in heard and secret not in kept, (name, secret)


def test_every_node_records_who_asked_on_what_data_and_what_was_disclosed(consenting):
    summary = consenting.run(**EVERYTHING).summary
    disclosed = {each.role: list(each.learned) for each in summary.disclosed}
    for name, asker in (("bank", "analyst"), ("telco", "bank"), ("judge", "bank")):
        entries = {entry["event"]: entry["details"] for entry in consenting.audit(name)}
        assert {details["asked_by"] for details in entries.values()} == {asker}
        assert entries["job.accepted"]["spec"]["cluster"]["k"] == [2]
        assert entries["job.finished"]["disclosed"] == disclosed
        assert entries["job.finished"]["rows"] == 200
        assert ("model.saved" in entries) == (name != "judge")
        assert "c0000" not in str(entries)
        if name != "judge":
            digest = hashlib.sha256(consenting[name].datasets.get("data").path.read_bytes())
            assert entries["job.accepted"]["fingerprints"] == {
                "data": f"sha256:{digest.hexdigest()}"
            }


def test_a_refusal_is_recorded_with_what_had_been_disclosed_by_then(homes):
    for k, aligned in ((65, False), (11, True)):
        with pytest.raises(PolicyError):
            homes.run(cluster={"k": [k]})
        details = homes.audit("telco")[-1]["details"]
        assert "it allows k up to" in details["reason"] and details["spec"]["cluster"]["k"] == [k]
        assert ("which IDs every holder has" in details["disclosed"]["business"]) == aligned
        assert "cluster of each" not in str(details["disclosed"])


def test_a_job_that_breaks_off_is_recorded_with_all_that_it_may_have_disclosed(homes):
    def hang_up(sender, receiver, frame):
        if frame.step == "result":
            raise ProtocolError("Stopped at the last moment.")
        return frame

    with pytest.raises(ProtocolError):
        homes.run(cluster={"k": [3]}, tamper=hang_up)
    entry = homes.audit("telco")[-1]
    assert entry["event"] == "job.failed"
    assert "the cluster of each matched row" in entry["details"]["disclosed"]["business"]


def test_a_leader_can_discard_only_parts_of_its_own_models(homes):
    homes.run(cluster={"k": [3], "max_iter": 1}, save_as="segments")
    part = homes["telco"].models.load(homes["bank"].models.list()[0].id, "bank")
    foreign = dataclasses.replace(part.info, id=new_id(), leader="insurer")
    homes["telco"].models.stage(dataclasses.replace(part, info=foreign))
    tamper = rewriting(ModelVerdicts, setting("discard", [foreign.id]))
    with pytest.raises(ProtocolError, match="ModelVerdicts"):
        homes.run(cluster={"k": [3]}, tamper=tamper)
    assert homes["telco"].models.staged("insurer") == [foreign]
