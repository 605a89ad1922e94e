"""The hub: admits nodes, and splices each client's stream to one that its node opens for it."""

import asyncio
import contextlib
import logging
import secrets
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from syftnode.hub import folder
from syftnode.node import certificates, health, listener, routing_ids
from syftnode.node.auth import Arrival, Authenticator, Refusal
from syftnode.node.settings import Settings
from syftnode.node.state import StateFolder, reserve, users
from syftnode.protocol import limits
from syftnode.protocol.errors import SyftError
from syftnode.protocol.url import HUB_SUBPROTOCOL, Link
from syftnode.transport import hub_protocol
from syftnode.transport.dial import QUIET

logger = logging.getLogger("syftnode.hub")

# The largest federations have some hundreds of sites.
NODES = 1024

# Streams to all nodes, each of which takes two sockets. One node may have a quarter of them, and so starves no other.
STREAMS = 8192

# Streams that their node has yet to answer. It bounds the connections that a flood can make a node open at once.
UNANSWERED_PER_NODE = 256

# So long after its own start, the hub lets a client wait for a node that is probably redialling.
_GRACE_SECONDS = 6

_WATCH_SECONDS = 0.5
_SPARE_FILES = 256

Handler = Callable[[ServerConnection], Awaitable[None]]


class _Connection(hub_protocol.Wary, Arrival):
    pass


@dataclass(eq=False)
class _Member:
    user: users.User
    token: str
    control: ServerConnection
    streams: set["_Stream"] = field(default_factory=set)
    unanswered: int = 0


