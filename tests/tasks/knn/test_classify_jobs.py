"""The classify task from files to results: public data, labels, validation, policy and models."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from colonnade.home import Consent, new_id
from colonnade.jobs.steps.budget import Budget
from colonnade.tasks.knn.validation import Sizes
from colonnade.v1.jobs_pb2 import ClassifyTask, ClusterTask, Job, JobSpec, LabelRule, PredictTask
from colonnade_core.disclosure import Opening
from colonnade_core.errors import InputError, PolicyError
from colonnade_core.link import ARBITER
from support.data import public_file
from support.federation import share
from support.homes import Homes
from support.knn_jobs import EXTRAS, dealt, knn, made_up, pooled
from support.parties import recording
from support.transcripts import Transcript


@pytest.mark.parametrize("holders", [2, 3])
@pytest.mark.parametrize(
    ("name", "ending", "protocols", "queries"),
    [
        ("breast", "csv", ("shares", "permuted"), 20),
        ("vehicle_scale", "csv", ("shares", "permuted"), 12),
        ("default_credit", "csv.gz", ("shares",), 10),
    ],
)
def test_public_data_gives_scikit_learns_predictions(
    setting, name, ending, protocols, queries, holders
):
    guest, host = (
        pl.read_csv(public_file(f"{name}_hetero_{side}.{ending}"), infer_schema_length=None)
        for side in ("guest", "host")
    )
    frame = guest.join(host, on="id").sort("id")
    training, asked = frame[queries:], frame[:queries]
    homes = setting(training, asked, holders, open_policy=True)
    for protocol in protocols:
        for p in (1, 2, 3) if protocol == "shares" else (2, 3):
            rows = knn(
                homes, p=p, neighbours=True, job={"protocol": f"PROTOCOL_{protocol.upper()}"}
            ).rows
            model, scaled = pooled(training, asked, 5, p=p)
            distances, nearest = model.kneighbors(scaled, 6)
            untied = ~np.isclose(distances[:, 4], distances[:, 5], rtol=1e-9)
            assert untied.mean() > 0.7
            assert (rows["predictions"].cast(int).to_numpy() == model.predict(scaled))[untied].all()
            ours = np.sort(rows["neighbours"].to_numpy().astype(int))
            assert (ours == np.sort(training["id"].to_numpy()[nearest[:, :5]]))[untied].all()


@pytest.mark.parametrize(
    ("classes", "weights"), [(("no", "yes", "Maybe"), "uniform"), ((10, 9), "distance")]
)
def test_validation_equals_scikit_learns(setting, classes, weights):
    frame, ks = made_up(160, classes), [1, 2, 4, 7]
    homes = setting(frame, open_policy=True)
    asked = {"holdout": 0.25, "probabilities": True, "distance_weights": weights == "distance"}
    asked["measure"] = ClassifyTask.MEASURE_ACCURACY
    outcome = knn(homes, ks, query=False, **asked)
    summary, found = outcome.summary.classify, outcome.summary.classify.validation
    held = frame["id"].is_in(outcome.rows["ids"].cast(int).to_list())
    training, held_out = frame.filter(~held), frame.filter(held)
    truth = held_out["y"].to_numpy()
    assert (summary.training_rows, found.rows, found.training_error_rows) == (120, 40, 120)

    for k, errors in zip(ks, found.errors, strict=True):
        model, scaled = pooled(training, pl.concat([held_out, training]), k, weights=weights)
        assert errors.holdout_error == pytest.approx(1 - model.score(scaled[:40], truth))
        assert errors.training_error == pytest.approx(1 - model.score(scaled[40:], training["y"]))
    assert summary.k == min(found.errors, key=lambda errors: errors.holdout_error).k

    model, scaled = pooled(training, held_out, summary.k, weights=weights)
    predicted, scores = model.predict(scaled), model.predict_proba(scaled)
    assert list(summary.classes) == [str(label) for label in model.classes_]
    assert outcome.rows["probabilities"].to_numpy() == pytest.approx(scores, abs=1e-6)
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found.majority_baseline == pytest.approx(np.mean(truth == training["y"].mode()[0]))
    assert found.confusion.counts == metrics.confusion_matrix(truth, predicted).ravel().tolist()
    expected = metrics.precision_recall_fscore_support(truth, predicted, zero_division=0)
    ours = [[each.precision, each.recall, each.support] for each in found.classes]
    assert ours == pytest.approx(np.array(expected)[[0, 1, 3]].T)
    scores = scores[:, 1] if len(classes) == 2 else scores
    assert found.auc == pytest.approx(metrics.roc_auc_score(truth, scores, multi_class="ovr"))


def test_a_partners_policy_gets_rounded_scores_and_only_the_answers_asked_for(setting):
    frame, ks = made_up(), [1, 3, 9]
    frames = frame[10:], frame[:10]
    exact = knn(setting(*frames, open_policy=True), ks, query=False, holdout=0.2)
    homes = setting(*frames)
    quiet = knn(homes, ks, query=False, holdout=0.2, scores_only=True, job={"save_as": "risk"})
    ours, theirs = (each.summary.classify.validation for each in (quiet, exact))
    assert ours.rounded and not theirs.rounded and ours.measure == "balanced-accuracy"
    assert quiet.summary.classify.k == exact.summary.classify.k
    for rounded, whole in [(ours.auc, theirs.auc), (ours.errors[1].score, theirs.errors[1].score)]:
        assert rounded == round(whole, 2) != whole
    assert (len(exact.rows), len(quiet.rows)) == (64, 0)
    assert "classified row" not in str(quiet.summary.disclosed)

    asked = knn(homes, ks, holdout=0.2)
    assert asked.rows["ids"].to_list() == list(map(str, range(10)))
    saved = homes.run(data=homes.refs("new"), predict=PredictTask(model="risk"))
    assert saved.rows.equals(asked.rows)


@pytest.mark.parametrize("weighted", [False, True])
def test_people_whose_answers_are_withheld_are_absent(setting, monkeypatch, weighted):
    frame, asked = made_up(), {"probabilities": True, "neighbours": True}
    homes = setting(frame[10:], frame[:10], open_policy=True)
    whole, withheld = knn(homes, distance_weights=weighted, **asked), np.arange(10) % 3 == 0
    monkeypatch.setattr(
        Budget,
        "pay",
        lambda _, opened: Opening(withheld if opened.about == "each row" else None),
    )
    outcome = knn(homes, distance_weights=weighted, **asked)
    assert outcome.rows.equals(whole.rows.filter(~withheld))
    assert outcome.summary.classify.queries == 6


def test_the_default_measure_finds_a_rare_class_and_the_partner_is_worth_having(tmp_path):
    frame = pl.read_csv(public_file("bank.csv"), separator=";").with_row_index("id")
    homes = Homes(tmp_path, 2)
    homes.add("bank", frame.select("id", "y", *frame.columns[1:9]))
    homes.add("telco", frame.select("id", *frame.columns[9:-1]))
    task = {"query": False, "holdout": 0.1, "job": {"data": homes.refs()[:1]}}
    by_default, by_accuracy = (
        knn(homes, range(1, 16), **task, measure=measure).summary.classify.validation
        for measure in (None, ClassifyTask.MEASURE_ACCURACY)
    )
    assert by_accuracy.classes[1].recall < 0.05 and by_default.classes[1].recall > 0.1
    task = {"query": False, "holdout": 0.1, "fit_rows": 500, "partner_worth": True}
    _, auc = knn(homes, 15, **task).summary.classify.validation.partner_worth
    assert auc.alone < 0.65 < 0.75 < auc.joint and 0 < auc.low < auc.joint - auc.alone < auc.high
    homes.close()


@pytest.mark.parametrize("measure", ["BALANCED_ACCURACY", "ACCURACY", "AUC"])
def test_a_partners_worth_is_against_the_same_split_without_it(setting, measure):
    frame = made_up(200).with_columns(c=pl.col("id") * 37 % 11, d=pl.col("id") * 13 % 7)
    homes = setting(frame, open_policy=True)
    task = {"query": False, "holdout": 0.3, "measure": f"MEASURE_{measure}"}
    joint = knn(homes, [1, 5], **task, partner_worth=True).summary.classify.validation
    alone = knn(homes, [1, 5], **task, job={"data": homes.refs()[:1]}).summary.classify.validation
    first, last = joint.partner_worth[0], joint.partner_worth[-1]
    best = [max(at.score for at in found.errors) for found in (alone, joint)]
    assert [first.alone, first.joint] == best and [last.alone, last.joint] == [alone.auc, joint.auc]
    assert -0.4 < first.low < 0 < first.high < 0.4  # The partner's columns are noise.


def test_fit_rows_searches_a_sample_that_is_scaled_as_the_whole(setting):
    frame = made_up()
    homes = setting(frame[10:], frame[:10], open_policy=True)
    sampled = (
        knn(homes, 100, fit_rows=100, neighbours=True).rows["neighbours"].to_numpy().astype(int)
    )
    outcome = knn(homes, fit_rows=100)
    label = pl.when(pl.col("id").is_in(sampled[0].tolist())).then("y")
    model, scaled = pooled(frame[10:].with_columns(y=label), frame[:10], 5)
    assert outcome.rows["predictions"].to_list() == model.predict(scaled).tolist()
    assert outcome.summary.classify.training_rows == 100 and sampled.max() > 300
    with pytest.raises(PolicyError, match="min-rows"):
        knn(setting(frame[10:], frame[:10]), 1, fit_rows=99)


def test_the_holdout_follows_the_seed_alone(setting):
    homes = setting(made_up(), holders=1)

    def held_out(condition, seed=1):
        rules = [{"label": "a", "condition": condition}, {"label": "b", "condition": "b > 90"}]
        job = knn(homes, query=False, label="", rules=rules, holdout=0.2, job={"seed": seed})
        return job.rows["ids"].to_list()

    assert held_out("a > 0") == held_out("a < 1") == held_out("otherwise") != held_out("a > 0", 2)
    assert len(held_out("a > 2")) == 66


@pytest.mark.parametrize("protocol", ["shares", "permuted"])
def test_rules_label_rows_and_no_partner_learns_which_they_missed(setting, protocol):
    frame = made_up(200)
    homes = setting(frame[30:], frame[:30], consents=frozenset({Consent.PERMUTED}), min_rows=50)
    homes.add("bank", dealt(frame[30:], 2)["bank"].drop("y"), consents={Consent.PERMUTED})

    def run(low):
        conditions = {"high": "a > 1", "low": low, "none": "a > 99"}
        rules = [LabelRule(label=label, condition=text) for label, text in conditions.items()]
        job = {
            "protocol": f"PROTOCOL_{protocol.upper()}",
            "record": (log := recording()),
            "save_as": "risk",
        }
        outcome = knn(homes, 3, label="", rules=rules, job=job)
        shapes, saving = Transcript({}, log, [], []).shapes(), ("ModelVerdicts", "Store", "Commit")
        partners = (key for key in shapes if key[0] in (1, ARBITER))
        return outcome, {key: [s for s in shapes[key] if s[0] not in saving] for key in partners}

    (_, all_labelled), (outcome, seen) = run("otherwise"), run("a > 1.5 or b < 50")
    assert seen == all_labelled
    label = pl.when(pl.col("a") > 1).then(pl.lit("high")).when(pl.col("b") < 50).then(pl.lit("low"))
    training = frame[30:].with_columns(y=label)
    model, scaled = pooled(training, frame[:30], 3)
    assert outcome.rows["predictions"].to_list() == model.predict(scaled).tolist()
    summary, missed = outcome.summary.classify, training["y"].null_count()
    assert outcome.summary.rows == 170 and missed > 20
    assert (summary.training_rows, summary.unlabelled_rows) == (170 - missed, missed)
    assert "Rule 3, for 'none', labels no row." in outcome.summary.holders[0].notes
    saved = homes.run(data=homes.refs("new"), predict=PredictTask(model="risk"))
    assert saved.rows.equals(outcome.rows)


def test_unlabelled_rows_do_not_count_in_the_scores(setting):
    frame = made_up(200)
    homes = setting(frame, open_policy=True)
    homes.add("bank", dealt(frame, 2)["bank"].drop("y"))
    rules = [{"label": "high", "condition": "a > 1"}, {"label": "low", "condition": "b < 50"}]
    outcome = knn(homes, query=False, label="", rules=rules, holdout=0.25)
    label = pl.when(pl.col("a") > 1).then(pl.lit("high")).when(pl.col("b") < 50).then(pl.lit("low"))
    frame, found = frame.with_columns(y=label), outcome.summary.classify.validation
    held = frame["id"].is_in(outcome.rows["ids"].cast(int).to_list())
    for rows, count, error in (
        (frame.filter(held).drop_nulls(), found.rows, found.errors[0].holdout_error),
        (
            frame.filter(~held).drop_nulls(),
            found.training_error_rows,
            found.errors[0].training_error,
        ),
    ):
        model, scaled = pooled(frame.filter(~held), rows, 5)
        assert (count, error) == (len(rows), pytest.approx(1 - model.score(scaled, rows["y"])))
    assert found.rows < held.sum() == 50


@pytest.mark.parametrize(
    ("rows", "share", "sample"),
    [(1_000, 0.1, 900), (2_000, 0.2, 400), (200_000, 0.0001, 100), (200_000, 0.2, 1_000)],
)
def test_a_large_tables_training_error_costs_about_what_its_holdout_does(rows, share, sample):
    assert Sizes.of(rows, share, None).sample == sample


def test_a_clustering_gives_labels(setting):
    frame = made_up()
    homes = setting(frame[30:], frame[:30], holders=1)
    homes.add("bank", frame[30:].drop("y"))
    clustering, job = homes.run(cluster=ClusterTask(k=[3])), Job(id=new_id())
    homes["bank"].jobs.put_result(job, clustering.summary, clustering.rows[10:])
    outcome = knn(homes, label="", labels_from_job=job.id)
    labels = clustering.rows["clusters"].scatter(range(10), None)
    model, scaled = pooled(frame[30:].with_columns(y=labels), frame[:30], 5)
    assert outcome.rows["predictions"].cast(int).to_list() == model.predict(scaled).tolist()
    assert outcome.summary.classify.unlabelled_rows == 10
    with pytest.raises(InputError, match="not a finished clustering job"):
        knn(homes, label="", labels_from_job=new_id())


@pytest.mark.parametrize(("protocol", "holders"), [("shares", 1), ("shares", 3), ("permuted", 2)])
def test_a_saved_model_predicts_the_same_and_as_a_dry_run_expects(setting, protocol, holders):
    frame, extras = made_up(), {"probabilities": True, "neighbours": True}
    consents = EXTRAS | {Consent.PERMUTED}
    homes = setting(
        frame[10:],
        frame[:10],
        holders,
        consents=consents,
        predictions_per_id=1,
        bits_per_person=100,
    )
    task = {"p": 3, "balanced": True, "distance_weights": protocol == "shares", **extras}
    job = {"protocol": f"PROTOCOL_{protocol.upper()}", "save_as": "risk"}
    trained, planned = (knn(homes, **task, job={**job, "dry_run": dry}) for dry in (False, True))
    homes.restart()
    asked = {"data": homes.refs("new"), "predict": PredictTask(model="risk", **extras)}
    expected, predicted = (homes.run(**asked, dry_run=dry) for dry in (True, False))
    assert predicted.rows.equals(trained.rows) and len(predicted.rows) == 10
    for dry, real in ((planned, trained), (expected, predicted)):
        assert dry.summary.estimate.bytes == pytest.approx(real.summary.bytes, rel=0.1)
    if holders > 1:
        asked["predict"].neighbours = False
        with pytest.raises(PolicyError, match="predictions-per-id"):
            homes.run(**asked)


@pytest.mark.parametrize("protocol", ["shares", "permuted"])
def test_real_nodes_classify_and_count_the_queries_that_a_holder_lacks(federation, protocol):
    frame = made_up()
    new = dealt(frame[:30], 3)
    new["insurer"] = new["insurer"].filter(pl.col("id") >= 4)
    task = ClassifyTask(k=[5], query=share(federation, **new).refs)
    data = share(federation, **dealt(frame[30:], 3)).refs
    result = federation.run(
        JobSpec(data=data, label="y", classify=task, protocol=f"PROTOCOL_{protocol.upper()}")
    )
    model, scaled = pooled(frame[30:], frame[4:30], 5)
    assert result.rows["prediction"].to_list() == model.predict(scaled).tolist()
    assert (result.summary.classify.queries, result.summary.classify.unmatched_queries) == (26, 4)
