"""Run the node of a home until it is told to stop."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from colonnade.home import Home
from colonnade.node import logs, tuning
from colonnade.node.base import Node
from colonnade.node.transport.timeouts import DEFAULT_TIMEOUTS, Timeouts
from colonnade_core.errors import ColonnadeError, InputError


def serve(
    home: Home,
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
    *,
    on_start: Callable[[Node], None] | None = None,
) -> None:
    """Block the main thread. SIGTERM or SIGINT lets running jobs end; a second one stops them."""
    tuning.tune_process()
    signals: SimpleQueue[int] = SimpleQueue()  # Unlike a lock, it is safe in a signal handler.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
    with home.serving():
        node = _make_node(home, timeouts)
        logs.start_logging(node.name)
        if home.config.metrics:
            logs.info("metrics.started", port=node.metrics.publish(home.config.metrics))
        node.start()
        logs.info("node.started", role=home.config.role, address=home.config.bind)
        if on_start is not None:
            on_start(node)
        threading.Thread(target=node.warm_up, daemon=True).start()
        while True:
            with suppress(Empty):
                signals.get(timeout=1)
                break
            try:
                node.tick()
            except (ColonnadeError, OSError) as error:  # A damaged pin can be fixed while it runs.
                logs.warning("node.unwell", reason=error)

        node.drain()
        logs.info("node.draining")
        deadline = time.monotonic() + timeouts.drain
        while signals.empty() and time.monotonic() < deadline and not node.wait_until_idle(0.1):
            pass
        node.stop_jobs()
        node.close()
        logs.info("node.stopped")


def _make_node(home: Home, timeouts: Timeouts) -> Node:
    """Import the one role's code, to start sooner."""
    match home.config.role:
        case "business":
            from colonnade.business.node import Business

            return Business(home, timeouts)
        case "participant":
            from colonnade.participant.node import Participant

            return Participant(home, timeouts)
        case "arbiter":
            from colonnade.arbiter.node import Arbiter

            return Arbiter(home, timeouts)
    raise InputError(f"{home.path} is a client's home, which has nothing to serve.")


def as_child() -> None:
    """Serve a node of a `LocalFederation`, whose process gives the settings on standard input."""
    if not (line := sys.stdin.readline()):
        return
    settings = json.loads(line)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    timeouts = Timeouts(**settings["timeouts"])
    serve(Home(settings["home"]), timeouts, on_start=_report_port)


def _report_port(node: Node) -> None:
    print(node.port, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The parent reads no more.


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)
