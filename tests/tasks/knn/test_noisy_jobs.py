"""kNN under the default policy, from files to results."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from colonnade.client.connection import Connection
from colonnade.home import Consent, Grant, Policy
from colonnade.local import LocalFederation
from colonnade.tasks.knn import TASK
from colonnade.v1.jobs_pb2 import JobSpec, PredictTask
from colonnade_core.errors import InputError, PolicyError
from support.homes import HOLDERS
from support.knn_jobs import dealt, knn, made_up, pooled

pytestmark = pytest.mark.usefixtures("seeded_noise")

PROBA = frozenset({Consent.PROBABILITIES})
TWO = "no", "yes"


def predict(homes, model, **task):
    return homes.run(data=homes.refs("new"), predict=PredictTask(model=model, **task))


def truth(frame, rows):
    return frame["y"].gather(rows["ids"].cast(pl.Int64)).to_numpy()


@pytest.mark.parametrize(("holders", "classes"), [(2, TWO), (3, ("no", "yes", "Maybe"))])
def test_a_saved_model_answers_as_its_job_did_and_nearly_as_exact_knn(setting, holders, classes):
    frame = made_up(2400, classes)
    training, asked = frame[:2000], frame[2000:]
    homes = setting(training, asked, holders, exact=False)
    done = knn(homes, 15, job={"save_as": "model"})
    assert done.summary.classify.cells and done.summary.fitted_rows == 2000
    exact, scaled = pooled(training, asked, 15)
    accuracy = np.mean(done.rows["predictions"].to_numpy() == truth(frame, done.rows))
    assert accuracy > exact.score(scaled, asked["y"].to_numpy()) - 0.06
    assert predict(homes, "model").rows.equals(done.rows)
    for holder in homes.holders:
        [info] = homes[holder].models.list("bank")
        part = homes[holder].models.load(info.id, "bank")
        assert part.ids is None and max(map(np.size, part.arrays.values())) <= 64 * 4


def test_scores_are_what_the_answers_achieve_and_a_follow_up_is_free(setting):
    frame = made_up(4000, TWO)
    homes = setting(frame, exact=False, consents=PROBA)
    options = {"query": False, "holdout": 0.25, "probabilities": True}
    done = knn(homes, range(1, 31), **options)
    scores, known = done.summary.classify.validation, truth(frame, done.rows)
    assert [at.k for at in scores.errors] == [1, 5, 25] and not scores.training_error_rows
    chances = done.rows["probabilities"].to_numpy()[:, 1]
    assert (done.rows["predictions"] == "yes").to_list() == list(chances > 0.5)
    assert scores.accuracy == pytest.approx(
        metrics.accuracy_score(known, done.rows["predictions"]), abs=0.03
    )
    assert scores.auc == pytest.approx(metrics.roc_auc_score(known, chances), abs=0.03)
    assert np.mean(chances) == pytest.approx(np.mean(known == "yes"), abs=0.06)
    text = "\n".join(TASK.describe(JobSpec(), done.summary))
    assert "noisy cells" in text and "training error" not in text

    again = knn(homes, range(1, 31), partner_worth=True, job={"save_as": "later"}, **options)
    assert again.rows.equals(done.rows)
    assert again.summary.classify.validation.errors == scores.errors
    _, area = again.summary.classify.validation.partner_worth
    assert area.joint == scores.auc and 0.02 < area.joint - area.alone < 0.15
    assert again.summary.holders[1].charge.repeated


@pytest.mark.slow
def test_a_partner_of_pure_noise_is_worth_nothing(setting):
    noise = np.random.default_rng(1).normal(size=(2, 4000))
    homes = setting(made_up(4000, TWO).with_columns(c=noise[0], d=noise[1]), exact=False)
    done = knn(homes, query=False, holdout=0.25, partner_worth=True, scores_only=True)
    _, area = done.summary.classify.validation.partner_worth
    assert area.joint - area.alone < 0.03 and done.rows.is_empty()


@pytest.mark.slow
def test_balanced_votes_find_a_rare_class(setting):
    frame = made_up(6000, TWO).filter((pl.col("y") == "no") | (pl.col("id") % 10 == 0))
    homes = setting(frame, exact=False)
    plain, balanced = (
        knn(homes, query=False, holdout=0.3, balanced=each).summary.classify.validation.classes[1]
        for each in (False, True)
    )
    assert balanced.recall > max(plain.recall + 0.1, 0.65)


def test_a_far_query_is_answered_and_changes_no_other_answer(setting):
    frame = made_up(1100, TWO)
    homes = setting(frame[:1000], frame[1000:], exact=False)
    before = knn(homes, job={"save_as": "model"}).rows
    far = frame[1000:].select("id", "c", d=pl.when(id=1000).then(1e300).otherwise("d"))
    homes.add("telco", far, "new", exact=False)
    after = predict(homes, "model").rows
    assert after[1:].equals(before[1:]) and after["predictions"][0] in TWO


def test_a_dry_run_foresees_the_bytes(setting):
    frame = made_up(1500, TWO)
    homes = setting(frame[:1000], frame[1000:], exact=False)
    foreseen = knn(homes, holdout=0.2, job={"dry_run": True}).summary.estimate.bytes
    assert foreseen == pytest.approx(knn(homes, holdout=0.2).summary.bytes, rel=0.05)


def test_what_is_too_small_is_refused_and_only_the_leader_hears_of_a_class(setting):
    frame = made_up(1000, TWO).with_columns(
        y=pl.when(pl.col("id") < 4).then(pl.lit("rare")).otherwise("y")
    )
    homes = setting(frame, frame[:100], exact=False)
    with pytest.raises(InputError, match=r"(?s)'rare' has 4 rows.*--fit-bits") as refusal:
        knn(homes)
    assert set(homes.errors) == {"bank"} and "rare" not in (refusal.value.public or "")
    homes = setting(made_up(1000, TWO), frame[:100], exact=False)
    with pytest.raises(InputError, match="A noisy model of 2 classes needs"):
        knn(homes, fit_rows=20, job={"fit_bits": 0.05})
    with pytest.raises(InputError, match="Noisy scores need 50 held-out rows"):
        knn(homes, holdout=0.01)
    with pytest.raises(PolicyError, match="exact"):
        knn(homes, p=1)


@pytest.mark.slow
@pytest.mark.parametrize("holders", [2, 3])
def test_real_nodes_give_the_same_answers_in_the_job_in_a_batch_and_live(holders):
    frame, names = made_up(1200, TWO), HOLDERS[:holders]
    training, asked = (
        frame[:1000],
        frame[1000:].with_columns(d=pl.when(id=1000).then(1e300).otherwise("d")),
    )
    with LocalFederation(names, open_policy=False) as nodes:
        for name, rows in ("data", training), ("new", asked), ("live", asked):
            for holder, own in dealt(rows, holders).items():
                own.write_parquet(path := nodes.folder / f"{holder}-{name}.parquet")
                nodes.homes[holder].datasets.add(name, path, policy=Policy({"bank": Grant()}))
        card = nodes.homes["bank"].card
        with Connection(nodes.client, card, nodes.address, "polars", False) as client:
            data, new = (
                [{"holder": h, "dataset": name} for h in names] for name in ("data", "new")
            )
            task = {"k": [5], "query": new}
            done = client.run(JobSpec(data=data, label="y", classify=task, save_as="risk"))
            batch = client.run(JobSpec(data=new, predict={"model": "risk"}))
            scorer = client.scorer("risk", *(f"{holder}:live" for holder in names[1:]))
            live = scorer.predict(dealt(asked, holders)["bank"].drop("y").sort("id"))
    assert done.summary.classify.cells and batch.rows.equals(done.rows)
    assert live["prediction"].to_list() == done.rows["prediction"].to_list()
    assert (done.rows["prediction"] == asked["y"]).mean() > 0.75
