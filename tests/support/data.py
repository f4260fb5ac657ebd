"""The public data sets, which lie beside the checkout or nowhere."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("COLONNADE_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))


def public_file(name):
    """Return the path of a public data set, or skip the test."""
    if not (path := FOLDER / name).exists():
        pytest.skip(f"{name} is not in {FOLDER}")
    return path
