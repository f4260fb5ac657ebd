"""The command line, as a real process."""

import os
import subprocess
import sys


def command(*arguments):
    return [sys.executable, "-m", "colonnade", *map(str, arguments)]


def colonnade(*arguments, home=None, cwd=None, expect=0):
    """Run a command, check its exit code unless `expect` is None, and return the process."""
    environment = os.environ | ({"COLONNADE_HOME": str(home)} if home else {})
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, cwd=cwd, env=environment
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
    return done
