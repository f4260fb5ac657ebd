"""The budget of bits, as jobs meet it."""

import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import polars as pl
import pytest

from colonnade.business.pages import pages
from colonnade.home import Consent, Home
from colonnade.home.policy.ledger import Price
from colonnade.jobs.steps.account import Odds
from colonnade.report import text
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade_core.errors import InputError, NodeError, PolicyError
from colonnade_core.link import LEADER
from support.homes import customers
from support.parties import recording

FOUR = {"k": [4], "max_iter": 2, "init": "INIT_RANDOM"}  # Two bits a person.


def used(homes, holder="telco"):
    """Return the people answered, the most bits for one of them, and the summary bits."""
    ledger = homes[holder].ledger
    return *ledger.people("bank"), ledger.account("bank").summary_bits


def answered(outcome):
    return outcome.rows.drop_nulls()["ids"].to_list()


def names(numbers):
    return [f"c{number:05}" for number in numbers]


def test_a_job_is_charged_at_most_what_its_dry_run_states(homes):
    dry = homes.run(cluster=FOUR, dry_run=True).summary
    assert used(homes) == (0, 0, 0)
    summary = homes.run(cluster=FOUR).summary
    charge = summary.holders[1].charge
    assert dry.bits_per_person == charge.bits_per_person == 2 and charge.people == 200
    assert charge.summary_bits == pytest.approx(1 + 7, abs=0.03)  # Steps, a score.
    assert charge.summary_bits < dry.summary_bits < charge.summary_bits + 2
    assert used(homes) == (200, 2, pytest.approx(charge.summary_bits))
    assert charge.summary_bits_left == pytest.approx(2000 - charge.summary_bits)
    assert homes.audit("telco")[-1]["details"]["charged"]["people"] == 200
    spec = JobSpec(cluster=FOUR)
    assert "telco charged 2 bits each for 200 people" in text.describe(spec, summary)
    spec.dry_run = True
    assert f"up to 2 bits a person, and {dry.summary_bits:.1f} summary bits" in text.describe(
        spec, dry
    )


def test_eight_bits_are_all_whatever_the_route(homes):
    homes.run(cluster=FOUR, save_as="segments")
    homes.add_customers(range(200), "other")
    homes.run(data=homes.refs("other"), predict={"model": "segments"})
    homes["telco"].datasets.remove("data")
    homes.add_customers(range(200))
    homes.restart()
    homes.run(cluster=FOUR | {"method": "METHOD_KMEDOIDS"})
    homes.add("bank", customers("bank", range(200)).with_columns(y=pl.Series([0, 1, 2, 3] * 50)))
    homes.run(label="y", classify={"k": [1], "query": homes.refs("other")})
    assert used(homes)[:2] == (200, 8)

    before = used(homes)
    with pytest.raises(PolicyError, match=r"(?s)8 bits of answers.*update data .*--renew"):
        homes.run(cluster=FOUR, seed=1, record=(record := recording()))
    assert "masked" not in {frame.step for _, frame in record[LEADER]}, "before the work"
    assert used(homes) == before
    assert homes.run(cluster=FOUR | {"scores_only": True}).summary.cluster.scores
    homes["telco"].ledger.renew("bank")
    assert len(answered(homes.run(cluster=FOUR, seed=1))) == 200


@pytest.mark.parametrize("holders", [2, 3])
def test_people_without_bits_are_named_and_the_rest_are_answered(make_homes, holders):
    homes = make_homes(holders)
    last = homes.holders[-1]
    homes.allow(last, bits_per_person=2)
    homes.add("bank", customers("bank", range(120)))
    homes.run(cluster=FOUR)
    homes.add("bank", customers("bank", range(200)))
    outcome = homes.run(cluster=FOUR)

    assert outcome.rows["ids"].to_list() == names(range(200))
    assert answered(outcome) == names(range(120, 200))
    summary = outcome.summary
    assert (summary.withheld, sum(summary.cluster.sizes)) == (120, 80)
    assert (
        "dataset update data --allow bank --limit bits-per-month=2 "
        in summary.holders[-1].charge.remedy
    )
    [page] = pages(outcome.rows, arrow=False)
    assert (page.rows.withheld, len(page.rows.clusters)) == (names(range(120)), 80)
    # Nobody pays for an answer that another holder withheld.
    assert {used(homes, holder)[:2] for holder in homes.holders[1:]} == {(200, 2)}

    homes.allow(last, bits_per_person=4)
    again = homes.run(cluster=FOUR)
    assert again.rows[120:].equals(outcome.rows[120:]) and len(answered(again)) == 200
    assert again.summary.holders[-1].charge.people == 120


