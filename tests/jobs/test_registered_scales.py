"""Noisy jobs scale by the owner's whole table, and no row's value changes what a partner sees."""

import polars as pl
import pytest

from colonnade.home import Consent, Grant, Policy
from colonnade.jobs.erasure import erase_from_models
from colonnade.jobs.spec import describe_model
from colonnade.tables import Encoder, ReadOptions
from colonnade.tables.ids.spellings import People
from colonnade.v1.jobs_pb2 import Score
from colonnade_core.link import LEADER
from support.churn import with_cells
from support.cli import colonnade
from support.homes import Homes, customers
from support.parties import recording
from support.scoring import afresh, in_session

ROWS = 3_000
TASKS = {"kmeans": {"cluster": {"k": [3]}}, "knn": {"classify": {"k": [5]}, "label": "y"}}
BAD_CELLS = {1: "1e30", 2: "-1.7e308"}


@pytest.fixture
def homes(tmp_path):
    homes = Homes(tmp_path)
    homes.add_customers(range(ROWS), exact=False, bits_per_person=100)
    yield homes
    homes.close()


def fit(homes, task="kmeans", **fields):
    """Save a model, and return the scales in telco's part."""
    homes.run(**TASKS[task], save_as="model", **fields)
    info = homes["telco"].models.list()[-1]
    assert info.noisy and describe_model(homes["bank"].models.find("model", "bank")).noisy
    return Encoder.from_json(homes["telco"].models.load(info.id, "bank").setup.encoder).scales


def rewrite(homes, frame, name="data"):
    frame.write_csv(homes["telco"].datasets.get(name).path)


def test_the_first_job_fixes_the_scales_whatever_it_matches_or_drops(homes):
    whole = customers("telco", range(ROWS), columns=3)
    homes.add("telco", whole, exact=False, consents=[Consent.DROP])
    homes.add("bank", customers("bank", [n for n in range(ROWS) if n % 3]))
    dropping = homes.refs()
    dropping[1].drop.append("telco_0")
    first = fit(homes, data=dropping)
    for scale, cells in zip(first, whole["telco_1", "telco_2"], strict=True):
        assert scale.spread == pytest.approx(cells.std(), 0.05)
        assert scale.origin == pytest.approx(cells.mean(), abs=cells.std() / 15)

    rewrite(homes, whole.with_columns(pl.col("telco_1") * 2))
    homes.add("bank", customers("bank", range(ROWS)))
    second = fit(homes)
    assert second[1:] == first and second[0].spread == pytest.approx(whole["telco_0"].std(), 0.05)


def test_scales_follow_the_file_of_a_data_set_without_a_schema(homes):
    path = homes["telco"].datasets.get("data").path
    homes["telco"].datasets.add("data", path, policy=Policy({"bank": Grant()}), replace=True)
    before = fit(homes)
    rewrite(homes, customers("telco", range(ROWS)).with_columns(pl.col(pl.Float64) * 2))
    assert [each.spread for each in fit(homes)] == pytest.approx([2 * x.spread for x in before])


def test_the_owner_refreshes_the_scales_and_the_next_job_is_no_repeat(homes):
    before, telco = fit(homes), homes["telco"]
    rewrite(homes, customers("telco", range(ROWS)).with_columns(pl.col(pl.Float64) * 2))
    assert fit(homes) == before
    path = telco.datasets.get("data").path
    shown = colonnade("dataset", "update", "data", path, home=telco.path).stderr
    assert "scales for noisy jobs: fixed 20" in shown and "dataset update data FILE" in shown
    assert [each.spread for each in fit(homes)] == pytest.approx([2 * x.spread for x in before])


@pytest.mark.parametrize("task", TASKS)
def test_no_value_changes_what_the_partner_sees_and_erasure_keeps_the_model(homes, task):
    bank = customers("bank", range(ROWS))
    label = pl.col("id").str.slice(1).cast(pl.Int64) % 3 == 0
    homes.add("bank", bank.with_columns(y=label), options=ReadOptions(label="y"))
    text = customers("telco", range(ROWS)).sort("id").cast({"telco_0": pl.String})
    rewrite(homes, with_cells(text, "telco_0", BAD_CELLS))
    fit(homes, task)
    answers = homes.run(predict={"model": "model"}).rows
    assert len(answers) == ROWS and not answers.to_series(1).has_nulls()

    for home in (homes["bank"], homes["telco"]):
        erased = erase_from_models(home.models, People(bank["id"], ReadOptions()), {})
        assert not (erased.rows or erased.retired or erased.unknown)

    def score(cells):
        rewrite(homes, with_cells(text, "telco_0", cells))
        homes.allow("telco", exact=False, predictions_per_id=100, bits_per_person=100)
        asked, record = bank.sort("id")[:6], recording()
        [response] = in_session(homes, "model", lambda s: afresh(homes, s, asked), record=record)
        assert {score.status for score in response.scores} == {Score.STATUS_ANSWERED}
        assert not response.remedy
        seen = sorted((sender, frame.step, frame.size) for sender, frame in record[LEADER])
        return list(response.scores), seen

    bad, seen = score(BAD_CELLS | {3: "call back", 4: "inf"})
    assert homes.audit("telco")[-2]["details"]["unreadable"] == 2
    assert seen == score({})[1]
    assert bad[3:] == score({3: None, 4: None})[0][3:]
