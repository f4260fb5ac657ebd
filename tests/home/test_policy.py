"""Every row of the policy table, and the budgets."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from colonnade.home import UNLIMITED, Consent, Facts, Grant, Home, Policy
from colonnade.home.policy.grants import objections
from colonnade_core.errors import InputError, PolicyError


def asking(*consents, **facts):
    return Facts(frozenset(map(Consent, consents)), **facts)


def allow(home, **terms):
    policy = Policy({"bank": Grant(**terms)})
    home.datasets.add("usage", "/secret/usage.csv", policy=policy, replace=True)
    return home.access("usage", "bank")


@pytest.mark.parametrize(
    "facts",
    [
        Facts(scaling="standard", k=5, rows=100),
        Facts(scaling="minmax", k=64, rows=1280),
        Facts(k=64),
        Facts(k=5, rows=320, classes=32, smallest_class=10),
    ],
)
def test_allow_alone_covers_shares_jobs_up_to_each_limit(facts):
    assert list(objections(Grant(), facts)) == []


@pytest.mark.parametrize(
    ("facts", "mend"),
    [
        (asking("exact"), "--consent exact"),
        (asking("paillier"), "--consent paillier"),
        (asking("permuted"), "--consent permuted"),
        (asking("unscaled"), "--consent unscaled"),
        (asking("drop"), "--consent drop"),
        (asking("align"), "--consent align"),
        (asking("init-ids"), "--consent init-ids"),
        (asking("probabilities"), "--consent probabilities"),
        (asking("neighbours"), "--consent neighbours"),
        (Facts(rows=99), "--limit min-rows=N"),
        (Facts(rows=0), "--limit min-rows=N"),
        (Facts(k=65, rows=10_000), "--limit max-k=N"),
        (Facts(k=6, rows=119), "--limit rows-per-k=N"),
        (Facts(classes=33), "--limit max-classes=N"),
        (Facts(classes=2, smallest_class=9), "--limit min-class-rows=N"),
        (asking("paillier", "init-ids"), "--consent paillier --consent init-ids"),
    ],
)
def test_a_refusal_names_the_node_and_a_command_that_lifts_it(admin, telco, facts, mend):
    with pytest.raises(PolicyError) as refusal:
        allow(telco).check(facts)
    told = refusal.value.public
    assert told.startswith("telco refuses") and "secret" not in told
    assert told.endswith(f"colonnade dataset update usage --allow bank {mend}")

    command = told.split("with: colonnade ")[1].replace("=N", "=99" if "max" in mend else "=0")
    admin(telco, command)
    telco.access("usage", "bank").check(facts)
    assert list(objections(UNLIMITED, facts)) == []


def test_one_consent_gives_no_other(telco):
    for given in Consent:
        access = allow(telco, consents=frozenset({given}))
        assert [consent for consent in Consent if access.allows(consent)] == [given]
    assert not any(map(allow(telco).allows, Consent))


def test_an_owner_can_register_one_scaling(telco):
    access = allow(telco, scalings=frozenset({"standard"}))
    access.check(Facts(scaling="standard"))
    with pytest.raises(PolicyError, match="not registered for minmax"):
        access.check(Facts(scaling="minmax"))


def test_a_lopsided_list_is_refused_by_its_limit(telco):
    told = allow(telco).refuse_over("max_ratio").public
    assert "at most 100 times the overlap" in told and "--limit max-ratio=N" in told


def test_a_partner_cannot_tell_a_forbidden_data_set_from_a_missing_one(telco):
    with pytest.raises(PolicyError) as missing:
        telco.access("usage", "insurer")
    allow(telco)
    with pytest.raises(PolicyError) as forbidden:
        telco.access("usage", "insurer")
    assert missing.value.public == forbidden.value.public


@pytest.mark.parametrize("name", ["../keys", "/etc/x", "a/b", "", ".", "a\n", "\0", "x" * 65])
def test_a_peers_name_for_a_data_set_never_becomes_a_path(telco, name):
    with pytest.raises(InputError, match="cannot name a data set"):
        telco.access(name, "bank")


def test_a_business_node_must_name_only_the_published_protocols(bank):
    bank.datasets.add("customers", "customers.csv")
    access = bank.access("customers", "bank")
    access.check(asking("neighbours", "unscaled", k=500, rows=3))
    with pytest.raises(PolicyError, match="update customers --consent permuted"):
        access.check(asking("permuted"))


def test_an_open_policy_allows_everything_and_counts_nothing(tmp_path):
    home = Home.create(tmp_path, "telco", "participant", open_policy=True)
    home.datasets.add("usage", "usage.csv")
    access = home.access("usage", "anyone")
    access.check(asking("paillier", rows=1, k=1))
    access.spend(jobs=10**6)
    assert not (tmp_path / "state.sqlite").exists()


@pytest.mark.parametrize(
    ("kind", "limit"), [("jobs", "jobs"), ("dry_runs", "jobs"), ("queries", "queries")]
)
def test_a_budget_survives_a_restart_and_renews_the_next_day(telco, wait_days, kind, limit):
    allow(telco, jobs_per_day=3, queries_per_day=3).spend(**{kind: 3})
    telco.close()
    access = Home(telco.path).access("usage", "bank")
    with pytest.raises(PolicyError, match=f"--limit {limit}-per-day=N"):
        access.spend(**{kind: 1})
    wait_days(1)
    access.spend(**{kind: 3})


def test_a_refused_or_only_checked_charge_costs_nothing(telco, wait_days):
    access = allow(telco, queries_per_day=2)
    access.spend(jobs=1, queries=2, check_only=True)
    access.spend(jobs=1, queries=1)
    for check_only in (True, False):
        with pytest.raises(PolicyError, match="queries-per-day"):
            access.spend(jobs=1, queries=2, check_only=check_only)
    assert telco.budgets.spent("usage", "bank") == (1, 0, 1)


def test_jobs_at_once_cannot_overspend(telco, wait_days):
    allow(telco, jobs_per_day=5)

    def spend(home):
        try:
            home.access("usage", "bank").spend(jobs=1)
        except PolicyError:
            return 0
        return 1

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(spend, [telco, Home(telco.path)] * 10)) == 5
