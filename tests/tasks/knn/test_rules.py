"""The language of label rules, and the order of classes."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.tables import ReadOptions, read_table
from colonnade.tasks.knn.labels import classes_of
from colonnade.tasks.knn.rules import MAX_CHARACTERS, parse
from colonnade_core.errors import InputError

FILE = """id,age,Job,^pay.*$,joined,code,debt
1,25,clerk,10.5,2020-01-05,1,30
2,40,retired,-3,2021-06-01,2,10
3,,clerk,0,2022-03-09,1,5
4,70,it's,1e3,2023-12-31,3,70
5,31,,7,2024-02-29,2,0
6,55,retired,2,2024-03-01,1,99
"""


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    (path := tmp_path_factory.mktemp("rules") / "bank.csv").write_text(FILE)
    return read_table(path, ReadOptions(categorical=("code", "job")))


def met(condition, table):
    frame = table.frame.with_columns(table.ids).filter(parse(condition, table))
    return "".join(frame["id"])


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("age > 30", "2456"),
        ("not age > 30", "1"),
        ("30<AGE<=55", "256"),
        ("age < debt", "16"),
        ('age > 30 AND job = "retired" or age == 25', "126"),
        ("age > 30 and (job != 'retired' or age == 25)", "4"),
        ("job == 'it''s'", "4"),
        ("job in ('clerk', 'pilot')", "13"),
        ("age not in (25, 40.0)", "456"),
        ("age is missing or job is missing", "35"),
        ("age is not missing", "12456"),
        ("age > 60 or job == 'clerk'", "134"),
        ("`^pay.*$` >= -.5e1 and `^pay.*$`<0", "2"),
        ('joined >= "2024-02-29"', "56"),
        ('joined in ("2020-01-05")', "1"),
        ("code == 2", "25"),
        ("otherwise", "123456"),
        (" or ".join(["age == 70"] * 700), "4"),
    ],
    ids=lambda text: text[:40],
)
def test_conditions_pick_the_rows_that_they_describe(table, condition, ids):
    assert met(condition, table) == ids


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("", "Expected a column"),
        ("agee > 3", "Did you mean 'age'"),
        ("age", "Expected a comparison"),
        ("age > 1,000", "found ','"),
        ("(age > 3", r"Expected '\)'"),
        ("age > 3 & debt > 3", "Expected 'and', 'or'"),
        ("age > 'old'", "holds numbers"),
        ("job > 'clerk'", "no order"),
        ("job == retired", "put quotes around"),
        ("job == age", "does not hold text"),
        ("joined > '31/01/2024'", "2024-01-31"),
        ("1 < 2", "needs a column"),
        ("__import__('os').getcwd()", "Expected"),
        ("(" * 40 + "age > 3" + ")" * 40, "nested 32 deep"),
        ("not " * 2000 + "age > 3", "nested 32 deep"),
        ("1" * MAX_CHARACTERS + "1", "10,000 characters"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_condition_is_refused_with_its_cause(table, condition, cause):
    with pytest.raises(InputError, match=cause):
        parse(condition, table)


WORDS = "age job joined ( ) , not and or in is missing == < 3 1e999 'x' '2020-01-05' ` ' otherwise"


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=7))
def test_any_text_is_a_condition_or_an_input_error(table, words):
    try:
        assert set(met(" ".join(words), table)) <= set("123456")
    except InputError as error:
        assert str(error)


@pytest.mark.parametrize("values", [[10, 9, -1, 2.5], ["b", "B", "é", "10", "9"]])
def test_classes_are_ordered_as_numpy_orders_them(values):
    ordered = [str(values[place]) for place in np.argsort(values)]
    assert classes_of(pl.Series([str(value) for value in values * 2])) == ordered
