"""The Python API as a notebook uses it."""

import inspect
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import colonnade
from colonnade import (
    InputError,
    KMeans,
    KMedoids,
    KNeighborsClassifier,
    NotFittedError,
    Source,
    connect,
    local_federation,
)
from colonnade.cli.demo import make_customers, write_files
from colonnade.client.progress import progress_bar

ROOT = Path(__file__).parents[2]
KNOWN, NEW = make_customers()
BANK, TELCO = KNOWN.bank.drop("churned"), KNOWN.telco


@pytest.fixture(scope="module")
def customers(federation):
    return federation.add(bank=KNOWN.bank, telco=TELCO)


def test_a_dry_run_gives_the_time_on_a_link_and_fits_nothing(federation, customers):
    model, before = KMeans(3), federation.models()
    estimate = model.dry_run(customers, "churned", round_trip_ms=2000)["estimate"]
    assert estimate["seconds"] == pytest.approx(estimate["rounds"], rel=0.05)
    assert not hasattr(model, "labels_") and federation.models() == before


@pytest.mark.parametrize("kind", [KMeans, KMedoids, KNeighborsClassifier])
def test_parameters_survive_cloning_and_are_documented(kind):
    from sklearn.base import clone

    estimator = kind(range(2, 5), scale="minmax").set_params(random_state=7)
    for copy in (clone(estimator), estimator.clone()):
        assert copy is not estimator and copy.get_params() == estimator.get_params()
    assert repr(estimator).endswith("=range(2, 5), random_state=7, scale='minmax')")
    with pytest.raises(InputError, match="no parameter 'colour'"):
        estimator.set_params(colour=1)
    page = (ROOT / "docs/python.md").read_text()
    assert all(f"`{name}`" in page for name in inspect.signature(kind).parameters)


@pytest.mark.parametrize(
    ("estimator", "y", "named"),
    [
        (KMeans(0), None, "n_clusters"),
        (KMeans(2.5), None, "n_clusters"),
        (KMeans(range(2, 10**9)), None, "n_clusters"),
        (KMeans(2, random_state=np.random.default_rng()), None, "random_state"),
        (KMeans(2, init=np.zeros((2, 3))), None, "starting rows' IDs"),
        (KMeans(2, scale="z"), None, "'standard', 'minmax', 'none'"),
        (KMeans(2, tol=float("nan")), None, "tol"),
        (KMeans(2, protocol="permuted"), None, "for kNN"),
        (KMedoids(2, n_components=1.5), None, "components"),
        (KNeighborsClassifier(weights=len), "churned", "weights"),
        (KNeighborsClassifier(), np.zeros(3), "name of the business node's label column"),
    ],
)
def test_a_bad_setting_is_named(customers, estimator, y, named):
    with pytest.raises(InputError, match=named):
        estimator.fit(customers, y)


def test_predicting_needs_a_fit_and_the_federations_rows(customers):
    with pytest.raises(NotFittedError):
        KMeans(2).predict(customers)
    with pytest.raises(InputError, match=r"federation\.add"):
        KMeans(2).fit(customers, "churned").predict(NEW.bank)


def test_pandas_in_gives_pandas_out_and_one_table_needs_no_federation():
    frame = pd.DataFrame({"x": [0, 1, 10, 11], "kind": list("aabb")})
    frame.index = pd.Index(["007", "7", "b", "a"], name="customer")

    model = KMeans(2, init=["007", "a"]).fit(frame)

    assert isinstance(model.labels_, pd.DataFrame)
    assert model.labels_.set_index("customer")["cluster"].to_dict() == {
        "007": 0, "7": 0, "a": 1, "b": 1,
    }  # fmt: skip
    assert model.profiles_.set_index("column").loc["x", "cluster_1"] == 10.5
    new = pd.DataFrame({"kind": ["b"], "x": [9], "customer": ["n"]})
    assert model.predict(new).to_dict("records") == [{"customer": "n", "cluster": 1}]


def test_an_error_in_a_frame_names_its_holder(federation):
    repeated = pd.DataFrame({"id": [1, 2, 2], "x": [1, 2, 3]})
    with pytest.raises(InputError, match="telco's frame: the ID 'id' repeats"):
        KMeans(2).fit(federation.add(bank=BANK, telco=repeated))


