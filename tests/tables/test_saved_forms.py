"""A table gives the clean file's result however it was saved, or a message with the cause."""

import csv
import gzip
import io
import random
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter

from colonnade.tables import ReadOptions, column_names, limits, read_table
from colonnade.tables.sources import delimited
from colonnade_core.errors import InputError

CLEAN = """id,age,balance,city,joined
007,34,1250.5,Zürich,2021-03-14
7,51,-300.25,北京,2019-11-02
b,27,,Zürich,2022-07-25
"""
ROWS = list(csv.reader(io.StringIO(CLEAN)))
EXPECTED = [
    ("7", 51.0, -300.25, "北京", datetime(2019, 11, 2)),
    ("007", 34.0, 1250.5, "Zürich", datetime(2021, 3, 14)),
    ("b", 27.0, None, "Zürich", datetime(2022, 7, 25)),
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def contents(table):
    return pl.DataFrame([table.ids, *table.frame]).rows()


def lines(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


FORMS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "bom and quotes": "\ufeff" + lines([f'"{cell}"' for cell in row] for row in ROWS),
    "crlf": lines(ROWS, end="\r\n"),
    "cr": lines(ROWS, end="\r"),
    "doubled line ends": lines(ROWS, end="\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "tabs": lines(ROWS, "\t"),
    "bars": lines(ROWS, "|"),
    "decimal commas": SEMICOLONS,
    "grouped thousands": SEMICOLONS.replace("1250", "1.250"),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "spaces": lines(ROWS, " , "),
    "spaces before quotes": lines(([f'"{cell}"' for cell in row] for row in ROWS), ", "),
    "empty rows": "\n" + CLEAN.replace("\nb", "\n,,,,\n\n  \nb") + ",,,,\n\n",
    "title": "Customers, by branch\n\nExported 2024\n" + CLEAN,
    "comments": "# Customers\n# a, b, c, d, e, f\n" + CLEAN,
    "padded title": "Customers,,,,\nExported,2024-01-01,,,\n,,,,\n" + CLEAN,
    "upper-case names": CLEAN.replace("id,age", "ID,AGE"),
    "id last": lines(row[1:] + row[:1] for row in ROWS),
    "rows reversed": lines([ROWS[0], *ROWS[:0:-1]]),
    "trailing separators": lines(ROWS, end=",,\n"),
    "separator after rows": lines(ROWS[:1]) + lines(ROWS[1:], end=",\n"),
    "separator after header": lines(ROWS[:1], end=",\n") + lines(ROWS[1:]),
    "pandas index": lines([str(n - 1) if n else "", *row] for n, row in enumerate(ROWS)),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "NA": CLEAN.replace(",,", ",NA,"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_text_file_reads_as_the_clean_one(read, form):
    assert contents(read(FORMS[form])) == EXPECTED


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_until_it_is_named(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert contents(read(CLEAN.encode(encoding), encoding=encoding)) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "Sales\n\na,b\n1,2\n3,4\n",
        "Sales,,\nExported,today,\na,b,c\n1,2,x\n3,4,y\n",
        ",a,b\n0,1,2\n1,3,4\n",
        "Unnamed: 0,a,b\n0,1,2\n1,3,4\n",
        "2020,2021\n1,2\n3,4\n",
    ],
)
def test_the_header_is_found_without_an_id_column(read, content):
    assert read(content).frame[:, :2].rows() == [(1, 2), (3, 4)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,x\n", "a header and no rows"),
        ("1.5,2\n3,4\n", "no header"),
        ("id,x,y\n1,2,3\n2,4\n3,5,6\n", "line 3: the row has 2 cells and the header has 3"),
        ("id,x\n1,2\n\n2,4,5\n", "line 4: the row has 3 cells"),
        ("id,x,y\n1,2,3\n2,4,5\n3", "line 4: the row has 1 cell"),
        ('id,x\n1,a\n2,"b\n3,c\n4,d\n', "line 3: a quoted cell does not end"),
        ('id,x\n1,"a\n2,"b"\n3,c\n', "line 2: a quoted cell does not end"),
        ('id,t,x\n1,"a\nb",1\n2,a,2\n3,a,?\n4,a,4\n', "line 5, column 'x'"),
        ("a,b,c\n1,2,3\n4,5,6,7,8,9,10\n", "line 3: the row has 7 cells"),
        ("a b c\n1 2 3\n4 5 6\n", "with spaces"),
        ("id,x\n1,2\n2,3\n\nSource: our survey,\n", "line 5.*a note under the table"),
        ("id,x,x\n1,2,3\n", "several columns named 'x'"),
        ("id,x\n1,2\n2,3\nTotal,5\n", "line 4.*row of totals"),
        ("id,x\n1,2\nid,x\n2,3\n", "line 3.*repeats the header"),
        (b"id,x\n1,a\n2,\xe9\n", r"not UTF-8 text \(line 3\)"),
        (gzip.compress(CLEAN.encode())[:-9], "cut off or damaged"),
        ("id,x\n1,a\0\n", "line 2 holds a NUL byte"),
        (b"PAR1 and no more", "not a Parquet file"),
        (b"PK\3\4 and no more", "not an xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "Save it as plain xlsx"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(content)
    assert "table.csv" in str(refusal.value)
    assert refusal.value.public is None


def test_a_value_that_reads_id_is_no_header(read):
    table = read("state,size\nID,small\nOR,large\n")
    assert table.frame.rows() == [("ID", "small"), ("OR", "large")]


def test_a_name_that_polars_takes_for_a_pattern_is_only_a_name(read):
    assert read("id,*,^a$,b\n1,2,u,3\n2,4,v,5\n", drop=["^a$"]).frame.rows() == [(2, 3), (4, 5)]


def test_wrong_options_are_named(read, tmp_path):
    with pytest.raises(InputError, match=r"no column 'agee' for --drop\. Did you mean 'age'"):
        read(CLEAN, drop=["agee"])
    with pytest.raises(InputError, match="'klingon' is unknown"):
        read(CLEAN, encoding="klingon")
    with pytest.raises(InputError, match=r"Cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv")


def test_a_quote_inside_a_cell_loses_no_rows(read):
    table = read('id,screen\n1,5" wide\n2,small\n3,5" wide\n4,small\n')
    assert table.frame["screen"].to_list() == ['5" wide', "small"] * 2


@pytest.mark.parametrize("seed", range(8))
def test_any_cut_into_blocks_reads_what_the_csv_module_wrote(read, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(delimited, "BLOCK", generator.randint(1, 120))
    texts = ["a", "b,c", 'say "hi"', "two\nlines", "x;y", "1\n2,3,4\n5", None]
    rows = [
        (str(n), generator.choice([None, generator.uniform(-9, 9)]), generator.choice(texts))
        for n in range(40)
    ]
    file = io.StringIO()
    quoting = generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(file, quoting=quoting).writerows([("id", "x", "text"), *rows])
    assert contents(read(file.getvalue())) == rows


@pytest.mark.parametrize(("late", "value"), [("1.5", 1.5), ("NA", None), ('"1,200.5"', 1200.5)])
def test_a_late_cell_is_read_in_a_column_that_began_as_integers(read, monkeypatch, late, value):
    monkeypatch.setattr(delimited, "BLOCK", 4000)
    table = read("id,x\n" + "".join(f"{n},{n}\n" for n in range(2000)) + f"2000,{late}\n")
    assert table.frame["x"].to_list() == [*range(2000), value]


def test_parquet_reads_as_the_clean_file(tmp_path):
    frame = pl.DataFrame(EXPECTED, ROWS[0], orient="row").reverse()
    frame = frame.cast({"age": pl.Int8, "joined": pl.Date, "city": pl.Categorical})
    frame.write_parquet(path := tmp_path / "table [1].parquet")
    assert contents(read_table(path)) == EXPECTED
    assert column_names(path) == ROWS[0]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


def test_a_workbook_reads_as_the_clean_file(tmp_path):
    rows = [[], ["Customers"], [], ROWS[0], *EXPECTED[:2], [], EXPECTED[2]]
    path = workbook(tmp_path / "book.xlsx", notes=[["Read me"], ["first"]], data=rows, spare=[])
    assert contents(read_table(path)) == EXPECTED


def test_a_workbook_keeps_every_digit_and_names_rows(tmp_path):
    long = "123456789012345678"
    rows = [["id", "x", "y"], [long, 1.23456789012e-7, 1e-12], [2, 0.5, "NA"], [3, 2, 3]]
    assert contents(read_table(workbook(tmp_path / "a.xlsx", data=rows))) == [
        ("2", 0.5, None),
        ("3", 2, 3),
        (long, 1.23456789012e-7, 1e-12),
    ]
    with pytest.raises(InputError, match=r"row 6.*only 15 digits"):
        read_table(workbook(tmp_path / "b.xlsx", data=[[], *rows, [1.2345678901234567e17, 1, 1]]))


def test_two_sheets_of_data_need_a_choice(tmp_path):
    path = workbook(
        tmp_path / "book.xlsx",
        old=[["id", "day"], [1, date(2020, 1, 2)]],
        new=[["id", "day"], [2, date(2021, 3, 4)]],
    )
    with pytest.raises(InputError, match="--sheet"):
        read_table(path)
    assert contents(read_table(path, ReadOptions(sheet="NEW"))) == [("2", datetime(2021, 3, 4))]


@pytest.mark.parametrize(
    ("module", "limit", "what"),
    [
        (limits, "MAX_ROWS", "rows"),
        (limits, "MAX_COLUMNS", "columns"),
        (delimited, "MAX_BYTES", "bytes"),
    ],
)
def test_a_table_past_a_limit_is_refused(read, monkeypatch, module, limit, what):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match=f"limit of 2 {what}"):
        read(gzip.compress(CLEAN.encode()))