def test_an_unchanged_rerun_is_free_and_any_change_is_not(homes):
    first, cost = homes.run(cluster=FOUR), used(homes)
    homes.restart()
    again = homes.run(cluster=FOUR, save_as="segments", purpose="Check it")
    assert again.rows.equals(first.rows) and again.summary.holders[1].charge.repeated
    assert used(homes) == cost

    homes.allow("telco", bits_per_person=100)
    nudged = {name: customers(name, range(200)).with_columns(x=1.0) for name in homes.holders}
    changes = [
        lambda: homes.run(cluster=FOUR, seed=1),
        lambda: homes.run(cluster=FOUR | {"tol": 0.5}),
        lambda: homes.run(cluster=FOUR, label="bank_0"),
        lambda: homes.run(cluster=FOUR, label="bank_1"),
        lambda: homes.add("bank", nudged["bank"]) or homes.run(cluster=FOUR),
        lambda: homes.add("telco", nudged["telco"], bits_per_person=100) or homes.run(cluster=FOUR),
    ]
    for count, change in enumerate(changes, 2):
        change()
        assert used(homes)[1] == 2 * count


def cutting_at(step, sender, after=0):
    seen = Counter()

    def tamper(source, target, frame):
        seen[source, frame.step] += 1
        if seen[sender, step] > after:
            raise NodeError("The link is cut.")
        return frame

    return tamper


def test_a_failed_job_costs_what_it_opened_and_is_not_free_to_repeat(homes):
    with pytest.raises(NodeError):
        homes.run(cluster=FOUR | {"max_iter": 256}, tamper=cutting_at("share", 1))
    assert used(homes) == (0, 0, pytest.approx(8, abs=0.01)), "the iterations, and no answer"
    assert homes["telco"].budgets.spent("data", "bank").jobs == 1
    homes.run(cluster=FOUR, save_as="segments", seed=1)
    with pytest.raises(NodeError):
        homes.run(predict={"model": "segments"}, tamper=cutting_at("masked", 1))
    assert homes["telco"].budgets.spent("data", "bank").queries == 0 and used(homes)[1] == 2
    with pytest.raises(NodeError):
        homes.run(predict={"model": "segments"}, tamper=cutting_at("result", 1))
    assert not homes.run(predict={"model": "segments"}).summary.holders[1].charge.repeated
    assert used(homes)[1] == 6


@pytest.mark.parametrize("dry_run", [False, True])
def test_too_few_summary_bits_refuse_the_job_before_the_work(homes, dry_run):
    homes.allow("telco", summary_bits=17)
    with pytest.raises(PolicyError, match="17 bits of summaries"):
        homes.run(cluster=FOUR, dry_run=dry_run)
    assert used(homes) == (0, 0, 0)


def test_an_error_that_a_partners_value_causes_is_paid_for(homes):
    homes.run(cluster=FOUR, save_as="segments")
    before = used(homes)[2]
    far = pl.when(pl.col("id") == "c00003").then(1e15).otherwise(0)
    homes.add("telco", customers("telco", range(200)).with_columns(telco_0=far), "new")
    homes.add("bank", customers("bank", range(200)), "new")
    with pytest.raises(InputError, match="too far outside"):
        homes.run(predict={"model": "segments"}, data=homes.refs("new"))
    assert used(homes)[2] - before >= 10


def test_a_bound_on_unscaled_values_is_charged(homes):
    homes.allow("telco", consents=frozenset({Consent.UNSCALED}))
    plain, unscaled = (homes.run(cluster=FOUR, scaling=scaling).summary for scaling in (1, 3))
    assert unscaled.holders[1].charge.summary_bits > plain.holders[1].charge.summary_bits + 11


