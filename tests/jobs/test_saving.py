"""Saved models: the same answers later, on all holders or on none."""

import dataclasses

import polars as pl
import pytest

from colonnade.jobs.roles.leader import list_models
from colonnade.tables import ReadOptions
from colonnade.v1.jobs_pb2 import Job
from colonnade_core.errors import InputError, NodeError, ProtocolError
from colonnade_core.link import LEADER
from support.homes import customers

PREDICT = {"model": "segments"}


def save(homes, k=3, **fields):
    return homes.run(
        cluster={"k": [k], "max_iter": 1, "init": "INIT_RANDOM"}, save_as="segments", **fields
    )


def saved(homes):
    return [[info.id for info in homes[name].models.list()] for name in homes.holders]


def staged(homes):
    return [info for name in homes.holders for info in homes[name].models.staged("bank")]


def cutting(step, party):
    """Return a `tamper` that fails the first message of this step between leader and party."""

    def tamper(sender, receiver, frame):
        if frame.step == step and {sender, receiver} == {LEADER, party}:
            raise NodeError("The link is cut.")
        return frame

    return tamper


@pytest.mark.parametrize(
    ("holders", "method", "protocol", "scaling"),
    [
        (1, "KMEANS", "SHARES", "STANDARD"),
        (3, "KMEANS", "SHARES", "NONE"),
        (1, "KMEDOIDS", "SHARES", "STANDARD"),
        (2, "KMEDOIDS", "SHARES", "MINMAX"),
        (2, "KMEANS", "PAILLIER", "STANDARD"),
    ],
)
def test_a_model_predicts_its_own_clusters_after_a_restart(
    make_homes, holders, method, protocol, scaling
):
    homes = make_homes(holders, open_policy=True)
    trained = homes.run(
        cluster={"k": [5], "method": f"METHOD_{method}", "max_iter": 3},
        protocol=f"PROTOCOL_{protocol}",
        scaling=f"SCALING_{scaling}",
        save_as="segments",
    )
    homes.restart()
    for place, holder in enumerate(homes.holders):
        # One group alone would be scaled quite differently, were the scaling fitted again.
        frame = customers(holder, range(200)).sort("id").gather_every(3).slice(place)
        homes.add(holder, frame.select(reversed(frame.columns)).with_columns(extra=1), "new")
    predicted = homes.run(predict=PREDICT, data=homes.refs("new"))
    assert predicted.rows.equals(trained.rows.gather_every(3).slice(holders - 1))
    assert predicted.summary.protocol == trained.summary.protocol
    assert sum(predicted.summary.cluster.sizes) == len(predicted.rows)
    [model] = list_models(homes["bank"])
    assert (model.name, model.algorithm, model.k) == ("segments", method.lower(), 5)
    assert tuple(model.holders) == homes.holders


def test_saving_again_replaces_every_part(homes):
    save(homes, k=3)
    [[old], _] = saved(homes)
    second = save(homes, k=4)
    [[new], [partners]] = saved(homes)
    assert old != new == partners
    assert homes.run(predict=PREDICT).rows.equals(second.rows)


@pytest.mark.parametrize(("step", "party"), [("Store", 2), ("Report", 2), ("Done", -1)])
def test_a_failure_before_the_commit_keeps_the_old_model(make_homes, step, party):
    homes = make_homes(3)
    first, before = save(homes), saved(homes)
    with pytest.raises(NodeError):
        save(homes, k=4, tamper=cutting(step, party))
    assert saved(homes) == before
    assert homes.run(predict=PREDICT).rows.equals(first.rows)
    assert staged(homes) == []


@pytest.mark.parametrize("node", ["bank", "telco"])
def test_a_full_disk_at_one_holder_saves_nothing(homes, monkeypatch, node):
    def full(model):
        raise OSError("No space left on device")

    monkeypatch.setattr(homes[node].models, "stage", full)
    with pytest.raises(OSError, match="No space"):
        save(homes)
    assert (saved(homes), staged(homes)) == ([[], []], [])


def save_but_lose_the_verdict(homes, k):
    def tamper(sender, receiver, frame):
        if frame.step == "ModelVerdicts" and staged(homes):
            frame = dataclasses.replace(frame, step="lost")
        return frame

    with pytest.raises(ProtocolError):
        save(homes, k=k, tamper=tamper)
    assert list(homes.errors) == ["telco"]


def saves_recorded(homes, name):
    entries = homes.audit(name)
    return [entry["details"]["model"] for entry in entries if entry["event"] == "model.saved"]


def test_a_participant_that_misses_the_commit_catches_up(homes):
    save(homes, k=3)
    save_but_lose_the_verdict(homes, k=4)
    assert homes.run(predict=PREDICT).summary.cluster.k == 4
    [own, partners] = saved(homes)
    assert (own, staged(homes)) == (partners, [])
    assert saves_recorded(homes, "telco") == saves_recorded(homes, "bank")
    assert len(saves_recorded(homes, "bank")) == 2


