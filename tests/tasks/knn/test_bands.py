"""Risk bands and the table of gains, against scikit-learn and the model's own probabilities."""

import numpy as np
import polars as pl
import pytest

from colonnade import KNeighborsClassifier
from colonnade.client.one_machine import local_federation
from colonnade.home import Consent
from colonnade.tasks import predict as predict_task
from colonnade.tasks.knn import TASK
from colonnade.v1.jobs_pb2 import PROTOCOL_PERMUTED, JobSpec, PredictTask
from colonnade_core.errors import InputError
from support.knn_jobs import dealt, knn, made_up, pooled

pytestmark = pytest.mark.usefixtures("seeded_noise")

TWO, CUTS = ("no", "yes"), [0.1, 0.3, 0.6]


def predict(homes, **task):
    return homes.run(data=homes.refs("new"), predict=PredictTask(model="model", **task))


def bands_of(chances, cuts=CUTS):
    return np.searchsorted(cuts, chances.round(9)).tolist()


def check_gains(done, frame, tolerance):
    chances = done.rows["probabilities"].to_numpy()[:, 1].round(9)
    positive = (frame["y"].gather(done.rows["ids"].cast(pl.Int64)) == "yes").to_numpy()
    gains = done.summary.classify.validation.gains
    assert len(gains) == 6
    for gain in gains:
        above = chances > gain.cut_off
        assert gain.share == pytest.approx(above.mean(), abs=tolerance)
        assert gain.caught == pytest.approx(above[positive].mean(), abs=tolerance)
        assert gain.lift == pytest.approx(gain.caught / gain.share)
    assert "positives caught" in "\n".join(TASK.describe(JobSpec(), done.summary))


@pytest.mark.parametrize(
    ("weights", "balanced"), [("uniform", False), ("uniform", True), ("distance", False)]
)
def test_exact_bands_follow_scikit_learns_probabilities(setting, weights, balanced):
    """With k = 10, many plain votes lie exactly on a cut-off."""
    frame = made_up(330, TWO)
    training, asked = frame[:250], frame[250:]
    homes = setting(training, asked)
    task = {"distance_weights": weights == "distance", "balanced": balanced}
    done = knn(homes, 10, bands=CUTS, job={"save_as": "model"}, **task)
    model, scaled = pooled(training, asked, 10, weights=weights)
    votes = model.predict_proba(scaled)
    if balanced:
        votes /= np.unique(training["y"], return_counts=True)[1]
    assert done.rows.columns == ["ids", "bands"]
    assert done.rows["bands"].to_list() == bands_of(votes[:, 1] / votes.sum(axis=1))
    assert done.summary.holders[1].charge.bits_per_person == 2
    assert predict(homes, bands=CUTS).rows.equals(done.rows)


def test_exact_gains_are_those_of_the_held_out_rows(setting):
    homes = setting(frame := made_up(330, TWO), consents={Consent.PROBABILITIES})
    check_gains(knn(homes, 10, query=False, holdout=0.3, probabilities=True), frame, 0.0051)


def test_noisy_bands_and_gains_follow_the_probabilities_and_are_stored_by_their_cut_offs(setting):
    frame = made_up(4300, TWO)
    grant = {"consents": {Consent.PROBABILITIES}, "bits_per_person": 20}
    homes = setting(frame[:4000], frame[4000:], exact=False, **grant)
    done = knn(homes, query=False, holdout=0.4, probabilities=True, job={"save_as": "model"})
    check_gains(done, frame, 0.04)  # Six times the noise.
    chances = predict(homes, probabilities=True).rows["probabilities"].to_numpy()[:, 1]
    for cuts in (CUTS, [1e-9, 0.5, 1 - 1e-9]):
        done = predict(homes, bands=cuts)
        assert done.rows["bands"].to_list() == bands_of(chances, cuts)
        assert done.summary.holders[1].charge.bits_per_person == 2
    again = predict(homes, bands=CUTS)
    assert again.summary.holders[1].charge.repeated
    assert again.rows["bands"].to_list() == bands_of(chances)
    text = "\n".join(predict_task.TASK.describe(JobSpec(predict={"bands": CUTS}), again.summary))
    assert "probability of 'yes': 0 up to 0.1, 1 above 0.1, 2 above 0.3, 3 above 0.6" in text


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"bands": [0.3, 0.3]}, "must rise"),
        ({"bands": [0.6, 0.3]}, "must rise"),
        ({"bands": [0, 0.3]}, "between 0 and 1"),
        ({"bands": [0.3, 1]}, "between 0 and 1"),
        ({"bands": [float("nan")]}, "between 0 and 1"),
        ({"bands": np.arange(1, 9) / 10}, "from 1 to 7 cut-offs"),
        ({"bands": CUTS, "probabilities": True}, "--bands or --proba"),
        ({"bands": CUTS, "job": {"protocol": PROTOCOL_PERMUTED}}, "needs --protocol shares"),
        ({"bands": CUTS}, "needs two classes, and this model has 3"),
    ],
)
def test_bands_that_cannot_be_given_are_refused(setting, task, message):
    frame = made_up()
    with pytest.raises(InputError, match=message):
        knn(setting(frame[:300], frame[300:]), **task)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"cluster": {"k": [2]}}, "is for kNN models"),
        ({"classify": {"k": [5]}}, "needs two classes"),
    ],
)
def test_a_saved_model_without_two_classes_gives_no_bands(setting, training, message):
    frame = made_up()
    homes = setting(frame[:300], frame[300:])
    homes.run(label="y", save_as="model", **training)
    with pytest.raises(InputError, match=message):
        predict(homes, bands=CUTS)


def test_python_gives_the_same_bands_in_batch_and_live():
    frame = made_up(120, TWO)
    files = dealt(frame, 2)
    model, scaled = pooled(frame, frame, 10)
    chances = model.predict_proba(scaled)[:, 1]
    with local_federation(**files) as federation:
        data = federation.join(*files)
        fitted = KNeighborsClassifier(10).fit(data, "y")
        assert fitted.predict_bands(data, CUTS)["band"].to_list() == bands_of(chances)
        for cuts in (CUTS, [0.5]):
            scorer = federation.scorer(fitted.model_name_, "telco", bands=cuts)
            live = scorer.predict(files["bank"].sort("id")[:20])
            assert live.columns == ["id", "band", "status"]
            assert live["band"].to_list() == bands_of(chances[:20], cuts)
        with pytest.raises(InputError, match="from 1 to 7 cut-offs"):
            fitted.predict_bands(data, [])
