"""Each row of the policy table, as the data set's owner enforces it in a job."""

import math
from dataclasses import replace

import polars as pl
import pytest

from colonnade.home import Consent
from colonnade.home.config import Config, Limits
from colonnade.tables import ReadOptions
from colonnade.v1.classify_pb2 import KnnModel
from colonnade.v1.session_pb2 import Invitation, Plan
from colonnade_core.errors import InputError, PolicyError, ProtocolError
from colonnade_core.link import ARBITER, LEADER
from support.homes import customers, rewriting
from support.parties import recording

QUICK = {"k": [3], "max_iter": 1, "init": "INIT_RANDOM"}
DROPPING = [
    {"holder": "bank", "dataset": "data"},
    {"holder": "telco", "dataset": "data", "drop": ["Telco_0"]},
]


def refused(homes, cause, by="telco", **fields):
    """Check that the owner itself refuses the job, and return the steps that it had sent."""
    with pytest.raises(PolicyError, match=f"(?s)^{by} .*{cause}"):
        homes.run(record=(record := recording()), **{"cluster": QUICK, **fields})
    assert list(homes.errors) == [by]
    assert homes.audit(by)[-1]["event"] == "job.refused"
    party = homes.holders.index(by)
    sent = {frame.step for log in record.values() for sender, frame in log if sender == party}
    return sent - {"ModelParts"}


def spent(homes, name="data"):
    return tuple(homes["telco"].budgets.spent(name, "bank"))


def test_a_partner_that_is_not_named_gets_nothing(homes):
    homes.allow("telco", partner="insurer")
    assert refused(homes, "no data set named data that bank may use") == set()


def test_the_partner_is_who_the_transport_says_it_is(homes):
    assert refused(homes, "that insurer may use", leader="insurer") == set()


@pytest.mark.parametrize(
    ("consent", "fields"),
    [
        (Consent.PAILLIER, {"protocol": "PROTOCOL_PAILLIER"}),
        (Consent.UNSCALED, {"scaling": "SCALING_NONE"}),
        (Consent.DROP, {"data": DROPPING}),
        (Consent.ALIGN, {"cluster": None, "align": {}}),
        (Consent.INIT_IDS, {"cluster": {"k": [2], "init_ids": ["c00000", "c00001"]}}),
    ],
)
def test_a_setting_needs_its_own_consent(homes, consent, fields):
    homes.allow("bank", consents=frozenset(Consent))
    homes.allow("telco", consents=frozenset(Consent) - {consent})
    assert refused(homes, f"--consent {consent}", **fields) == set()
    assert spent(homes) == (0, 0, 0)
    homes.allow("telco", consents=frozenset({consent}))
    assert homes.run(**{"cluster": QUICK, **fields}).summary.rows == 200


def test_a_published_protocol_needs_the_leaders_consent_too(homes):
    homes.allow("telco", consents=frozenset({Consent.PAILLIER}))
    refused(homes, "--consent paillier", by="bank", protocol="PROTOCOL_PAILLIER")
    assert homes.errors["bank"].public is None, "it names the leader's data set"
    assert spent(homes) == (0, 0, 0)


def test_only_the_registered_scaling_is_allowed(homes):
    homes.allow("telco", scalings=frozenset({"standard"}))
    assert refused(homes, "minmax", scaling="SCALING_MINMAX") == set()


def test_columns_and_vocabularies_stay_as_registered(homes):
    frame = customers("telco", range(200)).with_columns(plan=pl.Series(["a", "b"] * 100))
    homes.add("telco", frame)
    grown = frame.with_columns(plan=pl.Series(["a", "b", "c", "d"] * 50), income=1.5)
    grown.write_csv(homes["telco"].datasets.get("data").path)
    assert homes.run(cluster=QUICK).summary.holders[1].columns == 4


