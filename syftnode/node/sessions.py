"""The node's clients: who is connected or on lease, whether there is room for more, and whom to cut off."""

import asyncio
import logging
from collections import Counter
from http import HTTPStatus

from websockets.frames import CloseCode

from syftnode.node.connection import Connection
from syftnode.node.gate import Admission, Refusal
from syftnode.node.relay import Relay
from syftnode.node.state import State, users
from syftnode.node.workers import Workers
from syftnode.protocol import limits
from syftnode.protocol.messages import Welcome

logger = logging.getLogger("syftnode.node")


class Sessions:
    def __init__(self, node: str, identity: str, state: State, workers: Workers, lease: float) -> None:
        self._node = node
        self._identity = identity
        self._state = state
        self._workers = workers
        self._lease = lease
        self._relays: dict[Relay, Admission] = {}

    def check_room(self, user: users.User) -> None:
        connected = [relay for relay in self._relays if not relay.on_lease]
        if sum(relay.user == user for relay in connected) >= limits.CONNECTIONS_PER_USER:
            text = f"you have {limits.CONNECTIONS_PER_USER} connections to this node, which is the limit; close some"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)
        if len(connected) >= limits.CONNECTIONS:
            text = f"this node has {limits.CONNECTIONS} connections, which is its limit; try again later"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)

    async def serve(self, connection: Connection, admission: Admission) -> None:
        assert admission.codec is not None
        try:
            self.check_room(admission.user)  # Others may have got in during the handshake.
        except Refusal as refusal:
            await connection.close(CloseCode.TRY_AGAIN_LATER, refusal.text)
            return
        welcome = Welcome(limits.VERSION, self._node, admission.user.name, limits.WINDOW_BYTES, self._identity)
        relay = Relay(connection, admission.codec, admission.user, welcome, self._workers)
        self._relays[relay] = admission
        try:
            theirs = [other for other in self._relays if other.user == relay.user]
            if len(theirs) > limits.CONNECTIONS_PER_USER:
                oldest = next(other for other in theirs if other.on_lease)
                del self._relays[oldest]
                await oldest.end(CloseCode.GOING_AWAY, "")
            await relay.run(self._lease)
        except Exception:
            logger.exception("A connection of %s failed.", relay.user.name)
        finally:
            self._relays.pop(relay, None)

    async def end_all(self) -> None:
        await asyncio.gather(*(relay.end(CloseCode.GOING_AWAY, "the node is stopping") for relay in self._relays))

    def cut_hoarders(self) -> None:
        """Each connection's buffers are bounded, and this bounds their sum for each user."""
        held: Counter[users.User] = Counter()
        for size, relay in sorted(((relay.buffered, relay) for relay in self._relays), key=lambda pair: pair[0]):
            held[relay.user] += size
            if held[relay.user] > limits.BUFFERED_BYTES:
                logger.warning("A connection of %s was cut: theirs held too much unfinished traffic.", relay.user.name)
                relay.abort()

    async def cut_revoked(self) -> None:
        relays = [(relay, admission) for relay, admission in self._relays.items() if relay.user.number > 0]
        if relays:
            keyring = await asyncio.to_thread(users.Keyring, self._state)
            revoked = [relay for relay, admission in relays if keyring.user(admission.token) != relay.user]
            await asyncio.gather(*(relay.end(CloseCode.POLICY_VIOLATION, "your link was revoked") for relay in revoked))
