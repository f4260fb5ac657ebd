"""What a data set's owner sees and decides: jobs, models, grants, approval and erasure."""

import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from colonnade import KNeighborsClassifier, local_federation
from colonnade.home import Consent, new_id
from colonnade.v1.jobs_pb2 import Job
from colonnade_core.errors import CancelledError, InputError, PolicyError
from support.homes import Homes, customers
from support.nodes import eventually

TWO = {"k": [2], "max_iter": 1, "init": "INIT_RANDOM"}


@pytest.fixture
def homes(tmp_path):
    with closing(Homes(tmp_path)) as made:
        made.add_customers(range(200))
        yield made


def labelled(ids):
    return customers("bank", ids).with_columns(y=pl.col("id").str.slice(1).cast(int) % 2)


def test_the_owner_sees_who_asked_why_on_what_and_for_how_many_bits(admin, homes):
    homes.run(cluster=TWO, purpose="Spring \x1b[2J campaign")
    homes.run(cluster=TWO, seed=1)
    homes.add("bank", customers("bank", range(50, 300), columns=3))
    homes.run(cluster=TWO)
    with pytest.raises(PolicyError):
        homes.run(cluster={"k": [65]})

    _, refused, changed, same, first = admin(homes["telco"], "jobs list").splitlines()
    assert re.search(r"bank +k-means +finished +\w{8} +1 x 200 people, 7.0 summary +Spring", first)
    assert " same " in same and " changed (2) " in changed and "refused" in refused
    assert "\x1b" not in first
    shown = admin(homes["telco"], f"jobs show {changed[:8]}")
    for fact in (r"holder bank +3 columns, inputs \w{32}", "IDs of bank +250", "matched +150"):
        assert re.search(fact, shown), shown
    listed = admin(homes["telco"], "dataset list")
    assert "up to 3 used for each of 200 people, at least 5 left" in listed
    assert "summary bits: 21.0 used, 1,979.0 left" in listed

    assert "every data set" in admin(homes["telco"], "dataset update data --renew")
    assert "0.0 used, 2,000.0 left" in admin(homes["telco"], "dataset list")
    assert "ledger.renewed" in [entry["event"] for entry in homes["telco"].audit.entries()]


def test_a_grant_names_algorithms_and_ends(admin, homes, wait_days):
    homes.run(cluster=TWO, save_as="segments")
    admin(homes["telco"], "dataset update data --algorithm knn,k-medoids")
    for job in ({"cluster": TWO}, {"predict": {"model": "segments"}}):
        with pytest.raises(PolicyError, match="--algorithm kmeans,kmedoids,knn"):
            homes.run(**job)
    assert "no task named 'svm'" in admin(homes["telco"], "dataset update data --algorithm svm", 2)
    today = time.strftime("%F", time.gmtime(time.time()))
    admin(homes["telco"], f"dataset update data --algorithm all --until {today}")
    homes.run(cluster=TWO)
    wait_days(1)
    with pytest.raises(PolicyError, match=f"grant ended on {today}"):
        homes.run(predict={"model": "segments"})
    admin(homes["telco"], "dataset update data --until never")
    assert len(homes.run(cluster=TWO).rows) == 200


def test_bits_per_month_top_up_from_when_they_are_set(admin, homes, wait_days):
    admin(homes["telco"], "dataset update data --limit bits-per-person=1")
    homes.run(cluster=TWO)
    wait_days(400)
    admin(homes["telco"], "dataset update data --limit bits-per-month=1")
    for seed in (1, 2):
        with pytest.raises(PolicyError, match="--renew"):
            homes.run(cluster=TWO, seed=seed)
        wait_days(31)
        assert homes.run(cluster=TWO, seed=seed).summary.withheld == 0


def test_a_new_monthly_rate_keeps_the_top_ups_so_far_until_a_renewal(admin, homes, wait_days):
    def allowed():
        grant = homes["telco"].datasets.get("data").policy.grants["bank"]
        return grant.bits_allowed(homes["telco"].ledger.account("bank").renewed)

    admin(homes["telco"], "dataset update data --limit bits-per-month=1")
    wait_days(400)
    before = allowed()
    admin(homes["telco"], "dataset update data --limit bits-per-month=3")
    assert allowed() == before >= 8 + 13
    wait_days(1)
    admin(homes["telco"], "dataset update data --renew")
    assert allowed() == 8


def test_consents_outside_the_budget_say_so(admin, homes):
    for consent, outside in (("exact-profiles", True), ("inertia", True), ("profiles", False)):
        told = admin(homes["telco"], f"dataset update data --consent {consent}")
        assert ("No budget of bits covers that" in told) == outside


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_job_waits_for_its_approval(admin, homes, decision):
    admin(homes["telco"], "dataset update data --approval required")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(homes.run, cluster=TWO, purpose="Churn study")
        listed = eventually(lambda: re.search(r".* waiting .*", admin(homes["telco"], "jobs list")))
        assert "Churn study" in listed[0] and not running.done()
        assert homes["telco"].budgets.spent("data", "bank").jobs == 0
        admin(homes["telco"], f"jobs {decision} {listed[0][:32]}")
        if decision == "approve":
            assert len(running.result().rows) == 200
        else:
            assert "its owner rejected it" in running.exception().public
    assert "not waiting" in admin(homes["telco"], f"jobs approve {listed[0][:32]}", expect=2)


def test_a_new_grant_has_no_end_date(admin, homes):
    assert "until: no end date" in admin(homes["telco"], "dataset list")


