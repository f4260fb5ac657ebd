"""FATE's own runner executes the components, and they give the command line's results."""

import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse

import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from support.cli import colonnade
from support.fate import Runner

pytestmark = [pytest.mark.fate, pytest.mark.timeout(900)]

HOLDERS = ("guest", "host")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Three sites set up as the docs say, with shuffled and partly overlapping rows."""
    folder = tmp_path_factory.mktemp("fate")
    runner = Runner(folder, homes=folder)
    files, frames = {"train": [], "new": []}, {"train": {}, "new": {}}
    cells, labels = load_breast_cancer(return_X_y=True)
    table = pd.DataFrame(cells).add_prefix("x")
    columns = {"guest": table.iloc[:, :10].assign(y=labels), "host": table.iloc[:, 10:]}
    for seed, role in enumerate(HOLDERS):
        whole = columns[role].assign(id=table.index.astype(str))
        parts = {"train": whole[:500].sample(480, random_state=seed), "new": whole[500:]}
        for part, frame in parts.items():
            frame.to_csv(path := folder / f"{role}-{part}.csv", index=False)
            files[part].append(path)
            frames[part][role] = runner.upload(role, frame, "y" if role == "guest" else None)

    for name, role in [("guest", "business"), ("host", "participant"), ("arbiter", "arbiter")]:
        address = [] if name == "host" else ["--address", "localhost:7400"]
        colonnade("init", "--role", role, "--name", name, *address, home=folder / name)
    cards = {name: folder / name / f"{name}.card" for name in (*HOLDERS, "arbiter")}
    for name in cards:
        colonnade("trust", *(cards[other] for other in cards if other != name), home=folder / name)
    guest_file, host_file = files["train"]
    colonnade("dataset", "add", "cells", guest_file, home=folder / "guest")
    consent = ["--allow", "guest", "--consent", "exact,probabilities"]
    colonnade("dataset", "add", "cells", host_file, *consent, home=folder / "host")
    return SimpleNamespace(runner=runner, files=files, frames=frames, home=folder / "local")


def run(sites, component, stage, parameters, inputs):
    """Run a task that must succeed, and return the guest's outputs."""
    reports = sites.runner.run(component, stage, {"dataset": "cells", **parameters}, inputs)
    for report in reports.values():
        assert report["status"]["code"] == 0, report["status"]["exceptions"]
    return reports["guest"]["io_meta"]["outputs"]


def training_inputs(sites):
    return {role: {"train_data": sites.frames["train"][role]} for role in HOLDERS}


def assert_same_rows(sites, artifact, printed):
    expected = pd.read_csv(io.StringIO(printed.stdout), dtype={"id": str}).set_index("id")
    found = sites.runner.download(artifact).set_index("id")
    assert len(found) == len(expected) > 60
    assert (found.pop("sid") == "sample-" + found.index).all()
    pd.testing.assert_frame_equal(found.loc[expected.index], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("algorithm", "parameters", "options"),
    [
        ("kmeans", {"n_clusters": 4}, ["-k", 4]),
        ("kmedoids", {"n_clusters": 3, "n_components": 5}, ["-k", 3, "--components", 5]),
        ("knn", {"n_neighbors": [3, 5], "holdout": 0.2}, ["-k", "3,5", "--holdout", 0.2]),
    ],
)
def test_training_and_prediction_equal_the_command_lines(sites, algorithm, parameters, options):
    component, proba = f"colonnade_{algorithm}", algorithm == "knn"
    trained = run(
        sites, component, "train", parameters | {"random_state": 7}, training_inputs(sites)
    )
    summary_file = sites.runner.folder / f"{algorithm}.json"
    printed = colonnade(
        *(algorithm, *sites.files["train"], *options, "--label", "y", "--seed", 7),
        *("--save", algorithm, "--summary", summary_file),
        home=sites.home,
    )
    if algorithm != "knn":
        assert_same_rows(sites, trained["data"]["train_output_data"], printed)
    (metric,) = json.loads(Path(urlparse(trained["metric"]["metric"]["uri"]).path).read_text())
    summary = json.loads(summary_file.read_text())
    for figure in ("rows", "k", "classes" if algorithm == "knn" else "sizes"):
        assert metric["data"][figure] == summary[figure]
    if algorithm == "knn":  # Under a policy the scores are rounded, and on one machine exact.
        rounded, exact = metric["data"]["validation"], summary["validation"]
        assert rounded["rounded"] and rounded["rows"] == exact["rows"]
        for score in ("accuracy", "auc"):
            assert rounded[score] == pytest.approx(exact[score], abs=0.005)
        for found, wanted in zip(rounded["errors"], exact["errors"], strict=True):
            assert found == pytest.approx(wanted, abs=0.005)

    inputs = {role: {"test_data": sites.frames["new"][role]} for role in HOLDERS}
    model = trained["model"]["output_model"]
    inputs["guest"]["input_model"] = {**model, "metadata": {}}
    predicted = run(sites, component, "predict", {"probabilities": proba}, inputs)
    printed = colonnade(
        "predict", algorithm, *sites.files["new"], *["--proba"] * proba, home=sites.home
    )
    assert_same_rows(sites, predicted["data"]["test_output_data"], printed)


def test_a_job_can_insist_on_a_noisy_fit_at_its_own_price(sites):
    parameters = {"n_clusters": 2, "privacy": "noisy", "fit_bits": 2, "scores_only": True}
    trained = run(sites, "colonnade_kmeans", "train", parameters, training_inputs(sites))
    (metric,) = json.loads(Path(urlparse(trained["metric"]["metric"]["uri"]).path).read_text())
    assert (metric["data"]["privacy"], metric["data"]["fit_bits"]) == ("noisy", 2)


def test_a_hosts_refusal_fails_every_partys_task(sites):
    parameters = {"dataset": "cells", "n_clusters": 2, "scale": "none"}
    reports = sites.runner.run("colonnade_kmeans", "train", parameters, training_inputs(sites))
    assert [report["status"]["code"] for report in reports.values()] == [-1] * 3
    assert "unscaled" in reports["guest"]["status"]["exceptions"].rpartition("PolicyError")[2]


@pytest.mark.parametrize("algorithm", ["kmeans", "kmedoids", "knn"])
def test_fate_can_describe_each_component(algorithm, tmp_path):
    describe = [sys.executable, "-m", "fate.components", "component", "desc"]
    path = tmp_path / "component.yaml"
    subprocess.run([*describe, "--name", f"colonnade_{algorithm}", "--save", path], check=True)
    assert all(word in path.read_text() for word in ("random_state", "train_data", "input_model"))
