"""Live scoring between real processes, each under its own policy."""

import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, timedelta

import grpc
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsClassifier as Reference
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import StandardScaler

from colonnade import KMeans, KMedoids, KNeighborsClassifier
from colonnade.cli import main
from colonnade.client.connection import Connection
from colonnade.home import Consent, Grant, Limits, Policy
from colonnade.node.transport.timeouts import Timeouts
from colonnade.scoring.columns import to_columns
from colonnade.tables import ReadOptions, read_table
from colonnade.v1 import jobs_pb2 as pb
from colonnade_core.errors import InputError, PolicyError
from support.homes import HOLDERS, customers, granting
from support.nodes import Nodes, eventually, status_of

ROWS = 300
OPEN = Grant(frozenset(Consent), predictions_per_id=10**6, bits_per_person=10**6, max_ratio=10**6)


def table(holder):
    return customers(holder, range(ROWS)).sort("id")


BANK = table("bank")


@pytest.fixture(scope="module")
def nodes():
    with Nodes(HOLDERS, limits=Limits(concurrent_jobs=2), timeouts=Timeouts()) as started:
        yield started


@pytest.fixture(scope="module")
def client(nodes):
    local = nodes.local
    card = nodes.homes["bank"].card
    with Connection(local.client, card, local.address, "polars", False) as connection:
        yield connection


@pytest.fixture(scope="module")
def segments(client):
    """Each customer's cluster in the model `segments`, of the bank and the telco."""
    model = KMeans(3, random_state=0).fit(
        client.join("bank:data", "telco:data"), save_as="segments"
    )
    return model.result_.rows["cluster"].to_list()


def register(nodes, holder, name, frame, grant=OPEN, **reading):
    frame.write_parquet(path := nodes.local.folder / f"{holder}-{name}.parquet")
    options, policy = ReadOptions(**reading), Policy({"bank": grant})
    schema = read_table(path, options).schema
    nodes.homes[holder].datasets.add(
        name, path, options, schema=schema, policy=policy, replace=True
    )
    return path


def allow(nodes, name, **limits):
    policy = Policy({"bank": replace(OPEN, **limits)})
    nodes.homes["telco"].datasets.update(name, lambda old: replace(old, policy=policy))


def audited(nodes, node, event):
    return [each["details"] for each in nodes.homes[node].audit.entries() if each["event"] == event]


def pooled(*frames):
    return np.hstack([frame.drop("id").to_numpy() for frame in frames])


def test_segments_are_the_nearest_centres_of_the_columns_sent(client, segments):
    scaler = StandardScaler().fit(training := pooled(BANK, table("telco")))
    centres = NearestCentroid().fit(scaler.transform(training), segments)
    moved = BANK.with_columns(pl.exclude("id").shuffle(seed=1) * 1.5)
    expected = centres.predict(scaler.transform(pooled(moved, table("telco")))).tolist()
    assert expected != segments

    stranger = moved.head(1).with_columns(id=pl.lit("nobody"))
    scored = client.scorer("segments", "telco:data").predict(pl.concat([stranger, moved.reverse()]))
    assert scored.columns == ["id", "cluster", "status"]
    assert scored["id"].to_list() == ["nobody", *BANK["id"].reverse()]
    assert scored["cluster"].to_list() == [None, *expected[::-1]]
    assert scored["status"].to_list() == ["unmatched", *["answered"] * ROWS]


def test_knn_with_three_holders_equals_scikit_learn_and_follows_erasure(nodes, client):
    labels = np.random.default_rng(0).choice(["no", "yes"], ROWS)
    register(nodes, "bank", "labelled", BANK.with_columns(y=labels), label="y")
    register(nodes, "insurer", "fewer", table("insurer").slice(1))
    data = client.join("bank:labelled", "telco:data", "insurer:data")
    KNeighborsClassifier(5).fit(data, "y", save_as="risk")
    scorer = client.scorer("risk", "telco:data", "insurer:fewer", proba=True)
    scaled = StandardScaler().fit_transform(pooled(*map(table, HOLDERS)))

    def check(kept):
        scored, reference = scorer.predict(BANK.head(21)), Reference(5)
        reference.fit(scaled[kept], labels[kept])
        assert scored.row(0) == ("c00000", None, None, None, "unmatched")
        assert scored["prediction"][1:].to_list() == reference.predict(scaled[1:21]).tolist()
        assert np.allclose(
            scored["probability_yes"][1:], reference.predict_proba(scaled[1:21])[:, 1]
        )
        return scored

    before = check(slice(0, None))
    erase = ["erase", "--home", str(nodes.homes["telco"].path), *BANK["id"][:20]]
    assert main(erase) == main([*erase, "--undo"]) == 0  # The model has lost them for good.
    assert not check(slice(20, None)).equals(before)


