"""Reading options, from the commands and the Python API to a job's result."""

from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pytest
from numpy.testing import assert_allclose

from colonnade import KMeans, KNeighborsClassifier, Source, local_federation
from colonnade.cli import main
from colonnade.home import Consent
from colonnade.tables import ReadOptions
from colonnade.v1.jobs_pb2 import AlignTask
from colonnade_core.errors import InputError
from support.homes import Homes
from support.postgres import PASSWORD, postgres_server


@pytest.fixture
def homes(tmp_path):
    with closing(Homes(tmp_path)) as homes:
        yield homes


@pytest.fixture
def command(monkeypatch, capsys):
    """Run a command in this process, and return its status and all that it printed."""
    for setup in ("_unwind_on_signals", "_buffer_output"):
        monkeypatch.setattr(f"colonnade.cli.{setup}", lambda: None)

    def command(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return command


def test_a_database_and_a_folder_match_by_phone_and_the_password_stays_put(
    homes, command, tmp_path
):
    (parts := tmp_path / "parts").mkdir()
    people = pl.DataFrame({"id": [f"07700 900{n:03}" for n in range(200)]})
    people = people.with_columns(spend=10.0 ** (np.arange(200) % 2 * 3) + np.arange(200) % 5)
    for number, part in enumerate(people.iter_slices(150)):
        part.write_parquet(parts / f"part-{number}.parquet")
    bank, telco = ("--home", homes["bank"].path), ("--home", homes["telco"].path)
    phones = ("--id-kind", "phone", "--region", "GB")
    assert command("dataset", "add", "data", parts, *phones, "--log", "spend", *bank)[0] == 0

    with postgres_server() as url:
        with psycopg.connect(url) as connection:
            connection.execute(
                "CREATE TABLE usage AS SELECT '+' || 447700900000 + n AS id, n % 2 AS calls "
                "FROM generate_series(0, 199) n"
            )
        exact = "--consent", "exact"
        runs = [
            command("dataset", "add", "data", url, "--sql", "usage", "--allow", "bank", *telco),
            command("dataset", "update", "data", "--id-kind", "phone", *exact, *telco),
            command("dataset", "list", *telco),
            command("inspect", url, "--sql", "usage"),
            command("inspect", "a.csv", url),
            command("kmeans", parts, url, "--sql", "usage", "-k", 2, "--drop", "absent"),
        ]
        outcome = homes.run(cluster={"k": [2], "max_iter": 9, "n_init": 1})
    with pytest.raises(InputError, match="Cannot read postgresql://") as stopped:
        homes.run(cluster={"k": [2]})
    runs.append(command("doctor", *telco))

    assert [status for status, _ in runs[:6]] == [0, 0, 0, 0, 2, 2]
    assert url.replace(f":{PASSWORD}", "") in runs[2][1]
    assert stopped.value.public is None
    assert PASSWORD not in f"{runs} {homes.errors} {outcome.summary}"
    (entry,) = (
        p for p in tmp_path.rglob("*") if p.is_file() and PASSWORD.encode() in p.read_bytes()
    )
    assert (entry.name, entry.stat().st_mode & 0o777) == ("data.json", 0o600)

    assert outcome.rows["ids"].to_list() == [f"+447700900{n:03}" for n in range(200)]
    (profile,) = outcome.summary.cluster.profiles
    assert_allclose(sorted(profile.means), [3, 1002])


def test_the_owner_of_leading_zeros_is_told_why_half_its_ids_did_not_match(homes):
    numbers = range(900, 1100)
    padded = pl.DataFrame({"id": [f"{n:04}" for n in numbers]})
    terms = {"consents": frozenset({Consent.ALIGN})}
    homes.add("bank", padded)
    homes.add("telco", pl.DataFrame({"id": numbers}), **terms)
    summary = homes.run(align=AlignTask()).summary
    assert summary.rows == 100
    assert "leading zeros" in summary.holders[0].notes[-1]
    homes.add("bank", padded, options=ReadOptions(id_kind="number"))
    assert homes.run(align=AlignTask()).summary.rows == 200


@pytest.mark.parametrize(
    ("ids", "options"),
    [
        (pd.Index([30, 4, 200, 1]), {}),
        (pd.Index([30, 4, 200, 1], dtype=object), {}),
        (pd.Index([30.0, 4.0, 200.0, 1.0]), {}),
        (pd.Index(["D@x.org", "b@x.org", "C@X.org", "a@x.org"]), {"id_kind": "email"}),
    ],
)
def test_results_join_back_to_the_frame(ids, options):
    frame = pd.DataFrame({"x": [0, 9, 1, 8], "y": list("abab")}, index=ids.rename("customer"))
    with local_federation(bank=Source(frame, **options), progress=False) as federation:
        data = federation.join("bank")
        clusters = KMeans(2, random_state=0).fit_predict(data, "y")
        model = KNeighborsClassifier(1).fit(data, "y")
        classes = model.predict(federation.add(bank=frame.iloc[1:].drop(columns="y")))
    joined = frame.join(clusters.set_index("customer")).join(classes.set_index("customer"))
    assert joined["cluster"].tolist() in ([0, 1, 0, 1], [1, 0, 1, 0])
    assert joined["prediction"].tolist()[1:] == list("bab")
