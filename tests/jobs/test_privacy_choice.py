"""Whether a job is exact or noisy, and what a noisy fit costs the people in its sample."""

import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from colonnade.home import Consent
from colonnade.v1.jobs_pb2 import PRIVACY_EXACT, PRIVACY_NOISY
from colonnade_core.errors import InputError, PolicyError
from support.homes import customers

pytestmark = pytest.mark.usefixtures("seeded_noise")

PEOPLE = 1000
THREE = {"k": [3]}  # Two bits a person.
THE_COMMAND = "colonnade dataset update data --allow bank --consent exact$"


@pytest.fixture
def homes(make_homes):
    """A bank and a telco under the default policy."""
    return make_homes(ids=range(PEOPLE), exact=False)


def assert_finds_the_groups(outcome):
    rows = outcome.rows.drop_nulls()
    planted = rows["ids"].str.slice(1).cast(int) % 3
    assert adjusted_rand_score(planted, rows["clusters"]) > 0.99


def paid(homes):
    """Return how many people the telco has charged, and the most bits for one of them."""
    return homes["telco"].ledger.people("bank")


def test_a_job_is_exact_only_if_every_participant_consents(make_homes):
    homes = make_homes(3, ids=range(PEOPLE), exact=False)
    for consenting, privacy in (("telco", PRIVACY_NOISY), ("insurer", PRIVACY_EXACT)):
        homes.allow(consenting, exact=True)
        outcome = homes.run(cluster=THREE)
        assert outcome.summary.privacy == privacy
        assert_finds_the_groups(outcome)
        sampled = [holder.charge.sampled for holder in outcome.summary.holders[1:]]
        assert sampled == [PEOPLE if privacy == PRIVACY_NOISY else 0] * 2


def test_a_job_can_insist_on_noise_despite_consent(homes):
    homes.allow("telco", exact=True)
    summary = homes.run(cluster=THREE, privacy=PRIVACY_NOISY).summary
    assert (summary.privacy, summary.fitted_rows) == (PRIVACY_NOISY, PEOPLE)


@pytest.mark.parametrize(
    "fields",
    [
        {"cluster": THREE, "privacy": PRIVACY_EXACT},
        {"cluster": THREE | {"method": "METHOD_KMEDOIDS"}},
    ],
    ids=["insisting", "kmedoids"],
)
def test_a_job_that_must_be_exact_is_refused_with_the_command(homes, fields):
    with pytest.raises(PolicyError, match=f"(?s)^telco refuses.*{THE_COMMAND}"):
        homes.run(**fields)
    assert paid(homes) == (0, 0)
    homes.allow("telco", exact=True)
    assert homes.run(**fields).summary.privacy == PRIVACY_EXACT


def test_a_job_with_no_noisy_form_cannot_insist_on_one(homes):
    with pytest.raises(InputError, match="has no noisy form"):
        homes.run(cluster=THREE | {"method": "METHOD_KMEDOIDS"}, privacy=PRIVACY_NOISY)


def test_a_published_protocols_consent_suffices_for_it_alone(make_homes):
    homes = make_homes(ids=range(100), exact=False, consents={Consent.PAILLIER})
    settings = {"k": [2], "max_iter": 1, "init": "INIT_RANDOM"}
    summary = homes.run(cluster=settings, protocol="PROTOCOL_PAILLIER").summary
    assert summary.privacy == PRIVACY_EXACT
    with pytest.raises(PolicyError, match=THE_COMMAND):
        homes.run(cluster=settings, privacy=PRIVACY_EXACT)


def test_a_stored_noisy_result_is_not_served_once_exact_is_allowed(homes):
    first, again = (homes.run(cluster=THREE) for _ in range(2))
    assert again.summary.holders[1].charge.repeated and again.rows.equals(first.rows)
    assert paid(homes) == (PEOPLE, pytest.approx(2 + first.summary.fit_bits))

    homes.allow("telco", exact=True)
    summary = homes.run(cluster=THREE).summary
    assert summary.privacy == PRIVACY_EXACT and not summary.holders[1].charge.repeated
    assert paid(homes) == (PEOPLE, pytest.approx(4 + first.summary.fit_bits))


def test_only_the_sampled_people_pay_for_the_fit(homes):
    settings = THREE | {"fit_rows": 600, "scores_only": True}
    summary = homes.run(cluster=settings, fit_bits=1.5).summary
    assert (summary.fitted_rows, summary.fit_bits) == (600, 1.5)
    assert paid(homes) == (600, 1.5)
    (charge,) = homes["telco"].ledger.charges().values()
    assert (charge.sampled, charge.fit_bits, charge.people, charge.summary_bits) == (600, 1.5, 0, 0)


def test_people_without_bits_to_spare_are_left_out_of_the_sample(homes):
    homes.add("bank", customers("bank", range(400)))
    homes.run(cluster=THREE | {"scores_only": True}, fit_bits=5.5)
    assert paid(homes) == (400, 5.5)

    homes.add("bank", customers("bank", range(PEOPLE)))
    outcome = homes.run(cluster=THREE, fit_bits=1)
    assert outcome.summary.fitted_rows == 600  # The 400 have bits for an answer, but not for both.
    assert outcome.summary.withheld == 0 and paid(homes) == (PEOPLE, 7.5)
    assert_finds_the_groups(outcome)

    with pytest.raises(PolicyError, match="8 bits of answers for each person"):
        homes.run(cluster=THREE | {"scores_only": True}, fit_bits=6)
    assert paid(homes) == (PEOPLE, 7.5)


def test_a_table_too_small_for_its_k_is_refused_for_free(homes):
    with pytest.raises(InputError, match="--fit-bits"):
        homes.run(cluster={"k": [40]}, fit_bits=0.1)
    assert paid(homes) == (0, 0)


def test_a_class_too_small_for_the_noise_is_refused_for_free(homes):
    rare = pl.col("id").str.slice(1).cast(int) < 10
    homes.add("bank", customers("bank", range(PEOPLE)).with_columns(y=rare))
    with pytest.raises(InputError, match="--fit-bits"):
        homes.run(label="y", classify={"k": [5], "holdout": 0.2}, fit_bits=0.1)
    assert paid(homes) == (0, 0)
