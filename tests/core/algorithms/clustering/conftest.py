import pytest

from colonnade_core.points import point_table, shared_blocks


@pytest.fixture
def several_blocks(monkeypatch):
    """Make a few hundred rows take the paths of many: several blocks, and runs within them."""
    monkeypatch.setattr(point_table, "BLOCK_VALUES", 700)
    monkeypatch.setattr(shared_blocks, "BLOCK_VALUES", 700)
    monkeypatch.setattr(shared_blocks, "RUN_COUNT_BITS", 5)
