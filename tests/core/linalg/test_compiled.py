"""Kernels are cached where that is possible, and never served out of date."""

import importlib
import sys

import numpy as np
import pytest
from numba.core import caching

HELPER = """
from colonnade_core.linalg.compiled import inlined
STEP = {step}
SCALE = {scale}
@inlined
def start():
    return {start}
"""
KERNEL = """
import helper
from colonnade_core.linalg.compiled import kernel, writes
from helper import STEP, start
@kernel(writes(1, "int64"))
def fill(out):
    out[0] = (start() + STEP) * helper.SCALE
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Return a function that installs a helper, and imports the unchanged kernel afresh."""
    (tmp_path / "user.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(start=1, step=1, scale=1):
        (tmp_path / "helper.py").write_text(HELPER.format(start=start, step=step, scale=scale))
        importlib.invalidate_caches()
        try:
            return importlib.import_module("user").fill
        finally:
            for name in ("user", "helper"):
                sys.modules.pop(name, None)

    return install


def result(fill):
    fill(out := np.zeros(1, np.int64))
    return out[0]


def test_a_change_in_another_file_renews_the_cached_kernel(load):
    assert result(load()) == 2
    assert load().stats.cache_hits
    assert result(load(start=5)) == 6
    assert result(load(step=7)) == 8
    assert result(load(scale=9)) == 18


@pytest.mark.parametrize("step", ["tempfile.TemporaryFile", "os.replace"])
def test_a_kernel_runs_where_its_cache_cannot_be_written(load, monkeypatch, step):
    def refuse(*_, **__):
        raise OSError("read-only or full")

    module, name = step.split(".")
    monkeypatch.setattr(getattr(caching, module), name, refuse)
    assert result(load()) == 2
