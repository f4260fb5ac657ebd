"""What a kNN job refuses, and what it keeps from each party."""

import polars as pl
import pytest

from colonnade.home import Consent
from colonnade.v1.jobs_pb2 import LabelRule
from colonnade_core.errors import InputError, PolicyError
from colonnade_core.link import ARBITER
from colonnade_core.published.permuted import protocol as permuted
from support.cli import colonnade
from support.knn_jobs import EXTRAS, MOST, knn, made_up
from support.parties import recording


@pytest.mark.parametrize("protocol", ["shares", "permuted"])
def test_a_far_query_is_refused_by_id_to_the_business_node_alone(setting, protocol):
    frame = made_up(130)
    queries = frame[120:].with_columns(pl.col("d").replace(frame["d"][123], 1e200))
    homes = setting(frame[:120], queries, consents=frozenset({Consent.PERMUTED}))
    with pytest.raises(InputError, match="ID '123' cannot be classified") as refusal:
        knn(homes, job={"protocol": f"PROTOCOL_{protocol.upper()}"})
    assert refusal.value.public is None


def test_jobs_that_cannot_run_name_the_cause(setting, monkeypatch):
    frame = made_up(30)
    homes = setting(frame, frame[:3], open_policy=True)
    with pytest.raises(InputError, match=r"-k 25 .* training rows: 24 after 6 are held out"):
        knn(homes, 25, holdout=0.2)
    few = {"label": "", "rules": [LabelRule(label="one", condition=f"a == {frame['a'][0]!r}")]}
    with pytest.raises(InputError, match=r"-k 2 .* training rows with a class: 1") as refusal:
        knn(homes, 2, **few)
    assert refusal.value.public is None
    with pytest.raises(InputError, match="No held-out row has a class"):
        knn(homes, 1, holdout=0.01, **few)
    for task, cause in [
        ({"fit_rows": 4}, "training rows: 4, by --fit-rows"),
        ({"scores_only": True}, "--scores-only needs --holdout"),
        ({"scores_only": True, "holdout": 0.2}, "takes no --query"),
        ({"partner_worth": True}, "--partner-worth needs --holdout"),
    ]:
        with pytest.raises(InputError, match=cause):
            knn(homes, **task)
    many = setting(made_up(40).with_columns(y=pl.col("id")), holders=1)
    with pytest.raises(InputError, match="auc takes 32 classes at most, not 40"):
        knn(many, query=False, holdout=0.2, measure="MEASURE_AUC")
    monkeypatch.setattr(permuted, "MAX_ROWS", 29)
    with pytest.raises(InputError, match=r"(?s)29 training rows at most.*--protocol shares"):
        knn(homes, job={"protocol": "PROTOCOL_PERMUTED"})
    homes.add("bank", frame.select("id", "a", "b", y=pl.when(pl.col("id") < 0).then("y")))
    with pytest.raises(InputError, match=r"none of the rows .* gets a class"):
        knn(homes)


@pytest.mark.parametrize(
    ("task", "refused", "allowed", "option"),
    [
        ({"probabilities": True}, {}, {"consents": EXTRAS}, "--consent probabilities"),
        ({"neighbours": True}, {}, {"consents": EXTRAS}, "--consent neighbours"),
        ({"k": 7}, {}, {"rows_per_k": 17}, "rows-per-k"),
        ({}, {"max_k": 4}, {"max_k": 5}, "max-k"),
        ({"holdout": 0.2, "k": 1}, {}, {"min_rows": 96}, "min-rows"),
        ({}, {"max_classes": 2}, {"max_classes": 3}, "max-classes"),
        ({}, {"min_class_rows": 41}, {"min_class_rows": 40}, "min-class-rows"),
        ({"holdout": 0.1}, {"min_class_rows": 37}, {"min_class_rows": 30}, "min-class-rows"),
        (MOST | {"k": 1}, {}, {"min_rows": 90}, "min-rows"),
        (MOST, {"min_rows": 0}, {"min_rows": 0, "rows_per_k": 18}, "rows-per-k"),
        (MOST | {"k": 1}, {"min_rows": 0, "min_class_rows": 31}, {"min_rows": 0}, "min-class-rows"),
        ({}, {"queries_per_day": 3}, {"queries_per_day": 4}, "queries-per-day"),
        ({"holdout": 0.1}, {"queries_per_day": 120}, {}, "queries-per-day"),
    ],
)
def test_each_policy_row_is_enforced_by_the_owner(setting, task, refused, allowed, option):
    frame = made_up(124).with_columns(y=pl.col("id") % 3, a=pl.col("id") * 0.5)
    homes = setting(frame[:120], frame[120:], holders=3, **allowed)
    homes.allow("insurer", **refused)
    with pytest.raises(PolicyError, match=f"(?s)insurer refuses.*{option}"):
        knn(homes, **task)
    assert list(homes.errors) == ["insurer"]
    homes = setting(frame[:120], frame[120:], **allowed)
    assert len(knn(homes, **task).rows) == 4


def test_permuted_needs_every_holders_consent_and_says_what_it_disclosed(setting):
    frame, job = made_up(124), {"protocol": "PROTOCOL_PERMUTED"}
    for holder in ("bank", "telco"):
        homes = setting(frame[:120], frame[120:], consents=frozenset({Consent.PERMUTED}))
        disclosed = str(knn(homes, job=job).summary.disclosed)
        assert "full ranking" in disclosed and "up to shift, mirror and order" in disclosed
        homes.allow(holder)
        with pytest.raises(PolicyError, match=f"(?s){holder} refuses.*--consent permuted"):
            knn(homes, job=job)


def test_no_class_name_or_label_column_leaves_the_business_node(setting):
    frame = made_up(140, ("first-secret", "second-secret"))
    homes, log = setting(frame, frame[:3]), recording()
    knn(homes, [1, 3], holdout=0.1, balanced=True, job={"record": log, "save_as": "risk"})
    for party in (1, ARBITER):
        assert not any(b"-secret" in frame.payload for _, frame in log[party])
    assert b"-secret" not in b"".join(p.read_bytes() for p in homes["telco"].path.rglob("*.*"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("--label", "y", "-k", 31), "training rows: 30"), (("--label", "z"), "no column 'z'")],
)
def test_too_large_a_k_and_a_missing_label_exit_2(tmp_path, options, cause):
    made_up(30).write_csv(path := tmp_path / "bank.csv")
    done = colonnade("knn", path, "--query", path, *options, home=tmp_path / "home", expect=2)
    assert cause in done.stderr
