"""Whole commands, on files and on a business node."""

import io
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from colonnade import KMeans
from colonnade.client.one_machine import OneMachine
from support.cli import colonnade, command
from support.federation import HOLDERS, named
from support.pooled import agreement, held_apart, pooled_kmeans


def write(tables, pattern="holder{}.csv"):
    paths = [Path(pattern.format(place)) for place in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        path.parent.mkdir(exist_ok=True)
        table.write_csv(path)
    return paths


def test_five_holders_whose_files_have_one_name(folder):
    bank, telco = held_apart("breast")
    parts = np.array_split(telco.drop("id").columns, 4)
    tables = [bank, *(telco.select("id", *part).slice(place) for place, part in enumerate(parts))]
    starts, reference, expected = pooled_kmeans(tables, 2)
    files = write(tables, "org{}/data.csv")

    done = colonnade(
        "kmeans", *files, "-k", 2, "--init-ids", ",".join(starts), "--summary", "s.json"
    )

    rows = pl.read_csv(io.StringIO(done.stdout))
    assert rows.columns == ["id", "cluster"] and rows["id"].is_sorted()
    assert agreement(rows, expected) >= 0.999
    summary = json.loads(Path("s.json").read_text())
    assert (summary["rows"], summary["k"]) == (len(expected), 2)
    assert summary["inertia"] == pytest.approx(reference.inertia_, rel=1e-4)
    assert all(
        summary[name] > 0 for name in ("seconds", "bytes", "align_seconds", "rounds", "iterations")
    )
    parties = [party["party"] for party in summary["disclosed"]]
    assert parties == ["org0", "org1", "org2", "org3", "org4", "arbiter"]
    assert f"org0: {len(bank)} rows read, {len(bank) - len(expected)} unmatched" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("name", "max_iter"), [("breast", 300), ("motor", 3)])
def test_paillier_starts_no_arbiter_and_gives_the_default_protocols_labels(
    run, federation, monkeypatch, name, max_iter
):
    tables = held_apart(name)
    starts, _, _ = pooled_kmeans(tables, 2)
    default = KMeans(2, init=starts, max_iter=max_iter).fit(
        federation.add(**dict(zip(HOLDERS, tables, strict=False)))
    )
    nodes = []
    close = OneMachine.close
    monkeypatch.setattr(OneMachine, "close", lambda it: (nodes.extend(it.nodes.pids), close(it)))
    files = write(tables)

    start = ["-k", 2, "--init-ids", ",".join(starts), "--max-iter", max_iter]
    done = run("kmeans", *files, *start, "--protocol", "paillier", "--out", "o.parquet")

    assert nodes == [file.stem for file in files]
    assert pl.read_parquet("o.parquet").equals(default.labels_)
    assert "every scaled value" in " ".join(done.stderr.split())


def test_a_saved_model_predicts_in_a_later_run_and_reads_files_as_before(run, folder):
    telco = pl.read_csv("telco.csv").rename({"id": "msisdn", "texts": "短信"})
    Path("telco.csv").write_bytes(telco.write_csv().encode("gbk"))
    reading = ["--id", "telco:msisdn", "--encoding", "telco:gbk", "--drop", "churned"]
    trained = run("kmeans", "bank.csv", "telco.csv", "-k", 4, *reading, "--save", "segments")
    Path("bank.csv").rename("first.csv")
    Path("telco.csv").rename("second.csv")

    assert run("predict", "segments", "first.csv", "second.csv").stdout == trained.stdout

    assert "bank, telco" in run("predict", "segments", "first.csv", expect=2).stderr
    listed = run("models", "list").stdout
    assert re.search(r"segments +kmeans +4 +shares +exact +bank, telco", listed)
    parts = list((folder.parent / "home").glob("local-models/*/*"))
    assert len(parts) == 2 and all(part.stat().st_mode & 0o077 == 0 for part in parts)
    run("models", "delete", "segments")
    assert not any(part.exists() for part in parts)


def test_a_clusterings_file_labels_the_rows_that_it_lists(run):
    run("kmeans", "telco.csv", "-k", 2, "--seed", 0, "--out", "all.csv")
    segments = pl.read_csv("all.csv")
    segments.head(2000).write_csv("some.csv")

    asked = ["--query", "telco.csv", "--neighbours", "-k", 1]
    done = run("knn", "telco.csv", "--labels-from", "some.csv", *asked)

    rows = pl.read_csv(io.StringIO(done.stdout))
    assert rows["prediction"].to_list() == segments["cluster"].to_list()
    assert set(rows["neighbour_1"]) == set(segments["id"].head(2000))
    assert "want of a label: 200 rows" in done.stderr


