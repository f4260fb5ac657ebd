import signal
from types import SimpleNamespace

import pytest

from colonnade.cli import main
from colonnade.cli.demo import write_files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the demo's files, and a home of its own beside it."""
    write_files(tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("COLONNADE_HOME", str(tmp_path / "home"))
    return tmp_path / "work"


@pytest.fixture
def run(folder, capsys, monkeypatch):
    """Run a command in this process, which saves loading the libraries again."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, expect=0):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert status == expect, printed.err
        return SimpleNamespace(stdout=printed.out, stderr=printed.err)

    return run


@pytest.fixture
def connected(federation):
    """The options that reach the shared federation, as a deployment's client would."""
    return ["--connect", federation.nodes.address, "--home", federation.nodes.client.path]