def test_deleting_after_a_missed_commit_leaves_no_earlier_part(homes):
    save(homes, k=3)
    save_but_lose_the_verdict(homes, k=4)
    homes.delete_model("segments")
    assert list((homes["telco"].path / "models").glob("[!.]*")) == []


def test_a_result_that_cannot_be_stored_keeps_the_old_model(homes):
    def full(outcome):
        raise OSError("No space left on device")

    first, before = save(homes), saved(homes)
    with pytest.raises(OSError, match="No space"):
        save(homes, k=4, keep=full)
    assert saved(homes) == before
    assert homes.run(predict=PREDICT).rows.equals(first.rows)


@pytest.mark.parametrize("part", ["audit", "models"])
def test_a_crash_after_the_result_is_stored_still_saves_the_model_once(homes, monkeypatch, part):
    def crash(*_, **__):
        raise SystemExit

    def keep(outcome):
        [info] = homes["bank"].models.staged("bank")
        job = Job(id=info.id, client="analyst", state=Job.STATE_SUCCEEDED)
        homes["bank"].jobs.put_result(job, outcome.summary, outcome.rows)
        step = {"audit": "record", "models": "commit"}[part]
        monkeypatch.setattr(getattr(homes["bank"], part), step, crash)

    save(homes, k=3)
    with pytest.raises(SystemExit):
        save(homes, k=4, keep=keep)
    homes.restart()
    with homes["bank"].serving():
        [model], [job] = homes["bank"].models.list(), homes["bank"].jobs.list(1)
    assert (model.k, job.state) == (4, Job.STATE_SUCCEEDED)
    assert saves_recorded(homes, "bank").count(model.id) == 1
    assert homes.run(predict=PREDICT).summary.cluster.k == 4


def test_a_model_that_another_job_is_saving_is_left_alone(homes):
    def meanwhile(sender, receiver, frame):
        if frame.step == "Report":
            homes.run(cluster={"k": [2], "max_iter": 1})
        return frame

    trained = save(homes, tamper=meanwhile)
    assert homes.run(predict=PREDICT).rows.equals(trained.rows)


def test_deleting_reaches_every_holder_and_can_be_retried(make_homes):
    homes = make_homes(3)
    save(homes)
    with pytest.raises(NodeError):
        homes.delete_model("segments", tamper=cutting("Invitation", 2))
    assert len(list_models(homes["bank"])) == 1
    homes.delete_model("segments")
    assert saved(homes) == [[], [], []]
    assert {homes.audit(name)[-1]["event"] for name in homes.holders} == {"model.deleted"}
    with pytest.raises(InputError, match="no model named 'segments'"):
        homes.run(predict=PREDICT)


def test_a_model_is_not_replaced_without_all_its_holders(make_homes):
    homes = make_homes(3)
    save(homes)
    with pytest.raises(InputError, match="has a part at insurer"):
        save(homes, data=homes.refs()[:2])


def test_a_prediction_needs_the_models_holders_in_order(make_homes):
    homes = make_homes(3)
    save(homes)
    bank, telco, insurer = homes.refs()
    for data in ([bank, telco], [bank, insurer, telco]):
        with pytest.raises(InputError, match="needs data from bank, telco, insurer"):
            homes.run(predict=PREDICT, data=data)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda frame: frame.drop("telco_1"), None, "does not offer.*'telco_1'"),
        (lambda frame: frame, ReadOptions(drop=("telco_1",)), "does not offer.*'telco_1'"),
        (
            lambda frame: frame.with_columns(
                telco_0=pl.when(pl.col("id") == "c00003").then(1e15).otherwise(0)
            ),
            None,
            "ID 'c00003' lies too far outside",
        ),
    ],
)
def test_unusable_new_rows_are_explained_to_their_owner_alone(homes, change, options, cause):
    save(homes)
    homes.add("bank", customers("bank", range(2, 9)), "new")
    homes.add("telco", change(customers("telco", range(9))), "new", options)
    with pytest.raises(InputError, match=cause) as caught:
        homes.run(predict=PREDICT, data=homes.refs("new"))
    assert caught.value.public is None and list(homes.errors) == ["telco"]


@pytest.mark.parametrize("extra", ["probabilities", "neighbours"])
def test_a_clustering_has_no_probabilities_or_neighbours(open_homes, extra):
    save(open_homes)
    with pytest.raises(InputError, match="are for kNN models"):
        open_homes.run(predict=PREDICT | {extra: True})


def test_a_part_that_has_finished_is_not_also_recorded_as_failed(homes):
    save_but_lose_the_verdict(homes, k=3)
    assert [entry["event"] for entry in homes.audit("telco")] == ["job.accepted", "job.finished"]


def test_a_deletion_that_is_cut_short_and_retried_is_recorded_once(homes, monkeypatch):
    def broken(*_):
        raise OSError("Input/output error")

    save(homes)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(homes["telco"].models, "delete", broken)
        homes.delete_model("segments")
    homes.delete_model("segments")
    assert saved(homes) == [[], []]
    assert [entry["event"] for entry in homes.audit("telco")].count("model.deleted") == 1
