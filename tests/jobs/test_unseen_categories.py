"""Values that fit no known category are counted for their owner, and for nobody else."""

import json
from contextlib import closing

import polars as pl
import pytest

from colonnade import KMeans
from colonnade.cli import main
from colonnade.client.connection import Connection
from colonnade.home import Policy
from colonnade.scoring import partners
from colonnade.tables import read_table
from support.homes import Homes, customers
from support.nodes import GENEROUS, Nodes, eventually
from support.scoring import in_session

COLUMNS = {"bank": "branch", "telco": "plan"}
PLENTY = {"predictions_per_id": 10**6, "bits_per_person": 10**6, "max_ratio": 10**6}
NOTE = "'branch' has 5 cells of an unseen category, which set no indicator."


def table(holder, renamed=0):
    values = ["Platinum"] * renamed + [("gold", "basic")[row % 2] for row in range(renamed, 200)]
    return customers(holder, range(200)).sort("id").with_columns(pl.Series(COLUMNS[holder], values))


def rename(home, cells, name="data"):
    path = home.datasets.get(name).path
    table(home.config.name, cells).write_csv(draft := path.with_suffix(".draft"))
    draft.replace(path)


def audited(home):
    details = ((entry["event"], entry["details"]) for entry in home.audit.entries())
    return [(e, each["unseen_categories"]) for e, each in details if "unseen_categories" in each]


def doctor(home, capsys):
    main(["doctor", "--home", str(home.path)])
    return capsys.readouterr().out


@pytest.fixture
def homes(tmp_path):
    with closing(Homes(tmp_path)) as made:
        for holder in made.holders:
            made.add(holder, table(holder), **PLENTY)
            made.add(holder, table(holder), "new", **PLENTY)
        made.run(cluster={"k": [2]}, save_as="segments")
        yield made


@pytest.mark.parametrize("task", ["training", "prediction", "queries"])
def test_a_job_counts_them_for_each_owner(homes, task):
    name = "data" if task == "training" else "new"
    job = {"cluster": {"k": [2]}}
    if task == "prediction":
        job = {"data": homes.refs("new"), "predict": {"model": "segments"}}
    elif task == "queries":
        homes.add("bank", table("bank").with_columns(y=pl.int_range(200) % 2), **PLENTY)
        job = {"label": "y", "classify": {"k": [3], "query": homes.refs("new")}}
    rename(homes["bank"], 5, name)
    rename(homes["telco"], 16, name)

    bank, telco = homes.run(**job).summary.holders
    assert (f"Queries: {NOTE}" if task == "queries" else NOTE) in bank.notes
    assert not telco.notes
    assert audited(homes["bank"]) == [("job.accepted", {name: {"branch": 5}})]
    assert audited(homes["telco"]) == [("job.accepted", {name: {"plan": 16}})]
    assert audited(homes["judge"]) == []
    assert "Platinum" not in json.dumps([homes.audit(holder) for holder in homes.holders])


def test_a_session_counts_each_call_apart_and_follows_the_partners_table(homes, monkeypatch):
    monkeypatch.setattr(partners, "MOST_PAUSE_SECONDS", 0.05)
    rows = table("bank", 5)

    def work(session):
        calls = [session.read(part) for part in (rows[:2], rows[2:9], rows[9:12])]
        responses = session.score(calls)
        session.record(["analyst"], calls, responses)
        rename(homes["telco"], 16)
        eventually(lambda: session.score(calls[2:]) and audited(homes["telco"]))
        return [*responses, *session.score(calls[2:])]

    counts = [dict(each.unseen_categories) for each in in_session(homes, "segments", work)]
    assert counts == [{"branch": 2}, {"branch": 3}, {}, {}]
    assert audited(homes["bank"]) == [("job.scored", {"calls": {"branch": 5}})]
    assert audited(homes["telco"]) == [("job.reread", {"data": {"plan": 16}})]


def test_doctor_warns_until_the_registration_and_the_model_fit_again(homes, capsys):
    telco = homes["telco"]
    model_note = f"For the model {telco.models.list()[0].name}, 'plan' has 16 cells"
    homes.add("telco", table("telco", 7).select("id", "plan"), "lacks-columns")
    assert "unseen" not in doctor(telco, capsys)

    rename(telco, 16)
    report = doctor(telco, capsys)
    assert "warn  data set data: 'plan' has 16 cells" in report and model_note in report
    assert "colonnade dataset update data FILE" in report and "Platinum" not in report

    path = telco.datasets.get("data").path
    main(["dataset", "update", "data", str(path), "--home", str(telco.path)])
    report = doctor(telco, capsys)
    assert f"warn  data set data: {model_note}" in report and "have bank train it again" in report

    homes.run(cluster={"k": [2]}, save_as="segments")
    assert "unseen" not in doctor(telco, capsys)

    homes.add("telco", table("telco").with_columns(pl.col("plan").replace("gold", "Gold")), "new")
    model = telco.models.list()[0].name
    assert f"data set new: For the model {model}, 'plan' has 100 cells" in doctor(telco, capsys)


def test_real_nodes_log_their_own_counts_and_python_warns():
    with Nodes() as nodes:
        local = nodes.local
        for holder in nodes.holders:
            table(holder).write_csv(path := local.folder / f"{holder}.csv")
            schema, policy = read_table(path).schema, Policy({"bank": GENEROUS})
            nodes.homes[holder].datasets.add(
                "data", path, schema=schema, policy=policy, replace=True
            )
        card = nodes.homes["bank"].card
        with Connection(local.client, card, local.address, "polars", False) as client:
            KMeans(2, random_state=0).fit(client.join("bank:data", "telco:data"), save_as="m")
            rename(nodes.homes["telco"], 16)
            with pytest.warns(UserWarning) as caught:
                answers = client.scorer("m", "telco:data").predict(table("bank", 5)[:20])
        assert [str(each.message) for each in caught] == [NOTE]
        assert set(answers["status"]) == {"answered"}
        expected = {"bank": {"calls": {"branch": 5}}, "telco": {"data": {"plan": 16}}}
        for holder, counts in expected.items():
            [line] = nodes.events(holder, "job.unseen_categories", level="warning")
            assert line["unseen_categories"] == counts
            assert "Platinum" not in local.log(holder)
