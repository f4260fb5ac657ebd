"""Relays between nodes, which can swallow all traffic as a pulled cable does."""

import socket
import threading
from contextlib import suppress


class Cables:
    """Pass `route` to a LocalFederation."""

    def __init__(self):
        self.pieces = 0  # Passed on so far: a clock that a busy machine does not disturb.
        self._cut = None
        self._sockets, self._open = [], {}
        self._changed = threading.Condition()

    def route(self, dialler, listener, address):
        server = socket.create_server(("127.0.0.1", 0))
        self._sockets.append(server)
        host, port = address.split(":")
        _in_thread(self._accept, server, (host, int(port)), {dialler, listener})
        return f"127.0.0.1:{server.getsockname()[1]}"

    def cut(self, node):
        """Lose every byte to and from a node. Connections that lose one never recover."""
        self._cut = node

    def reset(self, node):
        """Hang up on every connection of a node, as a firewall that restarts does."""
        for near, ends in list(self._open.items()):
            if node in ends:
                _hang_up(near)

    def reconnect(self):
        with self._changed:
            self._cut = None
            self._changed.notify_all()

    def close(self):
        self.reconnect()
        for each in self._sockets:
            _hang_up(each)
            each.close()

    def _accept(self, server, address, ends):
        with suppress(OSError):
            while True:
                _in_thread(self._join, server.accept()[0], address, ends)

    def _join(self, near, address, ends):
        with suppress(OSError), near, socket.create_connection(address) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open[near] = ends
            back = _in_thread(self._copy, far, near, ends)
            self._copy(near, far, ends)
            back.join()
        self._open.pop(near, None)

    def _copy(self, source, target, ends):
        with suppress(OSError):
            while (data := source.recv(1 << 20)) and self._cut not in ends:
                self.pieces += 1
                target.sendall(data)
        with self._changed:  # Not even a hang-up crosses a cut cable.
            self._changed.wait_for(lambda: self._cut not in ends)
        _hang_up(source)
        _hang_up(target)


def _in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
