"""Write homes that hold every stored format, from made-up data, for later releases to open.

    PYTHONPATH=tests .venv/bin/python scripts/stored_fixtures.py tests/stored/0.3

Add a folder at each release that changes a format. Never write a released one again.
"""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from shutil import copytree, rmtree

import polars as pl

from colonnade.home import Consent
from colonnade.home.identity.keys import DAY
from colonnade.v1 import jobs_pb2 as api
from support.homes import Homes, customers

GRANT = {"consents": {Consent.PAILLIER, Consent.PERMUTED}, "bits_per_person": 24}
TRAINING, NEW = range(120), range(200, 212)

KMEANS = api.ClusterTask(k=[3])
KMEDOIDS = api.ClusterTask(k=[3], method="METHOD_KMEDOIDS", init="INIT_KMEANS_PLUS_PLUS")
KNN = {"classify": api.ClassifyTask(k=[3]), "label": "group"}
NOISY = {"privacy": api.PRIVACY_NOISY, "fit_bits": 8}  # So few rows need a high price.
MODELS = {
    "noisy-kmeans": {"cluster": KMEANS} | NOISY,
    "noisy-knn": KNN | NOISY,
    "kmeans": {"cluster": KMEANS},
    "kmedoids": {"cluster": KMEDOIDS},
    "paillier": {"cluster": KMEANS, "protocol": api.PROTOCOL_PAILLIER},
    "knn": KNN,
    "permuted": KNN | {"protocol": api.PROTOCOL_PERMUTED},
}


def table(holder: str, numbers: range) -> pl.DataFrame:
    number = pl.col("id").str.slice(1).cast(int)
    frame = customers(holder, numbers)
    if holder == "bank":
        return frame.with_columns(group=pl.format("g{}", number % 3))
    return frame.with_columns(
        plan=pl.format("p{}", number % 2), since=pl.date(2020, 1, 1 + number % 3)
    )


def fill(homes: Homes) -> dict[str, object]:
    """Use the homes as an operator would, and return what they must give back."""
    bank, telco = homes["bank"], homes["telco"]
    telco.identity.rotate(30 * DAY)
    bank.trust.add(telco.write_card())
    telco.trust.add(bank.card, address="gateway.example:443")
    for holder in homes.holders:
        homes.add(holder, table(holder, TRAINING), **GRANT)
        homes.add(holder, table(holder, NEW), "new", **GRANT)

    predictions = {}
    for name, fields in MODELS.items():
        homes.run(**{"label": "group", **fields}, save_as=name)
        outcome = homes.run(data=homes.refs("new"), predict=api.PredictTask(model=name))
        predictions[name] = outcome.rows.to_dict(as_series=False)
    for job in bank.jobs.list()[1:]:
        bank.jobs.delete(job.id)
    for name in ("data", "new"):  # The exact models wait for their consent, as older ones do.
        homes.allow("telco", name, exact=False, **GRANT)
    return {"made": int(time.time()), "predictions": predictions}


def main(target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        homes = Homes(folder := Path(scratch))
        (folder / "expected.json").write_text(json.dumps(fill(homes)) + "\n")
        for holder in homes.holders:
            for dataset in homes[holder].datasets.list():
                moved = replace(dataset, path=Path("/srv/files", dataset.path.name))
                homes[holder].datasets.update(dataset.name, lambda _, moved=moved: moved)
        homes.close()
        if (target / "expected.json").exists():
            rmtree(target)
        copytree(folder, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
