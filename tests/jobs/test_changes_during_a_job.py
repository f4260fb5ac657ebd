"""What an owner does while a job waits or runs takes effect on that job."""

import threading
import time

import pytest

from colonnade.cli import main
from colonnade.home import Consent
from colonnade_core.errors import CancelledError, PolicyError
from support.homes import customers

KMEANS = {"k": [3], "partner_profiles": True}
KNN = {"label": "y", "classify": {"k": [3], "holdout": 0.5}, "save_as": "risk"}


def once_at(step, action):
    """Return a `tamper` that changes no message, but acts when the first of a step is sent."""
    done = threading.Lock()

    def tamper(source, target, frame):
        if frame.step == step and done.acquire(blocking=False):
            action()
        return frame

    return tamper


def command(homes, name, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("signal.signal", lambda *_: None)
        assert main([*arguments, "--home", str(homes[name].path)]) == 0


def labelled(ids):
    frame = customers("bank", ids)
    return frame.with_columns(y=frame["id"].str.slice(1).cast(int) % 3)


@pytest.mark.parametrize(
    "change, refusal",
    [
        (["--deny", "bank"], "no data set named data that bank may use"),
        (["--withdraw", "exact-profiles"], "has not consented to exact cluster means"),
        (["--algorithm", "knn"], "does not allow kmeans"),
        (["--limit", "summary-bits=0"], "allows 0 bits of summaries"),
    ],
)
def test_what_is_taken_back_stops_a_job_before_its_next_opening(homes, change, refusal):
    homes.allow("telco", consents=frozenset({Consent.EXACT_PROFILES}))
    tamper = once_at(
        "announced", lambda: command(homes, "telco", "dataset", "update", "data", *change)
    )
    with pytest.raises(PolicyError, match=refusal):
        homes.run(cluster=KMEANS, tamper=tamper)
    assert homes["telco"].ledger.people("bank") == (0, 0)
    assert homes.audit("telco")[-1]["event"] == "job.refused"


def test_a_change_that_takes_nothing_back_lets_the_job_finish(homes):
    change = "dataset", "update", "data", "--consent", "align"
    tamper = once_at("announced", lambda: command(homes, "telco", *change))
    assert homes.run(cluster=KMEANS, tamper=tamper).rows["clusters"].count() == 200


def test_an_owner_cancels_a_partners_job(homes):
    def cancel():
        homes["telco"].approvals.cancel(homes.audit("telco")[-1]["details"]["job"])

    with pytest.raises(CancelledError, match="The owner of telco cancelled the job"):
        homes.run(cluster=KMEANS, tamper=once_at("announced", cancel))
    assert homes["telco"].ledger.people("bank") == (0, 0)
    assert homes.audit("telco")[-1]["event"] == "job.cancelled"


@pytest.mark.parametrize("holder", ["bank", "telco", "insurer"])
def test_a_person_erased_while_a_job_waits_is_neither_saved_nor_labelled(make_homes, holder):
    homes = make_homes(3, ids=range(400))
    homes.add("bank", labelled(range(400)))
    homes.allow("telco", approval=True)

    def erase_and_approve():
        while not (waiting := homes["telco"].approvals.waiting()):
            time.sleep(0.01)
        rows = labelled(range(20, 400)) if holder == "bank" else customers(holder, range(20, 400))
        rows.write_csv(homes[holder].datasets.get("data").path)
        homes["telco"].approvals.decide(waiting[0], approved=True)

    threading.Thread(target=erase_and_approve, daemon=True).start()
    outcome = homes.run(**KNN)
    assert outcome.summary.rows == 380 and outcome.rows["ids"].min() >= "c00020"
    for name in homes.holders:
        [info] = homes[name].models.list()
        assert homes[name].models.load(info.id, "bank").ids.min() >= "c00020"


@pytest.mark.parametrize("holder", ["bank", "telco"])
def test_a_job_stores_nothing_if_people_were_erased_while_it_ran(make_homes, holder):
    homes, kept = make_homes(ids=range(400)), []
    homes.add("bank", labelled(range(400)))
    tamper = once_at("ClassCount", lambda: command(homes, holder, "erase", "c00001"))
    with pytest.raises(CancelledError, match=f"{holder} erased people while this job ran"):
        homes.run(**KNN, tamper=tamper, keep=kept.append)
    assert not kept
    assert not [*homes["bank"].models.staged(), *homes["telco"].models.staged()]
    assert homes.run(**KNN).summary.rows == 399