def test_an_erased_person_is_unmatched_at_the_next_call(nodes, client, segments):
    register(nodes, "telco", "erasing", table("telco"))
    scorer = client.scorer("segments", "telco:erasing")
    assert scorer.predict(BANK[0])["status"].item() == "answered"
    assert main(erase := ["erase", "--home", str(nodes.homes["telco"].path), "c00000"]) == 0
    assert scorer.predict(BANK[0])["status"].item() == "unmatched"
    assert main([*erase, "--undo"]) == 0
    assert scorer.predict(BANK[0])["status"].item() == "answered"


def test_a_replaced_model_is_taken_up_and_a_deleted_one_is_refused(nodes, client):
    data, scorer = client.join("bank:data", "telco:data"), client.scorer("changing", "telco:data")
    for estimator in (KMeans(2, random_state=0), KMedoids(3, random_state=0)):
        fitted = estimator.fit(data, save_as="changing").result_.rows
        assert scorer.predict(BANK).drop("status").equals(fitted)

    telco = nodes.homes["telco"]
    telco.models.delete(nodes.homes["bank"].models.find("changing", "bank").id, "bank")
    with pytest.raises(InputError, match="telco holds no part of this model"):
        scorer.predict(BANK)
    client.delete_model("changing")
    with pytest.raises(InputError, match="no model named 'changing'"):
        scorer.predict(BANK)


def test_calls_share_one_warm_session_and_each_is_audited(nodes, client, segments):
    register(nodes, "telco", "warm", table("telco"))
    scorer, jobs = client.scorer("segments", "telco:warm"), len(client.jobs())
    starts = {node: len(audited(nodes, node, "job.accepted")) for node in ("telco", "arbiter")}
    for row in range(3):
        assert scorer.predict(BANK[row])["cluster"].item() == segments[row]
    for node, before in starts.items():
        assert len(audited(nodes, node, "job.accepted")) == before + 1
    assert len(client.jobs()) == jobs
    assert nodes.homes["telco"].budgets.spent("warm", "bank") == (0, 0, 3)

    session = audited(nodes, "telco", "job.accepted")[-1]
    assert session["task"] == "live scoring"

    def rounds(node):
        found = [
            each for each in audited(nodes, node, "job.scored") if each["job"] == session["job"]
        ]
        return [(each["sent"], each["matched"], each["withheld"]) for each in found]

    eventually(lambda: rounds("telco") == rounds("bank") == [(1, 1, 0)] * 3)
    assert audited(nodes, "bank", "job.scored")[-1]["clients"] == [nodes.local.client.config.name]
    for node in ("bank", "telco", "arbiter"):
        assert "c0000" not in nodes.local.log(node) + str(list(nodes.homes[node].audit.entries()))


def test_a_change_of_registration_or_policy_holds_for_the_next_call(nodes, client, segments):
    register(nodes, "telco", "moving", table("telco").slice(1))
    scorer = client.scorer("segments", "telco:moving")
    assert scorer.predict(BANK[:2])["status"].to_list() == ["unmatched", "answered"]
    register(nodes, "telco", "moving", table("telco").filter(pl.col("id") != "c00001"))
    assert scorer.predict(BANK[:2])["status"].to_list() == ["answered", "unmatched"]

    allow(nodes, "moving", until=date.today() - timedelta(2))
    with pytest.raises(PolicyError, match="its grant ended"):
        scorer.predict(BANK[0])
    allow(nodes, "moving")
    assert scorer.predict(BANK[0])["cluster"].item() == segments[0]
    nodes.homes["telco"].datasets.remove("moving")
    with pytest.raises(PolicyError, match="no data set named moving"):
        scorer.predict(BANK[0])


