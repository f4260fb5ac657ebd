"""Public data as holders would have it, and what scikit-learn makes of it pooled."""

import numpy as np
import polars as pl

from support.data import public_file

# The ID, the label, and the holders' files.
SETS = {
    "breast": ("id", "y", ["breast_hetero_guest.csv", "breast_hetero_host.csv"]),
    "credit": (
        "id",
        "y",
        ["default_credit_hetero_guest.csv.gz", "default_credit_hetero_host.csv.gz"],
    ),
    "motor": (
        "idx",
        "motor_speed",
        ["motor_hetero_guest.csv", "motor_hetero_host_1.csv", "motor_hetero_host_2.csv"],
    ),
}


def held_apart(name):
    """Return each holder's features and `id`, shuffled, and each lacking other rows."""
    id_column, label, files = SETS[name]
    tables = (pl.read_csv(public_file(file), infer_schema_length=None) for file in files)
    return [
        table.rename({id_column: "id"})
        .drop(label, strict=False)
        .cast({"id": pl.String})
        .sample(fraction=0.93, shuffle=True, seed=seed)
        for seed, table in enumerate(tables)
    ]


def pool(tables):
    """Return the IDs that all have, and the standardised columns of all."""
    joined = tables[0]
    for place, table in enumerate(tables[1:]):
        joined = joined.join(table, on="id", suffix=f"_{place}")
    joined = joined.sort("id")
    values = joined.drop("id").to_numpy().astype(float)
    return joined["id"].to_list(), (values - values.mean(0)) / values.std(0)


def pooled_kmeans(tables, k):
    """Return starting IDs, and scikit-learn's k-means from them with its labels by ID."""
    from sklearn.cluster import KMeans

    ids, values = pool(tables)
    starts = np.random.default_rng(0).choice(len(ids), k, replace=False)
    model = KMeans(k, init=values[starts], n_init=1).fit(values)
    return [ids[row] for row in starts], model, dict(zip(ids, model.labels_, strict=True))


def agreement(rows, expected):
    """Return the share of a result's answers that are as expected, which must have its IDs."""
    found = dict(zip(map(str, rows[rows.columns[0]]), rows[rows.columns[1]], strict=True))
    assert found.keys() == expected.keys()
    return np.mean([found[name] == expected[name] for name in found])
