import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from colonnade.local import LocalFederation
from colonnade.v1 import jobs_pb2 as pb
from colonnade_core.errors import InputError, NodeError
from support.nodes import Nodes, eventually

# No `__main__` guard, and no `with`: nothing but the federation itself clears up.
SCRIPT = """
import json, sys
from colonnade.local import LocalFederation
federation = LocalFederation(["bank", "telco"])
federation.start()
print(json.dumps(str(federation.folder)), flush=True)
sys.stdin.read()
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_parent(tmp_path, number):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        start_new_session=True,
    ) as parent:
        assert Path(json.loads(parent.stdout.readline())).parent == tmp_path
        children = psutil.Process(parent.pid).children(recursive=True)
        os.killpg(parent.pid, number)  # As a terminal does.
    assert len(children) >= 3
    eventually(lambda: all(map(is_gone, children)))
    assert not list(tmp_path.iterdir())


def test_a_dead_node_is_named_and_the_others_are_stopped():
    with pytest.raises(NodeError, match="telco was killed by signal 9"):  # noqa: SIM117
        with LocalFederation(["bank", "telco"], arbiter=False) as federation:
            assert set(federation.pids) == {"bank", "telco"}
            processes = list(map(psutil.Process, federation.pids.values()))
            federation.check()
            processes[1].kill()
            eventually(federation.check)
    assert all(map(is_gone, processes)) and not federation.folder.exists()


def test_a_proxy_in_the_environment_is_not_used_on_loopback(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # It never answers.
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with Nodes(("bank", "arbiter")) as nodes:  # A holder may have any name.
            nodes.assert_serving()


def test_one_holder_needs_no_other_process():
    with Nodes(("bank",)) as nodes:
        assert list(nodes.local.pids) == ["bank"]
        assert nodes.rows(nodes.submit(align=pb.AlignTask())).height == 300


@pytest.mark.parametrize("holders", [[], ["bank", "bank"], ["../bank"]])
def test_holders_need_distinct_plain_names(holders):
    with pytest.raises(InputError):
        LocalFederation(holders)
