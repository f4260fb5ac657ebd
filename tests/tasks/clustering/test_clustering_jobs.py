"""The align and cluster tasks, from files to the summary, against scikit-learn."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.preprocessing import minmax_scale, scale

from colonnade.home import new_id
from colonnade.jobs.roles.leader import lead, solo_link
from colonnade.tables import ReadOptions
from colonnade.tables.ids.packing import packed
from colonnade.tasks.clustering.agreement import add_agreement
from colonnade.tasks.kmeans import TASK as KMEANS
from colonnade.v1 import jobs_pb2
from colonnade.v1.jobs_pb2 import ClusterSummary, JobSpec
from colonnade_core.errors import InputError
from support.homes import customers
from support.parties import recording

STARTS = ["c00060", "c00063", "c00061", "c00070"]
SCALERS = {"STANDARD": scale, "MINMAX": minmax_scale, "NONE": np.asarray}


def overlapping(homes):
    """Give each holder other customers, and return those that all have, pooled."""
    pooled = None
    for place, holder in enumerate(homes.holders):
        frame = customers(holder, range(20 * place, 200 + 30 * place))
        homes.add(holder, frame)
        pooled = frame if pooled is None else pooled.join(frame, on="id")
    return pooled.sort("id")


@pytest.mark.parametrize(
    ("holders", "scaling", "protocol"),
    [
        (1, "STANDARD", "SHARES"),
        (2, "MINMAX", "SHARES"),
        (2, "NONE", "SHARES"),
        (3, "STANDARD", "SHARES"),
        (2, "STANDARD", "PAILLIER"),
    ],
)
def test_kmeans_equals_scikit_learn_on_the_matched_rows(make_homes, holders, scaling, protocol):
    homes = make_homes(holders, open_policy=True)
    pooled = overlapping(homes)
    outcome = homes.run(
        cluster={"k": [4], "init_ids": STARTS, "partner_profiles": True},
        scaling=f"SCALING_{scaling}",
        protocol=f"PROTOCOL_{protocol}",
    )

    values = pooled.drop("id")
    points = SCALERS[scaling](values.to_numpy())
    starts = points[[pooled["id"].index_of(name) for name in STARTS]]
    expected = KMeans(4, init=starts, n_init=1).fit(points)
    assert outcome.rows["ids"].to_list() == pooled["id"].to_list()
    assert outcome.rows["clusters"].to_list() == expected.labels_.tolist()
    summary = outcome.summary
    assert summary.rows == len(pooled)
    assert summary.cluster.sizes == np.bincount(expected.labels_).tolist()
    assert summary.cluster.scores[0].inertia == pytest.approx(expected.inertia_, rel=1e-4)
    assert [profile.column for profile in summary.cluster.profiles] == values.columns
    for profile in summary.cluster.profiles:
        column = values[profile.column].to_numpy()
        means = [column[expected.labels_ == cluster].mean() for cluster in range(4)]
        assert profile.column.startswith(profile.holder)
        assert list(profile.means) == pytest.approx(means, abs=1e-3)


@pytest.mark.parametrize("protocol", ["SHARES", "PAILLIER"])
def test_align_gives_the_ids_that_all_have_in_order(make_homes, protocol):
    homes = make_homes(3, open_policy=True)
    pooled = overlapping(homes)
    outcome = homes.run(align={}, protocol=f"PROTOCOL_{protocol}")
    assert outcome.rows.to_dict(as_series=False) == {"ids": pooled["id"].to_list()}
    assert [holder.rows_read for holder in outcome.summary.holders] == [200, 210, 220]
    roles = {disclosure.role for disclosure in outcome.summary.disclosed}
    assert ("arbiter" in roles) == (protocol == "SHARES") == bool(homes.audit("judge"))


def test_packing_keeps_every_ids_bytes(monkeypatch):
    monkeypatch.setattr("colonnade_core.spill.SHARD_ROWS", 2)
    ids = ["007", "é", "a b", "客户", "x" * 40]
    assert [name.decode() for name in packed(pl.Series(ids))] == ids


@pytest.mark.parametrize(
    ("holders", "method", "choose"), [(1, "KMEANS", "SILHOUETTE"), (2, "KMEDOIDS", "ELBOW")]
)
def test_a_range_of_k_picks_the_planted_one(make_homes, holders, method, choose):
    task = {"k": [4, 2, 3], "method": f"METHOD_{method}", "choose": f"CHOOSE_{choose}"}
    outcome = make_homes(holders).run(cluster=task)
    found = outcome.summary.cluster
    assert (found.k, [scores.k for scores in found.scores]) == (3, [2, 3, 4])
    assert metrics.adjusted_rand_score(np.arange(200) % 3, outcome.rows["clusters"]) == 1
    cluster_of = dict(outcome.rows.iter_rows())
    assert [cluster_of[name] for name in found.medoid_ids] == [0, 1, 2] * (method == "KMEDOIDS")


def test_fitting_on_a_sample_assigns_every_row(homes):
    rows = homes.run(cluster={"k": [3], "fit_rows": 100}).rows
    assert metrics.adjusted_rand_score(np.arange(200) % 3, rows["clusters"]) == 1


def test_a_large_table_is_sampled_unless_all_rows_are_asked_for(make_homes):
    homes = make_homes(ids=range(20_001), open_policy=True)
    sampled, whole = (
        homes.run(cluster=KMEANS.job_spec({"k": 3, "fit_rows": rows}).cluster)
        for rows in (None, "all")
    )
    for outcome in sampled, whole:
        assert metrics.adjusted_rand_score(np.arange(20_001) % 3, outcome.rows["clusters"]) > 0.99
    assert "drawn at random" in str(sampled.summary)
    assert "drawn at random" not in str(whole.summary)
    with pytest.raises(InputError, match="--fit-rows must be a whole number or all, not 'most'"):
        KMEANS.job_spec({"k": 3, "fit_rows": "most"})


@pytest.mark.parametrize("protocol", ["PROTOCOL_SHARES", "PROTOCOL_PAILLIER"])
def test_scores_only_gives_scores_and_a_model_but_no_rows(make_homes, protocol, monkeypatch):
    monkeypatch.setattr("colonnade_core.algorithms.clustering.scores.SILHOUETTE_ROWS", 20)
    homes = make_homes(open_policy=True)
    task = {"k": [3], "scores_only": True, "max_iter": 1}
    outcome = homes.run(cluster=task, protocol=protocol, save_as="explored")
    found = outcome.summary.cluster
    assert (found.k, len(outcome.rows), list(found.sizes), list(found.profiles)) == (3, 0, [], [])
    assert found.scores[0].silhouette > 0.5
    rows = homes.run(predict={"model": "explored"}).rows
    assert metrics.adjusted_rand_score(np.arange(200) % 3, rows["clusters"]) == 1


def test_the_summarys_seed_repeats_a_job_that_had_none(homes):
    task = {"k": [6], "init": "INIT_RANDOM", "max_iter": 2}
    first = homes.run(cluster=task, seed=None)
    assert homes.run(cluster=task, seed=first.summary.seed).rows.equals(first.rows)
    assert homes.run(cluster=task, seed=None).summary.seed != first.summary.seed


def test_a_leader_with_labels_alone_scores_its_partners_clusters(homes):
    kinds = ["gold", "10", "9"]
    labels = [None if number < 5 else kinds[number % 3] for number in range(200)]
    frame = pl.DataFrame({"id": [f"c{number:05}" for number in range(200)], "tier": labels})
    homes.add("bank", frame, options=ReadOptions(label="tier"))
    summary = homes.run(cluster={"k": [3]}, label="Tier").summary
    assert [holder.columns for holder in summary.holders] == [0, 2]
    assert summary.cluster.adjusted_rand == summary.cluster.fowlkes_mallows == 1
    assert summary.cluster.contingency.rows == ["9", "10", "gold"]
    assert sorted(summary.cluster.contingency.counts) == [0] * 6 + [65] * 3


def test_a_registered_label_is_no_feature_when_the_job_names_another(open_homes):
    frame = customers("bank", range(200)).with_columns(old=1.0 * pl.int_range(200), new=0)
    frame.write_csv(path := open_homes.folder / "labelled.csv")
    open_homes["bank"].datasets.add("data", path, ReadOptions(label="old"), replace=True)
    assert open_homes.run(cluster={"k": [3]}, label="new").summary.holders[0].columns == 2


@pytest.mark.parametrize(
    ("rows", "classes", "k"),
    [(1, 1, 1), (9, 1, 1), (9, 1, 3), (9, 4, 1), (3, 9, 9), (50, 3, 4), (300_000, 2, 2)],
)
def test_agreement_scores_equal_scikit_learns(rows, classes, k):
    random = np.random.default_rng(rows)
    truth = random.integers(classes, size=rows)
    clusters = np.where(random.random(rows) < 0.5, truth % k, random.integers(k, size=rows))
    add_agreement(summary := ClusterSummary(k=k), pl.Series(truth).cast(pl.String), clusters)
    assert summary.adjusted_rand == pytest.approx(metrics.adjusted_rand_score(truth, clusters))
    assert summary.fowlkes_mallows == pytest.approx(metrics.fowlkes_mallows_score(truth, clusters))
    counts = np.reshape(summary.contingency.counts, (-1, k))[:, np.unique(clusters)]
    assert np.array_equal(counts, metrics.cluster.contingency_matrix(truth, clusters))


def test_the_summary_counts_every_link_after_alignment(make_homes):
    homes = make_homes(3)
    summary = homes.run(cluster={"k": [3]}, record=(record := recording())).summary
    session = {"Invitation", "ModelParts", "Acceptance", "ModelVerdicts", "Plan", "Report", "Done"}
    links, depths = Counter(), []
    for receiver, frames in record.items():
        for sender, frame in frames:
            if frame.step not in session and not frame.step.startswith(("view", "alignment")):
                links[sender, receiver] += len(frame.payload)
                depths.append(frame.depth)
    assert (summary.bytes, summary.busiest_link_bytes) == (links.total(), max(links.values()))
    assert abs(summary.rounds - (max(depths) - min(depths) + 1)) <= 1


def test_one_holder_needs_no_other_party_whatever_the_protocol(homes):
    spec = JobSpec(data=homes.refs()[:1], cluster={"k": [3]}, protocol="PROTOCOL_PAILLIER")
    summary = lead(solo_link(), homes["bank"], new_id(), spec, "analyst").summary
    assert (summary.rows, summary.bytes, summary.rounds) == (200, 0, 0)
    assert summary.protocol == jobs_pb2.PROTOCOL_SHARES
    assert [disclosure.party for disclosure in summary.disclosed] == ["bank"]


def test_a_file_can_stand_in_for_the_registered_one(homes):
    customers("bank", range(30)).write_parquet(path := homes.folder / "other.parquet")
    spec = JobSpec(data=homes.refs()[:1], cluster={"k": [3]})
    outcome = lead(solo_link(), homes["bank"], new_id(), spec, "analyst", files={"data": path})
    assert outcome.summary.rows == 30


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cluster": {"k": [2, 181]}}, "-k 181 asks for more clusters .* 180 matched"),
        ({"cluster": {"k": [2], "init_ids": ["c00050", "x"]}}, "not in bank's data: 'x'"),
        ({"cluster": {"k": [2], "init_ids": ["c00050", "c00001"]}}, "every holder: 'c00001'"),
        ({"cluster": {"k": [2]}, "label": "absent"}, "no column 'absent' for --label"),
        ({"cluster": {"k": [2]}, "save_as": "../up"}, "name"),
        ({"align": {}, "data": [{"holder": "telco", "dataset": "data"}]}, "business node's"),
    ],
)
def test_bad_input_is_an_error_with_its_cause(open_homes, fields, cause):
    overlapping(open_homes)
    with pytest.raises(InputError, match=cause):
        open_homes.run(**fields)
    assert len(open_homes.errors) == 1


@pytest.mark.parametrize("task", [{"align": {}}, {"cluster": {"k": [2]}}])
def test_no_overlap_is_an_error_that_suggests_the_cause(open_homes, task):
    open_homes.add("telco", customers("telco", range(200, 400)))
    with pytest.raises(InputError, match=r"no ID in common.*--id"):
        open_homes.run(**task)


def test_a_job_with_no_columns_is_an_error(open_homes):
    for holder in open_homes.holders:
        open_homes.add(holder, pl.DataFrame({"id": ["a", "b"]}))
    with pytest.raises(InputError, match="No holder has a column"):
        open_homes.run(cluster={"k": [1]})


def test_a_label_that_is_no_class_is_an_error(homes):
    homes.add("bank", customers("bank", range(1100)))
    with pytest.raises(InputError, match="1,100 different values"):
        homes.run(cluster={"k": [2]}, label="bank_0")
