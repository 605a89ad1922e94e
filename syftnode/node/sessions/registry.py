"""The node's clients: who is connected or on lease, whether there is room for more, and whom to cut off."""

import asyncio
import hmac
import logging
import time
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from websockets.frames import CloseCode

from syftnode.compat.relay import Dialect, DialectRelay
from syftnode.node.auth import Admission, Refusal
from syftnode.node.sessions.relay import Relay
from syftnode.node.sessions.workers import Workers
from syftnode.node.state import StateFolder, users
from syftnode.protocol import dialects, limits
from syftnode.protocol.messages import Welcome
from syftnode.transport.replay_buffer import STOPPING
from syftnode.transport.server import Connection
from syftnode.transport.server_session import UserQuota

logger = logging.getLogger("syftnode.node")

AnyRelay = Relay | DialectRelay


class Presence(NamedTuple):
    user: users.User
    address: str
    codec: str
    since: float
    on_lease: bool


@dataclass
class _Entry:
    admission: Admission
    since: float
    is_established: bool = False


class _Account:
    """One user's sessions, oldest first."""

    def __init__(self) -> None:
        self.share = UserQuota()
        self.relays: dict[AnyRelay, _Entry] = {}

    @property
    def connected(self) -> int:
        return sum(not relay.on_lease for relay in self.relays)


class Sessions:
    def __init__(self, node: str, identity: str, state: StateFolder, workers: Workers, lease: float) -> None:
        self._node = node
        self._identity = identity
        self._state = state
        self._workers = workers
        self._lease = lease
        self.dialect = Dialect(node, identity, workers)
        self._accounts: dict[users.User, _Account] = {}
        self._running: set[asyncio.Task[None]] = set()

    def _all(self) -> list[tuple[AnyRelay, _Entry]]:
        return [each for account in self._accounts.values() for each in account.relays.items()]

    def listed(self) -> list[Presence]:
        return [
            Presence(relay.user, entry.admission.address, _codec_name(entry.admission), entry.since, relay.on_lease)
            for relay, entry in self._all()
        ]

    def check_room(self, user: users.User) -> None:
        if user in self._accounts and self._accounts[user].connected >= limits.CONNECTIONS_PER_USER:
            text = f"you have {limits.CONNECTIONS_PER_USER} connections to this node, which is the limit; close some"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)
        if sum(account.connected for account in self._accounts.values()) >= limits.CONNECTIONS:
            text = f"this node has {limits.CONNECTIONS} connections, which is its limit; try again later"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)

    async def serve(self, connection: Connection, admission: Admission) -> None:
        user = admission.user
        try:
            self.check_room(user)  # Others may have got in during the handshake.
        except Refusal as refusal:
            await connection.close(CloseCode.TRY_AGAIN_LATER, refusal.text)
            return
        account = self._accounts.setdefault(user, _Account())
        connection.turns = account.share.turns
        relay: AnyRelay
        if admission.codec:
            welcome = Welcome(limits.VERSION, self._node, user.name, limits.WINDOW_BYTES, self._identity)
            relay = Relay(connection, admission.codec, user, welcome, self._workers, account.share, self)
        else:
            relay = self.dialect.relay(connection, user)
        account.relays[relay] = _Entry(admission, time.time())
        if not admission.codec:
            self.establish(relay)
        # A session may outlive this socket, and the socket may turn out to be an earlier session's.
        running = asyncio.create_task(self._run(relay, account))
        self._running.add(running)
        running.add_done_callback(self._running.discard)
        await connection.wait_closed()

    async def _run(self, relay: AnyRelay, account: _Account) -> None:
        try:
            await relay.run(self._lease)
        except Exception:
            logger.exception("A connection of %s failed.", relay.user.name)
            relay.abort()
        finally:
            account.relays.pop(relay, None)
            if not account.relays and self._accounts.get(relay.user) is account:
                del self._accounts[relay.user]

    def find(self, user: users.User, secret: bytes) -> Relay | None:
        theirs = (relay for relay in self._accounts[user].relays if isinstance(relay, Relay))
        return next((relay for relay in theirs if hmac.compare_digest(relay.secret, secret)), None)

    def establish(self, relay: AnyRelay) -> None:
        """Sessions on lease count towards a user's limit too, and the oldest makes way."""
        relays = self._accounts[relay.user].relays
        relays[relay].is_established = True
        if sum(entry.is_established for entry in relays.values()) > limits.CONNECTIONS_PER_USER:
            oldest = next((other for other in relays if other.on_lease), relay)
            del relays[oldest]
            oldest.abort()

    async def end_all(self) -> None:
        await asyncio.gather(*(relay.end(CloseCode.GOING_AWAY, STOPPING) for relay, _ in self._all()))

    def cut_hoarders(self) -> None:
        """Each connection's buffers are bounded, and this bounds their sum for each user."""
        for user, account in self._accounts.items():
            sizes = {relay: relay.buffered for relay in account.relays}
            while sum(sizes.values()) > limits.BUFFERED_BYTES:
                logger.warning("A connection of %s was cut: theirs held too much unfinished traffic.", user.name)
                fullest = max(sizes, key=sizes.__getitem__)
                del sizes[fullest]
                fullest.abort()

    async def cut_revoked(self) -> None:
        entries = [(relay, entry.admission.token) for relay, entry in self._all() if relay.user.number > 0]
        if entries:
            keyring = await asyncio.to_thread(users.Keyring, self._state)
            holders = {token: keyring.user(token) for token in {token for _, token in entries}}
            revoked = [relay for relay, token in entries if holders[token] != relay.user]
            await asyncio.gather(*(relay.end(CloseCode.POLICY_VIOLATION, "your link was revoked") for relay in revoked))


def _codec_name(admission: Admission) -> str:
    return admission.codec.name if admission.codec else dialects.PYSYFT
