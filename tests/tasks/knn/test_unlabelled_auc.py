"""A job's AUC is scikit-learn's when some held-out rows have no label."""

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from colonnade.home import new_id
from colonnade.v1.jobs_pb2 import ClusterTask, Job
from support.knn_jobs import knn, made_up, pooled


# Sort keys travel in widths of 3 n + 1 bits. One of three doublings leaves no bit to spare.
@pytest.mark.parametrize("held_out", [30, 60, 120])
@pytest.mark.parametrize("source", ["rule", "labels-from"])
def test_unlabelled_rows_are_left_out_of_the_auc(setting, source, held_out):
    frame = made_up(300)
    homes = setting(frame, open_policy=True)
    homes.add("bank", frame.select("id", "a", "b"))
    if source == "rule":
        rules = [{"label": "0", "condition": "a < 0.3"}, {"label": "1", "condition": "a > 0.8"}]
        labels = {"rules": rules}
        frame = frame.with_columns(
            y=pl.when(pl.col("a") < 0.3).then(0).when(pl.col("a") > 0.8).then(1)
        )
    else:
        clustering, job = homes.run(cluster=ClusterTask(k=[2])), Job(id=new_id())
        known = clustering.rows.filter(pl.col("ids").cast(int) % 3 > 0)
        homes["bank"].jobs.put_result(job, clustering.summary, known)
        labels = {"labels_from_job": job.id}
        known = known.select(id=pl.col("ids").cast(int), y="clusters")
        frame = frame.drop("y").join(known, on="id", how="left")

    outcome = knn(homes, query=False, label="", holdout=held_out / len(frame), **labels)
    held = frame["id"].is_in(outcome.rows["ids"].cast(int).to_list())
    scored = frame.filter(held).drop_nulls("y")
    assert len(scored) < held.sum() == held_out
    model, scaled = pooled(frame.filter(~held), scored, 5)
    expected = roc_auc_score(scored["y"], model.predict_proba(scaled)[:, 1])
    assert outcome.summary.classify.validation.auc == pytest.approx(expected)