def test_dropping_takes_the_column_out_and_a_misspelt_one_is_an_error(homes):
    homes.allow("telco", consents=frozenset({Consent.DROP}))
    assert homes.run(cluster=QUICK, data=DROPPING).summary.holders[1].columns == 1
    with pytest.raises(InputError, match="offers no column 'telko_0'") as caught:
        homes.run(cluster=QUICK, data=[DROPPING[0], DROPPING[1] | {"drop": ["telko_0"]}])
    assert "telco_" not in caught.value.public


def test_a_leader_cannot_drop_a_column_by_calling_it_the_label(homes):
    def relabel(invitation):
        invitation.spec.label = "telco_0"

    with pytest.raises(ProtocolError, match="Invitation"):
        homes.run(cluster=QUICK, tamper=rewriting(Invitation, relabel, receiver=1))


@pytest.mark.parametrize("protocol", ["PROTOCOL_SHARES", "PROTOCOL_PAILLIER"])
def test_fewer_than_100_matched_rows_are_refused(homes, protocol):
    consents, align = frozenset(Consent), {"cluster": None, "align": {}, "protocol": protocol}
    homes.allow("telco", consents=consents)
    homes.add("bank", customers("bank", range(100, 300)), consents=consents)
    assert homes.run(**align).summary.rows == 100
    homes.add("bank", customers("bank", range(101, 300)), consents=consents)
    refused(homes, "at least 100 matched rows", **align)
    for holder in homes.holders:
        homes.allow(holder, consents=consents, min_rows=99)
    assert homes.run(**align).summary.rows == 99


def test_a_list_over_100_times_the_overlap_is_refused_unanswered(homes):
    homes.add("bank", customers("bank", range(100, 10_100)))
    assert homes.run(cluster=QUICK).summary.rows == 100
    homes.add("bank", customers("bank", range(100, 10_101)))
    with pytest.raises(PolicyError, match=r"telco .* 100 times the overlap"):
        homes.run(cluster=QUICK, record=(record := recording()))
    assert [frame for sender, frame in record[LEADER] if sender == ARBITER] == []


@pytest.mark.parametrize("protocol", ["PROTOCOL_SHARES", "PROTOCOL_PAILLIER"])
def test_the_business_node_refuses_a_partners_list_over_100_times_the_overlap(homes, protocol):
    align, terms = {"cluster": None, "align": {}}, {"consents": frozenset(Consent), "min_rows": 0}
    homes.add("bank", customers("bank", range(2)), **terms)
    homes.add("telco", customers("telco", range(201)), **terms)
    refused(homes, "update data --limit max-ratio=N", by="bank", protocol=protocol, **align)
    homes.allow("bank", max_ratio=101, **terms)
    assert homes.run(protocol=protocol, **align).summary.rows == 2


def test_k_is_at_most_64(homes):
    assert refused(homes, "k up to 64", cluster={"k": [2, 65]}) == set()


def test_k_is_at_most_a_twentieth_of_the_rows(homes):
    assert homes.run(cluster=QUICK | {"k": [10]}).summary.cluster.k == 10
    sent = refused(homes, "rows / 20", cluster=QUICK | {"k": [2, 11]})
    assert sent == {"Acceptance", "alignment key", "alignment terms", "alignment tags"}
    homes.allow("telco", rows_per_k=18)
    assert homes.run(cluster=QUICK | {"k": [11]}).summary.cluster.k == 11


def test_a_sample_counts_as_the_rows(homes):
    refused(homes, "at least 100 matched rows", cluster=QUICK | {"fit_rows": 99})
    refused(homes, "rows / 20", cluster={"k": [6], "fit_rows": 100})


def test_exact_inertia_needs_every_holders_consent(make_homes):
    homes = make_homes(3)
    for holder in ("telco", "insurer"):
        summary = homes.run(cluster=QUICK).summary
        [scores] = summary.cluster.scores
        assert not scores.HasField("inertia") and "inertia" not in str(summary.disclosed)
        assert scores.variance_explained == round(scores.variance_explained, 2)
        homes.allow(holder, consents=frozenset({Consent.INERTIA}))
    summary = homes.run(cluster=QUICK).summary
    assert summary.cluster.scores[0].inertia > 0 and "inertia" in str(summary.disclosed)


