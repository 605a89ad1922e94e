"""Calls between peers, and deliveries: the receiving node gives its user a ticket, and the sending node presents it.

The sender connects to `/deliver` with its own invitation, says `{"ticket", "size"}`, waits for an answer, sends the
parcel in binary frames, and waits for another. An answer is `{}`, or `{"code", "text"}` for an error.
"""

import asyncio
import contextlib
import json
import os
import secrets
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from syftnode.node.state.users import User
from syftnode.protocol import errors, limits
from syftnode.protocol.errors import (
    CertificateError,
    NodeConnectionError,
    ObjectNotFoundError,
    ProtocolError,
    QuotaError,
    StateError,
    SyftError,
)
from syftnode.protocol.url import Link
from syftnode.transport.dial import dial_for
from syftnode.transport.server import Connection
from syftnode.transport.websocket import DEAD_SECONDS, Closed, WebSocket

PATH = "/deliver"

# A ticket is used within a round trip or two of being issued, and its delivery claimed as soon as it ends.
_TICKET_SECONDS = 600
_TICKETS_PER_USER = 256


@dataclass
class _Ticket:
    user: User
    touched: float
    size: int = 0
    file: IO[bytes] | None = None
    complete: bool = False


class Deliveries:
    """Any thread may use it."""

    def __init__(self, folder: Path, most_bytes: int, identity: str) -> None:
        self._folder = folder
        self._most_bytes = most_bytes  # for each user, in deliveries that are not yet claimed
        self._identity = identity
        self._tickets: dict[str, _Ticket] = {}
        self._lock = threading.Lock()

    def expect(self, user: User) -> str:
        with self._lock:
            theirs = [name for name, ticket in self._tickets.items() if ticket.user == user]
            if len(theirs) >= _TICKETS_PER_USER:
                self._drop(theirs[0])
            name = secrets.token_hex(16)
            self._tickets[name] = _Ticket(user, time.monotonic())
        return name

    def claim(self, user: User, name: str) -> int:
        """A descriptor of the delivered file, for the caller to close."""
        with self._lock:
            ticket = self._tickets.get(name)
            if ticket is None or ticket.user != user or not ticket.complete or ticket.file is None:
                raise ObjectNotFoundError("nothing has been delivered for that ticket; move the tensor again")
            descriptor = os.dup(ticket.file.fileno())
            self._drop(name)
        return descriptor

    def drop_stale(self) -> None:
        with self._lock:
            oldest = time.monotonic() - _TICKET_SECONDS
            for name in [name for name, ticket in self._tickets.items() if ticket.touched < oldest]:
                self._drop(name)

    def _drop(self, name: str) -> None:
        ticket = self._tickets.pop(name, None)
        if ticket and ticket.file:
            with contextlib.suppress(OSError):
                ticket.file.close()

    def _begin(self, opening: dict[str, Any]) -> tuple[str, _Ticket]:
        try:
            name, size = str(opening["ticket"]), int(opening["size"])
        except (ValueError, LookupError, TypeError, OverflowError):
            raise ProtocolError("a delivery begins with its ticket and size") from None
        with self._lock:
            ticket = self._tickets.get(name)
            if ticket is None or ticket.file or size <= 0:
                raise ObjectNotFoundError("the receiving node does not know that ticket; move the tensor again")
            if size + sum(each.size for each in self._tickets.values() if each.user == ticket.user) > self._most_bytes:
                raise QuotaError(f"{size:,} bytes are more than your memory quota on the receiving node has room for")
            ticket.size, ticket.file = size, tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        return name, ticket

    async def receive(self, connection: Connection) -> None:
        async with answering(connection, identity=self._identity) as opening:
            try:
                await self._store(connection, *self._begin(opening))
            except SyftError:
                raise
            except (OSError, ValueError):  # It timed out, the disk is full, or the ticket was dropped meanwhile.
                raise StateError("the receiving node could not store the delivery") from None

    async def _store(self, connection: Connection, name: str, ticket: _Ticket) -> None:
        assert ticket.file is not None
        frames: asyncio.Queue[bytes] = asyncio.Queue()

        def arrived(frame: bytes) -> None:
            frames.put_nowait(frame)
            connection.read(False)

        connection.deliver_to(arrived)
        answer(connection)
        try:
            remaining = ticket.size
            while remaining > 0:
                connection.read(frames.empty())
                frame = (await asyncio.wait_for(frames.get(), DEAD_SECONDS))[:remaining]
                await asyncio.to_thread(ticket.file.write, frame)
                remaining, ticket.touched = remaining - len(frame), time.monotonic()
            ticket.file.flush()
            ticket.complete = True
            answer(connection)
        finally:
            if not ticket.complete:
                with self._lock:
                    self._drop(name)


def answer(connection: Connection, **fields: str) -> None:
    connection.write(json.dumps(fields).encode(), text=True)


@contextlib.asynccontextmanager
async def answering(connection: Connection, **greeting: str) -> AsyncIterator[dict[str, Any]]:
    """Greets a caller and gives the block its opening. An error from the block is the caller's answer."""
    first: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def arrived(frame: bytes) -> None:
        connection.deliver_to(None)
        if not first.done():
            first.set_result(frame)

    answer(connection, **greeting)
    connection.deliver_to(arrived)
    try:
        opening = dict(json.loads((await asyncio.wait_for(first, limits.HANDSHAKE_SECONDS))[: limits.GREETING_BYTES]))
    except (TimeoutError, ValueError, TypeError, RecursionError):
        opening = {}
    try:
        yield opening
    except SyftError as error:
        answer(connection, code=error.code, text=str(error))
    finally:
        connection.deliver_to(lambda _: None)
        connection.read(True)


def _heard(socket: WebSocket, link: Link, seconds: float) -> dict[str, Any]:
    deadline = time.monotonic() + seconds
    try:
        while not (frames := socket.receive_until(deadline)):
            pass
        socket.early[:0] = frames[1:]
        heard = dict(json.loads(frames[0]))
    except (Closed, TimeoutError, ValueError, TypeError, RecursionError) as error:
        raise NodeConnectionError(f"the exchange with {link.address} broke off: {error}") from None
    if "code" in heard:
        raise errors.from_code(str(heard["code"]), str(heard.get("text"))[:500])
    return heard


def call(link: Link, identity: str, path: str) -> tuple[WebSocket, dict[str, Any]]:
    """A WebSocket to the peer at the link that this node's owner gave, and its greeting, once it is verified."""
    socket = dial_for(link.below(path), (), limits.HANDSHAKE_SECONDS)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(socket.close)
        greeting = _heard(socket, link, limits.HANDSHAKE_SECONDS)
        if socket.identity(greeting.get("identity", "")) != identity.partition("@")[0]:  # The link has the rest.
            raise CertificateError(f"the node at {link.address} is not the one that was added; add the peer again")
        on_failure.pop_all()
    return socket, greeting


def ask(socket: WebSocket, link: Link, **opening: Any) -> dict[str, Any]:
    socket.send(json.dumps(opening).encode(), text=True)
    return _heard(socket, link, limits.HANDSHAKE_SECONDS)


def deliver(link: Link, identity: str, ticket: str, size: int, pieces: Iterable[bytes]) -> None:
    socket, _ = call(link, identity, PATH)
    with contextlib.closing(socket):
        ask(socket, link, ticket=ticket, size=size)
        for piece in pieces:
            socket.send(piece, text=False)
        _heard(socket, link, DEAD_SECONDS)
        socket.say_goodbye()
