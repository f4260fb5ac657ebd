"""Looking after nodes that run: real processes, real TLS and the default policy."""

import os
import re
import shutil
import signal
import socket
from pathlib import Path

import polars as pl
import pytest

from colonnade import connect
from colonnade.home import Home
from colonnade.local import LocalFederation
from colonnade.node.transport import version
from colonnade.v1.jobs_pb2 import ClassifyTask, ClusterTask, DataRef, JobSpec, PredictTask
from colonnade_core.errors import PolicyError
from support.homes import customers
from support.nodes import eventually

HOLDERS = ("bank", "telco")
TASKS = {
    "kmeans": {"cluster": ClusterTask(k=[3])},
    "kmedoids": {"cluster": ClusterTask(k=[3], method="METHOD_KMEDOIDS")},
    "knn": {"classify": ClassifyTask(k=[3])},
}


@pytest.fixture(scope="module")
def nodes():
    with LocalFederation(HOLDERS, open_policy=False) as started:
        yield started


def run(nodes, dataset, **fields):
    data = [DataRef(holder=holder, dataset=dataset) for holder in HOLDERS]
    with connect(nodes.address, home=nodes.client.path, progress=False) as federation:
        return federation.run(JobSpec(data=data, seed=0, **fields)).rows


def register(admin, nodes, name, numbers):
    for holder in HOLDERS:
        frame, path = customers(holder, numbers), nodes.folder / f"{holder}-{name}.csv"
        if holder == "bank":
            frame = frame.with_columns(group=pl.col("id").str.slice(1).cast(int) % 3)
        frame.write_csv(path)
        policy = (
            "--allow bank --consent exact --limit predictions-per-id=9" if holder == "telco" else ""
        )
        admin(nodes.homes[holder], f"dataset add {name} {path} --replace {policy}")


def pin_new_cards(admin, nodes):
    everyone = [*nodes.homes.values(), nodes.client]
    for home in everyone:
        pinned = (other for other in everyone if home.trust.find(other.config.name))
        admin(home, "trust " + " ".join(str(other.card_path) for other in pinned))


@pytest.mark.slow
def test_models_predict_the_same_after_a_rotation_a_restart_and_a_restore(admin, nodes, tmp_path):
    register(admin, nodes, "known", range(120))
    register(admin, nodes, "new", range(200, 230))
    for name, task in TASKS.items():
        run(nodes, "known", label="group", save_as=name, **task)

    def predictions():
        return [run(nodes, "new", predict=PredictTask(model=name)).rows() for name in TASKS]

    first = predictions()
    assert first[-1] == [(f"c{number:05}", str(number % 3)) for number in range(200, 230)]

    everyone = [*nodes.homes.values(), nodes.client]
    old_keys = {home.identity.key() for home in everyone}
    for home in everyone:
        admin(home, "key rotate")
    assert predictions() == first
    assert "must pin this node's new card" in admin(nodes.homes["telco"], "doctor")
    pin_new_cards(admin, nodes)
    assert predictions() == first
    for home in everyone:
        admin(home, "key rotate --finish")
    assert predictions() == first
    pin_new_cards(admin, nodes)
    assert not any(h.trust.identify(key.certificate_pem) for h in everyone for key in old_keys)

    nodes.restart("telco")
    assert predictions() == first

    for name, home in nodes.homes.items():
        os.kill(nodes.pids[name], signal.SIGKILL)
        home.close()
        backup = shutil.make_archive(tmp_path / name, "gztar", home.path)
        shutil.rmtree(home.path)
        shutil.unpack_archive(backup, home.path, filter="tar")
    for name in nodes.homes:
        nodes.restart(name)
    assert predictions() == first

    admin(nodes.homes["telco"], "dataset update known --deny bank")
    with pytest.raises(PolicyError, match="telco has no data set named known that bank may use"):
        predictions()
    for home in nodes.homes.values():
        admin(home, "audit")