def test_profiles_come_from_the_partners_that_consent_and_only_if_asked(make_homes):
    homes = make_homes(3)
    homes.allow("insurer", consents=frozenset({Consent.EXACT_PROFILES}))
    for asked, holders in ((False, {"bank"}), (True, {"bank", "insurer"})):
        summary = homes.run(cluster=QUICK | {"partner_profiles": asked}).summary
        assert {profile.holder for profile in summary.cluster.profiles} == holders
        assert ("column names" in str(summary.disclosed)) == asked


@pytest.mark.parametrize(("size", "hidden"), [(9, True), (10, False)])
def test_a_partners_profile_hides_clusters_under_10_rows(homes, size, hidden):
    far = pl.when(pl.col("id") < f"c{size:05}").then(1000).otherwise(0)
    for holder in homes.holders:
        frame = customers(holder, range(200)).with_columns(pl.exclude("id") + far)
        homes.add(holder, frame, consents=frozenset({Consent.EXACT_PROFILES}))
    found = homes.run(cluster={"k": [2], "partner_profiles": True}).summary.cluster
    small = list(found.sizes).index(size)
    for profile in found.profiles:
        assert math.isnan(profile.means[small]) == (hidden and profile.holder == "telco")
        assert not math.isnan(profile.means[1 - small])


def test_two_profiles_one_id_apart_give_that_row_as_the_docs_warn(homes):
    homes.allow("telco", consents=frozenset({Consent.EXACT_PROFILES}))
    totals = []
    for rows in (200, 199):
        homes.add("bank", customers("bank", range(rows)))
        found = homes.run(cluster={"k": [1], "partner_profiles": True}).summary.cluster
        totals.append(rows * found.profiles[-1].means[0])
    last = customers("telco", range(200)).sort("id")["telco_1"][-1]
    assert totals[0] - totals[1] == pytest.approx(last, abs=1e-6)


@pytest.mark.parametrize("extra", ["inertia", "profiles", "exact-profiles", "exact"])
def test_an_owner_stops_a_leader_that_plans_extras_without_consent(homes, extra):
    def overreach(plan):
        plan.extras[0].consents.append(extra)

    with pytest.raises(ProtocolError, match="Plan"):
        homes.run(cluster=QUICK | {"partner_profiles": True}, tamper=rewriting(Plan, overreach))
    assert list(homes.errors) == ["telco"]


def test_the_budget_of_jobs_survives_a_restart(homes):
    homes.allow("telco", jobs_per_day=2)
    for _ in range(2):
        homes.run(cluster=QUICK)
        homes.restart()
    assert refused(homes, "2 jobs a day") == set()
    refused(homes, "2 jobs a day", dry_run=True)


def test_a_job_refused_after_alignment_is_paid_for(homes):
    refused(homes, "rows / 20", cluster={"k": [11]})
    assert spent(homes) == (1, 0, 0)


def test_a_fault_in_the_leaders_own_input_costs_nothing(homes):
    with pytest.raises(InputError):
        homes.run(cluster=QUICK, label="absent")
    assert spent(homes) == (0, 0, 0)


def test_queries_need_no_minimum_but_have_a_budget_that_survives_a_restart(homes):
    homes.allow("telco", queries_per_day=5)
    homes.run(cluster=QUICK, save_as="segments")
    predict = {"cluster": None, "predict": {"model": "segments"}, "data": homes.refs("new")}
    homes.add_customers(range(3), "new")
    assert homes.run(**predict).summary.rows == 3
    homes.restart()
    homes.add_customers(range(3, 6), "new")
    refused(homes, "5 queries a day", **predict)
    assert spent(homes)[2] == spent(homes, "new")[2] == 3


