"""Homes whose jobs run in one process."""

import pytest

from support.homes import Homes


@pytest.fixture
def make_homes(tmp_path_factory):
    made = []

    def make(holders=2, *, open_policy=False, ids=range(200), **grant):
        made.append(Homes(tmp_path_factory.mktemp("homes"), holders, open_policy=open_policy))
        made[-1].add_customers(ids, **grant)
        return made[-1]

    yield make
    for homes in made:
        homes.close()


@pytest.fixture
def homes(make_homes):
    """A bank and a telco with 200 customers in three groups, who consent to exact fits."""
    return make_homes()


@pytest.fixture
def open_homes(make_homes):
    return make_homes(open_policy=True)
