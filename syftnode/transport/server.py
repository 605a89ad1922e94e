"""The WebSocket server of a node and of a hub. Its owner supplies one function, which routes each HTTP request."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import Any, NamedTuple

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from syftnode.protocol import limits
from syftnode.transport.async_websocket import AsyncWebSocket, BufferLimits, library_options

BACKLOG = 1024

# The request line and headers, as nginx has it. The library alone would hold a megabyte for a socket with no token.
REQUEST_BYTES = 32 * limits.KIB


class Refusal(Exception):
    """Answers a request with this status and text. Raised by a WebSocket's handler, it closes that with the text."""

    def __init__(self, status: HTTPStatus, text: str) -> None:
        self.status, self.text = status, text


def refuse_at_limit(count: int, most: int, who_has: str, what: str, advice: str = "try again later") -> None:
    if count >= most:
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"{who_has} {most} {what}, which is the limit; {advice}")


class Upgrade(NamedTuple):
    """The decision to open the WebSocket that a request asks for."""

    handler: Callable[["Connection"], Awaitable[None]]
    subprotocol: str | None


class Connection(AsyncWebSocket, ServerConnection):
    upgrade: Upgrade
    _request_bytes = 0

    def data_received(self, data: bytes) -> None:
        if self.request is None:
            self._request_bytes += len(data)
        if self._request_bytes <= REQUEST_BYTES:
            super().data_received(data)
        elif not self.transport.is_closing():
            text = f"a request may have {REQUEST_BYTES:,} bytes of headers; clear this address's cookies\n"
            self.transport.write(self.respond(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, text).serialize())
            self.transport.close()


def offered_subprotocols(request: Request) -> list[str]:
    return [offer.strip() for each in request.headers.get_all("Sec-WebSocket-Protocol") for offer in each.split(",")]


@contextlib.asynccontextmanager
async def serving(
    sock: socket.socket,
    tls: ssl.SSLContext | None,
    route: Callable[[Connection, Request], Awaitable[Response | Upgrade]],
    buffers: BufferLimits,
    heartbeat: float | None,
) -> AsyncIterator[Server]:
    """Serves while the block lasts, and then aborts the connections that are still open."""

    async def decide(connection: Any, request: Request) -> Response | None:
        try:
            decision = await route(connection, request)
        except Refusal as refusal:
            return connection.respond(refusal.status, refusal.text + "\n")
        if isinstance(decision, Response):
            return decision
        connection.upgrade = decision
        return None

    def subprotocol(connection: Any, _: object) -> Any:
        return connection.upgrade.subprotocol

    async def handle(connection: Any) -> None:
        try:
            await connection.upgrade.handler(connection)
        except Refusal as refusal:
            await connection.hang_up(CloseCode.TRY_AGAIN_LATER, refusal.text)

    server = await serve(
        handle,
        sock=sock,
        backlog=BACKLOG,
        ssl=tls,
        process_request=decide,
        select_subprotocol=subprotocol,
        server_header=None,
        **library_options(Connection, buffers, heartbeat),
    )
    try:
        yield server
    finally:
        server.close(close_connections=False)
        for connection in list(server.connections):
            connection.transport.abort()
        with contextlib.suppress(TimeoutError):  # A socket that has yet to send its request is not worth waiting for.
            await asyncio.wait_for(server.wait_closed(), 1)
