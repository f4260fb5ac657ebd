"""A real process for each node, with mutual TLS on loopback and ports that the system assigns.

Neither the processes nor their temporary folder outlives the parent, however it ends.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from colonnade.home import Config, Home, Limits, Role, check_name
from colonnade.home.folder import CONFIG
from colonnade.node.transport.timeouts import LOCAL_TIMEOUTS, Timeouts
from colonnade_core.errors import InputError, NodeError

# Given the names of a dialler and a listener, and the listener's address, returns what to dial.
Route = Callable[[str, str, str], str]

_LOOPBACK = "127.0.0.1"
# Which role dials which.
DIALS = {
    ("client", "business"),
    ("participant", "business"),
    ("participant", "arbiter"),
    ("business", "arbiter"),
}

# Deletes the folder when its input closes: once the parent and every node have ended.
_JANITOR = "import sys; sys.stdin.read(); import shutil; shutil.rmtree(sys.argv[1], True)"
# With the parent's import path, so that a notebook's node runs the code that the notebook does.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from colonnade.serve import as_child; as_child()"


class LocalFederation:
    """The first holder is the business node. Data sets may be added to `homes` at any time."""

    def __init__(
        self,
        holders: Sequence[str],
        *,
        arbiter: bool = True,
        open_policy: bool = True,
        route: Route | None = None,
        timeouts: Timeouts = LOCAL_TIMEOUTS,
        limits: Limits | None = None,
    ) -> None:
        for name in holders:
            check_name(name, "node")
        if not holders or len(set(holders)) != len(holders):
            raise InputError("A federation needs holders, each with a name of its own.")
        self._business = holders[0]
        self._roles: dict[str, Role] = dict.fromkeys(holders, "participant")
        self._roles[self._business] = "business"
        self.arbiter_name = _unused_name("arbiter", holders)
        if arbiter and len(holders) > 1:
            self._roles[self.arbiter_name] = "arbiter"
        self._open_policy, self._route = open_policy, route
        self._timeouts, self._limits = timeouts, limits
        self._processes: dict[str, NodeProcess] = {}
        self._stop: Callable[[], object] = lambda: None
        self.homes: dict[str, Home] = {}
        self.addresses: dict[str, str] = {}  # Of the nodes that listen.

    def __enter__(self) -> LocalFederation:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def address(self) -> str:
        return self.addresses[self._business]

    @property
    def pids(self) -> dict[str, int]:
        return {name: process.pid for name, process in self._processes.items()}

    def start(self) -> None:
        """Return once the listeners have ports. The nodes go on loading; a job waits for that."""
        self._workspace = Workspace()
        self.folder = self._workspace.folder
        self._stop = weakref.finalize(
            self, _tear_down, os.getpid(), self._processes, self.homes, self._workspace
        )
        try:
            self._start_nodes()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self._stop()

    def check(self) -> None:
        """Raise NodeError if a node's process has ended."""
        for name, process in self._processes.items():
            # A dying process closes its sockets a moment before it can be reaped.
            if (code := process.exit_code(timeout=0.05)) is not None:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                last_line = self.log(name).strip().rpartition("\n")[2] if code > 0 else ""
                raise NodeError(f"The process of {name} {how}.\n{last_line}".strip())

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def restart(self, name: str) -> None:
        """Kill a node if it still runs, and start it again on the same home and port."""
        self._processes[name].close()
        if name in self.addresses:
            path = self.homes[name].path / CONFIG
            replace(Config.load(path), listen=self.addresses[name]).save(path)
        self._spawn(name)
        self._begin(name)
        self._await_start(name)

    def _start_nodes(self) -> None:
        for name in self._roles:  # They import their libraries while their keys are made.
            self._spawn(name)
        listeners = [name for name, role in self._roles.items() if role != "participant"]
        for name, role in self._roles.items():
            self.homes[name] = self._make_home(name, role)
            if name in listeners:
                self._begin(name)
        self.client = self._make_home(_unused_name("client", list(self._roles)), "client")
        diallers = [self.client, *(self.homes[name] for name in self._roles)]
        pairs = [
            (dialler, self.homes[name])
            for dialler in diallers
            for name in listeners
            if (dialler.config.role, self._roles[name]) in DIALS
        ]
        for dialler, listener in pairs:
            listener.trust.add(dialler.card)
        for name in listeners:
            self.addresses[name] = f"{_LOOPBACK}:{self._await_start(name)}"
        for dialler, listener in pairs:
            address = self.addresses[listener.config.name]
            if self._route is not None and dialler is not self.client:
                address = self._route(dialler.config.name, listener.config.name, address)
            dialler.trust.add(listener.card, address=address)
        for name in self._roles.keys() - listeners:
            self._begin(name)

    def _make_home(self, name: str, role: Role) -> Home:
        return Home.create(
            self.folder / f"{name}.home",
            name,
            role,
            listen=f"{_LOOPBACK}:0" if role in ("business", "arbiter") else "",
            open_policy=self._open_policy,
            limits=self._limits,
        )

    def _spawn(self, name: str) -> None:
        log = self.folder / f"{name}.log"
        self._processes[name] = NodeProcess(self._workspace, log, len(self._roles))

    def _begin(self, name: str) -> None:
        self._processes[name].begin(self.homes[name], self._timeouts)

    def _await_start(self, name: str) -> int:
        if (port := self._processes[name].read_port()) is None:
            self._processes[name].exit_code(timeout=10)
            self.check()
            raise NodeError(f"{name} did not start.")
        return port


def _unused_name(name: str, taken: Sequence[str]) -> str:
    return _unused_name(f"{name}_", taken) if name in taken else name


def _tear_down(
    owner: int, processes: dict[str, NodeProcess], homes: dict[str, Home], workspace: Workspace
) -> None:
    if os.getpid() != owner:  # A forked copy of the parent is ending.
        return
    for process in processes.values():
        process.kill()
    for process in processes.values():
        process.close()
    for home in homes.values():
        home.close()
    workspace.remove()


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

    def begin(self, home: Home, timeouts: Timeouts) -> None:
        settings = {"home": str(home.path), "timeouts": asdict(timeouts)}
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
