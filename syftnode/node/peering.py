"""Deliveries between peers. The receiving node gives its user a ticket, and the sending node presents it.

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
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from syftnode.client.dial import dial_for
from syftnode.client.socket import DEAD_SECONDS, Closed, WebSocket
from syftnode.node.connection import Connection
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
from syftnode.protocol.links import Link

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

    def _begin(self, opening: bytes) -> tuple[str, _Ticket]:
        try:
            fields = json.loads(opening[: limits.GREETING_BYTES])
            name, size = str(fields["ticket"]), int(fields["size"])
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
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
        frames: asyncio.Queue[bytes] = asyncio.Queue()

        def arrived(frame: bytes) -> None:
            frames.put_nowait(frame)
            connection.read(False)

        async def next_frame(seconds: float) -> bytes:
            connection.read(frames.empty())
            return await asyncio.wait_for(frames.get(), seconds)

        def answer(**fields: str) -> None:
            connection.write(json.dumps(fields).encode(), text=True)

        connection.deliver_to(arrived)
        answer(identity=self._identity)
        name, ticket = "", None
        try:
            name, ticket = self._begin(await next_frame(limits.HANDSHAKE_SECONDS))
            assert ticket.file is not None
            answer()
            remaining = ticket.size
            while remaining > 0:
                frame = (await next_frame(DEAD_SECONDS))[:remaining]
                await asyncio.to_thread(ticket.file.write, frame)
                remaining, ticket.touched = remaining - len(frame), time.monotonic()
            ticket.file.flush()
            ticket.complete = True
            answer()
        except SyftError as error:
            answer(code=error.code, text=str(error))
        except (OSError, ValueError):  # It timed out, the disk is full, or the ticket was dropped meanwhile.
            answer(code=StateError.code, text="the receiving node could not store the delivery")
        finally:
            connection.deliver_to(lambda _: None)
            connection.read(True)
            if ticket and not ticket.complete:
                with self._lock:
                    self._drop(name)


def _answer(socket: WebSocket) -> dict[str, str]:
    deadline = time.monotonic() + DEAD_SECONDS
    while not (frames := socket.receive_until(deadline)):
        pass
    answer = dict(json.loads(frames[0]))
    if "code" in answer:
        raise errors.from_code(str(answer["code"]), str(answer.get("text"))[:500])
    return answer


def deliver(link: Link, identity: str, ticket: str, size: int, pieces: Iterable[bytes]) -> None:
    """Send a parcel to the peer at the link that this node's owner gave, once it has proved to be that peer."""
    socket = dial_for(link._replace(path=link.path.rstrip("/") + PATH), (), limits.HANDSHAKE_SECONDS)
    try:
        if socket.identity(_answer(socket).get("identity", "")) != identity:
            raise CertificateError(f"the node at {link.address} is not the one that was added; add the peer again")
        socket.send(json.dumps({"ticket": ticket, "size": size}).encode(), text=True)
        _answer(socket)
        for piece in pieces:
            socket.send(piece, text=False)
        _answer(socket)
        socket.say_goodbye()
    except (Closed, TimeoutError, ValueError, TypeError) as error:
        raise NodeConnectionError(f"the delivery to {link.address} broke off: {error}") from None
    finally:
        socket.close()
