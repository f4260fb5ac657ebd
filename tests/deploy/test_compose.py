"""The image and the compose files, run between hosts that are network namespaces."""

import os
import shutil

import polars as pl
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from colonnade.cli.demo import make_customers, write_files
from support.containers import Container, Image, compose_config
from support.namespaces import Network

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(900)]

PORT = 7400


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    service = compose_config("docker-compose.yml")["services"]["bank"]
    yield Image(folder, service, os.environ["COLONNADE_BASE_TAR"])
    shutil.rmtree(folder)  # Gigabytes, which pytest would keep.


@pytest.fixture
def network(tmp_path, image, kernels):
    with Network(tmp_path, image, kernels) as made:
        yield made


def joined(customers):
    return customers.bank.join(customers.telco, on="id").sort("id")


def assert_finds_the_segments(clusters):
    known, _ = make_customers()
    both = clusters.join(known.truth, on="id")
    assert len(both) == len(clusters) == len(known.truth)
    assert adjusted_rand_score(both["segment"], both["cluster"]) > 0.95


@pytest.mark.parametrize(
    "file",
    ["docker-compose.yml", "deploy/business.yml", "deploy/participant.yml", "deploy/arbiter.yml"],
)
def test_every_container_is_confined_and_has_a_home_of_its_own(file):
    services = compose_config(file, COLONNADE_FILES="/files")["services"].values()
    homes = {
        v["source"] for each in services for v in each["volumes"] if v["target"] == "/srv/home"
    }
    assert len(homes) == len(services)
    for service in services:
        assert service["read_only"] and service["cap_drop"] == ["ALL"]
        assert service["build"]["dockerfile"] == "deploy/Dockerfile"


def test_the_image_runs_a_job_as_its_own_user_with_nowhere_to_cache_kernels(network, tmp_path):
    write_files(files := tmp_path / "files")
    project = compose_config("deploy/participant.yml", COLONNADE_FILES=str(files))
    container = Container(network, "alone", project, "node")
    assert container.execute(["id", "-u"]).stdout == "10001\n"
    job = "colonnade kmeans /srv/files/bank.csv --label churned -k 4"
    done = container.execute(["env", "-u", "NUMBA_CACHE_DIR", "HOME=/", *job.split()])
    assert done.returncode == 0, done.stderr
    assert pl.read_csv(done.stdout.encode())["cluster"].n_unique() == 4


def test_the_demo_runs_all_three_algorithms_and_again_after_a_stop(network):
    project = compose_config("docker-compose.yml")
    containers = {
        name: Container(
            *(network, name, project, name),
            open_ports=[PORT] * (name in ("bank", "arbiter")),
            proxy="http://127.0.0.1:3128",  # As Docker sets them. Nothing listens there.
        )
        for name in project["services"]
    }
    analyst = containers["analyst"]
    nodes = [containers[name] for name in analyst.service["depends_on"]]
    for _ in range(2):
        for node in nodes:
            node.up()
        for node in nodes:
            node.await_health()
        analyst.up()
        assert analyst.process.wait() == 0, analyst.log.read_text()
        for node in nodes:
            node.stop()

    results = analyst.path("/srv/home")
    assert_finds_the_segments(pl.read_csv(results / "kmeans.csv"))
    assert_finds_the_segments(pl.read_csv(results / "kmedoids.csv"))
    guesses = pl.read_csv(results / "knn.csv").join(make_customers()[0].truth, on="id")
    assert (guesses["prediction"] == guesses["churned"]).mean() > 0.85
    shared = list(analyst.path("/srv/cards").iterdir())
    assert len(shared) == 4 and not any("PRIVATE" in file.read_text() for file in shared)