def test_every_id_sent_counts_as_a_query(nodes, client, segments):
    register(nodes, "telco", "few", table("telco").head(2), replace(OPEN, queries_per_day=10))
    scorer = client.scorer("segments", "telco:few")
    assert scorer.predict(BANK[:8])["status"].to_list() == ["answered"] * 2 + ["unmatched"] * 6
    with pytest.raises(PolicyError, match=r"telco refuses .* 10 queries a day"):
        scorer.predict(BANK[2:5])
    assert scorer.predict(BANK[8:10])["status"].to_list() == ["unmatched"] * 2
    with pytest.raises(PolicyError, match="10 queries a day"):
        scorer.predict(BANK[2])
    assert scorer.predict(BANK[0])["status"].item() == "answered"  # A repeat is not sent.
    eventually(lambda: "10 queries a day" in audited(nodes, "telco", "job.scored")[-1]["reason"])


def test_max_ratio_holds_for_the_running_total_of_all_sessions(nodes, client, segments):
    register(nodes, "telco", "probed", table("telco").head(20), replace(OPEN, max_ratio=3))
    scorer = client.scorer("segments", "telco:probed")
    for _ in range(5):  # One known customer earns room once, however often it is asked for.
        assert scorer.predict(BANK[0])["status"].item() == "answered"
    for row in (100, 101):
        assert scorer.predict(BANK[row])["status"].item() == "unmatched"
    allow(nodes, "probed", max_ratio=3)  # This starts a new session.
    with pytest.raises(PolicyError, match="at most 3 times the overlap"):
        scorer.predict(BANK[102])
    assert scorer.predict(BANK[:20])["cluster"].to_list() == segments[:20]
    assert scorer.predict(BANK[102])["status"].item() == "unmatched"


def test_each_answer_is_charged_and_people_who_lack_bits_are_withheld(nodes, client, segments):
    renamed = pl.col("id").str.replace("c", "new")
    register(
        nodes, "telco", "paid", table("telco").with_columns(renamed), granting(bits_per_person=4)
    )
    scorer, rows = client.scorer("segments", "telco:paid"), BANK.with_columns(renamed)
    for _ in range(2):  # Each new value is charged, and its repeats are not.
        rows = rows.with_columns(pl.col("bank_0") + 1e-6)
        for _ in range(3):
            assert scorer.predict(rows[0])["cluster"].item() == segments[0]
    counts = [each["reused"] for each in audited(nodes, "bank", "job.scored")[-6:]]
    assert counts == [0, 1, 1, 0, 1, 1]
    rows = rows.with_columns(pl.col("bank_0") + 1e-6)
    with pytest.warns(UserWarning, match="4 bits of answers for each person"):
        assert scorer.predict(rows[0]).row(0) == ("new00000", None, "withheld")
    with pytest.warns(UserWarning, match="--renew"):
        assert scorer.predict(rows[:2])["cluster"].to_list() == [None, segments[1]]

    job = audited(nodes, "telco", "job.accepted")[-1]["job"]
    charge = nodes.homes["telco"].ledger.charges()[job]
    assert (charge.people, charge.bits_per_person) == (3, 2)
    assert charge.summary_bits == 0
    allow(nodes, "paid")
    assert scorer.predict(rows[0])["cluster"].item() == segments[0]


def test_calls_at_once_get_their_own_answers_and_their_own_errors(nodes, client, segments):
    far = pl.when(pl.col("id") == "c00007").then(1e30).otherwise("telco_0").alias("telco_0")
    register(nodes, "telco", "far", table("telco").with_columns(far))
    scorer = client.scorer("segments", "telco:far")
    calls = [BANK[row % 12] for row in range(18)]
    calls[9] = calls[9].with_columns(bank_0=1e30)

    def outcome(rows):
        try:
            return scorer.predict(rows)["cluster"].item()
        except InputError as error:
            return str(error)

    with pytest.warns(UserWarning, match="too far outside"), ThreadPoolExecutor(8) as pool:
        found = list(pool.map(outcome, calls))
    assert "'c00009' lies too far outside" in found.pop(9)
    assert found.pop(7) is None
    assert found == [segments[row % 12] for row in range(18) if row not in (7, 9)]


