"""A guess about a training file is right, or it names the option that overrides it."""

from datetime import datetime

import numpy as np
import pytest

from colonnade.tables import Encoder
from colonnade_core.errors import InputError


def column(*cells, name="x"):
    return f"id,{name}\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells))


@pytest.mark.parametrize(("spelling", "named"), [("03-MAY-{}", None), ("3/5/{}", "%d/%m/%y")])
def test_a_century_in_doubt_is_named_once(read, spelling, named):
    content = column(*map(spelling.format, ["51", "68", "97"]))
    with pytest.raises(InputError, match=r"line 2.*century.*--last-year"):
        read(content, date_format=named)
    table = read(content, date_format=named, last_year="2010")
    assert table.frame["x"].dt.year().to_list() == [1951, 1968, 1997]
    new = read(column(spelling.format("10"), spelling.format("11")), table.schema)
    assert new.frame["x"].to_list() == [datetime(2010, 5, 3), datetime(1911, 5, 3)]


def test_a_format_of_four_digits_does_not_read_two(read):
    with pytest.raises(InputError, match="which part is the year"):
        read(column("03/05/21", "04/05/21"), date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    "cell",
    [
        "04-MAR-21 10.20.00.000000000 PM",
        "04-MAR-21 22.20.00",
        "Mar  4 2021 10:20PM",
        "Thu Mar  4 22:20:00 2021",
        "2021/ 3/ 4 22:20",
        "4. 3. 2021 22:20",
    ],
)
def test_dates_as_databases_write_them(read, cell):
    table = read(column(cell, "0000-00-00", "0000-00-00 00:00:00", "00.00.0000"))
    assert table.frame["x"].to_list() == [datetime(2021, 3, 4, 22, 20), None, None, None]


def test_rounding_error_is_no_variation(read):
    assert read(column(0.1 + 0.2, 0.3, 0.3)).schema.width == 0
    table = read(column(0.1 + 0.2, 0.3, 7))
    assert not Encoder.fit(table.take(np.arange(2)), "standard").transform(table).any()
    assert (
        read(column(1e-20, 2e-20)).schema.width == read(column(2**52, 2**52 + 1)).schema.width == 1
    )


def test_an_apostrophe_before_a_sign_is_no_part_of_the_number(read):
    assert read(column("'-2.5", "'-7", "'+1", "4")).frame["x"].to_list() == [-2.5, -7, 1, 4]


@pytest.mark.parametrize("name", ["rownames", "index", "X", "...1"])
def test_row_numbers_are_no_feature(read, name):
    table = read(content := column(2, 1, 3, 4, name=name))
    assert table.schema.columns == () and "numbers the rows" in table.notes[0]
    assert read(content, numeric=[name]).schema.width == 1
    assert read(column(2, 1, 3, 9, name=name)).schema.width == 1


def test_codes_that_differ_in_zeros_stay_apart(read):
    table = read(column("38", "38.0", "38.00", "7.0"), categorical=["x"])
    assert table.schema.columns[0].categories == ("38", "38.0", "38.00", "7")
    assert "only zeros" in table.notes[0]


def test_a_person_who_looks_like_totals_can_be_kept(read):
    rows = "".join(f"p{n},{2 if n < 5 else 10},{30 + n}\n" for n in range(6))
    assert read("id,claims,age\n" + rows).rows == 6
    with pytest.raises(InputError, match="--totals none"):
        read(content := column(2, 2, 2, 2, 2, 10))
    assert read(content, totals="none").rows == 6


def test_a_marker_can_be_for_one_column(read):
    content = "id,wait,calls,z\n1,999,999,?\n2,3,1400,1.125\n3,5,20,2.250\n"
    with pytest.raises(InputError, match="--na=wait=999,"):
        read(content)
    assert read(content, na=["WAIT=999", "z=?"]).frame.row(0) == (None, 999, None)
    assert "names no column" in read(column(0, 1, 2), na=["y=0"]).notes[0]


def test_one_run_reports_every_fault(read):
    rows = "".join(f"{n or 1},name {n},{n or 'few'},03/04/2021\n" for n in range(30))
    with pytest.raises(InputError) as refusal:
        read("id,name,x,day\n" + rows)
    causes = ["'1'", "names or notes", "not a number", "day or the month"]
    faults = str(refusal.value).splitlines()
    assert all(cause in fault for cause, fault in zip(causes, faults, strict=True))
