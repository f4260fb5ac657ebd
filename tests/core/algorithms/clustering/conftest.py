import pytest

from colonnade_core.algorithms import points, shared_points


@pytest.fixture
def several_blocks(monkeypatch):
    """Make a few hundred rows take the paths of many: several blocks, and runs within them."""
    monkeypatch.setattr(points, "_BLOCK_VALUES", 700)
    monkeypatch.setattr(shared_points, "_BLOCK_VALUES", 700)
    monkeypatch.setattr(shared_points, "_RUN_COUNT_BITS", 5)
