"""Who learns what when participants check the labelled rows and the classes' sizes on shares."""

import numpy as np
import pytest

from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.errors import PolicyError
from colonnade_core.link import ARBITER, LEADER
from support.parties import recording, run_parties
from support.transcripts import check_private, record


def checking(sizes, limits, least_rows=0):
    def check(link):
        link.declarations.declare(*class_sizes.disclosures(link.holders))
        own = np.array(sizes) if link.party == LEADER else None
        least = limits[link.party - 1] if link.party in link.participants else 0
        if short := class_sizes.shortfall(link, 1023, own, least_rows, least):
            raise PolicyError(f"party {link.party} objects to the {short}")
        return "allowed"

    return check


@pytest.mark.parametrize(
    ("sizes", "limits"), [([10, 40, 11], (10, 0)), ([1, 1], (1, 0)), ([1023], (0, 1023))]
)
def test_classes_that_are_large_enough_pass(sizes, limits):
    assert list(run_parties(checking(sizes, limits, sum(sizes)), 3).values()) == ["allowed"] * 4


@pytest.mark.parametrize(
    ("sizes", "limits", "objector"),
    [
        ([40, 11, 9], (9, 10, 0), 2),
        ([9, 40], (10, 10, 10), 1),
        ([30], (30, 0, 10**15), 3),
        ([0, 30], (0, 10**15, 0), 2),
        ([1] * 5, (2, 2, 2), 1),
    ],
)
def test_only_the_first_objector_is_told(sizes, limits, objector):
    with pytest.raises(PolicyError, match=f"party {objector} objects to the class"):
        run_parties(checking(sizes, limits), 4, record=(log := recording()))
    for party in (1, 2, 3, ARBITER):
        plain = [f.step for _, f in log[party] if f.step in ("announced", "class verdict")]
        assert plain == ["class verdict"] * (party == objector)


def test_too_few_labelled_rows_are_refused():
    with pytest.raises(PolicyError, match="party 1 objects to the rows"):
        run_parties(checking([50, 49], (10,), 100), 2)


def test_checking_opens_two_bits():
    runs = [record(checking(sizes, (10,), 100), 2) for sizes in ([200] * 3, [10, 90, 400])]
    check_private(*runs, plain={1: {"class verdict"}, ARBITER: {"class verdict"}})
    assert runs[0].revealed == [((1, 2), 1)]
