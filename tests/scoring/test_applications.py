"""An application that scores dicts, under a pin that allows nothing else."""

import json

import grpc
import numpy as np
import pytest

from colonnade import KMeans
from colonnade.client.connection import Connection
from colonnade.home import Consent, Grant
from colonnade.v1 import jobs_pb2 as pb
from colonnade.v1 import peer_pb2
from colonnade_core.errors import ColonnadeError, InputError
from support.cli import colonnade
from support.homes import customers
from support.nodes import Nodes, status_of

PEOPLE = customers("bank", range(300)).head(3)


def connect(nodes, home):
    return Connection(home, nodes.homes["bank"].card, nodes.local.address, "polars", False)


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as nodes:
        nodes.add("data", 300, Grant(frozenset(Consent), predictions_per_id=99, bits_per_person=99))
        with connect(nodes, nodes.local.client) as analyst:
            KMeans(3, random_state=0).fit(analyst.join("bank:data", "telco:data"), save_as="groups")
        yield nodes


def test_a_scorer_takes_dicts(nodes):
    with connect(nodes, nodes.local.client) as client:
        scorer, rows = client.scorer("groups", "telco:data"), PEOPLE.to_dicts()
        expected = scorer.predict(PEOPLE).to_dicts()
        assert {row["status"] for row in expected} == {"answered"}
        assert scorer.predict(rows) == expected
        assert scorer.predict(rows[0] | {"bank_0": np.float32(rows[0]["bank_0"])}) == expected[0]
        assert len(scorer.predict([rows[0] | {"bank_0": 1}, rows[1] | {"bank_1": None}])) == 2
        for bad, cause in [
            ([], "no row"),
            ({}, "Row 1 must be a dict"),
            ([rows[0], "c00001"], "Row 2 must be a dict"),
            ([rows[0], {"id": "c00001"}], "rows 1 and 2 has 'bank_0'"),
            (PEOPLE.to_dict(as_series=False), "give a list of dicts"),
            ({"id": "c00001"}, "lacks 2 columns"),
        ]:
            with pytest.raises(InputError, match=cause):
                scorer.predict(bad)


def test_a_limited_client_may_only_score_with_its_models(nodes, tmp_path):
    app, bank, card = nodes.stranger("app", "client"), nodes.homes["bank"], tmp_path / "app.card"
    app.card.save(card)
    colonnade("trust", card, "--score-only", "groups,next", home=bank.path)
    again = colonnade("trust", card, "--replace", home=bank.path)
    assert "only live scoring, with: groups, next" in again.stderr
    assert json.loads((bank.path / "trust" / "app.pin").read_text())["format"] == 2

    channel = nodes.channel(app)
    grpc.channel_ready_future(channel).result(30)
    services = (
        *pb.DESCRIPTOR.services_by_name.values(),
        peer_pb2.DESCRIPTOR.services_by_name["Peer"],
    )
    for service in services:
        for method in service.methods:
            if method.name != "ExchangeShard":  # It admits only a job's workers.
                call = channel.unary_stream(f"/{service.full_name}/{method.name}")
                assert status_of(call, b"").code() == grpc.StatusCode.PERMISSION_DENIED, method.name
    refused = [each["details"] for each in bank.audit.entries() if each["event"] == "call.refused"]
    assert {"asked_by": "app", "method": "/colonnade.v1.Jobs/DeleteModel"} in refused

    with connect(nodes, app) as client:
        assert set(client.scorer("groups", "telco:data").predict(PEOPLE)["status"]) == {"answered"}
        with pytest.raises(ColonnadeError, match="only for live scoring with: groups, next"):
            client.delete_model("groups")
        bank.trust.add(app.card, score_only=["next"])
        with pytest.raises(ColonnadeError, match="only for live scoring with: next"):
            client.scorer("groups", "telco:data").predict(PEOPLE)
        colonnade("trust", card, "--unlimited", home=bank.path)
        assert [model.name for model in client.models()] == ["groups"]
    with pytest.raises(InputError, match="is for clients"):
        bank.trust.add(nodes.homes["telco"].card, score_only=["groups"])


def test_live_calls_advise_monthly_bits_and_never_use_a_marked_label(nodes):
    nodes.add("data", 300, Grant(frozenset(Consent), predictions_per_id=99, bits_per_person=0))
    with connect(nodes, nodes.local.client) as client:
        scorer = client.scorer("groups", "telco:data")
        with pytest.warns(UserWarning, match=r"bits-per-month=2 .*--renew"):
            assert set(scorer.predict(PEOPLE)["status"]) == {"withheld"}
        colonnade("dataset", "update", "data", "--label", "bank_0", home=nodes.homes["bank"].path)
        with pytest.raises(InputError, match="bank_0"):
            scorer.predict(PEOPLE)
