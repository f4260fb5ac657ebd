"""Training decides how each column is spelled, and a new row is read by that alone."""

import gzip
import random
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from colonnade.scoring.columns import from_columns, to_columns
from colonnade.tables import Encoder, ReadOptions, Schema, read_rows, read_table, save_frame
from colonnade_core.errors import InputError

ROWS = 6


def people(seed, mark):
    """Return text whose first row settles every spelling. The others could be read two ways."""
    generator = random.Random(seed)
    order = generator.choice(["%d/%m/%Y", "%m/%d/%Y"])
    yes, no = generator.choice([("TRUE", "FALSE"), ("Yes", "No"), ("t", "f")])
    rows = []
    for n in range(ROWS):
        day = date(generator.randint(1990, 2020), generator.randint(1, 12), 1 + n if n else 25)
        amount = generator.randint(1000, 9999)
        numbers = {
            "balance": f"{amount:,}" if n else "1,200.25",
            "price": f"${amount:,}" if n else "$9.50",
            "ratio": f"{amount / 1000:.3f}" if n else "0.5",
            "rate": f"{amount / 100}%",
        }
        swap = str.maketrans(".,", ",.") if mark == "," else {}
        rows.append(
            {
                "id": f"c{n}",
                **{name: text.translate(swap) for name, text in numbers.items()},
                "visits": ["3", "NA", "120"][n % 3],
                "joined": day.strftime(order),
                "born": (day - timedelta(6000)).strftime("%d-%b-%y"),
                "vip": [yes, no, ""][n % 3],
                "country": ["DE", "NA", "", "KE"][n % 4],
                "zip": ["00501", "90210"][n % 2],
                "code": ["a", "250", "b", f"250{mark}0", "c"][n % 5],
                "same": "5,300",
            }
        )
    return pl.DataFrame(rows)


def write(frame, form, path):
    if form in ",;\t|":
        frame.write_csv(path, separator=form)
    elif form == "gzip":
        path.write_bytes(gzip.compress(frame.write_csv().encode()))
    elif form == "parquet":
        frame.write_parquet(path)
    elif form == "frame":
        save_frame(frame.to_pandas(), path)
    elif form == "folder":
        path.mkdir()
        for number, part in enumerate(frame.iter_slices(4)):
            part.write_csv(path / f"{number}.csv")
    elif form == "xlsx":
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([frame.columns, *frame.rows()]):
                sheet.write_row(number, 0, row)
    else:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE people ({', '.join(frame.columns)})")
            marks = ", ".join("?" for _ in frame.columns)
            database.executemany(f"INSERT INTO people VALUES ({marks})", frame.rows())
    return path


QUICK = [",", ";", "\t", "|", "gzip", "parquet", "frame", "folder"]
IN_A_CHILD = [pytest.param(form, marks=pytest.mark.slow) for form in ("xlsx", "sqlite")]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("form", [*QUICK, *IN_A_CHILD])
def test_one_row_alone_encodes_as_it_did_in_its_table(tmp_path, form, mark):
    frame = people(form + mark, mark).with_columns(score=pl.int_range(ROWS) * 1.125)
    if form in (",", ";", "\t", "|", "gzip", "folder"):
        frame = frame.with_columns(pl.col("score").cast(pl.String).str.replace(r"\.", mark))
    table = read_table(write(frame, form, tmp_path / "all"))
    assert table.frame["balance"].min() >= 1000 and table.frame["ratio"].max() < 10
    assert table.frame["score"][1] == 1.125
    encoder = Encoder.from_json(Encoder.fit(table, "standard").to_json())
    for n, expected in enumerate(encoder.transform(table)):
        alone = read_table(write(frame[n], form, tmp_path / str(n)), schema=encoder.schema)
        call = from_columns([*to_columns(frame[n])])
        for new in (alone, read_rows(call, "call", ReadOptions(), encoder.schema)):
            assert_array_equal(encoder.transform(new)[0], expected)


def test_a_cell_in_another_spelling_is_refused_until_that_is_named(read):
    schema = read("id;x;day\n1;9,5;25/03/2021\n2;7;01/02/2021\n").schema
    new = "id,x,day\n1,1.234,03/04/2021\n2,2.5,03/25/2021\n"
    with pytest.raises(InputError, match=r"'2.5'.*--decimal.*\n.*'03/25/2021'.*--date-format"):
        read(new, schema)
    table = read(new, schema, decimal=".", date_format="%m/%d/%Y")
    assert table.frame.row(0) == (1.234, datetime(2021, 3, 4))


@pytest.mark.parametrize("stored", [False, True], ids=["whole numbers", "format 2"])
def test_other_new_rows_never_settle_what_training_left_open(read, stored):
    schema = read("id,x,day\n1,950,2021-03-25\n2,7,2021-02-01\n").schema
    if stored:
        schema = Schema.from_json(
            '{"version": 2, "columns": [{"name": "x", "kind": "number", "categories": []}, '
            '{"name": "day", "kind": "date", "categories": []}]}'
        )
    certain = "id;x;day\n1;2,5;25/03/2021\n"
    assert read(certain, schema).frame.row(0) == (2.5, datetime(2021, 3, 25))
    with pytest.raises(InputError, match=r"line 3.*--decimal.*\n.*line 3.*--date-format"):
        read(certain + "2;1.234;03/04/2021\n", schema)


@pytest.mark.parametrize(
    ("trained", "new"), [("5%", "5"), ("5%", "$5"), ("$5", "€5"), ("$5", "5%"), ("5", "5%")]
)
def test_a_new_cell_in_another_unit_is_refused(read, trained, new):
    schema = read(f"id,x\n1,{trained}\n2,{trained.replace('5', '7')}\n").schema
    with pytest.raises(InputError, match="one unit"):
        read(f"id,x\n1,{new}\n", schema)


@pytest.mark.parametrize("new", [("1", "0"), ("1.0", "0.0"), ("t", "f"), ("YES", "no")])
@pytest.mark.parametrize("trained", [("TRUE", "FALSE"), ("Y", "N")])
def test_true_and_false_are_known_in_any_spelling(read, trained, new):
    training = read("id,vip\n1,{}\n2,{}\n".format(*trained))
    assert read("id,vip\n1,{}\n2,{}\n".format(*new), training.schema).frame.equals(training.frame)


def test_markers_of_missing_values_are_kept_with_the_column(read):
    schema = read("id,x,y\n1,999,999\n2,3,500\n3,4,700\n", na=["x=999"]).schema
    assert read("id,x,y\n1,999,999\n", schema).frame.row(0) == (None, 999)


def test_no_new_row_is_taken_for_totals(read):
    schema = read("id,x\n1,2\n2,3\n").schema
    assert read("id,x\n1,2\n2,3\nAnn,5\n", schema).rows == 3
