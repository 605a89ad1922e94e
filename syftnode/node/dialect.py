"""The node's side of PySyft 0.2 clients. Their messages pass to the user's worker unread, as everyone's do.

Such a client has no greeting, no credit and no request ids, and answers pings only while it waits for a reply. It drops
its socket without a word and expects its objects on the next one, so all its user's connections share one set of ids.
"""

import asyncio
import contextlib
import json
import logging
import socket
import time
from collections import deque
from collections.abc import Iterable
from urllib.parse import quote, unquote

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.protocol import State as SocketState

from syftnode.client.dial import dial_for
from syftnode.client.socket import Closed
from syftnode.node.connection import Connection
from syftnode.node.state import State, audit, peers
from syftnode.node.state.users import User
from syftnode.node.workers import Pipe, Workers
from syftnode.protocol import errors, limits
from syftnode.protocol.errors import LimitError, NodeConnectionError, PlacementError, SyftError
from syftnode.worker import dialects

logger = logging.getLogger("syftnode.node")

# A peer that brings a moved object connects to this path, followed by the name of the user whom it is for.
_MOVE_PATH = "/pysyft-move/"
_MOVE_SECONDS = 50  # A client gives up after 60.

# A request that has taken this long may have been given up, by a timeout or by Ctrl-C.
_PATIENCE_SECONDS = 0.25


class Dialect:
    """What all of a node's PySyft connections share."""

    def __init__(self, node: str, workers: Workers) -> None:
        self.node = node
        self.workers = workers
        self.attached: set[DialectRelay] = set()
        self.courier = asyncio.Lock()  # Couriers take turns, since each uses a thread in somebody else's worker.

    def relay(self, connection: Connection, user: User) -> "DialectRelay":
        return DialectRelay(connection, user, self)


