import csv
import gzip
import io
import subprocess
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from colonnade.tables import atomic_file, read_table, save_frame, write_table
from colonnade_core.errors import InputError


@pytest.fixture
def through_parquet(tmp_path):
    path = tmp_path / "frame.parquet"
    return lambda frame: read_table(path, save_frame(frame, path))


def test_a_pandas_frame_keeps_its_values_and_its_named_index(through_parquet):
    frame = pd.DataFrame(
        {
            "float": [1.5, np.nan],
            "nullable": pd.array([None, 3], "Int64"),
            "mixed": [1, "2.5"],
            "text": ["a", None],
            "code": pd.Categorical([10, None]),
            "flag": [True, False],
            "time": pd.to_datetime(["2020-01-01 01:00", None]).tz_localize("Europe/Paris"),
            "span": pd.to_timedelta([90, 30], unit="s"),
            7: np.float32([0.5, 2]),
        },
        index=pd.Index([123456789012345678, 123456789012345679], name="customer"),
    )
    table = through_parquet(frame)
    assert table.id_column == "customer"
    assert table.ids.to_list() == ["123456789012345678", "123456789012345679"]
    assert table.frame.rows() == [
        (1.5, None, 1, "a", "10", "true", datetime(2020, 1, 1), 90, 0.5),
        (None, 3, 2.5, None, None, "false", None, 30, 2),
    ]


def test_an_unnamed_index_is_no_id_and_no_feature(through_parquet):
    table = through_parquet(pd.DataFrame({"x": [1, 2]}, index=[9, 4]))
    assert table.numbered
    assert table.frame.rows() == [(1,), (2,)]


def test_polars_frames_are_taken_and_other_things_are_named(through_parquet):
    assert through_parquet(pl.LazyFrame({"id": [2, 1], "x": [5, 6]})).frame.rows() == [(6,), (5,)]
    with pytest.raises(InputError, match=r"'tags' holds lists.*--drop"):
        through_parquet(pl.DataFrame({"id": [1], "tags": [[1, 2]]}))
    with pytest.raises(InputError, match="not ndarray"):
        through_parquet(np.zeros((2, 2)))


def test_formulas_stay_text_and_ordinary_values_stay_as_they_are(capsys):
    formulas = ["=1+1", "+cmd|' /C calc'!A0", "-2+3+SUM(A1)", "@SUM(A1)", "\t=1", " =1", "-A1"]
    ordinary = ["007", "-5", "-1.5e-7", "+44 20 7946-0000", "7590-VHVEG", "a=b", 'x,"y"', "é"]
    write_table(pl.DataFrame({"id": formulas + ordinary, "=name": -1.5}), None)
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["id", "'=name"]
    assert rows == [[text, "-1.5"] for text in ["'" + text for text in formulas] + ordinary]


def test_the_ending_chooses_the_format(tmp_path):
    frame = pl.DataFrame({"id": ["007", "=1"], "cluster": [1, 0]})
    for name in ("a.parquet", "a.TSV", "a.csv.gz"):
        write_table(frame, tmp_path / name)
    assert pl.read_parquet(tmp_path / "a.parquet").equals(frame)
    assert (tmp_path / "a.TSV").read_text() == "id\tcluster\n007\t1\n'=1\t0\n"
    assert gzip.decompress((tmp_path / "a.csv.gz").read_bytes()) == b"id,cluster\n007,1\n'=1,0\n"
    for name, message in [("a.xlsx", "end its name with"), ("no/a.csv", "does not exist")]:
        with pytest.raises(InputError, match=message):
            write_table(frame, tmp_path / name)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(save, tmp_path):
    path = save("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("table.csv", "old")]


def test_a_replaced_file_keeps_its_permissions_and_its_links(save, tmp_path):
    (path := save("old")).chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)
    write_table(pl.DataFrame({"id": ["a"]}), link)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("id\na\n", 0o600)


def test_options_and_schemas_load_without_polars_or_a_module_that_windows_lacks():
    code = "import sys, colonnade.tables; sys.exit(bool({'polars', 'resource'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