def test_a_rule_reads_a_dropped_column_over_grpc(admin, nodes):
    register(admin, nodes, "ruled", range(120))
    queries = [DataRef(holder=holder, dataset="ruled") for holder in HOLDERS]
    rules = [{"label": f"{group}", "condition": f"group == {group}"} for group in range(3)]
    spec = JobSpec(data=queries, seed=0, classify={"k": [3], "rules": rules, "query": queries})
    spec.data[0].drop.append("group")
    with connect(nodes.address, home=nodes.client.path, progress=False) as federation:
        result = federation.run(spec)
    assert result.rows[:, 1].to_list() == ["0", "1", "2"] * 40
    assert result.summary.holders[0].columns == 2


def test_the_kuberay_example_names_a_ray_that_has_token_authentication():
    page = (Path(__file__).parents[2] / "examples/kuberay.yaml").read_text()
    [release] = re.findall(r'\nspec:\n  rayVersion: "(\d+)\.(\d+)\.\d+"', page)
    assert tuple(map(int, release)) >= (2, 52)  # The least that KubeRay accepts.


def test_doctor_and_health_pass_sound_nodes(admin, nodes):
    assert "ok    path to arbiter" in admin(nodes.homes["bank"], "doctor")
    assert "warn" not in admin(nodes.client, "doctor")
    assert "serving" in admin(nodes.homes["telco"], "health")


def test_the_business_nodes_doctor_fails_while_a_participant_is_down(admin, nodes):
    config = nodes.homes["bank"].path / "config.toml"  # `doctor` needs the port that was assigned.
    config.write_text(config.read_text().replace("127.0.0.1:0", nodes.address))
    assert "ok    path from telco: connected" in admin(nodes.homes["bank"], "doctor")
    os.kill(nodes.pids["telco"], signal.SIGKILL)
    try:
        eventually(lambda: "peer.disconnected" in nodes.log("bank"))
        assert "FAIL  path from telco" in admin(nodes.homes["bank"], "doctor", expect=1)
    finally:
        nodes.restart("telco")


def test_doctor_names_what_blocks_a_path(admin, nodes, tmp_path, monkeypatch):
    bank = nodes.homes["bank"]
    visitor = Home.create(tmp_path / "visitor", "visitor", "client")
    assert "no business card is pinned" in admin(visitor, "doctor", expect=1)

    def diagnosis(card, address):
        visitor.trust.add(card, address=address, replace=True)
        return admin(visitor, "doctor", expect=1)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "nothing listens" in diagnosis(bank.card, f"127.0.0.1:{closed.getsockname()[1]}")
    assert "must pin the present card of visitor" in diagnosis(bank.card, nodes.address)
    admin(bank, f"trust {visitor.card_path}")
    admin(visitor, "doctor")
    with monkeypatch.context() as patch:
        patch.setattr(version, "own_version", lambda: "0.0")
        assert "Upgrade the older" in diagnosis(bank.card, nodes.address)
    namesake = Home.create(tmp_path / "namesake", "bank", "business")
    assert "not the pinned one" in diagnosis(namesake.card, nodes.address)


def test_doctor_names_what_is_wrong_in_a_home(admin, wait_days, telco, tmp_path):
    bank = Home.create(tmp_path / "bank", "bank", "business", listen="127.0.0.1:0")
    bank.trust.add(telco.card)
    (data := tmp_path / "customers.csv").write_text("id,age\n1,30\n2,40\n")
    admin(bank, f"dataset add customers {data}")
    data.unlink()
    (bank.path / "keys.json").chmod(0o644)
    (bank.path / "state.sqlite").write_text("not a database " * 20)
    wait_days(3 * 365 - 10)
    printed = admin(bank, "doctor", expect=1)
    assert "FAIL  files: other users have access to" in printed and "keys.json" in printed
    assert "FAIL  data set customers" in printed and "state.sqlite cannot be used" in printed
    assert "warn  key: expires" in printed and "warn  pin of telco: expires" in printed
    wait_days(20)
    assert "FAIL  pin of telco: expired" in admin(bank, "doctor", expect=1)
    assert "not serving" in admin(telco, "health", expect=1)