def test_an_error_that_an_unscaled_value_causes_is_paid_for(homes):
    huge = pl.when(pl.col("id") == "c00003").then(1e200).otherwise("telco_0")
    homes.allow("telco", consents=frozenset({Consent.UNSCALED}))
    frame = customers("telco", range(200)).with_columns(telco_0=huge)
    frame.write_csv(homes["telco"].datasets.get("data").path)
    with pytest.raises(InputError, match="values beyond"):
        homes.run(cluster=FOUR, scaling="SCALING_NONE")
    assert used(homes)[2] >= 10


def test_an_honest_project_fits_the_defaults(make_homes):
    homes = make_homes(ids=range(400))
    bank = customers("bank", range(400))
    homes.add("bank", bank.with_columns(y=pl.col("bank_0") > bank["bank_0"].median()))
    explore = {"k": range(2, 9), "scores_only": True, "tol": 0.1}
    for seed in range(5):
        assert not len(homes.run(cluster=explore, label="y", seed=seed).rows)
    assert len(answered(homes.run(cluster={"k": [8], "all_scores": True}, label="y"))) == 400
    homes.run(classify={"k": range(1, 16), "holdout": 0.2}, label="y", save_as="risk")
    assert len(answered(homes.run(predict={"model": "risk"}))) == 400
    assert used(homes)[1] == 5


def test_the_prices_of_rare_bits_cover_every_way_that_they_can_fall():
    def weight(bits):
        odds, cost = Odds(), 0
        for bit in bits:
            cost += odds.prices()[bit]
            odds.note(np.array([bit]))
        return 2**-cost

    assert sum(map(weight, np.ndindex(*[2] * 8))) == pytest.approx(1)
    assert weight([0] * 400) > 0.99 and weight([1] * 400) > 2**-20


def hashes(numbers):
    return np.sort(np.array(list(numbers), np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def test_people_are_counted_as_a_plain_counter_would(homes):
    random, bits, predictions, short = Random(0), Counter(), Counter(), 0
    for job in range(60):
        people = hashes(random.sample(range(5000), random.randrange(1, 900)))
        price = Price(random.choice([1, 2, 0.5]), 8, random.choice("mn"), 3)
        lacking = homes["telco"].ledger.entry("bank", str(job)).pay_for(people, price)
        for place, person in enumerate(people.tolist()):
            over = bits[person] + price.bits > 8, predictions[price.model, person] == 3
            assert tuple(flags[place] for flags in lacking.values()) == over
            short += any(over)
            if not any(over):
                bits[person] += price.bits
                predictions[price.model, person] += 1
    assert short > 1000 and used(homes)[:2] == (len(+bits), max(bits.values()))


def test_jobs_at_once_cannot_overspend(homes):
    homes.allow("telco", bits_per_person=4)

    def answers(seed):
        try:
            return len(answered(homes.run(cluster=FOUR, seed=seed)))
        except PolicyError:
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(answers, range(4))) == 400
    charges = homes["telco"].ledger.charges().values()
    assert used(homes) == (200, 4, pytest.approx(sum(each.summary_bits for each in charges)))


def test_killed_processes_leave_the_ledger_exact(homes):
    script = """
import os, sys, numpy as np
from colonnade.home import Home
from colonnade.home.policy.ledger import Price
ledger, people = Home(sys.argv[1]).ledger, np.arange(50_000, dtype=np.uint64) << np.uint64(48)
for job in range(10**6):
    ledger.entry("bank", f"{os.getpid()}-{job}").pay_for(people, Price(1, 10**6))
    print(flush=True)
"""
    command, paid = [sys.executable, "-c", script, homes["telco"].path], 0
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    for child in children:
        with child:
            paid += len(child.stdout.readline() + child.stdout.readline())
            child.kill()
            paid += len(child.stdout.read())
    ledger = Home(homes["telco"].path).ledger
    jobs = len(ledger.charges())
    assert paid <= jobs <= paid + 2, "all that was acknowledged, and at most one more each"
    people = np.arange(50_000, dtype=np.uint64) << np.uint64(48)
    probe = ledger.entry("bank", "probe")
    assert not probe.shortfalls(people, Price(1, jobs + 1))["bits_per_person"].any()
    assert probe.shortfalls(people, Price(1, jobs))["bits_per_person"].all()
