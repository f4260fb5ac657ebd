"""Jobs between real processes under the default policy: what crosses to another node."""

import polars as pl
import pytest

from colonnade.client.connection import Connection
from colonnade.home import Consent, Policy
from colonnade.local import LocalFederation
from colonnade.tables import read_table
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core.errors import InputError, PolicyError
from support.homes import customers, granting
from support.nodes import eventually

HOLDERS = ("bank", "telco")
CLUSTER = {"k": [3]}


@pytest.fixture(scope="module")
def nodes():
    with LocalFederation(HOLDERS, open_policy=False) as started:
        yield started


@pytest.fixture(scope="module")
def client(nodes):
    card = nodes.homes["bank"].card
    with Connection(nodes.client, card, nodes.address, "polars", False) as connection:
        yield connection


def register(nodes, name, **grant):
    """Give each holder 200 shared customers and one of its own, and return the files."""
    files = {}
    for holder in HOLDERS:
        frame = customers(holder, range(201)).with_columns(
            pl.col("id").replace("c00200", f"{holder}-secret-id")
        )
        frame.write_csv(path := nodes.folder / f"{holder}-secret-{name}.csv")
        policy = Policy({"bank": granting(**grant)})
        nodes.homes[holder].datasets.add(name, path, schema=read_table(path).schema, policy=policy)
        files[holder] = path
    return files


def spec(name, **fields):
    return JobSpec(data=[{"holder": holder, "dataset": name} for holder in HOLDERS], **fields)


def kept_by(nodes, name):
    return nodes.log(name) + str(list(nodes.homes[name].audit.entries()))


def check_secrets_stayed_home(nodes):
    for holder in HOLDERS:
        for other in nodes.homes.keys() - {holder}:
            assert f"{holder}-secret" not in kept_by(nodes, other)
            assert f"{holder}_0" not in kept_by(nodes, other)


@pytest.mark.parametrize("owner", HOLDERS)
@pytest.mark.parametrize("fault", ["cell", "id", "file"])
def test_a_fault_in_a_file_is_told_to_its_owner_alone(nodes, client, owner, fault):
    path = register(nodes, name := f"{fault}-{HOLDERS.index(owner)}")[owner]
    lines = {"cell": f"{owner}-secret-cell,1,new\n", "id": f"1,1,{owner}-secret-id\n"}
    if fault == "file":
        path.unlink()
    else:
        path.write_text(path.read_text() + lines[fault])

    with pytest.raises(InputError) as caught:
        client.run(spec(name, cluster=CLUSTER))
    if owner == "bank":
        assert path.name in str(caught.value)
    else:
        assert "telco" in str(caught.value) and "secret" not in str(caught.value)
    check_secrets_stayed_home(nodes)


def test_an_unmatched_start_id_stays_with_the_leader(nodes, client):
    register(nodes, "starts", consents=frozenset({Consent.INIT_IDS}))
    with pytest.raises(InputError, match="not held by every holder: 'bank-secret-id'"):
        client.run(spec("starts", cluster={"k": [2], "init_ids": ["c00000", "bank-secret-id"]}))
    check_secrets_stayed_home(nodes)


@pytest.mark.parametrize(
    ("name", "grant", "cause"),
    [
        ("too-few", {"min_rows": 201}, "--limit min-rows"),
        ("too-many", {"rows_per_k": 100}, "--limit rows-per-k"),
        ("spent", {"jobs_per_day": 0}, "--limit jobs-per-day"),
    ],
)
def test_a_refusal_names_the_node_and_the_mend_to_the_client_only(
    nodes, client, name, grant, cause
):
    register(nodes, name, **grant)
    with pytest.raises(PolicyError, match=f"(?s)^telco refuses .*{name}.*{cause}"):
        client.run(spec(name, cluster=CLUSTER))
    assert name not in kept_by(nodes, nodes.arbiter_name)


def test_a_model_is_saved_used_and_deleted_on_every_holder(nodes, client):
    register(nodes, "sound")
    trained = client.run(spec("sound", cluster=CLUSTER, save_as="segments"))
    assert sorted(trained.summary.cluster.sizes) == [66, 67, 67]
    assert [each.party for each in trained.summary.disclosed] == [*HOLDERS, nodes.arbiter_name]
    assert client.run(spec("sound", predict={"model": "segments"})).rows.equals(trained.rows)
    assert len(nodes.homes["telco"].models.list()) == 1
    client.delete_model("segments")
    assert [nodes.homes[holder].models.list() for holder in HOLDERS] == [[], []]
    check_secrets_stayed_home(nodes)


def test_each_holder_alone_is_told_why_its_ids_may_not_have_matched(nodes, client):
    files = register(nodes, "spellings")
    for holder, spelling in {"bank": "+447700900{:03}", "telco": "u{}@example.org"}.items():
        rows = "".join(f"{spelling.format(n)},{n % 7},{n % 5}\n" for n in range(50))
        files[holder].write_text(f"id,{holder}_0,{holder}_1\n{rows}")
    with pytest.raises(PolicyError, match="--id-kind phone") as refusal:
        client.run(spec("spellings", cluster=CLUSTER))
    eventually(lambda: "--id-kind email" in kept_by(nodes, "telco"))
    assert "--id-kind email" not in str(refusal.value) + kept_by(nodes, "bank")
    assert "--id-kind phone" not in kept_by(nodes, "telco")
