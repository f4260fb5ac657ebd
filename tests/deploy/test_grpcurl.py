"""The commands of docs/api.md, run as they stand."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

from colonnade.home import Grant
from support.nodes import Nodes, assert_planted_groups

pytestmark = pytest.mark.deploy

ROOT = Path(__file__).parents[2]
FROM_PROTOS = "-import-path protos -proto colonnade/v1/jobs.proto"


@pytest.mark.parametrize("schema", [FROM_PROTOS, ""], ids=["protos", "reflection"])
def test_grpcurl_runs_a_job(tmp_path, schema):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL))
    assert FROM_PROTOS in script
    shutil.copytree(ROOT / "protos", tmp_path / "protos")
    with Nodes() as nodes:
        for name in ("customers", "usage"):
            nodes.add(name, 3000, Grant())
        shutil.copy(nodes.homes["bank"].card_path, tmp_path)
        script = script.replace("bank.example:7400", nodes.local.address)
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script.replace(FROM_PROTOS, schema)],
            cwd=tmp_path,
            env={**os.environ, "COLONNADE_HOME": str(nodes.local.client.path)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("STATE_SUCCEEDED")
    rows = pl.read_csv(tmp_path / "segments.csv", has_header=False, new_columns=["ids", "clusters"])
    assert_planted_groups(rows, 3000)
