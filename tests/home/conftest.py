import shlex
import signal
import time

import pytest

from colonnade.cli import main
from colonnade.home import Home


@pytest.fixture
def bank(tmp_path):
    home = Home.create(tmp_path / "bank", "bank", "business", address="bank.example:7400")
    yield home
    home.close()


@pytest.fixture
def telco(tmp_path):
    home = Home.create(tmp_path / "telco", "telco", "participant")
    yield home
    home.close()


@pytest.fixture
def admin(capsys, monkeypatch):
    """Return a function that runs a command in this process, and gives all that it printed."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(home, command, expect=0):
        status = main([*shlex.split(command), "--home", str(getattr(home, "path", home))])
        printed = "".join(capsys.readouterr())
        assert status == expect and "unexpected" not in printed, printed
        return printed

    return run


@pytest.fixture
def wait_days(monkeypatch):
    """Return a function that moves this process's clock on. It starts at noon, UTC."""
    now = [time.time() // 86400 * 86400 + 43200]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def wait(days):
        now[0] += days * 86400

    return wait