def test_a_list_of_queries_is_judged_against_its_overlap(homes):
    homes.run(cluster=QUICK, save_as="segments")
    homes.add("telco", customers("telco", range(1)), "new")
    homes.add("bank", customers("bank", range(101)), "new")
    predict = {"cluster": None, "predict": {"model": "segments"}, "data": homes.refs("new")}
    refused(homes, "100 times the overlap", **predict)


def test_one_id_is_predicted_three_times_a_day_even_from_other_data_sets(homes):
    homes.run(cluster=QUICK | {"k": [2]}, save_as="segments")  # So that bits are left.
    predict = {"cluster": None, "predict": {"model": "segments"}}
    for day_part in range(3):
        homes.add_customers([0, 1 + day_part], f"new{day_part}")
        homes.run(data=homes.refs(f"new{day_part}"), **predict)
    homes.restart()
    homes.add_customers([0], "again")
    refused(homes, "3 predictions a day", data=homes.refs("again"), **predict)
    homes.add_customers([0, 9], "mixed")
    assert (
        homes.run(data=homes.refs("mixed"), **predict).rows.drop_nulls()["ids"].item() == "c00009"
    )
    homes.add_customers([1, 2], "others")
    assert homes.run(data=homes.refs("others"), **predict).summary.rows == 2


def test_the_new_rows_own_limit_on_predictions_applies(homes):
    homes.run(cluster=QUICK, save_as="segments")
    homes.add_customers(range(5), "new", predictions_per_id=1)
    predict = {"cluster": None, "predict": {"model": "segments"}, "data": homes.refs("new")}
    homes.run(**predict)
    homes.add("bank", customers("bank", range(4)), "new")
    refused(homes, "update new --allow bank --limit predictions-per-id", **predict)


def test_a_model_works_only_while_its_consents_hold(homes):
    homes.allow("telco", consents=frozenset({Consent.INIT_IDS}))
    homes.run(cluster={"k": [2], "init_ids": ["c00000", "c00001"]}, save_as="segments")
    homes.add_customers(range(5), "new")
    predict = {"cluster": None, "predict": {"model": "segments"}, "data": homes.refs("new")}
    assert homes.run(**predict).summary.rows == 5
    homes.allow("telco")
    assert refused(homes, "--consent init-ids", **predict) == set()
    homes["telco"].datasets.remove("data")
    assert refused(homes, "no data set named data", **predict) == set()


def test_new_rows_need_a_grant_of_their_own(homes):
    homes.run(cluster=QUICK, save_as="segments")
    homes.add_customers(range(5), "new")
    homes.allow("telco", "new", partner="insurer")
    predict = {"cluster": None, "predict": {"model": "segments"}, "data": homes.refs("new")}
    assert refused(homes, "no data set named new", **predict) == set()


@pytest.fixture(params=["query", "predict"])
def classify_new(request, homes):
    """Return a function that classifies the data sets `new`, with k = 3 and two classes."""
    homes.add("bank", customers("bank", range(200)).with_columns(y=pl.Series(["a", "b"] * 100)))
    homes.add_customers(range(5), "new")

    def classify(**training):
        if request.param == "query":
            task = {"k": [3], "query": homes.refs("new")}
            return homes.run(label="y", classify=task, **training)
        homes.run(label="y", classify={"k": [3]}, save_as="risk", **training)
        return homes.run(data=homes.refs("new"), predict={"model": "risk"})

    return classify


@pytest.mark.parametrize("withheld", ["label", "drop", "added later"])
def test_new_rows_give_only_their_registered_columns(homes, classify_new, withheld):
    frame = customers("telco", range(5))
    if withheld == "added later":
        homes.add("telco", frame.drop("telco_1"), "new")
        frame.write_csv(homes["telco"].datasets.get("new").path)
    else:
        homes.add("telco", frame, "new", ReadOptions(**{withheld: "telco_1"}))
    with pytest.raises(InputError, match=r"new does not offer .* 'telco_1'") as caught:
        classify_new()
    assert caught.value.public is None


