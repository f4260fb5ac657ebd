"""Jobs whose tables lie with the workers. tests/on_ray has them on real clusters."""

import os
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from colonnade import KMeans, KNeighborsClassifier
from colonnade.home import Consent
from colonnade.tables import read_table
from colonnade.tables.sources import parts
from colonnade.tasks.knn.labels import with_labels
from colonnade.v1.jobs_pb2 import AlignTask
from colonnade_core.algorithms.clustering import sampling
from colonnade_core.errors import NodeError, PolicyError, ProtocolError
from colonnade_core.linalg.rows import HeldRows
from colonnade_core.pool import IN_PROCESS, Held
from support.clusters import ROWS, CopyingPool, cut_into, with_workers
from support.homes import customers
from support.parties import recording

RULES = {"high": "bank_0 > 4", "low": "otherwise"}
ALIGN = frozenset([Consent("align")])


@pytest.fixture
def spread(make_homes, monkeypatch, tmp_path):
    def spread():
        cut_into(monkeypatch, 6, tmp_path)
        return with_workers(make_homes(), 2, ["bank", "telco"])

    return spread


def test_profiles_starts_and_rules_are_those_of_one_machine(make_homes, spread):
    def project(homes):
        consents = frozenset([Consent("exact-profiles")])
        homes.add("bank", customers("bank", range(ROWS)))
        homes.add("telco", customers("telco", range(9, ROWS + 9)), consents=consents)
        task = KMeans(3, init="k-means++", n_init=1, max_iter=1).job_spec(homes.refs()).cluster
        task.all_scores = False
        task.partner_profiles = True
        clustered = homes.run(cluster=task)
        assert {each.holder for each in clustered.summary.cluster.profiles} == {"bank", "telco"}
        task = KNeighborsClassifier(3, holdout=0.05).job_spec(homes.refs(), RULES).classify
        return (
            clustered.summary.cluster,
            clustered.rows.rows(),
            homes.run(classify=task).rows.rows(),
        )

    assert project(make_homes()) == project(spread())


def test_the_node_fetches_no_feature_of_a_table_that_is_fitted_on_a_sample(
    make_homes, spread, monkeypatch
):
    for name in ("ALL_ROWS_UP_TO", "FOR_EACH_CLUSTER", "FOR_EACH_COLUMN"):
        monkeypatch.setattr(sampling, name, 0)
    monkeypatch.setattr(sampling, "LEAST_UNIFORM", 64)

    def cluster(homes):
        homes.add_customers(range(ROWS))
        task = KMeans(3, n_init=1, max_iter=2).job_spec(homes.refs()).cluster
        task.all_scores = False
        outcome = homes.run(cluster=task)
        return outcome.summary.cluster, outcome.rows.rows()

    expected, homes = cluster(make_homes()), spread()
    assert cluster(homes) == expected
    for holder in homes.holders:
        # Besides the IDs and their lines, it fetches the first and last tiles, of the six.
        assert 0 < homes.workers[holder].pool.fetched - 2 * ROWS < 4 * ROWS * 2 / 6


def test_matching_on_workers_keeps_to_the_limits_before_any_verdict(spread):
    homes, record = spread(), recording()
    homes.add("bank", customers("bank", range(ROWS)), min_rows=1)
    homes.add(
        "telco",
        customers("telco", range(ROWS - 30, 2 * ROWS)),
        min_rows=31,
        max_ratio=100,
        consents=ALIGN,
    )
    with pytest.raises(PolicyError, match="min-rows"):
        homes.run(align=AlignTask(), record=record)
    steps = {frame.step for _, frame in record[0]}
    assert "alignment room" in steps and not steps & {"alignment verdict", "alignment matches"}
    homes.allow("telco", min_rows=30, max_ratio=100, consents=ALIGN)
    expected = [f"c{number:05}" for number in range(ROWS - 30, ROWS)]
    assert homes.run(align=AlignTask()).rows["ids"].to_list() == expected


@pytest.mark.parametrize(("size", "fault"), [(ROWS - 1, "another number"), (1, "longer than")])
def test_a_holder_cannot_understate_the_list_that_its_workers_send(spread, size, fault):
    def understate(sender, receiver, frame):
        if sender == 1 and frame.step == "alignment terms":
            return replace(frame, payload=np.int64(size).tobytes() + frame.payload[8:])
        return frame

    homes = spread()
    homes.add_customers(range(ROWS), consents=ALIGN)
    with pytest.raises(ProtocolError, match=fault):
        homes.run(align=AlignTask(), tamper=understate)


class RepeatingPool(CopyingPool):
    """Keeps its first task, which Ray would run again if its output were lost."""

    def hold(self, function, items):
        items = list(items)
        self.repeat = getattr(self, "repeat", lambda: function(items[0]))
        return super().hold(function, items)


def test_lost_rows_are_never_read_again_from_a_changed_file(tmp_path, monkeypatch):
    cut_into(monkeypatch, 2, tmp_path)
    (path := tmp_path / "table.csv").write_text("id,x\n1,5\n2,6\n")
    was, pool = path.stat(), RepeatingPool()
    read_table(path, pool=pool)
    pool.repeat()
    while path.stat().st_ctime_ns == was.st_ctime_ns:
        path.write_text("id,x\n1,7\n2,8\n")
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    with pytest.raises(NodeError, match="does not see"):
        pool.repeat()


def test_the_node_reads_a_file_that_its_workers_cannot_see(tmp_path, monkeypatch):
    cut_into(monkeypatch, 2, tmp_path)
    (path := tmp_path / "table.csv").write_text("id,x\n1,5\n2,6\n")

    class Elsewhere(CopyingPool):
        def hold(self, function, items):
            hidden = path.rename(tmp_path / "hidden")
            try:
                return iter([*super().hold(function, items)])
            finally:
                hidden.rename(path)

    table = read_table(path, pool=Elsewhere())
    assert table.frame["x"].to_list() == [5, 6] and parts.NOT_SHARED in table.notes


def test_any_slice_of_held_rows_is_that_of_the_matrix():
    random, matrix = np.random.default_rng(0), np.arange(60.0).reshape(30, 2)
    for _ in range(100):
        starts = [0, *np.unique(random.integers(1, 30, 4)).tolist()]
        pieces = [Held(piece) for piece in np.split(matrix, starts[1:])]
        held = HeldRows(IN_PROCESS, pieces, starts, matrix.shape, np.float64)
        outer, inner = (slice(*sorted(random.integers(0, 31, 2).tolist())) for _ in range(2))
        assert np.array_equal(np.asarray(held[outer][inner]), matrix[outer][inner])


@pytest.mark.parametrize("pool", [IN_PROCESS, CopyingPool()])
@pytest.mark.parametrize("columns", [["id"], ["id", "x"]])
def test_otherwise_labels_every_row_of_every_shard(tmp_path, monkeypatch, pool, columns):
    cut_into(monkeypatch, 64, tmp_path)
    pl.DataFrame({"id": range(12), "x": [3, 9] * 6})[columns].write_csv(tmp_path / "table.csv")
    rules = {"high": "x > 4"} if "x" in columns else {}
    task = KNeighborsClassifier().job_spec([], rules | {"low": "otherwise"}).classify
    table = with_labels(read_table(tmp_path / "table.csv", pool=pool), task, None, [])
    assert table.labels.to_list() == ["low", "high" if rules else "low"] * 6
