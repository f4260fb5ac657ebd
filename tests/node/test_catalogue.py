"""The catalogue, from the owners' commands to the analyst's, over real nodes."""

import shlex
import signal

import polars as pl
import pytest

from colonnade import InputError, KMeans, connect
from colonnade.cli import main
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1.jobs_pb2 import Feature
from support.homes import customers
from support.nodes import Nodes, eventually

ABOUT = "Calls by month \x1b[2J"


@pytest.fixture(scope="module")
def nodes():
    with Nodes(timeouts=Timeouts(join=2)) as started:
        started.await_event("telco", "peer.connected")
        with connect(home=started.local.client.path, progress=False) as started.analyst:
            eventually(lambda: not started.analyst.catalogue().unreachable)  # It is still loading.
            yield started


@pytest.fixture
def run(nodes, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(node, command, expect=0):
        home = nodes.homes.get(node, nodes.local.client)
        status = main([*shlex.split(command), "--home", str(home.path)])
        printed = "".join(capsys.readouterr())
        assert status == expect, printed
        return printed

    return run


@pytest.fixture
def register(run, tmp_path):
    def register(holder, name, options=""):
        tier = pl.Series("tier", ["gold", "plain"] * 100)
        customers(holder, range(200)).with_columns(tier).write_csv(tmp_path / f"{holder}.csv")
        run(holder, f"dataset add {name} {tmp_path / holder}.csv --replace {options}")

    return register


def test_a_partner_tells_only_what_it_has_chosen_to(nodes, run, register):
    register("bank", "customers")
    register("telco", "usage", "--allow bank --allow insurer")
    register("telco", "closed")
    register("telco", "theirs", "--allow insurer")
    register("telco", "ended", "--allow bank --until 2020-01-01")
    catalogue = nodes.analyst.catalogue()

    assert list(catalogue) == ["bank:customers", "bank:data", "telco:data", "telco:usage"]
    *_, tier = catalogue["bank:customers"].columns
    assert tier == Feature(name="tier", kind=Feature.KIND_CATEGORY, categories=["gold", "plain"])
    usage = catalogue["telco:usage"]
    told = {field.name for field, _ in usage.ListFields()}
    assert told == {"holder", "name", "encoded_columns", "allowance"} and usage.encoded_columns == 4

    run("telco", f"dataset update usage --description '{ABOUT}'")
    run("telco", "dataset update usage --allow bank --consent columns --algorithm knn")
    usage = nodes.analyst.catalogue("telco")["telco:usage"]
    assert (usage.description, usage.consents) == (ABOUT, ["columns"])
    assert [column.name for column in usage.columns] == ["telco_0", "telco_1", "tier"]
    assert b"gold" not in usage.SerializeToString()

    printed = run("analyst", "catalogue telco")
    assert "tier (category)" in printed and "only knn" in printed and "Calls by month" in printed
    assert "\x1b" not in printed and "bank:customers" not in printed
    *_, entry = nodes.homes["telco"].audit.entries()
    assert (entry["event"], entry["details"]["names"]) == ("datasets.listed", ["data", "usage"])


def test_what_is_left_follows_the_jobs_and_listing_is_free(nodes, register):
    register("bank", "customers")
    register("telco", "usage", "--allow bank --consent exact,profiles")
    analyst = nodes.analyst
    before = analyst.catalogue()["telco:usage"].allowance
    assert (before.least_bits_left, before.summary_bits_left, before.profiles_left) == (8, 2000, 1)

    data = analyst.join("bank:customers", "telco:usage")
    result = analyst.run(KMeans(4, max_iter=2, partner_profiles=True).job_spec(data.refs))
    after = analyst.catalogue()["telco:usage"].allowance
    assert (after.bits_per_person, after.least_bits_left, after.people_answered) == (8, 6, 200)
    assert after.summary_bits_left == result.summary.holders[1].charge.summary_bits_left < 2000
    assert (after.jobs_left_today, after.profiles_left) == (99, pytest.approx(0.75))
    assert analyst.catalogue()["telco:usage"].allowance == after


def test_a_partner_that_is_down_is_named_and_hides_no_other(nodes, run):
    nodes.stranger("insurer", "participant", ["bank"])
    printed = run("analyst", "catalogue", expect=1)
    run("bank", "trust remove insurer")
    assert "telco:data" in printed and "lacks the data sets of insurer." in printed


def test_bad_input_is_refused(nodes, run):
    with pytest.raises(InputError, match="nobody"):
        nodes.analyst.catalogue("nobody")
    too_long = f"dataset update data --description {'x' * 2001}"
    assert "2,000 characters" in run("telco", too_long, expect=2)
