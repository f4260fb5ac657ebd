"""The steps of docs/fate.md, run as they stand against a real FATE-Flow server."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from colonnade.cli.demo import make_customers

pytestmark = [pytest.mark.fate, pytest.mark.timeout(1500)]

ROOT = Path(__file__).parents[2]
# The server gets a loopback of its own, and ends with the script.
UNSHARE = "unshare --map-root-user --net --pid --mount-proc --kill-child"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    section = (ROOT / "docs/fate.md").read_text().split("## A pipeline under FATE-Flow")[1]
    steps = re.findall(r"```sh\n(.*?)```", section.split("\n## ")[0], re.DOTALL)
    shutil.copy(ROOT / "examples/fate_pipeline.py", folder)
    # `fate_flow init` rewrites its own package, so let it rewrite a copy.
    package = Path(find_spec("fate_flow").origin).parent
    shutil.copytree(package, folder / "package-copy")
    script = "\n".join(["ip link set lo up", 'mount --bind package-copy "$0"', *steps])
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [*UNSHARE.split(), "bash", "-ec", script, package],
        cwd=folder,
        env={"PATH": path, "HOME": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    errors = [log.read_text() for log in folder.glob("flow/logs/*/*/*/*/root/ERROR")]
    assert done.returncode == 0, done.stdout[-3000:] + "".join(errors)
    return folder


def read(folder, name):
    return pd.read_csv(folder / f"{name}.csv", index_col="id")


def test_the_components_are_registered_beside_fates_own(folder):
    with closing(sqlite3.connect(folder / "flow/fate_flow_sqlite.db")) as database:
        names = {
            name for (name,) in database.execute("SELECT f_component_name FROM t_component_info")
        }
    assert {"colonnade_kmeans", "colonnade_kmedoids", "colonnade_knn", "psi"} <= names


def test_the_pipeline_finds_the_planted_segments(folder):
    truth, found = make_customers()[0].truth, read(folder, "segments")
    assert len(found) == len(truth)
    assert adjusted_rand_score(truth["segment"], found["cluster"][truth["id"].to_list()]) > 0.95


def test_the_deployed_noisy_model_predicts_nearly_as_scikit_learn_does(folder):
    known = read(folder, "bank").join(read(folder, "telco"), how="inner")
    new = read(folder, "bank_new").join(read(folder, "telco_new"), how="inner")
    labels = known.pop("churned")
    scaler = StandardScaler().fit(known)
    pooled = KNeighborsClassifier(5).fit(scaler.transform(known), labels)
    found = read(folder, "churn")["prediction"]
    assert len(found) == len(new) > 100
    assert (found[new.index] == pooled.predict(scaler.transform(new))).mean() > 0.9


def test_a_misspelt_parameter_is_refused_when_the_task_is_made():
    from colonnade import InputError
    from colonnade.fate.pipeline import ColonnadeKMedoids

    with pytest.raises(InputError, match=r"takes no 'n_cluster'.*n_clusters"):
        ColonnadeKMedoids("segments", n_cluster=3)
