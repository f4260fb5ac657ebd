import json
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from colonnade.tables import Encoder, ReadOptions, Schema, read_table
from colonnade_core.errors import InputError

SCALINGS = ["standard", "minmax", "none"]
TRAINING = "id,x,plan,day\n1,1,a,1970-01-02\n2,,b,1970-01-04\n3,5,,\n4,9,01,1970-01-09\n"


def mixed_frame(rows=300):
    generator = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "small": generator.normal(size=rows) * 1e-9,
            "gaps": np.where(generator.random(rows) < 0.2, np.nan, generator.normal(5, 2, rows)),
            "large": generator.normal(size=rows) * 1e9,
            "plan": generator.choice(["a", "b", "c"], rows),
        }
    )


def encoded(table, scaling="standard"):
    return Encoder.fit(table, scaling).transform(table)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_encoding_equals_the_textbook_one_fitted_on_training_rows(read, scaling):
    table = read(mixed_frame().write_csv())
    training = np.arange(300) % 3 > 0
    encoder = Encoder.fit(table.take(training), scaling)

    frame = pd.DataFrame(mixed_frame().to_dict(as_series=False))
    numbers = frame[["small", "gaps", "large"]]
    numbers = numbers.fillna(numbers[training].mean())
    fitted = numbers[training]
    scaled = {
        "standard": (numbers - fitted.mean()) / fitted.std(ddof=0),
        "minmax": (numbers - fitted.min()) / (fitted.max() - fitted.min()),
        "none": numbers,
    }[scaling]
    indicators = pd.get_dummies(frame["plan"]).to_numpy(float)
    matrix = encoder.transform(table)
    assert encoder.names == ("small", "gaps", "large", "plan=a", "plan=b", "plan=c")
    assert_allclose(matrix, np.hstack([scaled, indicators]), rtol=1e-11, atol=1e-14)
    assert_allclose(encoder.originals(table), np.hstack([numbers, indicators]), rtol=1e-14)
    assert_allclose(encoder.unscale(matrix), encoder.originals(table), rtol=1e-11)


