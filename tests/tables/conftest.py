import pytest

from colonnade.tables import ReadOptions
from support.clusters import read_both_ways


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    def read(content, schema=None, joined=False, **options):
        return read_both_ways(save(content), ReadOptions(**options), schema=schema, joined=joined)

    return read
