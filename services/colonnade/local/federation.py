"""A real process for each node, with mutual TLS on loopback and ports that the system assigns."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from colonnade.home import Config, Home, Limits, Role, check_name
from colonnade.home.folder import CONFIG
from colonnade.local.processes import NodeProcess, Workspace
from colonnade.node.transport.timeouts import LOCAL_TIMEOUTS, Timeouts
from colonnade_core.errors import InputError, NodeError

# Given the names of a dialler and a listener, and the listener's address, returns what to dial.
Route = Callable[[str, str, str], str]

_LOOPBACK = "127.0.0.1"
# Which role dials which.
_CALLS = {
    ("client", "business"),
    ("participant", "business"),
    ("participant", "arbiter"),
    ("business", "arbiter"),
}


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
            if (dialler.config.role, self._roles[name]) in _CALLS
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
        self._processes[name].begin(
            home=str(self.homes[name].path), timeouts=asdict(self._timeouts)
        )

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
