"""A node's side of a hub: it dials out, keeps redialling, and answers the hub's calls.

Each stream is handed to a listener of the node's own on loopback, where TLS ends. Nothing else is meant to use that
listener, so the node knows that whatever arrives there is a stranger's.
"""

import asyncio
import contextlib
import logging
import random
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.server import Server
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.typing import Subprotocol

from syftnode.node import certificates, listener, routing_ids
from syftnode.node.settings import Settings
from syftnode.node.state import StateFolder
from syftnode.protocol import limits
from syftnode.protocol.errors import AuthenticationError, CertificateError, ProtocolError, SyftError
from syftnode.protocol.url import HUB_PIECE_BYTES, HUB_SUBPROTOCOL, Link
from syftnode.transport import dial, hub_protocol

logger = logging.getLogger("syftnode.node")

# The pause before redialling doubles from the first to the second. A refusal is unlikely to change soon.
_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_WHEN_REFUSED = 0.1, 4.0, 30.0

# Whatever a hub asks for, a node opens no more streams than this. Each takes three sockets.
STREAMS = 2048

_TICKET = re.compile(r"[0-9a-f]{32}")


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # A node dials the hub that its owner named, and nowhere that the hub names.


async def _open(
    link: Link, context: ssl.SSLContext | None, headers: dict[str, str], heartbeat: float | None = None
) -> ClientConnection:
    class Pinned(hub_protocol.Wary, ClientConnection):
        async def handshake(self, *args: Any, **kwargs: Any) -> None:
            tls = self.transport.get_extra_info("ssl_object")
            dial.check_pin(link, tls and tls.getpeercert(binary_form=True))
            await super().handshake(*args, **kwargs)

    try:
        return await _Connect(
            link._replace(token=None, pin=None).url(),
            ssl=context,
            proxy=dial.proxy_for(link),
            subprotocols=[Subprotocol(HUB_SUBPROTOCOL)],
            additional_headers={"Authorization": f"Bearer {link.token}", **headers},
            user_agent_header=None,
            open_timeout=limits.HANDSHAKE_SECONDS,
            ping_interval=heartbeat,
            ping_timeout=heartbeat,
            create_connection=Pinned,
            logger=dial.QUIET,
            **hub_protocol.SOCKET_OPTIONS,
        )
    except InvalidStatus as error:
        raise dial.refusal(link, error.response) from None
    except SyftError:
        raise
    except Exception as error:  # Whatever a hub or a proxy makes the library raise, the redialling must go on.
        raise dial.failure(link, error, "the hub") from None


class _Uplink:
    def __init__(self, hub: Link, key: str, heartbeat: float, door: tuple[str, int]) -> None:
        dial.check_private(hub)
        self._hub = hub
        self._context = dial.tls_context(hub) if hub.secure else None
        self._key = key
        self._heartbeat = heartbeat
        self._door = door
        self._streams: set[asyncio.Task[None]] = set()
        self._complaint = ""

    async def join(self) -> ClientConnection | SyftError:
        try:
            return await _open(
                self._hub.below(hub_protocol.JOIN), self._context, {hub_protocol.KEY_HEADER: self._key}, self._heartbeat
            )
        except SyftError as error:
            return error

    async def keep_up(self, attempt: ClientConnection | SyftError) -> None:
        pause, now = _FIRST_PAUSE, asyncio.get_running_loop().time
        while True:
            if isinstance(attempt, SyftError):
                self._complain(str(attempt))
                pause = _PAUSE_WHEN_REFUSED if isinstance(attempt, AuthenticationError) else pause
            else:
                joined = now()
                await self._take_calls(attempt)
                pause = _FIRST_PAUSE if now() - joined > _LONGEST_PAUSE else pause
            await asyncio.sleep(pause * random.uniform(0.5, 1))  # so that a hub's nodes do not all come back at once
            pause = min(2 * pause, _LONGEST_PAUSE)
            attempt = await self.join()

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            logger.warning("This node is not on its hub, and keeps redialling: %s", text)
        self._complaint = text

    async def _take_calls(self, control: ClientConnection) -> None:
        logger.info("This node has joined the hub at %s.", self._hub.address)
        self._complaint = ""
        try:
            async for ticket in control:
                if not (isinstance(ticket, str) and _TICKET.fullmatch(ticket)):
                    raise ProtocolError("the hub sent something that is not a call")
                if len(self._streams) < STREAMS:
                    task = asyncio.create_task(self._answer(ticket))
                    self._streams.add(task)
                    task.add_done_callback(self._streams.discard)
                await asyncio.sleep(0)
        except ConnectionClosed:
            self._complain("the link dropped")
        except ProtocolError as error:
            self._complain(str(error))
        finally:
            control.transport.abort()
            for task in self._streams:  # The hub has cut them, or will when it notices.
                task.cancel()

    async def _answer(self, ticket: str) -> None:
        with contextlib.suppress(SyftError, OSError), contextlib.ExitStack() as stack:
            outer = await _open(self._hub.below(hub_protocol.ANSWER)._replace(token=ticket), self._context, {})
            stack.callback(outer.transport.abort)
            reader, writer = await asyncio.open_connection(*self._door, limit=HUB_PIECE_BYTES)
            stack.callback(writer.transport.abort)

            async def write(piece: bytes) -> None:
                writer.write(piece)
                await writer.drain()

            await hub_protocol.until_first(hub_protocol.forward(outer, write), _send_all(reader, outer))
            writer.close()
            await hub_protocol.hang_up(outer)
            await asyncio.wait_for(writer.wait_closed(), hub_protocol.STALL_SECONDS)

    async def finish(self) -> None:
        """Gives the node's last words a moment to reach its clients."""
        if self._streams:
            await asyncio.wait(self._streams, timeout=1)


async def _send_all(reader: asyncio.StreamReader, outer: ClientConnection) -> None:
    with contextlib.suppress(ConnectionClosed, OSError):
        while piece := await reader.read(HUB_PIECE_BYTES):
            async with asyncio.timeout(hub_protocol.STALL_SECONDS):
                await outer.send(piece)


@contextlib.asynccontextmanager
async def dialling_out(
    settings: Settings, state: StateFolder, serve: Callable[[socket.socket, ssl.SSLContext], Awaitable[Server]]
) -> AsyncIterator[None]:
    """Keeps the node on its hub, if it has one, while the block lasts. `serve` serves strangers on a listener.

    A hub that is down is redialled. One that refuses the node, or is not the one named, stops it from starting.
    """
    if settings.hub is None:
        yield
        return
    with contextlib.ExitStack() as stack:
        door = stack.enter_context(listener.bind("127.0.0.1", 0))
        uplink = _Uplink(settings.hub, routing_ids.key_for(settings.hub, state), settings.heartbeat, door.getsockname())
        server = await serve(door.dup(), certificates.context_for(certificates.own_certificate(state)))
        stack.callback(server.close, close_connections=False)
        attempt = await uplink.join()
        if isinstance(attempt, AuthenticationError | CertificateError):
            raise attempt
        stack.callback(asyncio.create_task(uplink.keep_up(attempt)).cancel)
        yield
        await uplink.finish()
