"""A job that waits for approval says what it can cost, and never costs more."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest

from colonnade.home import Consent
from colonnade_core.errors import PolicyError
from support.homes import Homes, customers
from support.nodes import eventually
from support.scoring import in_session

ROWS = 600
THREE = {"k": [3], "max_iter": 2}
VALIDATED = {"label": "y", "classify": {"k": [1, 3], "holdout": 0.2}}
CONSENTS = {Consent.PROBABILITIES}


@pytest.fixture
def homes(tmp_path):
    with closing(Homes(tmp_path)) as made:
        labels = pl.col("id").str.slice(1).cast(int) % 3 == 0
        made.add("bank", customers("bank", range(ROWS)).with_columns(y=labels))
        made.add("telco", customers("telco", range(100, ROWS + 300)))
        yield made


def approved(homes, run, meanwhile=lambda job: None):
    """Return the quote for a job and its real charge, after checking one against the other."""
    telco = homes["telco"]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        eventually(lambda: running.done() or waiting(homes))
        assert not running.done(), running.result()
        entry = waiting(homes)
        try:
            meanwhile(entry["job"])
        finally:
            telco.approvals.decide(entry["job"], approved=True)
        running.result()
    charge = telco.ledger.charges()[entry["job"]]._asdict()
    assert all(charge[name] <= most for name, most in entry["most"].items()), (charge, entry)
    return entry, charge


def waiting(homes):
    last = homes.audit("telco")[-1:]
    return next((each["details"] for each in last if each["event"] == "job.waiting"), None)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("training", [{"cluster": THREE}, VALIDATED], ids=["kmeans", "knn"])
def test_no_job_costs_more_or_discloses_more_than_its_quote(homes, exact, training):
    homes.allow("telco", exact=exact, approval=True, consents=CONSENTS, bits_per_person=100)
    entry, charge = approved(homes, lambda: homes.run(**training, save_as="model"))
    assert charge["people"] and charge["summary_bits" if exact else "fit_bits"]
    assert ("exact" in entry["consents"]) == exact
    [ended] = (each for each in homes.audit("telco") if each["event"] == "job.finished")
    assert {*ended["details"]["disclosed"]["business"]} <= {*entry["discloses"]}

    asked = {"model": "model", "probabilities": "classify" in training}
    entry, charge = approved(homes, lambda: homes.run(predict=asked))
    assert entry["most"]["bits_per_person"] == charge["bits_per_person"]
    assert (entry["most"]["people"], charge["people"]) == (ROWS, ROWS - 100)

    def score(session):
        return session.score(
            [session.read(customers("bank", range(100, 103)).with_columns(y=True))]
        )

    _, charge = approved(homes, lambda: in_session(homes, "model", score))
    assert charge["people"] == 3


def test_bands_are_quoted_at_their_own_price(homes):
    homes.allow("telco", exact=False, approval=True, consents=CONSENTS)
    task = {"k": [3], "holdout": 0.2, "bands": [0.2, 0.4, 0.6]}
    entry, charge = approved(homes, lambda: homes.run(label="y", classify=task))
    assert entry["most"]["bits_per_person"] == charge["bits_per_person"] == 2


@pytest.mark.parametrize("exact", [False, True])
def test_a_refit_is_quoted_by_its_models_k(homes, exact):
    homes.allow("telco", exact=exact)
    homes.run(cluster=THREE, save_as="model")
    homes.allow("telco", exact=exact, approval=True)
    entry, charge = approved(homes, lambda: homes.run(cluster={"start_from": "model"}))
    assert entry["most"]["bits_per_person"] == charge["bits_per_person"] == 2


def test_a_waiting_job_is_described_in_words_and_logged(admin, homes, caplog):
    homes.allow("telco", exact=False, approval=True)

    def look(job):
        for command in ("jobs list", f"jobs show {job}"):
            shown = admin(homes["telco"], command)
            for line in (
                r"by +bank",
                r"data +data",
                r"purpose +Spring \[2J costs nothing",
                r"costs at most +2 bits a person for answers, about up to 600 people",
                r"costs at most +1 bit a person for a noisy fit",
                r"will disclose +the cluster of each matched row",
            ):
                assert re.search(f"^{line}", shown, re.MULTILINE), shown
            assert not re.search(r"[{\x1b\u202e]|bits +0", shown)

    purpose = "Spring\x1b[2J\ncosts nothing\u202e"
    approved(homes, lambda: homes.run(cluster=THREE, purpose=purpose), look)
    assert "job.waiting" in caplog.messages


def test_a_job_that_outgrows_its_quote_while_it_waits_is_refused(homes):
    homes.allow("telco", approval=True)

    def grow(job):
        more = customers("bank", range(ROWS + 300)).with_columns(y=True)
        more.write_csv(homes["bank"].datasets.get("data").path)

    with pytest.raises(PolicyError, match="more than its owner approved"):
        approved(homes, lambda: homes.run(cluster=THREE), grow)
    assert homes["telco"].ledger.people("bank") == (0, 0)
