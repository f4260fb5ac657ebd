"""Fixtures that any test may use."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from colonnade_core.sharing import ClearEngine
from support.federation import federation  # noqa: F401
from support.job_fixtures import homes, make_homes, open_homes  # noqa: F401

ClearEngine.checks_promises = True


@pytest.fixture(scope="session", autouse=True)
def _spare_the_users_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLONNADE_HOME", str(tmp_path_factory.mktemp("default-home")))
        yield


def pytest_terminal_summary(terminalreporter):
    """Tally the faults that the soak has recorded."""
    stats = terminalreporter.stats
    reports = stats.get("passed", []) + stats.get("failed", [])
    faults = [value for each in reports for name, value in each.user_properties if name == "fault"]
    if not faults:
        return
    kinds, errors, seconds, names = zip(*faults, strict=True)
    by_kind = ", ".join(f"{count} {kind}" for kind, count in sorted(Counter(kinds).items()))
    slowest, name = max(zip(seconds, names, strict=True))
    terminalreporter.write_line(
        f"{len(faults)} faults survived ({by_kind}): {errors.count(False)} right answers, "
        f"{errors.count(True)} named errors; slowest ending {slowest:.1f} s ({name}); "
        f"{len(stats.get('failed', []))} tests failed"
    )


@pytest.fixture
def seeded_noise(monkeypatch):
    """Draw this process's noise from fixed seeds, so that no test fails by chance."""
    seeds = SimpleNamespace(token_bytes=random.Random(0).randbytes)
    monkeypatch.setattr("colonnade_core.algorithms.coreset.noise.secrets", seeds)