def test_a_job_is_running_until_it_ends_or_its_node_dies(admin, telco):
    job = new_id()
    telco.audit.record("job.accepted", job=job, asked_by="bank")
    (heartbeat := telco.path / "heartbeat").touch()
    assert " running " in admin(telco, "jobs list")
    telco.audit.record("job.scored", job=job, sent=1)
    assert " running " in admin(telco, "jobs list")
    os.utime(heartbeat, (0, 0))
    assert " unfinished " in admin(telco, "jobs list")


def test_the_owner_can_cancel_only_a_job_that_has_not_ended(admin, telco):
    job = new_id()
    telco.audit.record("job.accepted", job=job, asked_by="bank")
    admin(telco, f"jobs cancel {job[:8]}")
    assert telco.audit.has("job.cancel_requested", job=job, uid=os.getuid())
    with pytest.raises(CancelledError):
        telco.approvals.raise_if_cancelled(job)
    assert " running " in admin(telco, "jobs list")
    telco.audit.record("job.cancelled", job=job, asked_by="bank")
    assert "its state is cancelled" in admin(telco, f"jobs cancel {job}", expect=2)
    assert "No one job" in admin(telco, f"jobs cancel {new_id()}", expect=2)


def test_the_owner_lists_and_deletes_its_parts_of_models(admin, homes):
    homes.add("bank", labelled(range(200)))
    homes.run(label="y", classify={"k": [1]}, save_as="risk")
    [_, line] = admin(homes["telco"], "models list").splitlines()
    assert re.search(r"bank +knn +1 +exact +data +200 ", line)
    admin(homes["telco"], f"models delete {line[:8]}")
    with pytest.raises(InputError, match="its owner may have deleted"):
        homes.run(predict={"model": "risk"})
    assert "No partner has saved" in admin(homes["telco"], "models list")


@pytest.mark.parametrize("holder", ["bank", "telco"])
def test_an_erased_person_is_no_neighbour_and_leaves_no_trace(admin, homes, holder):
    homes.add("bank", labelled(range(200)))
    homes.allow("telco", consents=frozenset({Consent.NEIGHBOURS}))
    homes.run(label="y", classify={"k": [3]}, save_as="risk")
    homes.run(cluster=TWO, label="y", save_as="segments")
    asked = {"predict": {"model": "risk", "neighbours": True}}
    before = homes.run(**asked)
    job = Job(id=new_id(), state=Job.STATE_SUCCEEDED)
    homes["bank"].jobs.put_result(job, before.summary, before.rows)
    [info] = (each for each in homes[holder].models.list() if each.algorithm == "knn")
    row, bits = (
        homes[holder].models.load(info.id, "bank").arrays["training"][7],
        homes["telco"].ledger,
    )

    people = bits.people("bank")
    assert "Erased 1 row" in admin(homes[holder], "erase c00007 c99999")
    assert bits.people("bank") == people

    stored = b"".join(path.read_bytes() for path in (homes[holder].path / "models").iterdir())
    assert row.tobytes() not in stored
    assert "c00007" not in homes[holder].models.load(info.id, "bank").ids
    assert "c00007" not in str([*homes[holder].audit.entries()])
    after = homes.run(**asked)
    assert not after.summary.holders[1].charge.repeated
    others = before.rows.filter(pl.col(before.rows.columns[0]) != "c00007")
    for old, new in zip(others["neighbours"], after.rows["neighbours"], strict=True):
        kept = [each for each in old if each != "c00007"]
        assert "c00007" not in new and list(new)[: len(kept)] == kept
    assert len(homes.run(predict={"model": "segments"}).rows) == 199
    result = homes["bank"].jobs.rows(job.id)
    assert ("c00007" in str(result.to_dicts())) == (holder == "telco")


@pytest.mark.parametrize("scores_only", [False, True])
def test_a_model_whose_medoid_is_erased_is_retired(admin, homes, scores_only):
    task = TWO | {"method": "METHOD_KMEDOIDS"}
    medoids = homes.run(cluster=task).summary.cluster.medoid_ids
    homes.run(cluster=task | {"scores_only": scores_only}, save_as="segments")
    if not scores_only:  # Then nobody knows the medoids, so any training row retires it.
        other = min({"c00000", "c00001", "c00002"} - set(medoids))
        assert "Changed 0 models" in admin(homes["telco"], f"erase {other}")
    pl.DataFrame({"customer": medoids[:1]}).write_csv(path := homes.folder / "leavers.csv")
    assert "Retired" in admin(homes["telco"], f"erase --from {path} --id customer")
    with pytest.raises(InputError, match="retired"):
        homes.run(predict={"model": "segments"})


def test_erasure_reaches_the_models_of_one_machine_runs(admin, tmp_path):
    frame = pl.DataFrame({"id": list("abcd"), "x": [0, 1, 10, 20], "y": list("pqrs")})
    with local_federation(home=tmp_path, bank=frame) as alone:
        KNeighborsClassifier(1).fit(alone.join("bank"), "y", save_as="risk")
    admin(tmp_path, "erase a")
    with local_federation(home=tmp_path, bank=frame) as later:
        assert later.predict("risk", later.join("bank"))["prediction"].to_list() == list("qqrs")


def test_erasure_names_the_earlier_models_that_it_cannot_search(admin, tmp_path):
    home = shutil.copytree(Path(__file__).parents[1] / "stored/0.1/telco", tmp_path / "telco")
    told = admin(home, "erase c00007", expect=2)
    assert "without their rows' IDs" in told and len(re.findall("[0-9a-f]{32}", told)) == 3
