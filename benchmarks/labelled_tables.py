"""The tables on which noisy fits are compared with exact ones."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn import datasets
from sklearn.preprocessing import scale

from benchmarks.public_data import read
from colonnade_core.linalg.arrays import Floats, Ints


def encoded(frame: pl.DataFrame) -> Floats:
    """Return standardised numbers and 0-or-1 categories, as a holder would make them."""
    numbers = scale(frame.select(cs.numeric()).fill_null(strategy="mean").to_numpy())
    text = frame.select(cs.string())
    return np.hstack([numbers, text.to_dummies().to_numpy()]) if text.width else numbers


def tables() -> Iterator[tuple[str, pl.DataFrame, Ints]]:
    """Yield each table's name, columns and classes. No method was tuned on the last two."""
    if (churn := read("Telco-Customer-Churn.csv")) is not None:
        churned = (churn["Churn"] == "Yes").cast(int).to_numpy()
        churn = churn.drop("customerID", "Churn")
        yield "Telco churn", churn, churned
        yield "- its first 1,000 rows", churn.head(1_000), churned[:1_000]
    if (bank := read("bank.csv", ";")) is not None:
        yield "bank marketing", bank.drop("y"), (bank["y"] == "yes").cast(int).to_numpy()
    if (credit := read("UCI_Credit_Card.csv")) is not None:
        yield "default credit", credit[:, 1:-1], credit[:, -1].to_numpy()
    rng = np.random.default_rng(0)
    groups = rng.integers(8, size=40_000)
    blobs = rng.normal(size=(8, 20))[groups] * 0.6 + rng.normal(size=(40_000, 20))
    yield "blobs", _frame(blobs), groups % 2
    yield "log-normal", _frame(np.exp(blobs)), groups % 2
    x, y = datasets.make_classification(
        40_000, n_informative=8, weights=[0.99], class_sep=2, flip_y=0, random_state=0
    )
    yield "a class of 1%", _frame(x), y
    x, y = datasets.load_digits(return_X_y=True)
    yield "digits", _frame(x[:, x.std(axis=0) > 0]), y
    x, y = datasets.make_classification(
        30_000, n_informative=12, n_classes=10, class_sep=2, random_state=0
    )
    yield "ten classes", _frame(x), y
    x, y = datasets.load_breast_cancer(return_X_y=True)
    yield "breast cancer, 569 rows", _frame(x), y
    guest, host = (read(f"vehicle_scale_hetero_{part}.csv") for part in ("guest", "host"))
    if guest is not None and host is not None:
        vehicles = guest.join(host, on="id").sort("id")
        yield "vehicles, 846 rows", vehicles.drop("id", "y"), vehicles["y"].to_numpy()


def _frame(points: Floats) -> pl.DataFrame:
    return pl.DataFrame(points, orient="row")