@pytest.mark.parametrize(
    ("offset", "size", "outlier"),
    [(1e12, 1e-2, 0), (0, 1e-300, 0), (0, 1e300, 0), (0, 1, 1e200), (-1e15, 1, 0)],
)
def test_standardising_hard_numbers_equals_exact_arithmetic(read, offset, size, outlier):
    values = offset + size * np.random.default_rng(1).normal(size=100)
    values[0] += outlier
    exact = [Fraction(value) for value in values]
    mean = sum(exact) / 100
    variance = sum((value - mean) ** 2 for value in exact) / 100
    expected = [float((v - mean) ** 2 / variance) ** 0.5 * (1 if v > mean else -1) for v in exact]
    table = read(pl.DataFrame({"x": values}).write_csv())
    assert_allclose(encoded(table)[:, 0], expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_row_order_format_and_division_of_columns_change_no_bit(read, tmp_path, scaling):
    frame = mixed_frame(5000)
    whole = encoded(read(frame.write_csv()), scaling)
    left = read(frame.select("small", "id").sample(fraction=1, shuffle=True, seed=1).write_csv())
    frame.drop("small").reverse().write_parquet(path := tmp_path / "b.parquet", row_group_size=77)
    parts = [encoded(left, scaling), encoded(read_table(path), scaling)]
    assert np.hstack(parts).tobytes() == whole.tobytes()


@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_column_constant_in_training_adds_nothing_for_any_row(read, scaling):
    table = read("id,x,gap,plan\n1,0.1,,a\n2,0.1,,a\n3,0.1,,a\n4,7,1,b\n5,8,2,b\n")
    encoder = Encoder.fit(table.take(np.arange(3)), scaling)
    assert_array_equal(encoder.transform(table), np.zeros((5, 4)))
    assert "'x', 'gap', 'plan=a', 'plan=b'" in encoder.notes[0]


def test_the_width_tells_a_partner_nothing_of_the_rows_that_matched(read):
    table = read(TRAINING)
    subsets = [np.array(rows) for rows in ([0], [2], [0, 1], [0, 1, 2, 3])]
    assert {Encoder.fit(table.take(rows), "standard").width for rows in subsets} == {6}
    grown = read(TRAINING + "5,1,rare,\n", schema=Schema.from_json(table.schema.to_json()))
    assert Encoder.fit(grown, "standard").width == 6


def test_new_rows_are_matched_by_name_and_read_as_in_training(read):
    encoder = Encoder.fit(read(TRAINING), "none")
    new = read("DAY,extra,Plan,id,X\n,?,01,a,\n1970-01-03,?,02,b,4\n", schema=encoder.schema)
    assert encoder.names == ("x", "plan=01", "plan=a", "plan=b", "plan=(missing)", "day")
    assert_array_equal(encoder.transform(new), [[5, 1, 0, 0, 0, 4], [4, 0, 0, 0, 0, 2]])
    assert new.count_unseen() == {"plan": 1}
    with pytest.raises(InputError, match=r"lacks 2 columns.*'plan', 'day'"):
        read("id,x\n1,2\n", schema=encoder.schema)
    with pytest.raises(InputError, match="'many' is not a number"):
        read("id,x,plan,day\n1,many,a,\n", schema=encoder.schema)


def test_a_new_value_that_overflows_is_refused(read):
    encoder = Encoder.fit(read("x\n0\n1e-200\n"), "standard")
    with pytest.raises(InputError, match="'x' has values too large"):
        encoder.transform(read("x\n1e200\n", schema=encoder.schema))


@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_stored_encoder_is_the_same_encoder(read, scaling):
    encoder = Encoder.fit(read(TRAINING), scaling)
    assert Encoder.from_json(encoder.to_json()) == encoder


def test_a_newer_or_damaged_format_is_refused(read):
    table = read(TRAINING)
    options = ReadOptions(id="key", na=("?",))
    assert ReadOptions.from_json(options.to_json()) == options
    for stored in (options, table.schema, Encoder.fit(table, "none")):
        with pytest.raises(InputError, match="Upgrade"):
            stored.from_json(json.dumps(json.loads(stored.to_json()) | {"version": 4}))
        with pytest.raises(InputError, match="damaged"):
            stored.from_json(stored.to_json()[:-5])


def test_a_column_registered_as_constant_is_never_trained_on(read):
    table = read("id,x,y\n1,1,5\n2,2,6\n", schema=read("id,x,y\n1,1,5\n2,2,5\n").schema)
    assert Encoder.fit(table, "standard").names == ("x",)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_log_and_robust_columns_equal_their_textbook_forms(read, scaling):
    money = np.random.default_rng(2).lognormal(5, 2, (200, 2)).round(2) - 20
    money[3] = np.nan
    frame = pd.DataFrame(money, columns=["a", "b"])
    table = read(frame.to_csv(index_label="id"), log=["A"], robust=["b"])
    training = np.arange(200) < 150
    encoder = Encoder.from_json(Encoder.fit(table.take(training), scaling).to_json())

    low, high = frame["b"][training].quantile([0.25, 0.75])
    changed = frame.assign(
        a=np.sign(frame["a"]) * np.log1p(frame["a"].abs()),
        b=frame["b"].clip(low - 1.5 * (high - low), high + 1.5 * (high - low)),
    )
    changed = changed.fillna(changed[training].mean())
    scaler = {"standard": StandardScaler(), "minmax": MinMaxScaler()}.get(scaling)
    expected = scaler.fit(changed[training]).transform(changed) if scaler else changed
    assert_allclose(encoder.transform(table), expected, atol=1e-12)
    originals = frame.fillna(frame[training].mean())
    assert_allclose(encoder.originals(table), originals)
    assert_allclose(encoder.transformed_columns(table)[1], originals["b"])
    assert encoder == Encoder.fit(table.take(training), scaling)


def test_a_robust_column_of_mostly_zeros_keeps_its_other_values_apart(read):
    values = [0] * 95 + [10, 20, 30, 40, 10**7]
    table = read("x\n" + "".join(f"{value}\n" for value in values), robust=["x"])
    assert encoded(table, "none")[94:, 0].tolist() == [0, 10, 20, 30, 40, 70]
    assert encoded(table).var() == pytest.approx(1)


def test_a_column_takes_one_kind_and_one_transform(read):
    for other in ("robust", "categorical"):
        with pytest.raises(InputError, match=f"both --log and --{other}"):
            read(TRAINING, log=["x"], **{other: ["x"]})
    with pytest.raises(InputError, match="'a' is not a number"):
        read(TRAINING, log=["plan"])


def test_the_second_stored_format_opens(read):
    options = ReadOptions.from_json(
        '{"version": 2, "id": "tel", "sql": "usage", "id_kind": "phone", "region": "GB", '
        '"numeric": [], "log": ["a"], "robust": ["b"]}'
    )
    assert (options.sql, options.region, options.log) == ("usage", "GB", ("a",))
    encoder = Encoder.from_json(
        '{"version": 2, "scaling": "standard", "schema": {"columns": ['
        '{"name": "a", "kind": "number", "categories": [], "transform": "log"}, '
        '{"name": "b", "kind": "number", "categories": [], "transform": "robust"}]}, "scales": ['
        '{"mean": 9, "origin": 1, "shift": 0, "spread": 2, "fill": 0, "log": true, "clip": null}, '
        '{"mean": 9, "origin": 1, "shift": 0, "spread": 2, "fill": 0, "log": false, "clip": [0, 5]}'
        "]}"
    )
    assert encoder.transform(read("a,b\n0,70\n", schema=encoder.schema)).tolist() == [[-0.5, 2]]
