"""Child processes and a temporary folder, none of which outlives the parent however it ends."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

# Deletes the folder when its input closes: once the parent and every node have ended.
_JANITOR = "import sys; sys.stdin.read(); import shutil; shutil.rmtree(sys.argv[1], True)"
# With the parent's import path, so that a notebook's node runs the code that the notebook does.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from colonnade.local.child import main; main()"


class Workspace:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="colonnade-"))
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _JANITOR, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._janitor.stdin is not None
        self.pipe = self._janitor.stdin

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._janitor.kill()
        self._janitor.wait()
        self.pipe.close()


class NodeProcess:
    """A node that waits for `begin`, and dies when the parent's end of its input closes."""

    def __init__(self, workspace: Workspace, log: Path, nodes: int) -> None:
        """`nodes` is how many share the machine's cores."""
        environment = {
            "OPENBLAS_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // nodes)),
            **os.environ,
            "TMPDIR": str(workspace.folder),
        }
        with log.open("ab") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _CHILD, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                pass_fds=[workspace.pipe.fileno()],
                start_new_session=True,  # A terminal's Ctrl-C is for the parent to act on.
            )
        self.pid = self._process.pid

    def begin(self, **settings: Any) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # Its death is reported by whoever waits for it.
            self._process.stdin.write(json.dumps(settings).encode() + b"\n")
            self._process.stdin.flush()

    def read_port(self) -> int | None:
        """Wait for the node to start. A participant's port is 0; None means that it died."""
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        return int(line) if line else None

    def exit_code(self, timeout: float = 0) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self._process.returncode

    def kill(self) -> None:
        """Kill the node and any workers of its own."""
        if self._process.returncode is None:  # Once it is reaped, the number may be another's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self._process:
            pass
