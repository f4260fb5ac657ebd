import sqlite3
import traceback
from contextlib import closing
from datetime import datetime

import psycopg
import pytest

from colonnade.tables import ReadOptions, locate, read_table
from colonnade.tables.sources import databases
from colonnade_core.errors import InputError
from support.postgres import PASSWORD, postgres_server

TABLES = """
CREATE TABLE "Usage 2024" (
    id numeric(30, 3), calls int, spend numeric, rate real, plan text, active bool,
    joined date, seen timestamptz, talk interval, key uuid, extra jsonb
);
INSERT INTO "Usage 2024" VALUES
    (123456789012345678901, NULL, 1.234, 0.1, 'a', true, '2020-01-02', '2020-01-02 05:30+05:30',
     '90 s', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', '{"a": 1}'),
    (20, 3, 100, 'NaN', NULL, false, 'infinity', NULL,
     '1 day', 'B0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', NULL);
CREATE TABLE usage AS SELECT n AS id, n % 2 * 50 + n % 7 AS calls FROM generate_series(1, 200) n;
CREATE SEQUENCE counter;
"""


@pytest.fixture(scope="module")
def url():
    with postgres_server() as url:
        with psycopg.connect(url) as connection:
            connection.execute(TABLES)
        yield url


@pytest.mark.parametrize("cells_at_once", [11, 1000])
def test_a_table_keeps_its_values_whatever_the_server_s_style(url, monkeypatch, cells_at_once):
    monkeypatch.setattr(databases, "CELLS_AT_ONCE", cells_at_once)
    table = read_table(url, ReadOptions(sql="public.Usage 2024", drop=["extra"]))
    assert table.ids.to_list() == ["20", "123456789012345678901"]
    day, key = datetime(2020, 1, 2), "0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    assert table.frame.rows() == [
        (3, 100, None, None, "false", None, None, 86400, f"b{key}"),
        (None, 1.234, 0.1, "a", "true", day, day, 90, f"a{key}"),
    ]
    assert table.file == url.replace(f":{PASSWORD}", "")


def test_a_query_s_fingerprint_follows_its_rows(url):
    def read(limit):
        query = f"select id, calls % 10 as c from usage where id <= {limit} order by id;"
        return read_table(url, ReadOptions(sql=query))

    assert read(3).frame["c"].to_list() == [1, 2, 3]
    assert read(3).fingerprint == read(3).fingerprint != read(4).fingerprint


@pytest.mark.parametrize(
    ("old", "new", "sql", "message"),
    [
        ("", "", None, "--sql"),
        ("", "", "absent", '"absent" does not exist'),
        ("", "", 'usage"; DROP TABLE usage; --', "does not exist"),
        ("", "", "SELECT nextval('counter') AS id", "read-only"),
        ("", "", "SELECT * FROM usage WHERE false", "no rows"),
        ("", "", "Usage 2024", "'extra' holds lists, records.*--drop"),
        ("s3cret", "s3cret!", "usage", "password authentication failed"),
        ("/postgres", "/postgres?sslmode=require", "usage", "does not support SSL"),
        ("/postgres", f"/absent?password={PASSWORD}", "usage", '"absent" does not exist'),
        ("/postgres", "/postgres?password=hunter2&s3cret", "usage", "percent-encoded"),
        ("postgresql", "mysql", "usage", "postgresql://USER"),
        *(("-s3", f"{mark}s3", "usage", "percent-encoded") for mark in "@/?%"),
    ],
)
def test_an_error_names_its_cause_and_never_the_password(url, old, new, sql, message):
    given = new.join(url.rsplit(old, 1)) if old else url
    with pytest.raises(InputError, match=message) as refusal:
        read_table(given, ReadOptions(sql=sql))
    logged = "".join(traceback.format_exception(refusal.value))
    assert "hunter2" not in logged and "s3cret" not in logged
    assert refusal.value.public is None


