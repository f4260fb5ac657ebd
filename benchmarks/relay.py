"""A slow link between nodes on loopback: a TCP relay that delays and paces each direction."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress

from typing_extensions import Self

_CHUNK = 1 << 16
_QUEUE_SECONDS = 0.05  # What the link buffers before it holds the sender back.


class SlowLinks:
    """Each pair of nodes has a link of its own, shared by all its connections."""

    def __init__(self, round_trip: float, bytes_per_second: float) -> None:
        self._delay, self._rate = round_trip / 2, bytes_per_second
        self._free_at: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._stopping = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def route(self, dialler: str, listener: str, address: str) -> str:
        """Return the address of a new relay to `address`."""
        host, port = address.split(":")

        async def relay(inward: asyncio.StreamReader, outward: asyncio.StreamWriter) -> None:
            with suppress(OSError, asyncio.CancelledError):
                reader, writer = await asyncio.open_connection(host, int(port))
                await asyncio.gather(
                    self._carry(inward, writer, (dialler, listener)),
                    self._carry(reader, outward, (listener, dialler)),
                )

        starting = asyncio.start_server(relay, host, 0)
        server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        return f"{host}:{server.sockets[0].getsockname()[1]}"

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())

    async def _carry(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, link: tuple[str, str]
    ) -> None:
        loop = self._loop
        try:
            while data := await reader.read(_CHUNK):
                sent = max(self._free_at[link], loop.time()) + len(data) / self._rate
                self._free_at[link] = sent
                loop.call_at(sent + self._delay, writer.write, data)
                await asyncio.sleep(sent - loop.time() - _QUEUE_SECONDS)
        finally:
            loop.call_at(max(self._free_at[link], loop.time()) + 2 * self._delay, writer.close)
