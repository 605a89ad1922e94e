"""WebSockets that are not sessions: peers' deliveries and links, and the owner's console.

Any invited user can open one, so they are held to a session's limits, in a count of their own.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from syftnode.node.auth import Admission, Refusal
from syftnode.node.state import StateFolder, users
from syftnode.protocol import limits
from syftnode.transport.server import Connection, Turns

logger = logging.getLogger("syftnode.node")

Endpoint = Callable[[Connection, Admission], Awaitable[None]]

_CLOSING_SECONDS = 2


@dataclass
class _Caller:
    turns: Turns = field(default_factory=Turns)
    tokens: dict[Connection, str] = field(default_factory=dict)


class Calls:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._callers: dict[users.User, _Caller] = {}

    def check_room(self, user: users.User) -> None:
        theirs = len(self._callers[user].tokens) if user in self._callers else 0
        for count, most, whose in (
            (theirs, limits.CONNECTIONS_PER_USER, "that invitation"),
            (sum(len(each.tokens) for each in self._callers.values()), limits.CONNECTIONS, "this node"),
        ):
            if count >= most:
                text = f"{whose} has {most} calls between nodes open, which is the limit; try again later"
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)

    async def serve(self, endpoint: Endpoint, connection: Connection, admission: Admission) -> None:
        user = admission.user
        try:
            self.check_room(user)  # Others may have got in during the handshake.
        except Refusal:
            connection.transport.abort()
            return
        caller = self._callers.setdefault(user, _Caller())
        connection.turns, caller.tokens[connection] = caller.turns, admission.token
        try:
            await endpoint(connection, admission)
            with contextlib.suppress(TimeoutError):  # The library would wait for ever on an end that does not read.
                await asyncio.wait_for(connection.close(), _CLOSING_SECONDS)
        finally:
            connection.transport.abort()
            del caller.tokens[connection]
            if not caller.tokens:
                del self._callers[user]

    def cut_hoarders(self) -> None:
        for user, caller in self._callers.items():
            held = 0
            for connection in sorted(caller.tokens, key=lambda each: each.buffered):
                held += connection.buffered
                if held > limits.BUFFERED_BYTES:
                    logger.warning("A call of %s was cut: theirs held too much unfinished traffic.", user.name)
                    connection.transport.abort()

    async def cut_revoked(self) -> None:
        invited = [(user, dict(caller.tokens)) for user, caller in self._callers.items() if user.number > 0]
        if invited:
            keyring = await asyncio.to_thread(users.Keyring, self._state)
            for user, tokens in invited:
                for connection, token in tokens.items():
                    if keyring.user(token) != user:
                        connection.transport.abort()
