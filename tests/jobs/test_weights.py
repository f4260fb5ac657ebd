"""Weights of holders and columns, against scikit-learn on the weighted matrix."""

import numpy as np
import polars as pl
import pytest
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

from colonnade.home import Consent
from colonnade.jobs.options import FEATURE_WEIGHTS
from colonnade.tables import ReadOptions
from colonnade.v1.session_pb2 import Invitation
from colonnade_core.errors import InputError, PolicyError, ProtocolError
from support.homes import rewriting

ROWS = 240
IDS = [f"c{number:03}" for number in range(ROWS)]
VALUES = np.random.default_rng(0).normal(size=(ROWS, 4)) * [1, 50, 3, 0.1] + 7
PLANS = np.random.default_rng(1).choice(["a", "b", "c"], ROWS)
CLASSES = np.random.default_rng(2).choice(["no", "yes"], ROWS)
WEIGHTS = {"bank:Income": 6, "telco": 0.5, "telco:plan": 8, "telco:calls": 0.2}
OF_ENCODED = np.array([1, 6, 0.1, 0.5, 4, 4, 4])
CLUSTER = {"k": [3], "init_ids": IDS[:3]}


def register(homes, name="data", rows=slice(None), **grant):
    bank = pl.DataFrame({"id": IDS, "age": VALUES[:, 0], "income": VALUES[:, 1], "y": CLASSES})
    telco = pl.DataFrame({"id": IDS, "calls": VALUES[:, 2], "secret": VALUES[:, 3], "plan": PLANS})
    homes.add("bank", bank[rows], name, ReadOptions(drop=["y"] * (name == "new")))
    homes.add("telco", telco[rows], name, **grant)


def encoded(fitted=slice(None)):
    scaled = (VALUES - VALUES[fitted].mean(0)) / VALUES[fitted].std(0)
    return np.hstack([scaled, PLANS[:, None] == ["a", "b", "c"]])


def cluster(homes, weights, **fields):
    return homes.run(cluster=CLUSTER, label="y", feature_weights=weights, **fields)


def test_k_means_and_its_saved_model_equal_scikit_learn_s(homes):
    register(homes, consents=frozenset({Consent.DROP, Consent.INIT_IDS}))
    found = cluster(homes, WEIGHTS, save_as="segments")

    def expected(matrix):
        return KMeans(3, init=matrix[:3], n_init=1).fit(matrix).labels_.tolist()

    labels = expected(encoded() * np.sqrt(OF_ENCODED))
    assert found.rows["clusters"].to_list() == labels != expected(encoded())
    means = [VALUES[np.equal(labels, each), 1].mean() for each in range(3)]
    assert list(found.summary.cluster.profiles[1].means) == pytest.approx(means)
    homes.restart()
    assert homes.run(predict={"model": "segments"}).rows.equals(found.rows)


@pytest.mark.parametrize("p", [1, 2])
def test_knn_and_its_saved_model_equal_scikit_learn_s(open_homes, p):
    register(open_homes, rows=slice(200))
    register(open_homes, "new", slice(200, None))
    open_homes.run(classify={"k": [3], "p": p}, label="y", feature_weights=WEIGHTS, save_as="risk")
    found = open_homes.run(predict={"model": "risk"}, data=open_homes.refs("new"))

    matrix = encoded(slice(200))
    model = KNeighborsClassifier(3, p=p, algorithm="brute", metric_params={"w": OF_ENCODED})
    expected = model.fit(matrix[:200], CLASSES[:200]).predict(matrix[200:])
    assert found.rows["predictions"].to_list() == expected.tolist()


def test_a_partner_s_single_columns_need_its_consent_now_and_at_each_prediction(homes):
    starts, both = frozenset({Consent.INIT_IDS}), frozenset({Consent.INIT_IDS, Consent.DROP})
    register(homes, consents=starts)
    register(homes, "new")
    cluster(homes, {"telco": 0.5, "bank:age": 3})
    for column in ("calls", "absent"):
        with pytest.raises(PolicyError, match=r"(?s)weights on its single columns.*--consent drop"):
            cluster(homes, {f"telco:{column}": 2})

    homes.allow("telco", consents=both)
    with pytest.raises(InputError, match="no column 'secrets'") as refusal:
        cluster(homes, {"telco:secrets": 2})
    assert "'secret'" not in str(refusal.value) and "calls" not in str(refusal.value)
    cluster(homes, {"telco:calls": 2}, save_as="segments")
    with pytest.raises(PolicyError, match="data set new: it has not consented to weights"):
        homes.run(predict={"model": "segments"}, data=homes.refs("new"))
    homes.allow("telco", consents=starts)
    with pytest.raises(PolicyError, match="not consented to weights"):
        homes.run(predict={"model": "segments"})


def test_a_reweighted_job_is_never_a_free_rerun(make_homes):
    homes = make_homes(3)
    homes.add_customers(range(200), bits_per_person=100)

    def repeated(weights):
        summary = homes.run(cluster={"k": [2], "max_iter": 1}, feature_weights=weights).summary
        return [holder.charge.repeated for holder in summary.holders[1:]]

    # In each, what telco itself is told stays the same.
    for weights in ({"bank": 0.5}, {"bank:bank_0": 0.5}, {"insurer": 0.5}):
        assert repeated(weights) == [False, False]
    assert repeated({"insurer": 0.5}) == [True, True]


def test_each_party_is_told_its_own_weights_alone(homes):
    told = []
    listen = rewriting(Invitation, lambda message: told.append(dict(message.spec.feature_weights)))
    weights = {"bank:bank_0": 4, "telco": 2}
    homes.run(cluster={"k": [2]}, feature_weights=weights, dry_run=True, tamper=listen)
    assert told == [{"telco": 0.5}, {}]


@pytest.mark.parametrize("weights", [{"telco": 1e-3}, {"telco": 2}, {"bank": 0.5}])
def test_a_participant_checks_the_bounds_itself(homes, weights):
    def change(invitation):
        invitation.spec.feature_weights.update(weights)

    with pytest.raises(ProtocolError):
        homes.run(cluster={"k": [2]}, tamper=rewriting(Invitation, change, receiver=1))


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["telco=101"], "101 times the least"),
        (["telco=0.1", "bank:bank_0=20"], "200 times the least"),
        (["telco=0"], "must be a finite number"),
        (["telco=nan"], "must be a finite number"),
        (["telco=half"], "must be a finite number"),
        (["telco"], "takes HOLDER=W"),
        (["telco=1", "telco=2"], "twice"),
        (["bank_0=2"], "names no holder.*bank, telco"),
        (["bank:bank_0=2", "bank:BANK_0=3"], "two weights"),
        (["bank:id=2"], "no column 'id'"),
    ],
)
def test_bad_weights_are_refused_by_name(homes, typed, message):
    kind, flag = FEATURE_WEIGHTS.kind, FEATURE_WEIGHTS.flag
    with pytest.raises(InputError, match=message):
        homes.run(cluster={"k": [2]}, feature_weights=kind.check(flag, kind.parse(flag, typed)))
