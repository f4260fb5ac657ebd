"""However a party cuts and spills its rows, a job gives the same result."""

import errno
import gc
import os
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from colonnade import KMeans, KMedoids
from colonnade.tables import ReadOptions, read_table
from colonnade.tables.storage.shards import keep
from colonnade.v1.jobs_pb2 import ClassifyTask, PredictTask
from colonnade_core import spill
from colonnade_core.errors import InputError, NodeError
from support.clusters import ROWS, cut_into, with_workers
from support.homes import customers


def project(homes):
    """Run each task under the default policy, until some people have no bits left."""
    random = np.random.default_rng(0)
    bank = customers("bank", range(ROWS)).with_columns(y=random.integers(2, size=ROWS))
    telco = customers("telco", range(40, ROWS + 20)).with_columns(
        plan=random.choice(["a", "b", "c"], ROWS - 20),
        calls=pl.Series(random.integers(9, size=ROWS - 20)).replace(0, None),
    )
    add = partial(homes.add, parquet=True)
    add("bank", bank, options=ReadOptions(label="y"))
    add("telco", telco, bits_per_person=6)
    add("bank", bank.head(100), "new", options=ReadOptions(label="y"))
    add("telco", telco, "new", bits_per_person=6)

    def run(estimator, **fields):
        task = estimator.job_spec(homes.refs()).cluster
        task.all_scores = False  # The silhouette would take most of the time.
        return homes.run(cluster=task, **fields)

    outcomes = [
        run(KMeans(3, n_init=1, max_iter=2, init="random"), save_as="groups"),
        run(KMedoids(2, n_init=1, max_iter=1, fit_rows=100)),
        homes.run(classify=ClassifyTask(k=[3, 5], holdout=0.2), label="y", save_as="risk"),
        homes.run(data=homes.refs("new"), predict=PredictTask(model="risk")),
        homes.run(data=homes.refs("new"), predict=PredictTask(model="groups")),
        homes.run(predict=PredictTask(model="groups")),
    ]
    assert 0 < outcomes[-1].rows["clusters"].null_count() < outcomes[-1].rows.height
    return [
        (each.rows.rows(), each.summary.cluster, each.summary.classify.validation)
        for each in outcomes
    ]


def spill_files(folder):
    gc.collect()
    return [
        line for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line
    ]


def test_labels_scores_and_predictions_do_not_depend_on_the_shards(
    make_homes, monkeypatch, tmp_path
):
    whole = project(make_homes())
    for shards in (1, 3, 16):
        cut_into(monkeypatch, shards, tmp_path)
        assert project(make_homes()) == whole
    homes = with_workers(make_homes(), 3, ["bank", "telco"])
    assert project(homes) == whole
    assert all(each.passes for each in homes.workers.values())
    assert not spill_files(tmp_path)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet", "parts"])
@pytest.mark.parametrize("ids", ["{}", "{}@example.org", "mixed"])
def test_a_table_reads_alike_in_any_shards(tmp_path, monkeypatch, name, ids):
    random = np.random.default_rng(1)
    numbers = random.permutation(5 * ROWS)[:ROWS]
    frame = pl.DataFrame(
        {
            "id": [
                (["{}", "0{}", "é{}"][n % 3] if ids == "mixed" else ids).format(n) for n in numbers
            ],
            "x": pl.Series(random.integers(50, size=ROWS)).replace(7, None),
            "plan": random.choice(["a long name for a plan", "b", ""], ROWS),
            "seen": [f"{28 - n % 28}/{1 + n % 12}/2020" for n in numbers],
            "paid": [f"${n:,}.50" for n in numbers],
            "day": pl.Series(random.integers(20_000, size=ROWS)).cast(pl.Date),
        }
    )
    path = tmp_path / name
    if name == "parts":
        path.mkdir()
        for number, part in enumerate(frame.iter_slices(170)):
            part.write_parquet(path / f"{number}.parquet")
    elif name.endswith(".csv"):
        frame.write_csv(path)
    else:
        frame.write_parquet(path, row_group_size=100)
    whole = read_table(path)
    cut_into(monkeypatch, 16, tmp_path)
    table = read_table(path)
    assert table.ids.equals(whole.ids) and table.frame.equals(whole.frame)
    assert (table.schema, table.fingerprint) == (whole.schema, whole.fingerprint)
    assert spill_files(tmp_path) and [*tmp_path.iterdir()] == [path]


@pytest.mark.parametrize("dtype", [pl.Decimal(9, 2), pl.Categorical, pl.Enum(["1", "2"]), pl.Int8])
def test_a_spilled_column_lies_on_the_disk_and_keeps_its_type(tmp_path, monkeypatch, dtype):
    cut_into(monkeypatch, 1, tmp_path)
    frame = pl.DataFrame({"x": pl.Series(["1", None, "2"] * 9).cast(dtype)})
    frame = frame.with_columns(text=pl.lit("a" * 20))[4:]
    kept = keep(frame, spill.Collection())
    assert kept.equals(frame) and kept.schema == frame.schema
    cells = kept["x"] if dtype.is_numeric() else kept["x"].to_physical()
    address = cells.to_arrow().buffers()[1].address
    ranges = [line.split()[0].split("-") for line in spill_files(tmp_path)]
    assert any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


def test_an_id_that_repeats_in_another_shard_is_named(tmp_path, monkeypatch):
    cut_into(monkeypatch, 16, tmp_path)
    for repeated in (0, 22, 63):
        pl.DataFrame({"id": [*range(64), repeated]}).write_csv(tmp_path / "table.csv")
        with pytest.raises(InputError, match=f"'{repeated}' on lines {repeated + 2}, 66"):
            read_table(tmp_path / "table.csv")


@pytest.mark.parametrize("call", ["pwrite", "posix_fallocate"])
def test_a_full_disk_fails_the_job_and_leaves_nothing(homes, monkeypatch, tmp_path, call):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cut_into(monkeypatch, 3, tmp_path)
    monkeypatch.setattr(os, call, full)
    with pytest.raises(NodeError, match="No space left on device"):
        homes.run(cluster=KMeans(3).job_spec(homes.refs()).cluster)
    assert not [*tmp_path.iterdir()]
