"""The public data sets in the folder that COLONNADE_TEST_DATA names. Each is None without it."""

import os
import sys
from pathlib import Path

import polars as pl

from colonnade_core.linalg.arrays import Floats


def read(name: str, separator: str = ",") -> pl.DataFrame | None:
    path = Path(os.environ.get("COLONNADE_TEST_DATA", "")) / name
    if not path.exists():
        print(f"Skipped {name}: COLONNADE_TEST_DATA names no folder that has it.", file=sys.stderr)
        return None
    return pl.read_csv(path, separator=separator, infer_schema_length=None, null_values=" ")


def default_credit() -> Floats | None:
    guest, host = (read(f"default_credit_hetero_{part}.csv.gz") for part in ("guest", "host"))
    if guest is None or host is None:
        return None
    return guest.join(host, on="id").sort("id").drop("id", "y").to_numpy()
