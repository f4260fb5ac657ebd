import pytest

from colonnade_core.points import blocks, point_table


@pytest.fixture
def several_blocks(monkeypatch):
    """Make a few hundred rows take the paths of many: several blocks, and runs within them."""
    monkeypatch.setattr(point_table, "BLOCK_VALUES", 700)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 700)
    monkeypatch.setattr(blocks, "RUN_COUNT_BITS", 5)
