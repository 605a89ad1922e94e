"""What a hub and its nodes agree on, and how either passes bytes along."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed

from syftnode.protocol.url import HUB_PIECE_BYTES

JOIN, ANSWER, TO = "/join", "/answer", "/to/"
KEY_HEADER = "Syftnode-Place-Key"

# A stream of which one end has taken nothing for this long is cut. It is far above any pause of a live client or node.
STALL_SECONDS = 600

# Nothing is read from one end while two pieces wait for the other, so a stream holds little however fast it is fed.
SOCKET_OPTIONS: dict[str, Any] = {
    "compression": None,
    "max_size": HUB_PIECE_BYTES,
    "max_queue": 2,
    "write_limit": HUB_PIECE_BYTES,
    "close_timeout": 2,
}


class Wary(Connection):
    """The library answers every ping at once, so an end that pings and never reads would fill this process's memory."""

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self.transport.is_closing() and self.transport.get_write_buffer_size() > 8 * HUB_PIECE_BYTES:
            self.transport.abort()


async def forward(source: Connection, send: Callable[[bytes], Awaitable[None]]) -> None:
    """Until either end has gone."""
    with contextlib.suppress(ConnectionClosed, OSError):
        while True:
            piece = await source.recv(decode=False)
            async with asyncio.timeout(STALL_SECONDS):
                await send(piece)


async def until_first(*work: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


async def hang_up(connection: Connection, code: int = 1000, reason: str = "") -> None:
    """The library's `close` alone would wait for ever on an end that does not read."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            await connection.close(code, reason)
    except TimeoutError:
        pass
    finally:
        connection.transport.abort()
