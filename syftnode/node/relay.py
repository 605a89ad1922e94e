"""One connection, from its greeting to the end of its lease. Frames pass between client and worker unread."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from websockets.frames import CloseCode

from syftnode.node.connection import Connection
from syftnode.node.processes import Child
from syftnode.node.state.users import User
from syftnode.node.workers import Pipe, Workers
from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError, StateError, SyftError, VersionError, WorkerLostError
from syftnode.protocol.messages import Failure, Reset, Welcome
from syftnode.serde import detail, simplify
from syftnode.serde.codecs import Codec, find_codec
from syftnode.serde.registry import Tree, split

logger = logging.getLogger("syftnode.node")

_GOODBYES = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD)


class Relay:
    def __init__(self, socket: Connection, codec: Codec, user: User, welcome: Welcome, workers: Workers) -> None:
        self.user = user
        self.on_lease = False
        self._socket = socket
        self._codec = codec
        self._peek = find_codec(codec.name, limits.GREETING_BYTES)
        self._welcome = welcome
        self._node = welcome.node
        self._workers = workers
        self._pipe: Pipe | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._greeted = self._restarted = False
        self._over = asyncio.Event()

    async def run(self, lease: float) -> None:
        self._socket.deliver_to(self._expect_hello)
        self._socket.on_congestion = self._client_is_slow
        overdue = asyncio.get_running_loop().call_later(limits.HANDSHAKE_SECONDS, self._expect_hello, b"")
        try:
            await self._socket.wait_closed()
            overdue.cancel()
            said = self._socket.protocol.close_rcvd
            if self._pipe and not (said and said.code in _GOODBYES):
                self.on_lease = True
                self._client_is_slow(False)  # Queued work goes on, and its answers are dropped.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._over.wait(), lease)
        finally:
            self._detach()
            for task in self._tasks:
                task.cancel()

    async def end(self, code: CloseCode, reason: str) -> None:
        """Drop the connection's objects and close it, with no lease."""
        self._stop()
        try:
            await asyncio.wait_for(self._socket.close(code, reason), 2)
        except TimeoutError:
            self._socket.transport.abort()

    @property
    def buffered(self) -> int:
        """The bytes that the node process holds on this connection's account."""
        return self._socket.buffered + (self._pipe.buffered if self._pipe else 0)

    def abort(self) -> None:
        self._stop()
        self._socket.transport.abort()

    def _stop(self) -> None:
        self._over.set()
        self._detach()
        self._socket.deliver_to(lambda _: None)

    def _detach(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            self._workers.detach(self.user, pipe)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _client_is_slow(self, slow: bool) -> None:
        if self._pipe:
            self._pipe.read(not slow)

    def _say(self, message: Any) -> None:
        self._socket.write(self._codec.encode(simplify(message)), self._codec.text)

    def _refuse(self, error: SyftError) -> None:
        self._say(Failure(None, error.code, str(error)))
        self._stop()
        self._start(self.end(CloseCode.PROTOCOL_ERROR, ""))

    def _read_if(self, code: Code, frame: bytes) -> Tree | None:
        if len(frame) <= limits.GREETING_BYTES:
            with contextlib.suppress(SyftError):
                tree = self._peek.decode(bytes(frame))
                return tree if split(tree)[0] == code else None
        return None

    # The connection delivers each frame to one of the next three, according to its state.

    def _expect_hello(self, frame: bytes) -> None:
        hello = self._read_if(Code.HELLO, frame)
        try:
            if hello:
                self._greet(detail(hello).versions)
            elif not self._greeted:  # After a Reset, frames that were on their way are dropped in silence.
                raise ProtocolError(
                    f"the first frame must be a Hello in the {self._codec.name} codec; see docs/protocol.md"
                )
        except SyftError as error:
            self._refuse(error)

    def _expect_work(self, frame: bytes) -> None:
        """An idle connection costs no process and no thread."""
        self._socket.deliver_to(None)
        self._start(self._work(frame))

    def _forward(self, frame: bytes) -> None:
        assert self._pipe is not None
        if len(frame) <= limits.CANCEL_BYTES and self._read_if(Code.CANCEL, frame):
            self._pipe.cancel()
        self._pipe.write(frame)

    def _greet(self, versions: tuple[int, ...]) -> None:
        if limits.VERSION not in versions:
            raise VersionError(
                f"node {self._node!r} speaks version {limits.VERSION} of the protocol, and the client "
                f"{list(versions)}; upgrade the older of the two"
            )
        self._greeted = True
        self._say(self._welcome)
        self._socket.deliver_to(self._expect_work)

    async def _work(self, first: bytes) -> None:
        """Carry frames for as long as one worker lives."""
        socket, text = self._socket, self._codec.text
        pipe = Pipe(lambda frame: socket.write(frame, text), lambda congested: socket.read(not congested))
        try:
            await self._workers.attach(self.user, pipe, self._codec.name, self._restarted)
        except (SyftError, OSError) as error:
            logger.error("A worker for %s could not be started: %s", self.user.name, error)
            self._refuse(StateError(f"node {self._node!r} could not start a worker; its owner's log says why"))
            return
        self._pipe = pipe
        if self._over.is_set():
            self._detach()
            return
        self._forward(first)
        socket.deliver_to(self._forward)
        await asyncio.shield(pipe.lost)
        if self._pipe is pipe:
            await self._report_loss(pipe.worker.child)

    async def _report_loss(self, child: Child) -> None:
        await asyncio.wait([child.ended], timeout=1)
        child.kill()
        ending = await asyncio.shield(child.ended)
        logger.warning("The worker of %s %s.", self.user.name, ending)
        if self.on_lease or self._over.is_set():
            self._stop()
            return
        self._restarted = True
        self._socket.deliver_to(self._expect_hello)
        self._detach()
        text = (
            f"your worker on node {self._node!r} {ending}. The objects that it held are lost, and a fresh one serves "
            "your next call; send the data again"
        )
        self._say(Reset(WorkerLostError.code, text))