@pytest.mark.parametrize(
    ("rows", "partner", "cause"),
    [
        (BANK.drop("bank_1"), "telco:data", "lacks 1 column .* 'bank_1'"),
        (BANK.drop("id"), "telco:data", "no column 'id'"),
        (pl.concat([BANK[0]] * 2), "telco:data", "repeats"),
        (BANK[0].with_columns(bank_0=pl.lit("many")), "telco:data", "row 1, column 'bank_0'"),
        (BANK.clear(), "telco:data", "from 1 to 1,000 rows, not 0"),
        (pl.concat([BANK] * 4), "telco:data", "not 1,200"),
        (BANK, "insurer:data", "needs a data set from telco"),
    ],
)
def test_a_bad_call_is_told_its_cause(client, segments, rows, partner, cause):
    with pytest.raises(InputError, match=cause):
        client.scorer("segments", partner).predict(rows)


def test_the_call_in_plain_grpc(nodes, segments):
    person, *values = BANK.select("id", "bank_0", "bank_1").row(4)
    columns = [{"name": "id", "texts": [person]}, {"name": "bank_0", "numbers": values[:1]}]
    columns.append({"name": "bank_1", "texts": [str(values[1])]})
    data = [{"holder": "telco", "dataset": "data"}]
    request = pb.ScoreRequest(model="segments", data=data, columns=columns)
    response = nodes.jobs.Score(request)
    assert list(response.scores) == [pb.Score(status="STATUS_ANSWERED", cluster=segments[4])]
    assert 0 < response.rounds <= 30

    request.model = "unknown"
    assert status_of(nodes.jobs.Score, request).code() == grpc.StatusCode.NOT_FOUND
    request.model = "segments"
    request.columns[0].texts.append("another")
    assert "a cell for each of the 2 rows" in status_of(nodes.jobs.Score, request).details()


def test_a_model_of_the_business_node_alone_needs_no_partner(client):
    fitted = KMeans(3, random_state=0).fit(client.join("bank:data"), save_as="alone").labels_
    assert client.scorer("alone").predict(BANK).drop("status").equals(fitted)


def test_a_pandas_frame_is_read_as_the_training_rows_were(federation):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(60) % 3 * 100, "D")
    columns = {"opened": days, "plan": ["a", "b", None] * 20, "spend": [1.0, np.nan, 9.0] * 20}
    bank = pd.DataFrame(columns, index=pd.Index(2**60 + np.arange(60), name="customer"))
    telco = pd.DataFrame({"id": bank.index, "calls": np.arange(60) % 2})
    data = federation.add(bank=bank, telco=telco)
    fitted = KMeans(4, random_state=0).fit(data, save_as="typed").result_.rows["cluster"]
    scorer = federation.scorer("typed", f"telco:{data.refs[1].dataset}")
    scored = bank[::-1].join(scorer.predict(bank[::-1]))
    assert scored["cluster"].tolist() == fitted.reverse().to_list()
    federation.delete_model("typed")


def test_more_busy_sessions_than_the_limit_take_turns(nodes, segments):
    def call(number):
        data, columns = [{"holder": "telco", "dataset": "data"}], to_columns(BANK[number])
        request = pb.ScoreRequest(
            model="segments", data=data, columns=columns, purpose=f"use {number % 3}"
        )
        return nodes.jobs.Score(request, timeout=60).scores[0].cluster

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(18))) == segments[:18]


@contextmanager
def in_sqlite(nodes, name, grant=OPEN):
    """Register the telco's table through a symlink, and give a connection to its database."""
    real, link = (nodes.local.folder / f"{name}-{each}.db" for each in ("real", "link"))
    link.symlink_to(real)
    with closing(sqlite3.connect(real, isolation_level=None, check_same_thread=False)) as database:
        database.execute("CREATE TABLE usage (telco_0, telco_1, id)")
        database.execute("CREATE TABLE visits (page)")
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        database.executemany("INSERT INTO usage VALUES (?, ?, ?)", table("telco").rows())
        options, policy = ReadOptions(sql="usage"), Policy({"bank": grant})
        schema = read_table(link, options).schema
        nodes.homes["telco"].datasets.add(name, link, options, schema=schema, policy=policy)
        yield database


