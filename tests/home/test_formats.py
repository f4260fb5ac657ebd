"""What earlier releases stored still opens, and what a later one stores is refused."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from colonnade.home import Card, Consent, Home, Policy
from colonnade.v1.jobs_pb2 import PredictTask
from colonnade_core.errors import InputError, PolicyError
from support.homes import Homes

RELEASES = sorted(path.parent for path in Path(__file__).parents[1].glob("stored/*/expected.json"))
MODELS = [
    pytest.param(release, model, id=f"{release.name}-{model}")
    for release in RELEASES
    for model in json.loads((release / "expected.json").read_text())["predictions"]
]


class StoredHomes(Homes):
    def __init__(self, folder):
        self.folder, self.holders = folder, ("bank", "telco")
        self.homes = {name: Home(folder / name) for name in (*self.holders, "judge")}
        self.expected = json.loads((folder / "expected.json").read_text())
        for home in self.homes.values():
            for dataset in home.datasets.list():
                home.datasets.update(dataset.name, lambda d: replace(d, path=folder / d.path.name))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    with closing(StoredHomes(shutil.copytree(request.param, tmp_path / "copy"))) as homes:
        yield homes


def with_exact(dataset):
    grant = dataset.policy.grants["bank"]
    grant = replace(grant, consents=grant.consents | {Consent.EXACT})
    return replace(dataset, policy=Policy({"bank": grant}))


def test_there_is_a_stored_release():
    assert RELEASES


@pytest.mark.parametrize(("stored", "model"), MODELS, indirect=["stored"])
def test_a_stored_model_predicts_as_it_did_once_exact_fits_are_allowed(stored, model):
    job = {"data": stored.refs("new"), "predict": PredictTask(model=model)}
    for name in ("data", "new") if model in ("kmeans", "kmedoids", "knn") else ():
        command = f"colonnade dataset update {name} --allow bank --consent exact$"
        with pytest.raises(PolicyError, match=command):
            stored.run(**job)
        stored["telco"].datasets.update(name, with_exact)
    rows = stored.run(**job).rows
    assert rows.to_dict(as_series=False) == stored.expected["predictions"][model]
    planted = [int(name[1:]) % 3 for name in rows["ids"]]
    assert adjusted_rand_score(planted, rows[:, 1]) == 1


def test_stored_keys_pins_policies_budgets_jobs_and_logs_open(stored, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: stored.expected["made"])
    bank, telco = stored["bank"], stored["telco"]
    assert (bank.config.role, bank.config.limits.concurrent_jobs) == ("business", 8)
    for key in (telco.identity.key(), telco.identity.next_key()):
        assert bank.trust.identify(key.certificate_pem).name == "telco"
    bank.trust.add(Card.load(telco.card_path))
    bank.trust.add(telco.card)
    assert telco.trust.get("bank").address == "gateway.example:443"

    access = telco.access("data", "bank")
    assert access.grant.consents == {Consent.PAILLIER, Consent.PERMUTED}
    assert {column.kind for column in access.dataset.schema.columns} == {
        "number",
        "category",
        "date",
    }
    models = len(stored.expected["predictions"])
    assert telco.budgets.spent("new", "bank") == (models, 0, 12 * models)

    (job,) = bank.jobs.list()
    expected = pl.DataFrame(stored.expected["predictions"][job.spec.predict.model])
    assert bank.jobs.rows(job.id).equals(expected) and bank.jobs.summary(job.id).rows
    for home in stored.homes.values():
        before = home.audit.verify()
        home.audit.record("upgraded")
        assert home.audit.verify(before.hash).entries == before.entries + 1 > 10


def raise_format(path):
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 91")
    elif path.suffix == ".model":
        with ZipFile(path, "w") as archive:
            archive.writestr("info.json", '{"format": 91}')
    else:
        text = path.read_text().replace('"format": ', '"format": 9')
        path.write_text(text.replace("format = ", "format = 9"))


@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        ("config.toml", lambda home: Home(home.path)),
        ("keys.json", lambda home: home.identity.key()),
        ("bank.card", lambda home: Card.load(home.card_path)),
        ("trust/*", lambda home: home.trust.list()),
        ("datasets/*", lambda home: home.datasets.list()),
        ("state.sqlite", lambda home: home.jobs.list()),
        ("models/*", lambda home: home.models.list()),
        ("audit/log.jsonl", lambda home: home.audit.verify()),
        ("audit/head.json", lambda home: home.audit.record("event")),
    ],
)
def test_a_newer_format_is_refused_by_name(stored, pattern, use):
    raise_format(path := next(stored["bank"].path.glob(pattern)))
    with pytest.raises(InputError, match=f"{path.name} has format 9.*Upgrade"):
        use(stored["bank"])
