"""A reading that lists the rows with a bad cell, as live scoring needs."""

import pytest

from colonnade.tables import Column, Schema, read_table
from colonnade_core.errors import InputError

SCHEMA = Schema((Column("spend", "number"), Column("joined", "date")))


def written(tmp_path, *lines):
    (path := tmp_path / "usage.csv").write_text("\n".join(["id,spend,joined", *lines]))
    return path


@pytest.mark.parametrize(
    "bad", ["ask 5%,2024-01-05", "inf,2024-01-05", "-,2024-01-05", "5,soon", "5,2024-02-31"]
)
def test_a_bad_cell_marks_its_own_row_alone(tmp_path, bad):
    path = written(tmp_path, f"c,{bad}", "a,1.5,2024-01-20", "d,,", "b,2,2024-03-01")
    table = read_table(path, schema=SCHEMA, lenient=True)
    assert table.unreadable == {"c"}
    assert table.frame["spend"].gather([0, 1, 3]).to_list() == [1.5, 2, None]
    assert table.frame["joined"].dt.day().gather([0, 1, 3]).to_list() == [20, 1, None]
    with pytest.raises(InputError, match="line 2"):
        read_table(path, schema=SCHEMA)


def test_a_column_that_is_mostly_unreadable_is_refused(tmp_path):
    path = written(tmp_path, "a,low,2024-01-20", "b,high,2024-01-20", "c,3,2024-01-20")
    with pytest.raises(InputError, match="not a number"):
        read_table(path, schema=SCHEMA, lenient=True)