class DialectRelay:
    """One connection, and then its lease."""

    def __init__(self, connection: Connection, user: User, dialect: Dialect) -> None:
        self.user = user
        self.on_lease = False
        self._socket = connection
        self._dialect = dialect
        self._pipe: Pipe | None = None
        self._over = asyncio.Event()
        self._wanted = asyncio.Event()  # a worker is
        self._early: list[bytes] = []
        self._asked: deque[float] = deque()  # when each unanswered request came
        self._held: deque[bytes] = deque()  # pieces that wait until the client has shown that it is listening
        self._doubt: asyncio.Task[None] | None = None
        self._heard = False  # from this worker
        self._replying = self._dropping = False  # in the middle of a reply, which may be an unwanted one
        connection.protocol.max_message_size = dialects.MESSAGE_BYTES
        if connection.keepalive_task:
            connection.keepalive_task.cancel()
        with contextlib.suppress(OSError, AttributeError):
            connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    async def run(self, lease: float) -> None:
        assert self._socket.request is not None
        _, is_move, recipient = self._socket.request.path.partition("?")[0].partition(_MOVE_PATH)
        work = asyncio.create_task(self._take_move(unquote(recipient)) if is_move else self._carry())
        try:
            await self._socket.wait_closed()
            if self._pipe:
                self.on_lease = True
                self._pipe.read(True)
                for other in [each for each in self._dialect.attached if each.user == self.user and each.on_lease]:
                    if other is not self:  # One lease keeps all the user's objects.
                        other._stop()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._over.wait(), lease)
        finally:
            self._stop()
            work.cancel()
            if self._doubt:
                self._doubt.cancel()

    async def end(self, code: CloseCode, reason: str) -> None:
        """Close the connection, with no lease."""
        self._stop()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._socket.close(code, reason), 0.5)  # An idle client never answers.
        self._socket.transport.abort()

    def abort(self) -> None:
        self._stop()
        self._socket.transport.abort()

    @property
    def buffered(self) -> int:
        """The bytes that the node process holds on this connection's account."""
        waiting = sum(map(len, (*self._early, *self._held)))
        return waiting + self._socket.buffered + (self._pipe.buffered if self._pipe else 0)

    def _stop(self) -> None:
        self._over.set()
        self._socket.deliver_to(lambda _: None)
        self._detach()

    def _detach(self) -> None:
        pipe, self._pipe = self._pipe, None
        self._dialect.attached.discard(self)
        if pipe:
            self._dialect.workers.detach(self.user, pipe)

    async def _carry(self) -> None:
        """Keep the connection joined to a worker. Closing it instead would make the client repeat its request."""
        connection, restarted, notices = self._socket, False, []
        connection.on_congestion = lambda slow: self._pipe.read(not slow) if self._pipe else None
        connection.deliver_to(self._request)
        while True:
            await self._wanted.wait()
            pipe = Pipe(self._answer, lambda congested: connection.read(not congested))
            try:
                await self._dialect.workers.attach(self.user, pipe, dialects.PYSYFT, restarted)
            except (SyftError, OSError) as error:
                logger.error("A worker for %s could not be started: %s", self.user.name, error)
                await self.end(CloseCode.INTERNAL_ERROR, "no worker could be started")
                return
            self._pipe = pipe
            self._dialect.attached.add(self)
            if self._over.is_set():
                self._detach()
                return
            for piece in (*notices, *(piece for message in self._early for piece in dialects.pieces(message))):
                pipe.write(piece)
            self._early.clear()
            connection.read(True)
            self._heard = False
            await asyncio.shield(pipe.lost)
            if self._pipe is not pipe:
                return
            ending = await self._learn_loss(pipe)
            if self.on_lease or self._replying or self._held or (notices and not self._heard):
                self.abort()
                return
            text = (
                f"your worker on node {self._dialect.node!r} {ending}. The objects that it held are lost, and a fresh "
                "one serves your next call; send the data again"
            )
            restarted, notices = True, [dialects.NOTICE + text.encode()] * (len(self._asked) - len(self._early))
            if not self._asked:
                self._wanted.clear()

    async def _learn_loss(self, pipe: Pipe) -> str:
        child = pipe.worker.child
        self._detach()
        await asyncio.wait([child.ended], timeout=1)
        child.kill()
        ending = await asyncio.shield(child.ended)
        logger.warning("The worker of %s %s.", self.user.name, ending)
        return str(ending)

    def _request(self, message: bytes) -> None:
        self._asked.append(time.monotonic())
        if self._pipe is None:
            self._early.append(message)
            self._socket.read(False)
            self._wanted.set()
            return
        for piece in dialects.pieces(message):
            self._pipe.write(piece)
        if len(self._asked) > limits.CONNECTIONS_PER_USER:  # A client asks one thing at a time.
            self.abort()

    def _answer(self, piece: memoryview) -> None:
        self._heard = True
        if self.on_lease:
            return
        is_late = not self._replying and self._asked and time.monotonic() - self._asked[0] > _PATIENCE_SECONDS
        if not (self._held or is_late):
            self._pass_on(piece)
            return
        self._held.append(bytes(piece))
        if len(self._held) == 1 and self._pipe:
            self._pipe.read(False)
            self._doubt = asyncio.create_task(self._release())

    async def _release(self) -> None:
        """A client that has stopped waiting would take this reply for the answer to its next request, and so on for
        ever. It answers a ping only while it waits, so by the time of its pong any next request has come."""
        with contextlib.suppress(ConnectionClosed):
            await (await self._socket.ping())
            if self._pipe:
                self._pipe.read(True)
            while self._held:
                self._pass_on(memoryview(self._held.popleft()))

    def _pass_on(self, piece: memoryview) -> None:
        is_first, is_last, data = not self._replying, piece[:1] == dialects.LAST, piece[1:]
        if is_first:
            asked = self._asked.popleft() if self._asked else 0.0
            self._dropping = bool(self._asked) and self._asked[0] - asked > _PATIENCE_SECONDS
        self._replying = not is_last
        protocol = self._socket.protocol
        if self._dropping or protocol.state is not SocketState.OPEN or self._socket.transport.is_closing():
            return
        send = protocol.send_text if data[:2] == b"b'" else protocol.send_binary
        (send if is_first else protocol.send_continuation)(data, is_last)
        self._socket.send_data()

    async def _take_move(self, name: str) -> None:
        """Hand one message from a peer to the worker of the user of that name, and the worker's verdict back."""
        loop, connection, workers = asyncio.get_running_loop(), self._socket, self._dialect.workers
        arrived: asyncio.Future[None] = loop.create_future()
        verdict: asyncio.Future[bytes] = loop.create_future()

        def keep(message: bytes) -> None:
            self._early.append(message)
            connection.deliver_to(lambda _: None)
            arrived.set_result(None)

        connection.deliver_to(keep)
        text = (
            f"nobody called {name[:80]!r} has a PySyft client connected to node {self._dialect.node!r}; connect to it "
            "first, and ask the two nodes' owners to invite you under the same name"
        )
        answer = json.dumps({"code": PlacementError.code, "text": text}).encode()
        with contextlib.suppress(SyftError, OSError):  # TimeoutError is one.
            async with asyncio.timeout(_MOVE_SECONDS):
                await arrived
                async with self._dialect.courier:
                    if user := next((each.user for each in self._dialect.attached if each.user.name == name), None):
                        pipe = Pipe(lambda frame: verdict.set_result(bytes(frame)), lambda _: None)
                        await workers.attach(user, pipe, dialects.PYSYFT_COURIER, False)
                        try:
                            for piece in dialects.pieces(self._early.pop()):
                                pipe.write(piece)
                            answer = await verdict
                        finally:
                            workers.detach(user, pipe)
            connection.write(answer, text=True)
        await self.end(CloseCode.NORMAL_CLOSURE, "")


def move_to_peer(state: State, user: User, name: str, size: int, upload: Iterable[bytes]) -> None:
    """Bring an object to the peer of that name, for its user of this user's name. It blocks until the peer has it."""
    identity = next((peer["identity"] for peer in peers.listed(state) if peer["name"] == name), "")
    if (peer := peers.link_to(state, identity)) is None:
        raise PlacementError(
            f"this node has no peer called {str(name)[:80]!r}; ask its owner to run `syftnode peer add`, "
            "or use get() and then send()"
        )
    if size > dialects.MESSAGE_BYTES:
        raise LimitError(f"{size:,} bytes are past the limit of {dialects.MESSAGE_BYTES:,} for one move; split it")
    link = peer[1]._replace(path=peer[1].path.rstrip("/") + _MOVE_PATH + quote(user.name, safe=""))
    connection, deadline = dial_for(link, (), limits.HANDSHAKE_SECONDS), time.monotonic() + _MOVE_SECONDS
    try:
        connection.send(b"".join(upload), text=False)
        while not (frames := connection.receive_until(deadline)):
            pass
        verdict = dict(json.loads(frames[0]))
    except (Closed, TimeoutError, ValueError, TypeError) as error:
        raise NodeConnectionError(f"the move to {link.address} broke off: {error}") from None
    finally:
        connection.close()
    if verdict:
        raise errors.from_code(str(verdict.get("code")), str(verdict.get("text"))[:500])
    audit.record(state, user.name, "send to peer", peer=name, bytes=size)
