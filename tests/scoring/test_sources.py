"""A session follows its partner's table by one rule, whatever the source."""

import sqlite3
import time
from contextlib import ExitStack, closing

import polars as pl
import psycopg
import pytest

from colonnade.home import Policy
from colonnade.scoring import partners
from colonnade.tables import ReadOptions, locate, read_table
from colonnade.v1.jobs_pb2 import Score
from colonnade_core.errors import InputError
from colonnade_core.link import ARBITER
from support.homes import Homes, customers, granting
from support.nodes import eventually
from support.parties import recording
from support.postgres import postgres_server, waiting_queries
from support.scoring import in_session

BANK, TELCO = (customers(holder, range(120)).sort("id") for holder in ("bank", "telco"))
PLENTY = {"predictions_per_id": 10**6, "bits_per_person": 10**6, "max_ratio": 10**6}


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    with closing(Homes(tmp_path_factory.mktemp("homes"))) as made:
        made.add_customers(range(120), **PLENTY)
        made.clusters = made.run(cluster={"k": [3]}, save_as="segments").rows["clusters"].to_list()
        made.add("bank", BANK, "live")
        yield made


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(partners, "MOST_PAUSE_SECONDS", 0.05)


def register(homes, location, **reading):
    location, options = locate(location), ReadOptions(**reading)
    schema, policy = read_table(location, options).schema, Policy({"bank": granting(**PLENTY)})
    homes["telco"].datasets.add(
        "live", location, options, schema=schema, policy=policy, replace=True
    )


def clusters(session, rows=BANK[:3]):
    [response] = session.score([session.read(rows)])
    return [s.cluster if s.status == Score.STATUS_ANSWERED else None for s in response.scores]


def source(kind, folder, stack):
    """Return where a table is, and a function that replaces its rows."""
    if kind == "file":
        return folder / "usage.csv", lambda rows: rows.write_csv(folder / "usage.csv")
    if kind == "folder":
        (part := folder / "parts" / "0.parquet").parent.mkdir()
        return part.parent, lambda rows: rows.write_parquet(part)
    if kind == "postgresql":
        location, marks = stack.enter_context(postgres_server()), "%s, %s, %s"
        database = psycopg.connect(location)
    else:
        database, marks = sqlite3.connect(folder / "real.db", check_same_thread=False), "?, ?, ?"
        database.execute(f"PRAGMA journal_mode = {kind}")
        (location := folder / "link.db").symlink_to(folder / "real.db")
    stack.callback(database.close)
    database.execute("CREATE TABLE usage (telco_0 float, telco_1 float, id text)")

    def write(rows):
        database.execute("DELETE FROM usage")
        database.cursor().executemany(f"INSERT INTO usage VALUES ({marks})", rows.rows())
        database.commit()

    return location, write


@pytest.mark.parametrize(
    "kind",
    [
        "file",
        "folder",
        "wal",
        pytest.param("delete", marks=pytest.mark.slow),
        pytest.param("postgresql", marks=pytest.mark.slow),
    ],
)
def test_added_changed_and_deleted_rows_show_within_the_session(
    homes, tmp_path, short_pauses, kind
):
    # The first person goes, the second comes, and the third moves deep into the first's cluster.
    towards_first = TELCO[0].drop("id") * 9 - TELCO[2].drop("id") * 8
    changed = pl.concat([TELCO[1], towards_first.with_columns(id=pl.lit("c00002")), TELCO[3:]])
    first, second, third = homes.clusters[:3]
    with ExitStack() as stack:
        location, write = source(kind, tmp_path, stack)
        write(TELCO.filter(pl.col("id") != "c00001"))
        register(homes, location, sql=None if kind in ("file", "folder") else "usage")

        def work(session):
            assert clusters(session) == [first, None, third]
            write(changed)
            eventually(lambda: clusters(session) == [None, second, first], seconds=15)

        in_session(homes, "segments", work, "live")
    rereads = [each for each in homes.audit("telco") if each["event"] == "job.reread"]
    assert rereads[-1]["details"]["rows"] == changed.height


def test_the_same_rows_again_send_the_arbiter_no_new_list(homes, tmp_path, short_pauses):
    TELCO.write_csv(path := tmp_path / "usage.csv")
    register(homes, path)

    def work(session):
        before = clusters(session)
        TELCO.reverse().write_csv(path)
        time.sleep(0.3)
        assert clusters(session) == before == homes.clusters[:3]

    in_session(homes, "segments", work, "live", record=(record := recording()))
    assert [frame.step for sender, frame in record[ARBITER] if sender == 1].count(
        "alignment terms"
    ) == 1


def test_rows_outlast_a_failed_read_but_not_their_time(homes, tmp_path, monkeypatch):
    monkeypatch.setattr(partners, "LEAST_PAUSE_SECONDS", 0.4)
    monkeypatch.setattr(partners, "MOST_PAUSE_SECONDS", 0.4)
    TELCO.write_csv(path := tmp_path / "usage.csv")
    register(homes, path)
    answers = []

    def work(session):
        path.unlink()
        for pause in (0.5, 0.8):
            time.sleep(pause)
            answers.append(clusters(session))

    with pytest.raises(InputError, match=r"usage\.csv"):
        in_session(homes, "segments", work, "live")
    assert answers == [homes.clusters[:3]]


@pytest.mark.slow
def test_the_end_of_a_session_cancels_its_background_query(homes, tmp_path, short_pauses):
    with ExitStack() as stack:
        url, write = source("postgresql", tmp_path, stack)
        write(TELCO)
        register(homes, url, sql="usage")
        owner = stack.enter_context(psycopg.connect(url))

        def work(session):
            assert clusters(session) == homes.clusters[:3]
            owner.execute("LOCK usage")
            eventually(lambda: waiting_queries(owner))

        in_session(homes, "segments", work, "live")
        eventually(lambda: not waiting_queries(owner), seconds=5)