@pytest.mark.parametrize(("limit", "needed"), [("max_k", 3), ("max_classes", 2)])
def test_new_rows_have_limits_of_their_own(homes, classify_new, limit, needed):
    homes.allow("telco", "new", **{limit: needed - 1})
    with pytest.raises(PolicyError, match=f"update new .*{limit.replace('_', '-')}"):
        classify_new()
    homes.allow("telco", "new", **{limit: needed})
    assert len(classify_new().rows) == 5


def test_leaving_out_a_column_of_new_rows_needs_their_consent(homes, classify_new):
    homes.allow("telco", consents=frozenset({Consent.DROP}))
    with pytest.raises(PolicyError, match="update new --allow bank --consent drop"):
        classify_new(data=DROPPING)
    homes.allow("telco", "new", consents=frozenset({Consent.DROP}))
    assert len(classify_new(data=DROPPING).rows) == 5
    homes.add("telco", customers("telco", range(5)).drop("telco_0"), "new")
    assert len(classify_new(data=DROPPING).rows) == 5


def test_a_model_serves_only_the_partner_that_trained_it(homes):
    homes.run(cluster=QUICK, save_as="segments")
    homes.allow("telco", partner="insurer")
    with pytest.raises(InputError, match="telco holds no part of this model"):
        homes.run(predict={"model": "segments"}, leader="insurer")
    homes.delete_model("segments", leader="insurer")
    assert len(homes["telco"].models.list("bank")) == 1


def set_limit(homes, node, **limits):
    home = homes[node]
    replace(home.config, limits=Limits(**limits)).save(home.path / "config.toml")
    homes.restart()


@pytest.mark.parametrize("node", ["bank", "telco", "judge"])
@pytest.mark.parametrize(
    ("name", "size"), [("rows", 200), ("columns", 4), ("cells", 800), ("k", 3)]
)
def test_each_node_keeps_to_its_own_size_limits(homes, node, name, size):
    set_limit(homes, node, **{name: size - 1})
    with pytest.raises(InputError, match=f"{node}.*limits.{name}"):
        homes.run(cluster=QUICK)
    set_limit(homes, node, **{name: size})
    assert homes.run(cluster=QUICK).summary.rows == 200


def test_the_default_limit_on_cells_is_above_what_users_bring():
    config = Config("judge", "arbiter")
    config.check_size(rows=10_000_000, columns=20)
    config.check_size(rows=1_000_000, columns=500)
    with pytest.raises(InputError, match=r"limits\.cells"):
        config.check_size(rows=1_000_000, columns=10_000)


def test_the_arbiter_refuses_a_long_list_however_few_match(homes):
    homes.add("telco", customers("telco", range(201)))
    set_limit(homes, "judge", rows=200)
    with pytest.raises(InputError, match=r"judge.*limits\.rows"):
        homes.run(cluster=QUICK)


@pytest.mark.parametrize("node", ["bank", "telco", "judge"])
def test_a_saved_models_rows_are_vouched_for_and_count_towards_the_cells(homes, node):
    homes.add("bank", customers("bank", range(200)).with_columns(y=pl.Series(["a", "b"] * 100)))
    homes.add_customers(range(5), "new")
    homes.run(label="y", classify={"k": [3]}, save_as="risk")
    predict = {"data": homes.refs("new"), "predict": {"model": "risk"}}
    inflate = rewriting(KnnModel, lambda model: setattr(model, "rows", 5000), sender=LEADER)
    with pytest.raises(ProtocolError, match="KnnModel"):
        homes.run(**predict, tamper=inflate)
    set_limit(homes, node, cells=799)
    with pytest.raises(InputError, match=f"{node}.*limits.cells"):
        homes.run(**predict)
