"""In tests, the clear engine passes a value at the edge of each promise, and stops the next."""

import numpy as np
import pytest

from colonnade_core.linalg.arrays import words
from colonnade_core.sharing import ClearEngine, Gather, functions, selection
from colonnade_core.sharing.functions import divide_by_counts
from support.engines import OUTPUTS

ENGINE, ONE, TABLE = ClearEngine(), words(1), words(range(64))


def sort(*keys, carried=0):
    return ENGINE.least([words([keys]), words([[carried] * len(keys)])], [4, 2], 1)


def mean(total, count):
    bounds = {"max_total": 100, "max_count": 20, "max_mean": 10}
    return divide_by_counts(ENGINE, words(total), words(count), **bounds)


def dot(terms):
    ones = np.ones((1, terms), np.uint64)
    return functions.wide_product(ENGINE, ones, ones.T, 0, np.matmul)


@pytest.mark.parametrize(
    ("promise", "operation", "kept", "broken"),
    [
        ("comparison's width", lambda x: ENGINE.is_negative(words(x), 4), 7, 8),
        ("comparison's width", lambda x: ENGINE.negative_part(words(x), 4), -8, -9),
        ("comparison's width", lambda x: ENGINE.is_below(ONE, [0, x], 4), 9, 10),
        ("spread", lambda x: selection.minimum(ENGINE, words([x, -(2**62)])), 2**62 - 1, 2**62),
        ("shifted value", lambda x: ENGINE.truncate(words(x), 1), 2**62 - 1, 2**62),
        ("shift's length", lambda x: ENGINE.truncate(ONE, x), 62, 63),
        ("several shifts", lambda x: ENGINE.truncate(ONE, np.array([x, 2])), 1, 0),
        ("widened value", lambda x: ENGINE.widen(words(x), 5), -13, -14),
        ("table's index", lambda x: ENGINE.look_up(words(x), TABLE, 6), 63, 64),
        ("table's index", lambda x: ENGINE.look_up(words(x), TABLE, 6), 0, -1),
        (
            "gather",
            lambda x: ENGINE.gather([Gather(0, 0, np.array([1, 0, x]), [TABLE], [6])]),
            2,
            1,
        ),
        ("sort key's width", lambda x: sort(1, x), 7, 8),
        ("sort key's width", lambda x: sort(1, x), 0, -1),
        ("distinct sort keys", lambda x: sort(3, 1, x), 2, 3),
        ("carried field", lambda x: sort(1, carried=x), 3, 4),
        ("outputs under test", lambda x: ENGINE.reveal(words(x), OUTPUTS.sized(4)), 3, 4),
        ("divisor", lambda x: functions.divide(ENGINE, ONE, words(x), 0), 0, -1),
        ("quotient", lambda x: functions.divide(ENGINE, words(x), ONE, 50), 256, 257),
        ("logarithm", lambda x: functions.log2(ENGINE, words(x)), 2**62 - 1, 2**62),
        ("exponent", lambda x: functions.exp2(ENGINE, words(x << functions.POINT)), 59, 60),
        ("count of terms", dot, 2**16, 2**16 + 1),
        ("total's bound", lambda x: mean(x, 20), -100, -101),
        ("count's bound", lambda x: mean(0, x), 20, 21),
        ("mean's bound", lambda x: mean(x, 0), 0, 1),
    ],
)
def test_the_edge_of_a_promise(promise, operation, kept, broken):
    operation(kept)
    with pytest.raises(AssertionError, match=promise):
        operation(broken)


def test_no_promise_is_evaluated_outside_tests(monkeypatch):
    monkeypatch.setattr(ClearEngine, "checks_promises", False)
    asked = []
    ENGINE.promise("anything", asked.append, ONE)
    assert not asked
