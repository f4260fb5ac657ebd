"""What a column is taken for, and how its cells are read."""

from datetime import datetime

import pytest

from colonnade.tables import Column, describe
from colonnade_core.errors import InputError


def column(*cells, separator=","):
    rows = [f'{number}{separator}"{cell}"\n' for number, cell in enumerate(cells)]
    return f"id{separator}x\n" + "".join(rows)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " 2 ", "+3", "5e+05", ".5"], [1, 2, 3, 5e5, 0.5]),
        (["1", " ", "NA", "n/a", "NaN", "NULL", "2"], [1, None, None, None, None, None, 2]),
        (["1,234.5", "1,000", "7"], [1234.5, 1000, 7]),
        (["1.234,5", "1.000", "7"], [1234.5, 1000, 7]),
        (["1,234,567", "12,34,567", "1,000"], [1234567, 1234567, 1000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1 234,5", "2\u00a0000", "3'000"], [1234.5, 2000, 3000]),
        (["$1,200.50", "-$5", "($7.25)", "8-"], [1200.5, -5, -7.25, -8]),
        (["12,5 €", "\u22123 €"], [12.5, -3]),
        (["12.5%", "50 %"], [0.125, 0.5]),
        (["\uff11\uff12", "3"], [12, 3]),
    ],
)
def test_numbers_are_read_as_people_write_them(read, cells, values):
    assert read(column(*cells)).frame["x"].to_list() == values


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1.234", ";")])
def test_an_ambiguous_mark_is_never_guessed(read, cell, separator):
    content = column(cell, "7", separator=separator)
    with pytest.raises(InputError, match=r"line 2.*--decimal"):
        read(content)
    values = {mark: read(content, decimal=mark).frame["x"][0] for mark in ".,"}
    assert values == {mark: 1.234 if mark in cell else 1234 for mark in ".,"}


@pytest.mark.parametrize("separator", [",", "\t"])
def test_points_that_no_program_would_write_as_decimals_are_not_taken_for_them(read, separator):
    content = "id,x\n1,76.690\n2,950\n3,1.144\n".replace(",", separator)
    with pytest.raises(InputError, match=r"line 2.*--decimal"):
        read(content)
    assert read(content, decimal=",").frame["x"].to_list() == [76_690, 950, 1144]
    assert read(content.replace("950", "950.000")).frame["x"].to_list() == [76.69, 950, 1.144]


def test_other_columns_settle_the_decimal_mark(read):
    assert read("id;x;y\n1;1.234;0,5\n2;7;1\n").frame["x"].to_list() == [1234, 7]
    assert read("id;x;y\n1;1.234;0.5\n2;7;1\n").frame["x"].to_list() == [1.234, 7]
    assert read("id,x\n1,1.234\n2,7\n").frame["x"].to_list() == [1.234, 7]


@pytest.mark.parametrize(
    "cells",
    [
        ("2021-03-14", "2020-01-02"),
        ("2021/3/14", "2020/1/2"),
        ("14/03/2021", "02/01/2020"),
        ("3/14/2021", "1/2/2020"),
        ("14.03.2021", "02.01.2020"),
        ("14 March 2021", "2-Jan-20"),
        ("March 14th, 2021", "Thu, Jan 2, 2020"),
        ("2021年3月14日", "2020年1月2日"),
        ("2021-03-14T00:00:00", "2020-01-02 00:00:00.000"),
        ("2021-03-14T05:30:00+05:30", "2020-01-01T21:00-03"),
        ("3/14/2021 12:00 AM", "2020-01-02T00:00:00Z"),
    ],
)
def test_dates_are_read_where_their_spelling_is_certain(read, cells):
    values = read(column(*cells, "")).frame["x"].to_list()
    assert values == [datetime(2021, 3, 14), datetime(2020, 1, 2), None]


def test_digits_are_a_date_once_their_spelling_is_named(read):
    table = read("id,day,x\n1,20200102,202011\n2,20210314,202012\n", date_format="%Y%m%d")
    assert table.frame.row(0) == (datetime(2020, 1, 2), 202011)


@pytest.mark.parametrize(("cell", "spelling"), [("02/01/2020", "%d/%m/%Y"), ("1/2/20", "%m/%d/%y")])
def test_an_ambiguous_date_needs_its_spelling(read, cell, spelling):
    with pytest.raises(InputError, match=r"line 2.*--date-format"):
        read(column(cell, cell))
    assert read(column(cell, cell), date_format=spelling).frame["x"][0] == datetime(2020, 1, 2)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "three"], "line 4, column 'x': 'three' is not a number.*--na.*--categorical"),
        (["?", "?", "?", "1", "2"], r"line 2.*'\?' is not a number.*3 such cells"),
        (["1.5", "2.5", "3,5"], "line 4.*not a number"),
        (["1", "-inf"], "line 3.*infinite"),
        (["1", "1e999"], "line 3.*infinite"),
        (["$1", "€2"], "line 3.*one unit"),
        (["5%", "0.3"], "line 3.*one unit"),
        (["2020-01-01", "2020-01-02", "2021-02-30"], "line 4.*not a date"),
        (["14/03/2021", "15/03/2021", "03/16/2021"], "line 4.*not a date"),
        ([f"name {n}" for n in range(30)], "30 different texts.*--drop"),
        ([f"code {n % 1001}" for n in range(3003)], "limit of 1,000.*--drop"),
    ],
)
def test_a_cell_that_does_not_fit_is_named(read, cells, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(column(*cells))
    assert refusal.value.public is None


def test_named_markers_are_missing_values_but_never_ids(read):
    table = read("id,x,t\n-1,-1.0,?\n?,?,a\nNA,3,b\nb,4,-1\n", na=["?", "-1"])
    assert table.ids.to_list() == ["-1", "?", "NA", "b"]
    assert table.frame.rows() == [(None, None), (None, "a"), (3, "b"), (4, None)]


def test_codes_become_categories_on_request(read):
    table = read(column("2.0", "01", "2.0", "", "1"), categorical=["X"])
    assert table.schema.columns == (Column("x", "category", ("01", "1", "2", None)),)


def test_a_label_is_never_a_feature(read):
    table = read("id,Y,x\n2,1.0,5\n1,0,6\n3,,7\n", label="y")
    assert table.labels.to_list() == ["0", "1", None]
    assert table.frame.columns == ["x"]
    assert (
        read(
            "id,y,x\n1,0,6\n", schema=read("id,y,x\n1,0,6\n2,1,7\n").schema, label="y"
        ).schema.width
        == 1
    )


def test_inspect_says_what_was_decided(read):
    table = read(
        "Title\nid,y,x,city,day,same,none,\n"
        "1,a,1,Rome,2020-01-02,7,,\n2,b,,Oslo,2020-01-03,7,,\n3,a,4,,2020-01-04,7,,note\n",
        label="y",
    )
    assert describe(table).splitlines() == [
        f"{table.file}: 3 rows, 5 columns once encoded",
        "",
        "Column  Read as       Missing  Values",
        "id      ID                  0  '1' to '3'",
        "y       label               0  'a', 'b'",
        "x       number              1  1 to 4, mean 2.5",
        "city    3 categories        1  'Oslo', 'Rome'",
        "day     date                0  2020-01-02 to 2020-01-04",
        "same    unused              0  7 to 7, mean 7",
        "none    unused              3",
        "",
        "Skipped 1 line above the header.",
        "Left out 1 unnamed column.",
        "'x' has 1 missing cell, read as the training mean.",
        "'city' has 1 missing cell, read as a category.",
        "'same' is constant, and adds nothing to training.",
        "'none' is empty, and adds nothing to training.",
    ]