def set_up_hosts(network, folder):
    """Follow docs/deployment.md."""
    write_files(folder / "demo")
    roles = {"bank": "business", "telco": "participant", "hub": "arbiter", "analyst": "client"}
    hosts = {}
    for name, role in roles.items():
        (files := folder / name).mkdir()
        for table in (folder / "demo").glob(f"{name}*.csv"):
            shutil.copy(table, files)
        # A client only dials out, as a participant does.
        file = f"deploy/{role.replace('client', 'participant')}.yml"
        project = compose_config(file, COLONNADE_FILES=str(files), COMPOSE_PROJECT_NAME=name)
        hosts[name] = Container(network, f"{name}.example", project, "node")
        address = f"--address {name}.example:{PORT}" if role in ("business", "arbiter") else ""
        hosts[name].run(f"init --role {role} --name {name} {address}")
    cards = {name: host.run("key card").stdout for name, host in hosts.items()}
    for name, partners in {
        "bank": ["telco", "hub", "analyst"],
        "telco": ["bank", "hub"],
        "hub": ["bank", "telco"],
        "analyst": ["bank"],
    }.items():
        for partner in partners:
            (folder / name / f"{partner}.card").write_text(cards[partner])
        hosts[name].run("trust " + " ".join(f"/srv/files/{partner}.card" for partner in partners))
    hosts["bank"].run("dataset add known /srv/files/bank.csv")
    hosts["bank"].run("dataset add new /srv/files/bank_new.csv")
    hosts["telco"].run("dataset add known /srv/files/telco.csv --allow bank")
    hosts["telco"].run("dataset add new /srv/files/telco_new.csv --allow bank")
    return hosts.values()


def test_separate_hosts_run_all_three_algorithms(network, tmp_path):
    bank, telco, hub, analyst = set_up_hosts(network, tmp_path)
    assert "nothing listens there" in telco.run("doctor", expect=1).stdout
    for node in (telco, bank, hub):
        assert not node.is_healthy()
        node.up()
        node.await_health()
    for host in (bank, telco, hub, analyst):
        assert "warn" not in host.run("doctor").stdout

    def job(command):
        done = analyst.run(f"{command} --connect bank.example:{PORT}")
        return pl.read_csv(done.stdout.encode())

    known, new = map(joined, make_customers())
    scaler = StandardScaler().fit(known.drop("id", "churned").to_numpy())
    training = scaler.transform(known.drop("id", "churned").to_numpy())
    data = "bank:known telco:known --label churned"

    assert_finds_the_segments(job(f"kmeans {data} -k 4"))  # A noisy fit, by default.

    kmeans = f"kmeans {data} -k 4 --init-ids {','.join(known['id'][:4])}"
    assert "telco refuses" in analyst.run(kmeans, expect=2).stderr
    telco.run("dataset update known --allow bank --consent exact,init-ids")
    telco.run("dataset update new --allow bank --consent exact")
    expected = KMeans(4, init=training[:4], n_init=1).fit_predict(training)
    assert job(kmeans)["cluster"].to_list() == expected.tolist()

    assert_finds_the_segments(job(f"kmedoids {data} -k 4 --seed 0 --init k-means++ --n-init 3"))

    classes = job(f"knn {data} -k 5 --query bank:new --query telco:new")
    pooled = KNeighborsClassifier(5, algorithm="brute").fit(training, known["churned"].to_numpy())
    expected = pooled.predict(scaler.transform(new.drop("id").to_numpy()))
    assert classes["prediction"].to_list() == expected.tolist()

    assert (bank.listening_ports(), telco.listening_ports()) == ({PORT}, set())
    knock = f"import socket; socket.create_connection(('telco.example', {PORT}), 2)"
    assert "timed out" in bank.execute(["python", "-c", knock]).stderr
    for address, told in (("telco.example", "firewall"), ("absent.example", "does not resolve")):
        analyst.run(f"trust /srv/files/bank.card --address {address}:{PORT}")
        assert told in analyst.run("doctor", expect=1).stdout
    for node in (bank, telco, hub):
        node.stop()
        node.run("audit")
