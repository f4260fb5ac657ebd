"""Folders of parts, as Spark writes them."""

import gzip
import json
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from colonnade.tables import ReadOptions
from colonnade.tables.sources import parts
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
    with pytest.raises(InputError, match=r"Date in a\.parquet and Duration in b\.parquet"):
        read_table(folder)


def write_parts(folder, *columns, name="x"):
    for number, cells in enumerate(columns):
        frame = pl.DataFrame({"id": [2 * number, 2 * number + 1], "y": [1, 2]})
        frame.with_columns(pl.Series(name, cells)).write_parquet(folder / f"{number}.parquet")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("id,x\n1,7.125\n2,8.000\n", "id;x\n3;0,5\n4;1,75\n"),
        ('id,x\n1,"7,125"\n2,8\n', "id;x\n3;0,5\n4;1,75\n"),
        ("id,x\n1,7.125\n2,8.000\n", 'id,x\n3,"0,5"\n4,"1,75"\n'),
        ("id;x\n1;7.125\n2;8.5\n", "id;x\n3;0,5\n4;1,75\n"),
    ],
)
def test_one_part_does_not_decide_the_decimal_mark_of_an_unlike_part(folder, first, second):
    (folder / "a.csv").write_text(first)
    (folder / "b.csv").write_text(second)
    with pytest.raises(InputError, match=r"a\.csv and b\.csv differ .*--decimal"):
        read_table(folder)


def test_a_named_decimal_mark_settles_parts_with_different_separators(folder):
    (folder / "a.csv").write_text("id,x\n1,7.125\n")
    (folder / "b.csv").write_text("id;x\n2;8.250\n")
    assert read_table(folder, ReadOptions(decimal=".")).frame["x"].to_list() == [7.125, 8.25]


def test_text_in_one_part_keeps_its_spelling_in_the_others(folder):
    (folder / "a.csv").write_text("id,x,land\n1,07,NA\n2,1e3,NA\n")
    (folder / "b.csv").write_text("id,x,land\n3,A,DE\n4,B,FR\n5,C,FR\n")
    rows = read_table(folder).frame.rows()
    assert rows == [("07", "NA"), ("1e3", "NA"), ("A", "DE"), ("B", "FR"), ("C", "FR")]


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("x", [date(2021, 5, 6)] * 2, [20210507, 20210508]),
        ("x", [7.125, 8.0], ["0,5", "1,75"]),
        ("x", [True, False], [2, 3]),
        ("x", [[1], [2]], [2, 3]),
        ("id", pl.Series([20_000_001, 30_000_001], dtype=pl.Float32), [5, 6]),
    ],
)
def test_types_that_differ_in_meaning_are_refused_with_both_parts(folder, name, first, second):
    write_parts(folder, first, second, name=name)
    with pytest.raises(InputError, match=rf"'{name}' is \w+ in 0.parquet and \w+ in 1.parquet"):
        read_table(folder)


@pytest.mark.parametrize("dtype", [pl.Null, pl.Int32, pl.Float64, pl.String, pl.Binary])
def test_a_part_without_values_has_no_say_in_the_type(folder, dtype):
    times = [datetime(2021, 5, 6, 7), datetime(2022, 5, 6, 8)]
    write_parts(folder, pl.Series([None, None], dtype=dtype), times)
    assert read_table(folder).frame["x"].to_list() == [None, None, *times]


def test_values_survive_a_wider_type(folder):
    write_parts(folder, pl.Series([0.1, -99.9], dtype=pl.Float32), [0.1, 2.0], [3, 4])
    table = read_table(folder, ReadOptions(na=["-99.9"]))
    assert table.frame["x"].to_list() == [0.1, None, 0.1, 2, 3, 4]


def test_files_that_are_not_tables_are_left_out(folder):
    FRAME.write_parquet(folder / "part-0")
    for name in ["README", "readme.txt", "notes.md", "._year=2024", "._part-0"]:
        (folder / name).write_bytes(b"About\0this")
    table = read_table(folder)
    assert contents(table).equals(FRAME)
    assert "'README', 'notes.md', 'readme.txt'" in table.notes[1]


def write(path, text="id,x\n1,5\n2,6\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00001-5f.gz.metadata.json", "Iceberg"),
    ],
)
def test_no_path_reads_a_table_that_keeps_deleted_rows(tmp_path, monkeypatch, log, kind):
    part = write(tmp_path / "lake/table/data/year=2024/a.csv")
    write(tmp_path / "lake/table" / log, "{}")
    (tmp_path / "links").mkdir()
    (link := tmp_path / "links/a.csv").symlink_to(part)
    monkeypatch.chdir(part.parent)
    for path in [part, *part.parents[:4], link, link.parent, ".", "a.csv"]:
        with pytest.raises(InputError, match=f"lake/table is an? {kind} table"):
            read_table(path)
    assert read_table(write(tmp_path / "lake/export.csv")).rows == 2


def test_a_running_spark_job_refuses_its_table_and_its_staged_parts(tmp_path):
    done = write(tmp_path / "table/year=2024/a.csv")
    staged = write(tmp_path / "table/_temporary/0/task_1/b.csv")
    for path in done.parents[:3]:
        with pytest.raises(InputError, match="still being written"):
            read_table(path)
    with pytest.raises(InputError, match="has not committed"):
        read_table(staged)


def test_a_stream_is_read_only_if_its_log_has_every_part(folder):
    entry = json.dumps({"path": "s3a://bucket/table/day=1/a.csv", "action": "add"})
    write(folder / "_spark_metadata/9.compact", f"v1\n{entry}")
    write(folder / "day=1/a.csv")
    assert read_table(folder).rows == 2
    stray = write(folder / "day=1/b.csv", "id,x\n3,1\n")
    for path in [folder, stray.parent, stray]:
        with pytest.raises(InputError, match=r"b\.csv is a part that Spark has not committed"):
            read_table(path)


@pytest.mark.parametrize(
    ("stray", "started"),
    [("part-0-tid-33-c.csv", 33), ("part-0-tid-22-retry.csv", 22), ("part-0-tid-11-a.csv", 22)],
)
def test_databricks_parts_that_are_uncommitted_or_overwritten_are_refused(folder, stray, started):
    commit = {"added": ["part-0-tid-22-b.csv"], "removed": ["part-0-tid-11-a.csv"]}
    write(folder / "_committed_22", json.dumps(commit))
    write(folder / f"_started_{started}", "")
    write(folder / "part-0-tid-22-b.csv")
    write(folder / "part-0-tid-7-vacuumed.csv", "id,x\n3,1\n")
    assert read_table(folder).rows == 3
    for path in [write(folder / stray, "id,x\n4,1\n"), folder]:
        with pytest.raises(InputError, match=f"{stray} is a part that Spark has not committed"):
            read_table(path)


def test_an_unnamed_column_in_one_part_changes_nothing(folder):
    write(folder / "a.csv")
    write(folder / "b.csv", "id,x,\n3,7,\n")
    assert read_table(folder).frame["x"].to_list() == [5, 6, 7]


def test_a_row_of_one_parts_totals_is_refused(folder):
    write(folder / "a.csv", "id,x\n7,20\n8,3\n")
    write(folder / "b.csv", "id,x\n1,5\n2,6\nSumme,11\n")
    write(folder / "c.csv", "id,x\n3,9\n4,1\n")
    with pytest.raises(InputError, match=r"line 4 of b\.csv.*row of totals"):
        read_table(folder)
    write(folder / "b.csv", "id,x\n1,5\n2,6\nAnn,12\n")
    assert read_table(folder).rows == 7
