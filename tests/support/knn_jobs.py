"""Made-up holders and kNN jobs on them."""

import numpy as np
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from colonnade.home import Consent, new_id
from colonnade.v1.jobs_pb2 import ClassifyTask
from support.homes import HOLDERS, Homes

EXTRAS = frozenset({Consent.PROBABILITIES, Consent.NEIGHBOURS})
MOST = {"label": "", "rules": [{"label": f"{n}", "condition": f"a < {n}"} for n in (15, 45)]}


def made_up(rows=330, classes=("no", "yes", "Maybe")):
    rng = np.random.default_rng(0)
    labels = rng.choice(len(classes), rows, p=[0.5, 0.3, 0.2] if len(classes) == 3 else None)
    points = (rng.normal(size=(rows, 4)) + labels[:, None]) * [1, 100, 0.01, 5]
    frame = pl.DataFrame(points, schema=list("abcd"), orient="row")
    return frame.with_columns(id=np.arange(rows), y=pl.Series(np.array(classes)[labels]))


def dealt(frame, holders):
    """Return each holder's shuffled file. The first has the label."""
    names = np.array_split(frame.drop("id", "y").columns, holders)
    return {
        holder: frame.select("id", *own, *["y"] * (holder == "bank")).sample(
            fraction=1, shuffle=True, seed=len(holder)
        )
        for holder, own in zip(HOLDERS, names, strict=False)
    }


def pooled(training, queries, k, **options):
    """Return scikit-learn's model and the queries, both scaled on all the training rows."""
    scaler = StandardScaler().fit(training.drop("id", "y").to_numpy())
    training = training.drop_nulls("y")
    points = training.drop("id", "y").to_numpy()
    model = KNeighborsClassifier(k, algorithm="brute", **options)
    model.fit(scaler.transform(points), training["y"].to_numpy())
    return model, scaler.transform(queries.drop("id", "y").to_numpy())


@pytest.fixture
def setting(tmp_path):
    """Register `data` and `new` at each holder, for a partner with this grant."""
    opened = []

    def make(training, queries=None, holders=2, open_policy=False, **grant):
        opened.append(homes := Homes(tmp_path / new_id(), holders, open_policy=open_policy))
        for name, frame in (("data", training), ("new", queries)):
            for holder, own in dealt(frame, holders).items() if frame is not None else ():
                homes.add(holder, own, name, **grant)
        return homes

    yield make
    for homes in opened:
        homes.close()


def knn(homes, k=5, *, query=True, label="y", job=None, **task):
    asked = homes.refs("new") if query else []
    task = ClassifyTask(k=np.atleast_1d(k).tolist(), query=asked, **task)
    return homes.run(label=label, classify=task, **job or {})
