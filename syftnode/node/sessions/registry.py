"""Every open WebSocket and every session on lease: whether there is room for another, and which ones to end.

A client's connection is a session. Any other is to an endpoint, such as the owner's console or a path that peers call.
Every invited user can open both, so the same limits apply to both. They are counted apart, so that a user's sessions
cannot crowd out the streams that those sessions need.
"""

import asyncio
import hmac
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from websockets.frames import CloseCode

from syftnode.node.auth import Admission
from syftnode.node.sessions.relay import Relay
from syftnode.node.state import StateFolder, users
from syftnode.node.state.users import User
from syftnode.protocol import dialects, limits
from syftnode.transport.replay_buffer import STOPPING
from syftnode.transport.server import Connection, refuse_at_limit
from syftnode.transport.server_session import UserQuota
from syftnode.transport.tasks import BackgroundTasks

logger = logging.getLogger("syftnode.node")

Endpoint = Callable[[Connection, Admission], Awaitable[None]]


class Handler(Protocol):
    """What serves one connection: a `Relay`, a dialect's relay, or an endpoint."""

    user: User
    on_lease: bool

    @property
    def buffered(self) -> int:
        """The bytes that the node process holds for it."""

    async def run(self, lease: float) -> None: ...

    async def end(self, code: CloseCode, reason: str) -> None:
        """Close the connection, with no lease."""

    def abort(self) -> None:
        """The same, at once and with no close frame."""


class _EndpointHandler:
    on_lease = False

    def __init__(self, endpoint: Endpoint, connection: Connection, admission: Admission) -> None:
        self.user = admission.user
        self._connection = connection
        self._serving = asyncio.ensure_future(endpoint(connection, admission))

    @property
    def buffered(self) -> int:
        return self._connection.buffered

    async def run(self, lease: float) -> None:
        await self._serving
        await self._connection.hang_up()

    async def end(self, code: CloseCode, reason: str) -> None:
        if code != CloseCode.POLICY_VIOLATION:  # A revoked caller is not sent what is still queued for it.
            await self._connection.hang_up(code, reason)
        self.abort()

    def abort(self) -> None:
        self._connection.transport.abort()
        self._serving.cancel()


@dataclass
class _Entry:
    admission: Admission
    since: float = field(default_factory=time.time)
    is_established: bool = False  # False while it may still turn out to resume an earlier session


@dataclass
class _UserConnections:
    """One user's sessions, or their connections to endpoints, oldest first."""

    quota: UserQuota = field(default_factory=UserQuota)
    entries: dict[Handler, _Entry] = field(default_factory=dict)

    @property
    def connected(self) -> int:
        return sum(not handler.on_lease for handler in self.entries)


class Registry:
    def __init__(
        self,
        state: StateFolder,
        lease: float,
        endpoints: dict[str, Endpoint],
        open_session: Callable[[Connection, Admission, UserQuota], Handler],
    ) -> None:
        """A WebSocket at any path but those of `endpoints` is a session."""
        self._state = state
        self._lease = lease
        self._endpoints = endpoints
        self._open_session = open_session
        self._sessions: dict[User, _UserConnections] = {}
        self._others: dict[User, _UserConnections] = {}
        self._running = BackgroundTasks()

    def _table_for(self, admission: Admission) -> dict[User, _UserConnections]:
        return self._others if admission.path in self._endpoints else self._sessions

    def _groups(self) -> list[_UserConnections]:
        return [*self._sessions.values(), *self._others.values()]

    def sessions(self) -> list[dict[str, Any]]:
        """As the owner's console lists them."""
        return [
            {
                "user": user.name,
                "address": entry.admission.address,
                "codec": entry.admission.codec.name if entry.admission.codec else dialects.DEFAULT,
                "since": entry.since,
                "on_lease": handler.on_lease,
            }
            for user, group in self._sessions.items()
            for handler, entry in group.entries.items()
        ]

    def check_room(self, admission: Admission) -> None:
        table, user = self._table_for(admission), admission.user
        what = "connections" if table is self._sessions else "calls between nodes"
        theirs = table[user].connected if user in table else 0
        refuse_at_limit(theirs, limits.CONNECTIONS_PER_USER, "you have", what, "close some")
        refuse_at_limit(sum(group.connected for group in table.values()), limits.CONNECTIONS, "this node has", what)

    async def serve(self, admission: Admission, connection: Connection) -> None:
        self.check_room(admission)  # Others may have got in during the handshake.
        table, endpoint = self._table_for(admission), self._endpoints.get(admission.path)
        group = table.setdefault(admission.user, _UserConnections())
        connection.turns = group.quota.turns
        if endpoint:
            handler: Handler = _EndpointHandler(endpoint, connection, admission)
        else:
            handler = self._open_session(connection, admission, group.quota)
        group.entries[handler] = _Entry(admission)
        if not (endpoint or admission.codec):  # A dialect's client cannot resume.
            self.establish(handler)
        # A session may outlive this socket, and the socket may turn out to be an earlier session's.
        self._running.start(self._run(handler, group, table))
        await connection.wait_closed()

    async def _run(self, handler: Handler, group: _UserConnections, table: dict[User, _UserConnections]) -> None:
        try:
            await handler.run(self._lease)
        except Exception:
            logger.exception("A connection of %s failed.", handler.user.name)
            handler.abort()
        finally:
            group.entries.pop(handler, None)
            if not group.entries and table.get(handler.user) is group:
                del table[handler.user]

    def find(self, user: User, secret: bytes) -> Relay | None:
        theirs = (relay for relay in self._sessions[user].entries if isinstance(relay, Relay))
        return next((relay for relay in theirs if hmac.compare_digest(relay.secret, secret)), None)

    def establish(self, relay: Handler) -> None:
        """Count it as a new session. Sessions on lease count towards a user's limit too, and the oldest is ended."""
        entries = self._sessions[relay.user].entries
        entries[relay].is_established = True
        if sum(entry.is_established for entry in entries.values()) > limits.CONNECTIONS_PER_USER:
            oldest = next((other for other in entries if other.on_lease), relay)
            del entries[oldest]
            oldest.abort()

    async def end_all(self) -> None:
        handlers = [handler for group in self._groups() for handler in group.entries]
        await asyncio.gather(*(handler.end(CloseCode.GOING_AWAY, STOPPING) for handler in handlers))

    def enforce_buffer_limit(self) -> None:
        """Abort each user's fullest connections until the rest hold no more than `BUFFERED_BYTES`."""
        for group in self._groups():
            total = 0
            for handler in sorted(group.entries, key=lambda each: each.buffered):
                total += handler.buffered
                if total > limits.BUFFERED_BYTES:
                    logger.warning("A connection of %s was cut: their buffers are past the limit.", handler.user.name)
                    handler.abort()

    async def end_revoked(self) -> None:
        entries = [each for group in self._groups() for each in group.entries.items() if each[0].user.number > 0]
        if entries:
            keyring = await asyncio.to_thread(users.Keyring, self._state)
            holders = {token: keyring.user(token) for token in {entry.admission.token for _, entry in entries}}
            revoked = [handler for handler, entry in entries if holders[entry.admission.token] != handler.user]
            await asyncio.gather(*(each.end(CloseCode.POLICY_VIOLATION, "your link was revoked") for each in revoked))
