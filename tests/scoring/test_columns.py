"""A call's cells mean what the same cells do in a file."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

from colonnade.scoring.columns import from_columns, to_columns
from colonnade.tables import ReadOptions, read_rows, read_table


@pytest.mark.parametrize(
    "cells",
    [
        [date(2024, 1, 31), date(2024, 2, 1)],
        [datetime(2024, 1, 31), datetime(2024, 1, 31, 8, 30)],
        [Decimal("1.50"), Decimal("2.00")],
        [7, 10],
        [0.25, 3.0],
        [True, False],
    ],
    ids=lambda cells: type(cells[0]).__name__,
)
def test_typed_cells_find_their_categories(tmp_path, cells):
    frame = pl.DataFrame({"id": ["a", "b", "c"], "x": [*cells, None]})
    frame.write_parquet(tmp_path / "table.parquet")
    options = ReadOptions(categorical=("x",))
    table = read_table(tmp_path / "table.parquet", options)
    called = read_rows(from_columns([*to_columns(frame)]), "call", options, table.schema)
    assert called.frame.equals(table.frame) and table.frame["x"].count() == 2