def test_a_dry_run_writes_its_estimate_and_nothing_else(run, federation, connected):
    data = named(federation.add(bank="bank.csv", telco="telco.csv"))
    files = ["--out", "o.csv", "--report", "o.html", "--summary", "o.json"]

    link = ["--round-trip", 40, "--bandwidth", 100]

    done = run("kmeans", *data, "-k", 4, "--dry-run", *link, *files, *connected)

    assert "After alignment, expect about" in done.stderr and not done.stdout
    assert [path.name for path in Path().glob("o.*")] == ["o.json"]
    estimate = json.loads(Path("o.json").read_text())["estimate"]
    assert estimate["bytes"] > 0 and "40 ms and carries 100 Mbit/s" in estimate["assumptions"]


def test_a_detached_job_is_followed_and_fetched_later(run, federation, connected):
    data = named(federation.add(bank="bank.csv", telco="telco.csv"))
    job = run("align", *data, "--detach", *connected).stdout.strip()

    run("jobs", "watch", job, *connected)

    assert re.search(f"{job} +succeeded +align", run("jobs", "list", *connected).stdout)
    assert " ".join(data) in run("jobs", "show", job, *connected).stdout
    assert "already succeeded" in run("jobs", "cancel", job, *connected).stderr
    shared = set(pl.read_csv("bank.csv")["id"]) & set(pl.read_csv("telco.csv")["id"])
    assert run("jobs", "result", job, *connected).stdout.split() == ["id", *sorted(shared)]
    run("jobs", "result", job, "--report", "o.html", *connected, expect=2)
    run("jobs", "show", "0" * 32, *connected, expect=2)
    run("jobs", "delete", job, *connected)
    assert "no job" in run("jobs", "result", job, *connected, expect=2).stderr


def test_a_table_whose_only_feature_is_constant_says_so(run):
    pl.DataFrame({"id": range(9), "flat": 1}).write_csv("flat.csv")
    error = run("kmeans", "flat.csv", "-k", 2, expect=2).stderr
    assert re.search("Constant or empty in .*: 'flat'", error)


def test_a_start_named_twice_is_refused_by_its_id(run):
    error = run("kmeans", "bank.csv", "-k", 2, "--init-ids", "7,7", expect=2).stderr
    assert "ID '7' more than once" in error


def test_a_clustering_refuses_knns_extras(run):
    pl.DataFrame({"id": range(9), "x": range(9)}).write_csv("line.csv")
    run("kmeans", "line.csv", "-k", 2, "--save", "halves")
    for extra in ("--proba", "--neighbours"):
        error = run("predict", "halves", "line.csv", extra, expect=2).stderr
        assert "are for kNN models, and 'halves' is not" in error


def test_a_closed_pipe_is_quiet(federation, connected, folder):
    ids = pl.DataFrame({"id": range(50_000)})
    data = named(federation.add(bank=ids, telco=ids))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command("align", *data, *connected), env=unbuffered, **pipes) as process:
        assert process.stdout.readline() == b"id\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_line_of_error(folder):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command("inspect", "bank.csv"), stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [b"error: [Errno 28] No space left on device"]


def test_the_demo_shows_that_only_the_joined_columns_do_well(run):
    printed = run("demo").stdout

    scores = re.findall(r"(\w+ alone|together) +(\d+)% +(\d+)%", printed)
    assert [name for name, _, _ in scores] == ["bank alone", "telco alone", "together"]
    for name, segments, churn in scores:
        assert (int(segments) > 95, int(churn) > 80) == (name == "together",) * 2
    assert printed.count("telco (participant):") == 2


def test_a_run_whose_result_cannot_be_written_keeps_the_old_model(run):
    run("kmeans", "bank.csv", "-k", 2, "--save", "kept", "--out", "out.csv")
    run("kmeans", "bank.csv", "-k", 3, "--save", "kept", "--out", "/dev/full", expect=2)
    assert re.search(r"kept +kmeans +2 ", run("models", "list", "--local").stdout)
