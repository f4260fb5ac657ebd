"""The administrative commands, as an operator types them."""

import json

import pytest

from colonnade.home import Consent, Grant, Home
from colonnade.home.policy.grants import LIMITS
from colonnade_core.errors import PolicyError


@pytest.fixture
def usage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "usage.csv").write_text("msisdn,minutes,plan\n1,5,a\n2,7,b\n3,9,a\n4,2,b\n")


def grants(home):
    return home.datasets.get("usage").policy.grants


def test_init_makes_a_card_and_never_replaces_a_key(admin, tmp_path):
    command = "init --role arbiter --name hub --address hub.example:443 --listen 127.0.0.1:7400"
    printed = admin(tmp_path, command)
    home = Home(tmp_path)
    assert home.card.fingerprint in printed and (tmp_path / "hub.card").exists()
    assert (home.card.address, home.config.bind) == ("hub.example:443", "127.0.0.1:7400")
    assert not home.config.open_policy
    assert "never replaces" in admin(tmp_path, command, expect=2)
    assert Home(tmp_path).card.fingerprint in printed


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ("--role business --name bank", "--address HOST:7400"),
        ("--role business --name bank --address bank.example", "HOST:PORT"),
        ("--role business --name bank --address https://bank.example:1", "HOST:PORT"),
        ("--role arbiter --name hub --address 0.0.0.0:7400", "--listen"),
        ("--role participant --name telco --address telco.example:1", "only dials out"),
        ("--role client --name ../up", "cannot name a node"),
    ],
)
def test_a_mistaken_init_leaves_nothing(admin, tmp_path, options, told):
    assert told in admin(tmp_path / "home", f"init {options}", expect=2)
    assert not (tmp_path / "home").exists()


def test_a_command_without_a_home_points_to_init(admin, tmp_path):
    assert "colonnade init" in admin(tmp_path, "trust list", expect=2)


def test_cards_are_pinned_listed_and_removed(admin, bank, telco):
    for wrong in (bank.path / "keys.json", bank.path / "absent.card"):
        assert wrong.name in admin(telco, f"trust {bank.card_path} {wrong}", expect=2)
    assert telco.trust.list() == []
    admin(telco, f"trust {bank.card_path} {telco.card_path}")
    admin(telco, f"trust add {bank.card_path} --address gateway.example:443")
    listed = admin(telco, "trust list")
    assert "bank (business) at gateway.example:443" in listed and bank.card.fingerprint in listed
    admin(telco, "trust remove bank")
    assert "No card named" in admin(telco, "trust remove bank", expect=2)


def test_a_rotation_keeps_the_address_that_the_operator_chose(admin, bank, telco):
    admin(telco, f"trust {bank.card_path} --address gateway.example:443")
    admin(bank, "key rotate")
    admin(telco, f"trust {bank.card_path}")
    admin(bank, "key rotate --finish")
    pinned = telco.trust.identify(bank.identity.key().certificate_pem)
    assert pinned.address == "gateway.example:443"
    assert "from 0 to 365" in admin(bank, "key rotate --overlap nan", expect=2)


def test_a_data_set_is_denied_until_a_partner_is_named(admin, telco, usage, tmp_path):
    assert "allowed: nobody" in admin(telco, "dataset add usage usage.csv --id msisdn")
    dataset = telco.datasets.get("usage")
    assert dataset.path == tmp_path / "usage.csv" and dataset.schema.width == 3
    with pytest.raises(PolicyError):
        telco.access("usage", "bank")
    admin(telco, "dataset update usage --allow bank")
    assert telco.access("usage", "bank").grant == Grant()
    assert "already" in admin(telco, "dataset add usage usage.csv --id msisdn", expect=2)
    admin(telco, "dataset remove usage")
    assert telco.datasets.list() == [] and dataset.path.exists()


def test_a_consent_goes_to_the_named_partner_alone(admin, telco, usage):
    admin(telco, "dataset add usage usage.csv --id msisdn --allow bank --allow insurer")
    assert "which partner" in admin(telco, "dataset update usage --consent align", expect=2)
    admin(telco, "dataset update usage --allow bank --consent align,drop --limit max-k=8")
    admin(telco, "dataset update usage --withdraw drop")
    assert grants(telco) == {"bank": Grant(frozenset({Consent.ALIGN}), max_k=8), "insurer": Grant()}
    admin(telco, "dataset update usage --deny bank")
    assert list(grants(telco)) == ["insurer"]


def test_vocabularies_change_only_when_the_file_is_registered_again(admin, telco, usage, tmp_path):
    admin(telco, "dataset add usage usage.csv --id msisdn --allow bank")
    with (tmp_path / "usage.csv").open("a") as file:
        file.write("5,1,c\n6,1,c\n")
    admin(telco, "dataset update usage --consent align")
    assert "(3 encoded)" in admin(telco, "dataset list")
    assert "(4 encoded)" in admin(telco, "dataset update usage usage.csv")
    assert "(3 encoded)" in admin(telco, "dataset update usage --drop minutes")
    assert Consent.ALIGN in grants(telco)["bank"].consents


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ("--consent everything", "Choose from: exact, paillier"),
        ("--limit min-rows=-1", "whole number"),
        ("--limit rows=1", "no limit 'rows'"),
        ("--deny bnak", "not allowed"),
        ("--allow bank --deny bank", "both"),
        ("absent.csv --consent align", "absent.csv"),
        ("", "Nothing to change"),
    ],
)
def test_a_mistaken_update_changes_nothing(admin, telco, usage, options, told):
    admin(telco, "dataset add usage usage.csv --id msisdn --allow bank")
    before = telco.datasets.get("usage")
    assert told in admin(telco, f"dataset update usage {options}", expect=2)
    assert telco.datasets.get("usage") == before


def test_a_business_node_consents_for_its_own_data(admin, bank, usage):
    admin(bank, "dataset add usage usage.csv --id msisdn")
    admin(bank, "dataset update usage --consent paillier")
    assert bank.access("usage", "bank").allows(Consent.PAILLIER)
    assert not bank.access("usage", "bank").allows(Consent.PERMUTED)


def test_the_help_names_every_consent_and_limit(admin, telco, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        admin(telco, "dataset add --help")
    printed = capsys.readouterr().out
    assert all(name.replace("_", "-") in printed for name in (*Consent, *LIMITS))


def test_every_change_is_in_the_audit_log(admin, bank, telco, usage):
    for command in (
        f"trust {bank.card_path}",
        "dataset add usage usage.csv --id msisdn --allow bank",
        "dataset update usage --consent paillier",
        "dataset remove usage",
        "key rotate",
        "key rotate --finish",
        "trust remove bank",
    ):
        admin(telco, command)
    assert "intact up to entry 8" in admin(telco, "audit --export log.jsonl")
    with open("log.jsonl") as exported:
        entries = {entry["event"]: entry["details"] for entry in map(json.loads, exported)}
    assert len(entries) == 8
    assert entries["dataset.updated"]["policy"]["bank"]["consents"] == ["paillier"]
    assert entries["dataset.added"]["data"].startswith("sha256:")

    admin(telco, f"audit --export {telco.path / 'keys.json'}", expect=2)
    (telco.path / "audit" / "log.jsonl").write_text("")
    assert "cut short" in admin(telco, "audit", expect=1)
