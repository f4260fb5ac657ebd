"""Folders of parts, as Spark writes them."""

import gzip
from datetime import date, timedelta

import polars as pl
import pytest

from colonnade.tables import parts
from colonnade_core.errors import InputError
from support.clusters import read_both_ways as read_table

FRAME = pl.DataFrame(
    {"id": ["007", "008", "009", "010"], "x": [1.5, 2, None, 4], "plan": list("abab")}
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-0.crc").write_bytes(b"crc\0")
    return tmp_path


def contents(table):
    return pl.DataFrame([table.ids, *table.frame])


def test_parquet_parts_are_one_table(folder):
    FRAME[2:].write_parquet(folder / "part-0.snappy.parquet")
    FRAME[:2].select("plan", "x", "id").cast({"x": pl.Float32}).write_parquet(folder / "part-1")
    FRAME[:0].write_parquet(folder / "part-2.parquet")
    assert contents(read_table(folder)).equals(FRAME)


def test_csv_parts_are_one_table_whose_fingerprint_follows_each_part(folder):
    FRAME[:1].write_csv(folder / "part-0.csv")
    (folder / "part-1.csv.gz").write_bytes(gzip.compress(FRAME[1:].write_csv().encode()))
    FRAME[:0].write_csv(folder / "part-2.csv")
    (folder / "part-3.csv").touch()
    table = read_table(folder)
    assert contents(table).equals(FRAME)
    assert table.fingerprint == read_table(folder).fingerprint
    FRAME[:1].with_columns(x=9).write_csv(folder / "part-0.csv")
    assert table.fingerprint != read_table(folder).fingerprint


def test_partition_folders_are_columns(folder):
    for name, part in [("a%2Fb", FRAME[:3]), ("__HIVE_DEFAULT_PARTITION__", FRAME[3:])]:
        (below := folder / "year=2024" / f"plan={name}").mkdir(parents=True)
        part.drop("plan").write_parquet(below / "part-0.parquet")
    assert read_table(folder).frame.rows()[2:] == [(None, 2024, "a/b"), (4, 2024, None)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", "id,y\n3,1\n", "b.csv and a.csv differ in the columns 'x', 'y'"),
        ("b.csv", "id,x\n3,1\n4,many\n", "line 3 of b.csv, column 'x'"),
        ("b.csv", "id,x\n1,1\n", "lines 2 of a.csv, 2 of b.csv"),
        ("_temporary", "", "still being written"),
        ("_delta_log", "", "Delta table"),
        ("a.csv", "", "no Parquet or CSV files"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_cause(folder, name, content, message):
    (folder / "a.csv").write_text("id,x\n1,5\n2,6\n")
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_table(folder)


def test_a_folder_that_changes_while_it_is_read_is_refused(folder, monkeypatch):
    FRAME[:2].write_csv(folder / "a.csv")
    monkeypatch.setattr(parts, "check_disk", lambda *_: FRAME[2:].write_csv(folder / "b.csv"))
    with pytest.raises(InputError, match="changed while it was being read"):
        read_table(folder)


def test_a_loop_of_links_is_refused(folder):
    (folder / "again").symlink_to(folder)
    with pytest.raises(InputError, match="link to a folder"):
        read_table(folder)


def test_parts_of_different_types_take_a_common_one_or_are_refused(folder):
    days = pl.DataFrame({"id": [1, 2], "x": [date(2020, 1, 1), date(2020, 1, 2)]})
    days.write_parquet(folder / "a.parquet")
    later = days.with_columns(pl.col("id") + 2)
    later.cast({"x": pl.Datetime("ns")}).write_parquet(folder / "b.parquet")
    assert read_table(folder).frame["x"].dt.day().to_list() == [1, 2, 1, 2]
    later.with_columns(x=timedelta(1)).write_parquet(folder / "b.parquet")
    with pytest.raises(InputError, match="is not one table"):
        read_table(folder)