@pytest.mark.slow
def test_one_slow_approval_lasts_through_constant_writes_and_a_deletion(nodes, client, segments):
    approvals, scorer = nodes.homes["telco"].approvals, client.scorer("segments", "telco:busy")
    with in_sqlite(nodes, "busy", replace(OPEN, approval=True)) as database:

        def after_a_write():
            database.execute("INSERT INTO visits VALUES (1)")
            database.execute("UPDATE usage SET telco_0 = telco_0 + 1e-6")
            return scorer.predict(BANK[:2])["cluster"].to_list()

        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(after_a_write)
            [job] = eventually(approvals.waiting)
            time.sleep(16)  # Longer than any rows stay usable.
            approvals.decide(job, approved=True)
            assert first.result() == segments[:2]
        database.execute("DELETE FROM usage WHERE id = 'c00000'")
        eventually(lambda: after_a_write() == [None, segments[1]], seconds=30)
    assert audited(nodes, "telco", "job.waiting")[-1]["job"] == job


def test_a_write_to_the_source_ends_no_session(nodes, client, segments):
    path = register(nodes, "telco", "touched", table("telco"))
    scorer, before = (
        client.scorer("segments", "telco:touched"),
        audited(nodes, "telco", "job.accepted"),
    )
    for _ in range(3):
        assert scorer.predict(BANK[0])["cluster"].item() == segments[0]
        path.touch()
    assert len(audited(nodes, "telco", "job.accepted")) == len(before) + 1


def test_unused_columns_do_not_count_against_the_size_of_a_call(client, segments):
    rows = BANK.rename({"bank_0": "Bank_0"}).with_columns(notes=pl.lit("x" * 15_000))
    assert client.scorer("segments", "telco:data").predict(rows)["cluster"].to_list() == segments


def test_a_call_that_is_too_large_is_told_the_limit(client, segments):
    rows = BANK.with_columns(bank_0=pl.lit("0" * 15_000))
    with pytest.raises(InputError, match=r"at most 4 MiB, .* take 4\.3 MiB in these 300 rows"):
        client.scorer("segments", "telco:data").predict(rows)


def test_no_log_holds_an_id_or_a_cell_of_a_call(nodes, client, segments):
    renamed = pl.col("id").str.replace("c", "secret")
    far = pl.when(pl.col("id") == "c00001").then(1e30).otherwise("telco_0").alias("telco_0")
    register(nodes, "telco", "hidden", table("telco").with_columns(renamed, far))
    scorer, rows = client.scorer("segments", "telco:hidden"), BANK.with_columns(renamed)
    for refused in (
        pl.concat([rows[0]] * 2),
        rows[0].with_columns(bank_0=1e30),
        rows[0].with_columns(bank_0=pl.lit("secret")),
    ):
        with pytest.raises(InputError, match="secret"):
            scorer.predict(refused)
    assert "secret" not in nodes.local.log("bank")
    with pytest.warns(UserWarning, match="too far outside"):
        scorer.predict(rows[1])
    assert nodes.events("bank", "call.refused", code="INVALID_ARGUMENT")
    for node in ("bank", "telco", "arbiter"):
        assert "secret" not in nodes.local.log(node)


@pytest.mark.parametrize("node", ["telco", "arbiter", "bank"])
def test_the_next_call_succeeds_after_a_node_restarts(nodes, client, segments, node):
    scorer = client.scorer("segments", "telco:data")
    assert scorer.predict(BANK[0])["cluster"].item() == segments[0]
    if node == "arbiter":  # A session must not hold up a node that is told to stop.
        nodes.signal(node, signal.SIGTERM)
        eventually(lambda: nodes.events(node, "node.stopped"), seconds=30)
    nodes.local.restart(node)
    assert scorer.predict(BANK[1])["cluster"].item() == segments[1]