def test_the_password_may_come_from_the_environment(url, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert read_table(str(locate(url)), ReadOptions(sql="usage")).rows == 200
    assert PASSWORD not in repr(locate(url))


def test_sqlite_gives_its_only_table_or_the_one_asked_for(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a?#.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE people (id, x, day);"
            "INSERT INTO people VALUES (9007199254740993, 1, '2020-01-02'), ('007', 2.5, NULL),"
            "(5, '', '2021-03-04');"
        )
        table = read_table(path)
        assert table.ids.to_list() == ["5", "007", "9007199254740993"]
        assert table.frame.rows() == [
            (None, datetime(2021, 3, 4)),
            (2.5, None),
            (1, datetime(2020, 1, 2)),
        ]
        database.execute("CREATE TABLE other (a)")
        with pytest.raises(InputError, match=r"'people', 'other'.*--sql"):
            read_table(path)
        assert read_table(path, ReadOptions(sql="SELECT id FROM people WHERE x = 1")).rows == 1


def database_with(url, name, script, settings=""):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C' {settings}")
    with psycopg.connect(url := f"{url.removesuffix('postgres')}{name}") as connection:
        connection.execute(script)
    return url


def test_a_query_s_text_reaches_a_server_of_another_encoding(url):
    script = "CREATE TABLE t AS SELECT * FROM (VALUES (1, 'refusé'), (2, 'accordé')) v (id, état)"
    url = database_with(url, "latin", script, "ENCODING 'LATIN1'")
    table = read_table(url, ReadOptions(sql="SELECT * FROM t WHERE état <> 'refusé'"))
    assert (table.ids.to_list(), table.frame["état"].to_list()) == (["2"], ["accordé"])


@pytest.mark.parametrize(
    "condition",
    [
        "seen >= '2020-01-02'",
        "seen::date = '02/01/2020'",
        "joined::text LIKE '02.01.%'",
        "seen::text LIKE '%IST'",
    ],
)
def test_a_filter_picks_the_rows_that_it_picks_in_the_owner_s_client(url, condition):
    rows = "SELECT 7 AS id, timestamptz '2020-01-01 20:00Z' AS seen, date '2020-01-02' AS joined"
    query = f"SELECT * FROM ({rows}) t WHERE {condition}"
    with psycopg.connect(url) as connection:
        assert connection.execute(f"SELECT id FROM ({query}) q").fetchall() == [(7,)]
    table = read_table(url, ReadOptions(sql=query))
    assert table.frame.rows() == [(datetime(2020, 1, 1, 20), datetime(2020, 1, 2))]


def test_values_survive_other_styles_of_intervals_and_floats(url):
    styles = "?options=-cIntervalStyle%3Diso_8601%20-cextra_float_digits%3D0"
    query = "SELECT 1234567::real AS id, interval '90 s' AS talk, ARRAY[now()] AS times"
    table = read_table(url + styles, ReadOptions(sql=query, drop=["times"]))
    assert (table.ids.to_list(), table.frame.rows()) == (["1234567"], [(90,)])


def test_an_id_too_long_for_a_real_is_refused(url):
    with pytest.raises(InputError, match="too long to have kept its digits"):
        read_table(url, ReadOptions(sql="SELECT 123456789::real AS id"))


@pytest.fixture(params=["postgresql", "sqlite"])
def database(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("url")
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE t (a)")
    return tmp_path / "a.db"


def test_text_is_checked_for_ambiguity_and_stored_numbers_are_no_evidence(database):
    query = "SELECT 1 AS id, '1,125' AS x, 0.5 AS y UNION ALL SELECT 2, '2,250', 1.125"
    with pytest.raises(InputError, match=r"'1,125'.*--decimal"):
        read_table(database, ReadOptions(sql=query))
    table = read_table(database, ReadOptions(sql=query, decimal=","))
    assert table.frame.rows() == [(1.125, 0.5), (2.25, 1.125)]


def test_bytes_are_text_or_ids_and_a_zero_date_is_missing(database):
    blob = "'\\x{}'::bytea" if isinstance(database, str) else "x'{}'"
    rows = [("ff" * 16, "c3a9", "0000-00-00"), ("fe" * 16, "62", "2020-01-02")]
    query = " UNION ALL ".join(
        f"SELECT {blob.format(key)} AS id, {blob.format(plan)} AS plan, '{day}' AS day"
        for key, plan, day in rows
    )
    table = read_table(database, ReadOptions(sql=query))
    assert [each.replace("-", "") for each in table.ids] == ["fe" * 16, "ff" * 16]
    assert table.frame.rows() == [("b", datetime(2020, 1, 2)), ("é", None)]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_sqlite_s_numbers_among_text_keep_their_values(database):
    def read(*rows):
        query = f"SELECT column1 AS id, column2 AS x, column3 AS y FROM (VALUES {', '.join(rows)})"
        return read_table(database, ReadOptions(sql=query)).frame.rows()

    assert read("(1, 1.125, '2,5')", "(2, '', '1,125')") == [(1.125, 2.5), (None, 1.125)]
    with pytest.raises(InputError, match="--decimal"):
        read("(1, 950.0, 1)", "(2, '1,125', 2)")
    with pytest.raises(InputError, match="not a number like the others"):
        read("(1, 1.125, 1)", "(2, '2,5', 2)", "(3, '3,5', 2)")
