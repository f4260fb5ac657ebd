"""Parquet's types, as Spark, pandas and pyarrow write them."""

import random
import uuid
from datetime import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from colonnade.tables import ReadOptions, read_table
from colonnade.tables.sources.opening import open_source
from colonnade_core.errors import InputError


@pytest.fixture
def read_column(tmp_path):
    def read_column(cells, options=None, **writing):
        pq.write_table(pa.table({"x": cells}), tmp_path / "a.parquet", **writing)
        return read_table(tmp_path / "a.parquet", options or ReadOptions())

    return read_column


def test_int96_dates_keep_any_year(read_column):
    days = [datetime(1500, 1, 2), datetime(2020, 1, 2, 3), None, datetime(2999, 3, 4)]
    table = read_column(days, use_deprecated_int96_timestamps=True, store_schema=False)
    assert table.frame["x"].to_list() == days


@pytest.mark.parametrize("zone", ["+05:30", "-03:30", "+01:00", "Asia/Kolkata"])
def test_instants_are_in_utc_whatever_their_zone(read_column, zone):
    table = read_column(pa.array([0, 3600], pa.timestamp("s", zone)))
    assert table.frame["x"].to_list() == [datetime(1970, 1, 1), datetime(1970, 1, 1, 1)]


def test_a_named_marker_is_missing_in_32_bits_too(read_column):
    table = read_column(pa.array([1.5, -999.9, 2], pa.float32()), ReadOptions(na=["-999.9"]))
    assert table.frame["x"].to_list() == [1.5, None, 2]


@pytest.mark.parametrize("store_schema", [True, False])
def test_uuids_are_ids_in_their_usual_spelling(read_column, store_schema):
    ids = [uuid.UUID(int=7), uuid.UUID(int=2**128 - 99)]
    cells = pa.array([each.bytes for each in ids], pa.uuid())
    table = read_column(cells, ReadOptions(id="x"), store_schema=store_schema)
    assert table.ids.to_list() == list(map(str, ids))


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "D", "W"])
def test_periods_are_their_first_days_or_named_as_periods(tmp_path, frequency):
    periods = pd.PeriodIndex(["1960-05-17", "2021-11-03", None], freq=frequency)
    pd.DataFrame({"x": periods}).to_parquet(path := tmp_path / "a.parquet")
    if frequency == "W":
        with pytest.raises(InputError, match=r"periods of frequency 'W-SUN'.*to_timestamp"):
            read_table(path)
    else:
        assert read_table(path).frame["x"].to_list() == [*periods[:2].to_timestamp(), None]


def test_text_with_shared_prefixes_is_read(read_column):
    ids = ["customer-1", "customer-2"]
    encoding = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    assert read_column(ids, ReadOptions(id="x"), **encoding).ids.to_list() == ids


def test_a_damaged_footer_is_read_or_refused_but_never_crashes(read_column, tmp_path):
    read_column([1.5, 2.5], store_schema=False)
    whole, generator, refused = (tmp_path / "a.parquet").read_bytes(), random.Random(0), 0
    for _ in range(150):
        data = bytearray(whole)
        data[generator.randrange(-200, 0)] = generator.randrange(256)
        (tmp_path / "a.parquet").write_bytes(data)
        try:
            read_table(tmp_path / "a.parquet")
        except InputError:
            refused += 1
    assert refused > 30


def test_a_nested_field_does_not_hide_a_column_of_its_name(tmp_path):
    ids, days = [uuid.UUID(int=1), uuid.UUID(int=2)], [datetime(1500, 1, 2), datetime(2999, 3, 4)]
    columns = {
        "before": [{"id": 1, "day": 2}] * 2,
        "id": pa.array([each.bytes for each in ids], pa.uuid()),
        "day": days,
        "after": [{"id": 1, "day": 2}] * 2,
        "after.day": [5, 6],
    }
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    table = read_table(path, ReadOptions(drop=["before", "after"]))
    assert table.ids.to_list() == list(map(str, ids))
    assert table.frame.rows() == [(days[0], 5), (days[1], 6)]


def test_bytes_that_hold_text_are_text(read_column):
    assert read_column(["Köln".encode(), None, b"Rome"]).frame["x"][0] == "Köln"
    assert read_column([b"1.5", b"2"]).frame["x"].to_list() == [1.5, 2]
    cards = pa.array([b"0000111122223333", b"4444555566667777"], pa.binary(16))
    assert read_column(cards, ReadOptions(id="x")).ids[0] == "0000111122223333"


@pytest.mark.parametrize("cells", [[b"ab", b"\xff\xfe"], [b"ab", b"\0\1"]])
def test_other_bytes_stay_bytes_in_every_row_group(tmp_path, cells):
    pq.write_table(pa.table({"x": cells}), path := tmp_path / "a.parquet", row_group_size=1)
    with open_source(path, ReadOptions()) as source:
        assert source.read(["x"], ["x"])[0]["x"].to_list() == cells


def test_integers_of_128_bits_keep_their_digits(tmp_path):
    ids = pl.Series("id", [7, 2**100], pl.Int128)
    ids.to_frame().write_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").ids.to_list() == ["7", str(2**100)]
