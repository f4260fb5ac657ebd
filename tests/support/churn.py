"""Customers of whom many are nearly equal, as in churn data, and scikit-learn's answers."""

import numpy as np
import polars as pl
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler


def churn(rows, holder):
    """Return a few plans and tenures, with charges that differ in the fourth decimal."""
    random = np.random.default_rng([*holder.encode()])
    plan, tenure = random.integers(3, size=(2, rows))
    charges = 20 + 35 * plan + 1e-4 * random.normal(size=rows)
    columns = {f"{holder}_charges": charges, f"{holder}_tenure": 12.0 * tenure}
    if holder == "bank":
        columns["y"] = random.choice(["no", "yes"], rows)
    return pl.DataFrame({"id": [f"c{number:05}" for number in range(rows)], **columns})


def with_cells(frame, column, cells):
    """Return the frame with these values, by row, in one column."""
    return frame.with_columns(frame[column].clone().scatter([*cells], [*cells.values()]))


def pooled_answers(training, queries, k, *, scaled=True):
    """Each argument is a list of the holders' frames, the bank's first."""
    fitted, asked = (
        np.hstack([frame.drop("id", "y", strict=False).to_numpy() for frame in frames])
        for frames in (training, queries)
    )
    scaler = StandardScaler(with_mean=scaled, with_std=scaled).fit(fitted)
    model = KNeighborsClassifier(k, algorithm="kd_tree")
    model.fit(scaler.transform(fitted), training[0]["y"])
    return model.predict(scaler.transform(asked)).tolist()
