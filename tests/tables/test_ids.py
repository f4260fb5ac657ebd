import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.tables import id_order, read_ids, read_table, write_table
from colonnade_core.errors import InputError


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["", "9" * 15, "customer-é"]),
    st.sampled_from(["019", "01a", "aZé\0北😀"]).flatmap(
        lambda alphabet: st.lists(st.text(alphabet, min_size=1, max_size=11), unique=True)
    ),
)
def test_the_order_by_id_is_the_stated_one(prefix, endings):
    ids = pl.Series([prefix + ending for ending in endings], dtype=pl.String)
    expected = sorted(ids, key=lambda id: (0, len(id), id) if id.isdigit() else (1, 0, id))
    assert ids.gather(id_order(ids)).to_list() == expected


def test_ids_are_exact_text(read):
    ids = ["7", "007", "123456789012345678", "123456789012345679", "1e5", "A", "a", "null"]
    table = read("x,id\n" + "".join(f"{row},{id}\n" for row, id in list(enumerate(ids))[::-1]))
    assert table.ids.to_list() == ids
    assert table.frame["x"].to_list() == list(range(8))
    assert table.positions(["007", "07", "a"]) == [1, None, 6]


def test_whole_numbers_that_passed_through_floats_match_their_integers(read, tmp_path):
    assert read("id,x\n10.0,1\n2.0,2\n").ids.to_list() == ["2", "10"]
    pl.DataFrame({"id": [10.0, 2.0]}).write_parquet(path := tmp_path / "a.parquet")
    assert read_table(path).ids.to_list() == ["2", "10"]
    pl.DataFrame({"id": [1.0, 123456789012345678.0]}).write_parquet(path)
    with pytest.raises(InputError, match=r"row 2.*too long"):
        read_table(path)


def test_ids_guarded_from_a_spreadsheet_match_their_digits(read):
    assert read('id,x\n="007",1\n="010",2\n').ids.to_list() == ["007", "010"]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["1", "1.23457E+17"], "line 3.*scientific notation"),
        (["1", "1e+05"], "line 3.*scientific notation"),
        (["1", "", "2", " "], r"blank in 2 rows \(lines 3, 5\)"),
        (["a", "b", "a ", "c", "a"], "5 rows have 3 distinct IDs.*'a' on lines 2, 4, 6"),
    ],
)
def test_unusable_ids_are_refused_with_counts_and_lines(read, ids, message):
    with pytest.raises(InputError, match=message) as refusal:
        read("id,x\n" + "".join(f"{id},1\n" for id in ids))
    assert refusal.value.public is None


def test_one_file_without_ids_keeps_its_order(read):
    table = read("x\n" + "".join(f"{-n}\n" for n in range(12)))
    assert table.numbered
    assert table.ids.to_list() == [str(n) for n in range(1, 13)]
    assert table.ids.gather(id_order(table.ids)).equals(table.ids)
    assert table.take(np.array([2, 11])).frame["x"].to_list() == [-2, -11]


def test_files_are_never_joined_by_position(read):
    with pytest.raises(InputError, match=r"--id.*every row: 'customerID', 'age'\.$"):
        read("age,rate,plan,customerID\n30,0.5,a,x1\n40,0.7,a,x2\n", joined=True)


def test_reading_ids_alone_ignores_the_other_cells(save):
    table = read_ids(save("x,id\n1,b\ninf,a\noops,c\n"))
    assert (table.ids.to_list(), table.schema.width) == (["a", "b", "c"], 0)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_any_ids_that_were_read_and_written_read_back_the_same(tmp_path, name):
    starts = map("".join, itertools.product("'-=+@_a., \t\r\n\";é", repeat=3))
    cells = [f"{start}{number}" for number, start in enumerate(starts, 1000)]
    pl.DataFrame({"id": [*cells, "7.0", '="07"', "NA", "-", "'"]}).write_parquet(tmp_path / "in")
    ids = read_ids(tmp_path / "in").ids
    for written in (ids, ids.head(1)):
        write_table(pl.DataFrame({"id": written, "cluster": 0}), tmp_path / name)
        assert read_ids(tmp_path / name).ids.to_list() == written.to_list()