@dataclass(eq=False)
class _Stream:
    ends: list[ServerConnection]  # the client's, and then the node's
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Hub:
    def __init__(self, settings: Settings, state: StateFolder) -> None:
        """The caller has claimed the state folder."""
        folder.adopt(state)
        self._settings = settings
        self._state = state
        self._token = users.owner_token(state)
        self._gate = Authenticator(settings, lambda: users.Keyring(state))
        self._members: dict[str, _Member] = {}  # by place
        self._tickets: dict[str, _Stream] = {}
        self._streams = 0
        files = listener.raise_file_limit(2 * STREAMS + NODES + _SPARE_FILES)
        self._most_nodes = min(NODES, files // 8)
        self._most_streams = min(STREAMS, (files - self._most_nodes - _SPARE_FILES) // 2)
        self._handlers: weakref.WeakKeyDictionary[ServerConnection, Callable[..., Awaitable[None]]]
        self._handlers = weakref.WeakKeyDictionary()
        self._grace_ends = time.monotonic() + _GRACE_SECONDS

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[Link]:
        """Serves while the block lasts, and gives it the owner's link."""
        tls, certificate = certificates.server_tls(self._settings, self._state)
        sock = listener.bind(self._settings.host, self._settings.port)
        server = await serve(
            lambda connection: self._handlers.pop(connection)(connection),
            sock=sock,
            backlog=listener.BACKLOG,
            ssl=tls,
            process_request=self._check_request,
            create_connection=_Connection,
            subprotocols=[Subprotocol(HUB_SUBPROTOCOL)],
            open_timeout=limits.HANDSHAKE_SECONDS,
            ping_interval=None,  # A stream's two ends ping each other.
            server_header=None,
            logger=QUIET,
            **hub_protocol.SOCKET_OPTIONS,
        )
        watching = asyncio.create_task(self._watch())
        try:
            link = listener.announce(self._settings, self._state, sock, certificate)
            yield link._replace(token=self._token)
        finally:
            watching.cancel()
            server.close(close_connections=False)
            for connection in list(server.connections):
                connection.transport.abort()
            with contextlib.suppress(TimeoutError):  # A socket that has yet to say anything is not worth waiting for.
                await asyncio.wait_for(server.wait_closed(), 1)

    async def _check_request(self, connection: ServerConnection, request: Request) -> Response | None:
        path = request.path.partition("?")[0]
        if path == health.PATH:
            return await health.respond(connection, self._state)
        try:
            self._handlers[connection] = await self._admit(path, request, connection.remote_address[0])
        except Refusal as refusal:
            return connection.respond(refusal.status, refusal.text + "\n")
        return None

    async def _admit(self, path: str, request: Request, address: str) -> Handler:
        offers = {
            each.strip() for line in request.headers.get_all("Sec-WebSocket-Protocol") for each in line.split(",")
        }
        if HUB_SUBPROTOCOL not in offers:
            raise Refusal(
                HTTPStatus.BAD_REQUEST,
                f"this is a hub, which speaks {HUB_SUBPROTOCOL}; its own link is for `syftnode serve --hub`, "
                "and a node's link through it must be whole, with the part after the #",
            )
        if path.startswith(hub_protocol.TO):
            member = await self._find(path.removeprefix(hub_protocol.TO))
            self._check_room(member)
            return partial(self._call, member)
        if path == hub_protocol.ANSWER:
            ticket = "".join(request.headers.get_all("Authorization")).removeprefix("Bearer ")
            if (stream := self._tickets.pop(ticket, None)) is None:
                raise Refusal(HTTPStatus.GONE, "nobody is waiting with that ticket")
            return partial(self._answer, stream)
        try:
            user, token = await self._gate.authenticate(request, address)
        except Refusal as refusal:
            text = "the hub's token is missing, wrong or revoked; ask the hub's owner for an invitation"
            raise Refusal(refusal.status, text) from None
        if path != hub_protocol.JOIN:  # An invitation can be tried here, without using it up.
            return hub_protocol.hang_up
        place = routing_ids.place_of("".join(request.headers.get_all(hub_protocol.KEY_HEADER)))
        if not await asyncio.to_thread(folder.seat, self._state, user, token, place):
            raise Refusal(
                HTTPStatus.CONFLICT, "another node has used this invitation; ask the hub's owner for a new one"
            )
        if place not in self._members and len(self._members) >= self._most_nodes:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"this hub has {self._most_nodes} nodes, which is its limit")
        return partial(self._join, user, token, place)

    async def _find(self, place: str) -> _Member:
        while place not in self._members and time.monotonic() < self._grace_ends:
            await asyncio.sleep(0.1)
        if place not in self._members:
            raise Refusal(
                HTTPStatus.BAD_GATEWAY,
                "the hub is up, but the link's node is not connected to it; ask the node's owner to look at its log",
            )
        return self._members[place]

    def _check_room(self, member: _Member) -> None:
        for count, most, what in (
            (self._streams, self._most_streams, "streams"),
            (len(member.streams), self._most_streams // 4, "streams to that node"),
            (member.unanswered, UNANSWERED_PER_NODE, "calls waiting for that node"),
        ):
            if count >= most:
                text = f"the hub has {most} {what}, which is its limit; try again later"
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)

    async def _join(self, user: users.User, token: str, place: str, control: ServerConnection) -> None:
        if earlier := self._members.get(place):  # The same node, which has given up on that connection.
            earlier.control.transport.abort()
        member = self._members[place] = _Member(user, token, control)
        logger.info("The node %s has joined.", user.name, extra={"address": control.remote_address[0]})
        try:
            await hub_protocol.until_first(control.wait_closed(), self._ping(control))
        finally:
            if self._members.get(place) is member:
                del self._members[place]
            control.transport.abort()
            for stream in member.streams:
                for end in stream.ends:
                    end.transport.abort()
            logger.info("The node %s has left.", user.name)

    async def _ping(self, control: ServerConnection) -> None:
        """Until the node fails to answer."""
        with contextlib.suppress(ConnectionClosed, TimeoutError):
            while True:
                await asyncio.sleep(self._settings.heartbeat)
                async with asyncio.timeout(self._settings.heartbeat):
                    await (await control.ping())

    async def _call(self, member: _Member, client: ServerConnection) -> None:
        try:
            self._check_room(member)  # Others may have got in during the handshake.
        except Refusal as refusal:
            await hub_protocol.hang_up(client, CloseCode.TRY_AGAIN_LATER, refusal.text)
            return
        stream = _Stream([client])
        member.streams.add(stream)
        self._streams += 1
        try:
            if await self._ring(member, stream):
                node = stream.ends[1]
                await hub_protocol.until_first(
                    hub_protocol.forward(client, node.send), hub_protocol.forward(node, client.send)
                )
                await asyncio.gather(*map(hub_protocol.hang_up, stream.ends))
            else:
                await hub_protocol.hang_up(client, CloseCode.TRY_AGAIN_LATER, "the node did not answer the hub's call")
        finally:
            stream.over.set()
            member.streams.discard(stream)
            self._streams -= 1

    async def _ring(self, member: _Member, stream: _Stream) -> bool:
        ticket = secrets.token_hex(16)
        self._tickets[ticket] = stream
        member.unanswered += 1
        try:
            async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
                await member.control.send(ticket)
                await hub_protocol.until_first(stream.answered.wait(), member.control.wait_closed())
        except (ConnectionClosed, TimeoutError):
            pass
        finally:
            member.unanswered -= 1
            self._tickets.pop(ticket, None)
        return stream.answered.is_set()

    async def _answer(self, stream: _Stream, node: ServerConnection) -> None:
        stream.ends.append(node)
        stream.answered.set()
        await stream.over.wait()

    async def _watch(self) -> None:
        """Cut off the nodes whose invitations are revoked or replaced."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await asyncio.to_thread(reserve.fill, self._state.path)
            members = list(self._members.values())
            try:
                keyring = await asyncio.to_thread(users.Keyring, self._state)
            except SyftError as error:
                logger.error("%s", error)
                continue
            for member in members:
                if keyring.user(member.token) != member.user:
                    member.control.transport.abort()
