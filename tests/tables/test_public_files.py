"""Public files, as their authors saved them."""

import numpy as np
import pandas as pd
import pytest

from colonnade.tables import Encoder, ReadOptions, read_table
from colonnade_core.errors import InputError
from support.data import public_file


@pytest.mark.parametrize(
    ("name", "id", "label", "for_pandas", "shape"),
    [
        ("Telco-Customer-Churn.csv", "customerID", "Churn", {"na_values": " "}, (7043, 45)),
        ("bank.csv", None, "y", {"sep": ";"}, (4521, 51)),
        ("UCI_Credit_Card.csv", "ID", "default.payment.next.month", {}, (30000, 23)),
        ("ionosphere_scale_hetero_guest.csv", "sid", "label", {}, (351, 14)),
        ("ionosphere_scale_hetero_host.csv", "sid", None, {}, (351, 19)),
        ("default_credit_hetero_guest.csv.gz", "id", "y", {}, (30000, 13)),
        ("default_credit_hetero_host.csv.gz", "id", None, {}, (30000, 10)),
    ],
)
def test_a_public_file_encodes_as_with_pandas(name, id, label, for_pandas, shape):
    table = read_table(public_file(name), ReadOptions(id=id, label=label))
    encoder = Encoder.fit(table, "standard")

    frame = pd.read_csv(public_file(name), index_col=id, **for_pandas).sort_index()
    frame = frame.drop(columns=label or []).dropna(axis=1, how="all")
    numbers = frame.select_dtypes("number")
    numbers = numbers.fillna(numbers.mean())
    frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std(ddof=0)
    expected = pd.get_dummies(frame, prefix_sep="=", dtype=float)
    assert expected.shape == shape == (table.rows, encoder.width)
    assert np.allclose(encoder.transform(table), expected[list(encoder.names)], 0, 1e-11)


def test_the_wholesale_export_needs_its_encoding():
    path = public_file("wholesale-customers-trailing-columns.csv")
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)
    table = read_table(path, ReadOptions(encoding="cp1252", label="Channel"))
    assert (table.rows, table.schema.width) == (440, 7)


def test_the_file_of_repeated_ids_is_refused_with_counts_and_lines():
    with pytest.raises(InputError, match=r"2,139 rows have 569 distinct IDs.*lines 2, 3"):
        read_table(public_file("breast_hetero_guest_repeated_id.csv"))
