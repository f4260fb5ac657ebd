"""A job that is cut short leaves no process and no file."""

import os
import pty
import signal
import termios
from contextlib import contextmanager, suppress

import psutil
import pytest

from colonnade import CancelledError
from support.cli import command
from support.federation import named

ENDLESS = ["-k", "30", "--n-init", "100", "--out", "o.csv", "--summary", "o.json"]


@contextmanager
def clustering_in_a_terminal(*arguments, **environment):
    """Give the command once its bar counts steps, and a function that reads the rest."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = psutil.Popen(
        command("kmeans", *arguments, *ENDLESS),
        stderr=terminal,
        env=os.environ | environment,
        start_new_session=True,
    )
    os.close(terminal)

    def read(until=None):
        seen = b""
        with suppress(OSError):  # The command has closed the terminal.
            while (not until or until not in seen) and (more := os.read(screen, 4096)):
                seen += more
        return seen.decode(errors="replace")

    try:
        assert "/" in read(until=b"/") and process.poll() is None
        yield process, read
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()
        os.close(screen)


@pytest.mark.parametrize("fault", ["Ctrl-C", "dead node"])
def test_a_local_job_cut_short_leaves_nothing(folder, tmp_path, fault):
    (scratch := tmp_path / "scratch").mkdir()
    before = set(folder.iterdir())
    arguments = ("bank.csv", "telco.csv", "--save", "model")
    with clustering_in_a_terminal(*arguments, TMPDIR=str(scratch)) as (process, read):
        children = process.children(recursive=True)
        if fault == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            (telco,) = (
                child
                for child in children
                if any(file.path.endswith("telco.log") for file in child.open_files())
            )
            telco.kill()
        printed = read()
        assert process.wait() == 1

    assert ("interrupted" if fault == "Ctrl-C" else "telco") in printed
    assert "Traceback" not in printed
    assert len(children) >= 3 and not any(child.is_running() for child in children)
    assert set(folder.iterdir()) == before and not list(scratch.iterdir())
    assert not list((tmp_path / "home").rglob("*.*"))


def test_ctrl_c_cancels_a_job_on_a_business_node(folder, federation, connected):
    data = named(federation.add(bank="bank.csv", telco="telco.csv"))
    with clustering_in_a_terminal(*data, *connected) as (process, read):
        process.send_signal(signal.SIGINT)
        assert "interrupted" in read()

    job = federation.connection.jobs(1)[0]
    with pytest.raises(CancelledError):
        federation.connection.wait(job.id)
