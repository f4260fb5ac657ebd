"""Who learns what when participants check the classes' sizes on shares."""

import dataclasses

import numpy as np
import pytest

from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.errors import PolicyError, ProtocolError
from colonnade_core.link import ARBITER, LEADER
from support.parties import recording, run_parties
from support.transcripts import check_private, record


def checking(sizes, limits):
    labels = np.repeat(np.arange(len(sizes)), sizes)

    def check(link):
        own = labels if link.party == LEADER else None
        least = limits[link.party - 1] if link.party in link.participants else 0
        if class_sizes.must_refuse(link, len(labels), own, len(sizes), least):
            raise PolicyError(f"party {link.party} objects")
        return "allowed"

    return check


@pytest.mark.parametrize(("sizes", "limits"), [([10, 40, 11], (10, 0)), ([1, 1], (1, 0))])
def test_classes_that_are_large_enough_pass(sizes, limits):
    assert list(run_parties(checking(sizes, limits), 3).values()) == ["allowed"] * 4


@pytest.mark.parametrize(
    ("sizes", "limits", "objector"),
    [
        ([40, 11, 9], (9, 10, 0), 2),
        ([9, 40], (10, 10, 10), 1),
        ([30], (30, 0, 10**15), 3),
        ([1] * 5, (2, 2, 2), 1),
    ],
)
def test_only_the_first_objector_is_told(sizes, limits, objector):
    with pytest.raises(PolicyError, match=f"party {objector} objects"):
        run_parties(checking(sizes, limits), 4, record=(log := recording()))
    for party in (1, 2, 3, ARBITER):
        plain = [f.step for _, f in log[party] if f.step in ("announced", "class verdict")]
        assert plain == ["announced", *["class verdict"] * (party == objector)]


def test_a_participant_with_a_limit_does_not_believe_that_nobody_has_one():
    def deny(sender, receiver, frame):
        return dataclasses.replace(frame, payload=b"\0") if frame.step == "announced" else frame

    with pytest.raises(ProtocolError, match="skipped the check"):
        run_parties(checking([1, 40], (10,)), 2, tamper=deny)


def test_checking_opens_two_bits():
    runs = [record(checking(sizes, (10,)), 2) for sizes in ([200] * 3, [10, 90, 500])]
    check_private(*runs, plain={1: {"class verdict"}, ARBITER: {"class verdict"}})
    assert runs[0].revealed == [(1,), (1,)]
