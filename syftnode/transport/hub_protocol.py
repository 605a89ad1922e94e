"""The paths and limits that a hub and its nodes agree on, and how either forwards a stream's bytes."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from websockets.exceptions import ConnectionClosed

from syftnode.transport.async_websocket import BufferLimits

SUBPROTOCOL = "syftnode.hub.v1"
JOIN, ANSWER, TO = "/join", "/answer", "/to/"
KEY_HEADER = "Syftnode-Place-Key"

# The most in one message of a stream. It bounds what a hub holds for a stream that has stalled.
PIECE_BYTES = 2**17
BUFFERS = BufferLimits(message=PIECE_BYTES, congested=PIECE_BYTES, unsent=8 * PIECE_BYTES)

# A stream is closed when one end has read nothing for this long. It is far above any pause of a live client or node.
STALL_SECONDS = 600


async def forward(receive: Callable[[], Awaitable[bytes]], send: Callable[[bytes], Awaitable[None]]) -> None:
    """Until either end has gone or stalled. It reads no further while a piece waits, so TCP slows the sender."""
    with contextlib.suppress(ConnectionClosed, EOFError, OSError):
        while True:
            piece = await receive()
            async with asyncio.timeout(STALL_SECONDS):
                await send(piece)


async def until_first(*work: Coroutine[Any, Any, object]) -> None:
    """Run these together until one ends, and cancel the others."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
