"""What common exports leave in a table, each of which once gave a wrong result or a wrong cause."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from colonnade.tables import read_table
from colonnade_core.errors import InputError

AGES = [20 + n * 7 % 31 for n in range(30)]


def table_with(cells, name="x"):
    """Return 30 rows, in which `cells` repeat."""
    column = [str(cells[n % len(cells)]) for n in range(30)]
    return pl.DataFrame({"id": range(100, 130), "age": AGES, name: column}).write_csv()


def categories(table):
    return table.schema.columns[-1].categories


@pytest.mark.parametrize(
    ("name", "least", "most"), [("iban", 10**11, 10**12), ("account_no", 1, 10**6)]
)
def test_a_leftover_numeric_id_is_refused_unless_it_is_called_a_number(read, name, least, most):
    content = table_with(np.random.default_rng(0).integers(least, most, 30), name)
    with pytest.raises(InputError, match=f"'{name}'.*like an ID.*--drop.*--numeric"):
        read(content)
    assert read(content, numeric=[name]).schema.width == 2


def test_amounts_that_all_differ_are_numbers(read):
    amounts = np.random.default_rng(0).lognormal(18, 2, 30).astype(int)
    assert read(table_with(amounts)).frame["x"].to_list() == amounts.tolist()


def test_codes_with_leading_zeros_are_categories_wherever_the_zeros_come(read):
    content = "id,zip\n" + "".join(f"{n},{90210 if n < 300 else '02134'}\n" for n in range(320))
    assert categories(read(content)) == ("02134", "90210")
    assert read(content, numeric=["zip"]).frame["zip"][-1] == 2134
    assert read(table_with(["01", "12"])).frame["x"].head(2).to_list() == [1, 12]


@pytest.mark.parametrize("placeholder", ["9999-12-31", "0001-01-01", "9999-12-31 23:59:59"])
def test_the_ends_of_the_calendar_are_missing_and_counted(read, placeholder):
    table = read(table_with(["2021-05-06", placeholder, "1931-02-03"]))
    assert table.frame["x"].head(3).to_list() == [datetime(2021, 5, 6), None, datetime(1931, 2, 3)]
    assert f"'x' has 10 placeholders such as {placeholder[:10]}, read as missing." in table.notes


@pytest.mark.parametrize("placeholder", ["999999999", "-999", "-9999.9"])
def test_a_far_number_of_nines_is_named_to_the_owner(read, placeholder):
    content = table_with([12, 40.5, placeholder])
    with pytest.raises(InputError, match=f"like a placeholder.*--na=x={placeholder},"):
        read(content)
    assert read(content, na=[placeholder]).frame["x"].null_count() == 10
    assert read(content, numeric=["x"]).frame["x"][2] == float(placeholder)


def test_a_price_of_nines_is_a_price(read):
    assert read(table_with([199, 499, 999])).frame["x"].max() == 999


@pytest.mark.parametrize(
    "row",
    [
        f"总计,{sum(AGES)},",
        f"Gesamt 2024,{sum(AGES)},a",
        f"999,{sum(AGES)},a",
        f"Moyenne,{np.mean(AGES):.3f},a",
        "Итого,5000,a",
        "Unaudited,,",
    ],
)
def test_a_summary_row_is_refused_in_any_language(read, row):
    header, rows = table_with("ab").split("\n", 1)
    with pytest.raises(InputError, match=r"line 32.*totals"):
        read(f"{header}\n{rows}{row}\n")
    with pytest.raises(InputError, match=r"line 2,.*totals"):
        read(f"{header}\n{row}\n{rows}")


def test_an_ordinary_row_with_an_unusual_id_is_kept(read):
    assert read(table_with("ab") + "admin,33,a\n").rows == 31


@pytest.mark.parametrize("seed", range(4))
def test_small_counts_are_not_taken_for_totals(read, seed):
    generator = np.random.default_rng(seed)
    for values in (generator.integers(-1, 2, 40), generator.poisson(0.08, 40)):
        assert read(pl.DataFrame({"id": range(40), "x": values}).write_csv()).rows == 40


def test_a_console_s_rule_and_footer_are_named(read):
    with pytest.raises(InputError, match=r"line 2 is a rule of dashes.*rows affected"):
        read(table_with("ab").replace("\n", "\n--,---,-\n", 1) + "\n(30 rows affected)\n")


def test_na_among_codes_is_a_code(read):
    table = read(content := table_with(["DE", "NA", "", "KE"]))
    assert categories(table) == ("DE", "KE", "NA", None)
    assert read("id,age,x\n1,2,NA\n", schema=table.schema).frame["x"].to_list() == ["NA"]
    assert categories(read(table_with(["red", "NA", "blue"]))) == ("blue", "red", None)
    pooled = read(content, na=["NA"]).schema
    assert pooled.columns[-1].categories == ("DE", "KE", None)
    assert read(content, schema=pooled).frame["x"][1] is None


def test_a_full_width_spelling_joins_its_category(read):
    wide, brackets = "\uff30\uff52\uff4f", "甲\uff08乙\uff09"
    assert categories(read(table_with(["Pro", wide, brackets]))) == ("Pro", brackets)
    assert categories(read(table_with(["a b", "a\u00a0b", "a  b", "c"]))) == ("a b", "c")


def test_dates_as_sas_writes_them(read):
    table = read(table_with(["03FEB2021", "29Sep2019:14:30:00"]))
    assert table.frame["x"].head(2).to_list() == [
        datetime(2021, 2, 3),
        datetime(2019, 9, 29, 14, 30),
    ]


def test_an_accounting_dash_is_zero(read):
    assert read(table_with([" $1,200.50 ", " $-   ", "$ -"])).frame["x"][:3].to_list() == [
        1200.5,
        0,
        0,
    ]
    with pytest.raises(InputError, match=r"stands for zero.*--na=-"):
        read(table_with(["1.5", "2.5", "-"]))


def test_a_spreadsheet_s_errors_are_missing_in_any_language(read):
    table = read(table_with([1.5, "#DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", 2]))
    assert table.frame["x"].head(6).to_list() == [1.5, None, None, None, None, 2]


def test_quotes_escaped_with_a_backslash_are_read(read):
    table = read('id,x\n1,"9\\" nail"\n2,"a, \\"b\\", c\\\\"\n3,d\\e\n4,""\n')
    assert table.frame["x"].to_list() == ['9" nail', 'a, "b", c\\', "d\\e", None]
    assert read('id,x\n1,"C:\\a\\"\n2,"b"\n').frame["x"].to_list() == ["C:\\a\\", "b"]


def test_a_sheet_is_read_as_it_is_shown(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet("cover").merge_range("A1:A9", "Report")
        sheet, padded = book.add_worksheet("data"), book.add_format({"num_format": "00000"})
        sheet.write_blank("A1", None, padded)
        sheet.write_row("C2", ["Printed", "2025-02-03", "by", "sales"])
        sheet.write_row("C4", ["id", "branch", "zip", "amount"])
        sheet.write_column("C5", [7, 8, 9, 12345], padded)
        sheet.merge_range("D5:D7", "East")
        sheet.write("D8", "West")
        sheet.write_column("E5", [501, 501, 90210, 90210], padded)
        sheet.write_column("F5", [1.5, None, 3, 4])
    table = read_table(path)
    assert table.ids.to_list() == ["00007", "00008", "00009", "12345"]
    assert table.frame.rows() == [
        ("East", "00501", 1.5),
        ("East", "00501", None),
        ("East", "90210", 3),
        ("West", "90210", 4),
    ]


def test_the_owner_is_told_of_categories_that_may_be_one(read):
    (note,) = read(table_with(["Inc", "inc.", "Ltd"])).notes
    assert note.endswith("differ only in case or a period: 'Inc', 'inc.'.")