def test_new_rows_are_read_as_the_training_rows_were(federation):
    telco = TELCO.rename({"id": "msisdn"})
    model = KMedoids(4, n_components=2, random_state=0)
    model.fit(federation.add(bank=BANK, telco=Source(telco, id="msisdn")))

    again = model.predict(federation.add(telco=telco, bank=BANK))

    assert again.equals(model.labels_)
    clusters = dict(model.labels_.iter_rows())
    assert [clusters[medoid] for medoid in model.medoid_ids_] == [0, 1, 2, 3]


def test_the_classifier_answers_as_scikit_learns(federation, customers):
    from sklearn.neighbors import KNeighborsClassifier as Reference
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    training = KNOWN.bank.join(TELCO, on="id")
    queries = NEW.bank.join(NEW.telco, on="id").sort("id").head(40)
    reference = make_pipeline(StandardScaler(), Reference(3))
    reference.fit(training.drop("id", "churned").to_numpy(), training["churned"].to_numpy())
    values = queries.drop("id").to_numpy()
    nearest = reference[1].kneighbors(reference[0].transform(values))[1]

    model = KNeighborsClassifier(3).fit(customers, "churned")
    new = federation.add(bank=NEW.bank.sort("id").head(40), telco=NEW.telco)

    assert model.classes_ == ["no", "yes"]
    assert model.predict(new)["prediction"].to_list() == list(reference.predict(values))
    probabilities = model.predict_proba(new).select("probability_no", "probability_yes")
    np.testing.assert_allclose(probabilities, reference.predict_proba(values), atol=0.006)
    neighbours = model.kneighbors(new).select("neighbour_1", "neighbour_2", "neighbour_3")
    assert (neighbours.to_numpy() == training["id"].to_numpy()[nearest]).all()


def test_a_connection_deletes_its_unnamed_models_and_keeps_the_named(federation, customers):
    nodes = federation.nodes
    before = {model.name for model in federation.connection.models()}
    with connect(nodes.address, home=nodes.client.path, frames="pandas") as connection:
        data = connection.join(*(f"{ref.holder}:{ref.dataset}" for ref in customers.refs))
        KMeans(2).fit(data, "churned")
        kept = KMeans(2).fit(data, "churned", save_as="kept")
        assert connection.predict("kept", data).equals(kept.labels_)

    assert {model.name for model in federation.connection.models()} == before | {"kept"}
    with pytest.raises(InputError, match="closed"):
        kept.predict(data)


def test_saving_under_a_name_again_replaces_the_model(tmp_path):
    for k in (2, 3):
        with local_federation(home=tmp_path, bank=BANK) as alone:
            model = KMeans(k).fit(alone.join("bank"), save_as="segments")
    with local_federation(home=tmp_path, bank=BANK) as later:
        assert [(saved.name, saved.k) for saved in later.models()] == [("segments", 3)]
        assert later.predict("segments", later.join("bank")).equals(model.labels_)
        later.delete_model("segments")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_a_notebook_shows_progress_though_it_has_no_terminal(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    with progress_bar() as show:
        show("iterating", 1, 5)
    assert "iterating" in capsys.readouterr().err


def test_the_api_loads_no_library_that_it_does_not_need():
    program = (
        "import sys; from colonnade import *; KMeans(3).clone(); import colonnade.cli.tasks;"
        "print(*{'sklearn', 'pandas', 'numba', 'matplotlib', 'polars'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("", "")


def test_the_worked_example_runs_as_a_script_with_no_main_guard(tmp_path):
    write_files(tmp_path)
    script = ROOT / "examples/segment_customers.py"
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "2000 shared customers fall into 4 segments" in done.stdout
    scored = pl.read_csv(tmp_path / "scored.csv").join(NEW.truth, on="id")
    assert len(scored) == 200
    assert scored.select("cluster", "segment").n_unique() == 4
    assert ((scored["probability_yes"] > 0.5) == (scored["churned"] == "yes")).mean() > 0.85


def test_the_documented_snippets_run(federation, tmp_path, monkeypatch):
    class Borrowed:
        """Stands in for a new federation, to save starting one for each snippet."""

        def __init__(self, **tables):
            self.data, self.add = federation.add(**tables), federation.add

        def join(self, *holders):
            return self.data

    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        colonnade, "local_federation", lambda **tables: nullcontext(Borrowed(**tables)), False
    )
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        exec(code, names)

    assert len(names["model"].labels_) == 2000
    assert names["by_rule"].classes_ == ["other", "rich"]
    assert names["by_segment"].classes_ == ["0", "1", "2", "3"]
