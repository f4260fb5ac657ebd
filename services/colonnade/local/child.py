"""What the process of a local node runs."""

import json
import os
import signal
import sys
import threading

from colonnade.home import Home
from colonnade.node.base import Node
from colonnade.node.transport.timeouts import Timeouts
from colonnade.serve import serve


def main() -> None:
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
