"""The node's side of PySyft 0.2 clients. Their messages pass to the user's worker unread, as everyone's do.

Such a client has no greeting, no credit and no request ids, and answers pings only while it waits for a reply. It drops
its socket without a word and expects its objects on the next one, so all its user's connections share one set of ids.
"""

import asyncio
import contextlib
import logging
import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.protocol import State as SocketState

from syftnode.node.peers import deliveries
from syftnode.node.peers.handshake import Handshake
from syftnode.node.sessions.workers import Pipe, Workers
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder, audit, peers
from syftnode.node.state.users import User
from syftnode.protocol import dialects
from syftnode.protocol.errors import AuthenticationError, LimitError, PlacementError, StateError, SyftError
from syftnode.transport.server import Connection

logger = logging.getLogger("syftnode.node")

# A peer that brings a moved tensor is greeted with `{"identity", "offer"}`. It says `{"user", "size", "signer",
# "offer", "signature"}`, sends the bytes, and then asks `{}` for the verdict.
MOVE_PATH = "/pysyft-move"
_MOVE_SECONDS = 50  # A client gives up after 60.

# A request that has taken this long may have been given up, by a timeout or by Ctrl-C.
_PATIENCE_SECONDS = 0.25

# A client asks one thing at a time, so only one that is broken has this many requests open.
_UNANSWERED = 1000


class Dialect:
    """What all of a node's PySyft connections share."""

    def __init__(self, node: str, identity: str, workers: Workers) -> None:
        self.node = node
        self.workers = workers
        self.attached: set[DialectRelay] = set()
        self._identity = identity
        # A sender's moves take turns, since each uses a thread in somebody else's worker.
        self._turns: defaultdict[User, asyncio.Lock] = defaultdict(asyncio.Lock)

    def relay(self, connection: Connection, user: User) -> "DialectRelay":
        return DialectRelay(connection, user, self)

    async def receive_move(self, connection: Connection, sender: User, state: StateFolder, signer: Signer) -> None:
        """Hand what a peer brings to the worker of the user whom it names, and the worker's verdict back."""
        handshake = Handshake(signer, is_caller=False)
        async with deliveries.answering(connection, identity=self._identity, offer=handshake.offer) as opening:
            name, size = opening.get("user"), opening.get("size")
            if not await asyncio.to_thread(_is_from_peer, opening, handshake, state):
                raise AuthenticationError(
                    f"node {self.node!r} takes moved tensors from its own peers alone; ask its owner to run "
                    "`syftnode peer add` for the sending node, or use get() and then send()"
                )
            if type(size) is not int or not 0 < size <= dialects.MESSAGE_BYTES:
                raise LimitError(f"one move carries up to {dialects.MESSAGE_BYTES:,} bytes; move the tensor in slices")
            try:
                async with asyncio.timeout(_MOVE_SECONDS), self._turns[sender]:
                    user = next((each.user for each in self.attached if each.user.name == name), None)
                    if user is None:
                        raise PlacementError(
                            f"nobody called {str(name)[:80]!r} has a PySyft client connected to node {self.node!r}; "
                            "connect to it first, and ask both nodes' owners to invite you under the same name"
                        )
                    connection.write(await self._courier(connection, user, size), text=True)
            except OSError:  # A timeout is one.
                raise StateError(f"node {self.node!r} could not take the tensor in time; move it again") from None

    async def _courier(self, connection: Connection, user: User, size: int) -> bytes:
        verdict: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        pipe = Pipe(lambda frame: verdict.set_result(bytes(frame)), lambda congested: connection.read(not congested))

        def arrived(frame: bytes) -> None:
            nonlocal size
            if size > 0:
                piece, size = frame[:size], size - len(frame)
                pipe.write((dialects.MORE if size > 0 else dialects.LAST) + piece)

        await self.workers.attach(user, pipe, dialects.PYSYFT_COURIER, False)
        try:
            connection.deliver_to(arrived)
            deliveries.answer(connection)
            return await verdict
        finally:
            self.workers.detach(user, pipe)


class DialectRelay:
    """One connection, and then its lease."""

    def __init__(self, connection: Connection, user: User, dialect: Dialect) -> None:
        self.user = user
        self.on_lease = False
        self._socket = connection
        self._dialect = dialect
        self._pipe: Pipe | None = None
        self._over = asyncio.Event()
        self._wanted = asyncio.Event()  # set while a request needs a worker
        self._early: list[bytes] = []
        self._asked: deque[float] = deque()  # when each unanswered request came
        self._held: deque[bytes] = deque()  # pieces that wait until the client has shown that it is listening
        self._doubt: asyncio.Task[None] | None = None
        self._heard = False  # from this worker
        self._opening = b""  # of the latest request
        self._replying = self._dropping = False  # in the middle of a reply, which may be an unwanted one
        connection.protocol.max_message_size = dialects.MESSAGE_BYTES
        if connection.keepalive_task:
            connection.keepalive_task.cancel()
        with contextlib.suppress(OSError, AttributeError):
            connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    async def run(self, lease: float) -> None:
        work = asyncio.create_task(self._carry())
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
        connection, restarted = self._socket, False
        notices: list[bytes] = []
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
            notice = dialects.NOTICE + self._opening + text.encode()
            restarted, notices = True, [notice] * (len(self._asked) - len(self._early))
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
        self._opening = bytes(message[:2]).ljust(2)
        if self._pipe is None:
            self._early.append(message)
            self._socket.read(False)
            self._wanted.set()
            return
        for piece in dialects.pieces(message):
            self._pipe.write(piece)
        if len(self._asked) > _UNANSWERED:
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
        is_text = bytes(data[:2]) == b"b'"
        if is_first and is_last:
            self._socket.write(data, is_text)
            return
        send = protocol.send_text if is_text else protocol.send_binary
        (send if is_first else protocol.send_continuation)(data, is_last)
        self._socket.send_data()


def _is_from_peer(opening: dict[str, Any], handshake: Handshake, state: StateFolder) -> bool:
    """The recipient gives no ticket, so the caller is taken at its word about whose tensor this is. An invitation,
    which every user has, does not earn that."""
    try:
        handshake.meet(MOVE_PATH, opening.get("signer"), opening.get("offer"))
        handshake.verify(opening.get("user"), opening.get("signature"))
    except AuthenticationError:
        return False
    return opening["signer"] in peers.by_signer(state)


def move_to_peer(state: StateFolder, user: User, name: str, size: int, upload: Iterable[bytes]) -> None:
    """Bring an object to the peer of that name, for its user of this user's name. It blocks until the peer has it."""
    identity = next((peer["identity"] for peer in peers.listed(state) if peer["name"] == name), "")
    if (peer := peers.find(state, identity)) is None:
        raise PlacementError(
            f"this node has no peer called {str(name)[:80]!r}; ask its owner to run `syftnode peer add`, "
            "or use get() and then send()"
        )
    connection, greeting = deliveries.call(peer.link, peer.identity, MOVE_PATH)
    with contextlib.closing(connection):
        signer = Signer(state)
        handshake = Handshake(signer, is_caller=True)
        handshake.meet(MOVE_PATH, peer.signer, greeting.get("offer"))
        proof = {"signer": signer.public.hex(), "offer": handshake.offer, "signature": handshake.sign(user.name)}
        deliveries.ask(connection, peer.link, user=user.name, size=size, **proof)
        for piece in upload:
            connection.send(piece, text=False)
        deliveries.ask(connection, peer.link)
        connection.say_goodbye()
    audit.record(state, user.name, "send to peer", peer=name, bytes=size)
