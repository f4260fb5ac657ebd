"""Each holder's least overlap, the business node's too, is checked before anything is learned."""

import polars as pl
import pytest

from colonnade_core.errors import PolicyError
from support.homes import customers
from support.parties import recording


@pytest.mark.parametrize("who", [[0, 2, 4, 6, 8, 10], [0, 2, 4, 6, 8, 11]])
def test_a_participant_that_lists_a_few_customers_learns_nothing_of_their_labels(homes, who):
    homes.add(
        "bank", customers("bank", range(500)).sort("id").with_columns(y=pl.int_range(500) % 2)
    )
    homes.add("telco", customers("telco", who), min_rows=1, max_ratio=10_000)
    log = recording()
    with pytest.raises(PolicyError, match=r"bank refuses.* at least 100 matched rows"):
        homes.run(label="y", classify={"k": [5]}, save_as="m", record=log)
    assert not {"ClassCount", "alignment verdict"} & {frame.step for _, frame in log[1]}


def test_the_business_nodes_least_overlap_can_be_lowered_and_binds_no_job_of_its_own(make_homes):
    homes = make_homes(ids=range(60))
    assert homes.run(data=homes.refs()[:1], cluster={"k": [3]}).summary.rows == 60
    for holder in homes.holders:
        homes.allow(holder, min_rows=60)
    assert homes.run(cluster={"k": [3]}).summary.rows == 60


@pytest.mark.parametrize("prober, other", [("bank", "telco"), ("telco", "bank")])
def test_a_lax_holders_own_limit_does_not_tell_it_who_is_a_customer(homes, prober, other):
    for target in (5, 5_000):  # The other holder has only the first.
        homes.add(prober, customers(prober, [1, 2, target]), min_rows=3, max_ratio=10_000)
        with pytest.raises(PolicyError, match=f"{other} refuses"):
            homes.run(cluster={"k": [2]})
