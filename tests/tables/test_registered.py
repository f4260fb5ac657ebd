"""The scales of noisy jobs: close to the table's, and seldom moved by one row."""

import numpy as np
import polars as pl
import pytest

from colonnade.tables import Encoder, ReadOptions, measure, read_table
from colonnade.tables.registered import encoder, mean_squared_norm

ROWS = 2_000


@pytest.fixture
def read(tmp_path):
    def table_of(columns, schema=None, **options):
        pl.DataFrame(columns).write_parquet(path := tmp_path / "table.parquet")
        return read_table(path, ReadOptions(**options), schema=schema)

    return table_of


def mixed():
    random = np.random.default_rng(0)
    return {
        "age": random.normal(40, 12, ROWS),
        "offset": 1e12 + random.normal(0, 0.1, ROWS),
        "tiny": random.uniform(0, 1e-9, ROWS),
        "gappy": np.where(random.random(ROWS) < 0.3, np.nan, random.normal(5, 1, ROWS)),
        "income": random.lognormal(10, 2, ROWS),
        "debt": random.lognormal(3, 1, ROWS),
        "plan": random.choice(["a", "b", "c"], ROWS, p=[0.7, 0.25, 0.05]),
    }


@pytest.mark.parametrize("scaling", ["standard", "minmax", "none"])
def test_columns_are_centred_and_scaled_much_as_an_exact_fit_scales_them(read, scaling):
    table = read(mixed(), log="income", robust="debt")
    weights = {column.name: 0.25 if column.name == "age" else 1 for column in table.schema.columns}
    scales = measure(table)
    fitted = Encoder.from_json(encoder(scales, table.schema, scaling, weights).to_json())
    rows = fitted.transform(table)
    factors = {name: weight**0.5 for name, weight in weights.items()}
    exact = Encoder.fit(table, scaling, factors).transform(table)

    assert (np.abs(rows.mean(axis=0)) < 0.07 * rows.std(axis=0)).all()
    # The range leaves out the most extreme rows.
    assert rows.std(axis=0) == pytest.approx(exact.std(axis=0), 0.3 if scaling == "minmax" else 0.1)
    assert mean_squared_norm(scales, fitted) == pytest.approx((rows**2).sum(axis=1).mean(), 0.15)


def test_one_row_seldom_moves_a_figure_and_never_far(read):
    random = np.random.default_rng(1)
    columns = {f"x{j}": random.normal(0, random.uniform(1, 9), ROWS) for j in range(100)}
    before = measure(read(columns)).columns
    for value, most_moved in ((0.0, 3), (1e12, 40)):
        changed = {name: np.append(cells[1:], value) for name, cells in columns.items()}
        after = measure(read(changed)).columns
        assert sum(after[name] != before[name] for name in columns) <= most_moved
        for name in columns:
            assert after[name][0].deviation == pytest.approx(before[name][0].deviation, 0.1)
            assert after[name][0].range == pytest.approx(before[name][0].range, 0.2)


@pytest.mark.parametrize("options", [{}, {"log": "x"}, {"robust": "x"}])
def test_a_value_that_one_person_has_leaves_no_trace(read, options):
    found = [measure(read({"x": [0.0] * 199 + [x]}, **options)).columns for x in (7.0, -3e8)]
    assert found[0] == found[1]


@pytest.mark.parametrize("scaling", ["standard", "minmax", "none"])
@pytest.mark.parametrize("unit", [1e-300, 1, 1e306])
def test_no_value_is_too_large(read, scaling, unit):
    table = read({"x": np.arange(-100, 100) * unit})
    scales = measure(table)
    fitted = Encoder.from_json(encoder(scales, table.schema, scaling, {"x": 1e-4}).to_json())
    rows = fitted.transform(read({"x": [-1.7e308, 1.7e308]}, table.schema))
    assert np.isfinite([(rows**2).sum(), mean_squared_norm(scales, fitted)]).all()
    assert rows[0, 0] < 0 < rows[1, 0]


def test_a_lenient_reading_takes_an_unreadable_cell_as_missing(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,x\na,$1\nb,$2\nc,$3\nd,$4\ne,$6\n")
    schema = read_table(path).schema
    path.write_text("id,x\na,$1\nb,€2\nc,soon\nd,$4\ne,$6\n")
    table = read_table(path, schema=schema, lenient=True)
    assert table.frame["x"].to_list() == [1, None, None, 4, 6]
    assert table.unreadable == {"b", "c"}
