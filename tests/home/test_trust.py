"""Keys, cards, pins and rotation."""

import json
from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from colonnade.home import Card, Home
from colonnade.home.identity import certificates
from colonnade_core.errors import InputError

DAY = 86400


def knows(home, key):
    card = home.trust.identify(key.certificate_pem)
    return card and card.name


def test_a_card_holds_no_secret_and_a_certificate_that_cannot_vouch(bank):
    assert "PRIVATE" not in bank.card_path.read_text() + repr(bank.identity.key())
    card = Card.load(bank.card_path)
    certificate = x509.load_pem_x509_certificate(card.roots())
    extension = certificate.extensions.get_extension_for_class
    assert certificate.public_key().curve.name == "secp256r1"
    assert not extension(x509.BasicConstraints).value.ca
    assert not extension(x509.KeyUsage).value.key_cert_sign
    assert card.fingerprint == "sha256:" + certificate.fingerprint(hashes.SHA256()).hex()


def test_a_pin_matches_one_certificate_however_it_is_laid_out(bank, telco, tmp_path):
    namesake = Home.create(tmp_path / "other", "telco", "participant")
    bank.trust.add(telco.card)
    pem = telco.identity.key().certificate_pem
    assert bank.trust.identify(pem.replace(b"\n", b"\r\n")).name == "telco"
    assert not knows(bank, namesake.identity.key())
    assert not knows(bank, bank.identity.key())
    Home(bank.path).trust.remove("telco")
    assert bank.trust.identify(pem) is None


@pytest.mark.parametrize("change", [{"name": "x"}, {"role": "client"}, {"address": "x.example:1"}])
def test_an_edited_card_is_refused(bank, telco, change):
    with pytest.raises(InputError, match="changed after its owner signed it"):
        bank.trust.add(replace(telco.card, **change))


def test_a_certificate_that_could_vouch_is_refused(bank, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "NO_AUTHORITY", x509.BasicConstraints(True, None))
        authority = Home.create(tmp_path / "other", "other", "participant")
    with pytest.raises(InputError, match="could vouch"):
        bank.trust.add(authority.card)


def test_a_second_certificate_cannot_ride_along_in_a_card(bank, telco):
    keys = json.loads((telco.path / "keys.json").read_text())
    keys["keys"][0]["certificate"] += bank.card.roots().decode()
    (telco.path / "keys.json").write_text(json.dumps(keys))
    with pytest.raises(InputError, match="something besides"):
        bank.trust.add(telco.card)


def test_a_namesake_takes_over_a_pin_only_on_request(bank, telco, tmp_path):
    namesake = Home.create(tmp_path / "other", "telco", "participant")
    bank.trust.add(telco.card)
    with pytest.raises(InputError, match="not signed by the pinned key"):
        bank.trust.add(namesake.card)
    bank.trust.add(namesake.card, replace=True)
    assert knows(bank, namesake.identity.key()) and not knows(bank, telco.identity.key())


def test_one_key_cannot_be_pinned_under_two_names(bank, telco):
    bank.trust.add(telco.card)
    replace(telco.config, name="analyst", role="client").save(telco.path / "config.toml")
    with pytest.raises(InputError, match="already pinned as telco"):
        bank.trust.add(Home(telco.path).card)


@pytest.mark.parametrize("pinned_on_day", [0, 15, 29.9])
def test_a_rotation_has_no_outage_whenever_in_the_overlap_it_is_pinned(
    wait_days, bank, telco, pinned_on_day
):
    bank.trust.add(telco.card)
    old = telco.identity.key()
    telco.identity.rotate(30 * DAY)
    new, card = telco.identity.next_key(), telco.card
    wait_days(pinned_on_day)
    assert telco.identity.key() == old and knows(bank, old) and not knows(bank, new)
    bank.trust.add(card)
    assert knows(bank, old) and knows(bank, new)
    wait_days(30.5 - pinned_on_day)
    assert telco.identity.key() == new and knows(bank, old)
    wait_days(1)
    assert knows(bank, new) and not knows(bank, old)
    assert old.certificate_pem not in bank.trust.roots() + bank.trust.get("telco").roots()


def test_an_earlier_card_cannot_bring_back_a_retired_key(bank, telco):
    first = telco.card
    telco.identity.rotate(DAY)
    overlapping = telco.card
    with pytest.raises(InputError, match="under way"):
        telco.identity.rotate(DAY)
    telco.identity.finish_rotation()
    bank.trust.add(telco.card)
    for earlier in (first, overlapping):
        with pytest.raises(InputError, match="--replace"):
            bank.trust.add(earlier)


def test_a_stolen_key_is_dropped_at_once(bank, telco):
    bank.trust.add(telco.card)
    stolen = telco.identity.key()
    telco.identity.rotate(0)
    bank.trust.add(telco.card, replace=True)
    assert knows(bank, telco.identity.key()) and not knows(bank, stolen)
    assert stolen.private_pem.split()[3].decode() not in (telco.path / "keys.json").read_text()


def test_an_expired_card_is_refused_and_never_leaves_the_roots_empty(wait_days, bank, telco):
    bank.trust.add(telco.card)
    wait_days(4 * 365)
    assert not knows(bank, telco.identity.key())
    assert bank.trust.get("telco").roots()
    with pytest.raises(InputError, match="expired"):
        bank.trust.add(telco.card)


@pytest.mark.parametrize(
    "change",
    [{"name": "../keys"}, {"name": 3}, {"role": "root"}, {"certificates": []}, {"issued": "x"}],
)
def test_a_malformed_card_is_named(telco, change):
    telco.card_path.write_text(json.dumps(json.loads(telco.card_path.read_text()) | change))
    with pytest.raises(InputError, match=r"telco\.card is damaged"):
        Card.load(telco.card_path)


def test_a_card_survives_mail_and_a_windows_editor(bank, telco):
    text = telco.card_path.read_bytes()
    telco.card_path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n")
    bank.trust.add(Card.load(telco.card_path))
    assert knows(bank, telco.identity.key())
